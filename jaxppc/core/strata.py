"""Ways to divide subjects into strata. They are fixed by the design, so they are worked out once, on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace
from jaxppc.core.conversion import as_trial
from jaxppc.core.module import Module
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count, require_increasing, require_rows

ALL = "all"
MAX_STRATA = 1000


class Strata(Module):
    """Each subject's stratum.

    Attributes:
        codes: `[subject]`, the position of the subject's stratum in `labels`.
        labels: the strata, in order.
        columns: the columns that define them.
        cuts: the cut points used, by column.
        ordered: whether that order means something, so that a trend does.
    """

    codes: AnyArray
    labels: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)
    cuts: dict[str, AnyArray]
    ordered: bool = eqx.field(static=True)

    @property
    def sizes(self) -> AnyArray:
        """`[stratum]`, the number of subjects."""
        xp = namespace(self.codes)
        length = {"minlength" if xp is np else "length": len(self.labels)}
        return xp.bincount(xp.asarray(self.codes), **length)

    @property
    def has_trend(self) -> bool:
        """Whether a slope across the strata means something."""
        return len(self.labels) == 2 or (len(self.labels) > 2 and self.ordered)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{label}: {size}" for label, size in zip(self.labels, self.sizes, strict=True))
        return f"Strata({sizes})"


@dataclass(frozen=True)
class ExposureCuts:
    """Strata of a column `[subject]`, between cut points. A value on a cut point falls in the stratum below it.

    Subjects at `placebo` get a stratum of their own. `placebo=None` turns that off.
    """

    column: str
    cuts: Sequence[float]
    placebo: float | None = 0.0

    def cut_points(self, exposures: np.ndarray) -> np.ndarray:
        cuts = as_floats(self.cuts, "cuts").reshape(-1)
        if cuts.size == 0 or not np.isfinite(cuts).all():
            raise ValueError(f"cuts must be finite inner cut points, such as [10, 20], but is {self.cuts}.")
        require_increasing(cuts, "cuts")
        return cuts


@dataclass(frozen=True)
class ExposureQuantiles:
    """`groups` strata of a column `[subject]`, of about equal size. Ties stay together, which can leave fewer.

    Subjects at `placebo` get a further stratum of their own and take no part in the quantiles.
    `placebo=None` turns that off.
    """

    column: str
    groups: int = 4
    placebo: float | None = 0.0

    def cut_points(self, exposures: np.ndarray) -> np.ndarray:
        cuts = np.quantile(exposures, np.linspace(0, 1, count(self.groups, "groups") + 1)[1:-1])
        # Keep a cut only if it has subjects between it and the cut before, and subjects above it.
        below, first = np.unique(np.searchsorted(np.sort(exposures), cuts, side="right"), return_index=True)
        return cuts[first[below < exposures.size]]


Factor: TypeAlias = str | ExposureCuts | ExposureQuantiles
By: TypeAlias = Factor | Sequence[Factor] | Strata | None


class _Split(NamedTuple):
    column: str
    codes: AnyArray
    labels: list[str]
    ordered: bool
    cuts: np.ndarray | None = None


def stratify(data: Any, by: By) -> Strata:
    """Divide subjects by a column, by exposure, or by a list of these. `None` gives one stratum, "all".

    Numbers and text are sorted; a categorical column keeps its own order.

    >>> stratify({"auc": [0, 0, 1, 2, 3, 4]}, ExposureQuantiles("auc", 2))
    Strata(placebo: 2, auc ≤ 2.5: 2, auc > 2.5: 2)
    """
    trial = as_trial(data)
    if isinstance(by, Strata):
        if len(by.codes) != trial.n_subjects:
            raise ValueError(f"by holds strata for {len(by.codes)} subjects, but the data have {trial.n_subjects}.")
        return by
    factors = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    splits = [_split(trial, factor) for factor in factors]
    codes, labels = _cross(splits) if splits else (np.zeros(trial.n_subjects, np.int32), [ALL])
    columns = tuple(split.column for split in splits)
    cuts = {split.column: split.cuts for split in splits if split.cuts is not None}
    return Strata(codes, tuple(labels), columns, cuts, ordered=len(splits) == 1 and splits[0].ordered)


def columns_of(by: By) -> list[str]:
    """The columns that these strata read."""
    factors = [] if by is None or isinstance(by, Strata) else by if isinstance(by, list | tuple) else [by]
    return [name for factor in factors if isinstance(name := getattr(factor, "column", factor), str)]


def nest(outer: Strata, inner: Strata) -> Strata:
    """Every inner stratum within every outer one."""
    labels = tuple(f"{first}, {second}" for first in outer.labels for second in inner.labels)
    codes = outer.codes * len(inner.labels) + inner.codes
    if not is_traced(codes):
        _require_filled(codes, labels, "Merge or leave out that subgroup.")
    return Strata(codes, labels, outer.columns + inner.columns, outer.cuts | inner.cuts, ordered=False)


def _cross(splits: list[_Split]) -> tuple[AnyArray, list[str]]:
    if len(splits) == 1:
        return splits[0].codes, splits[0].labels
    _require_concrete(splits[0].column, [split.codes for split in splits])
    present, codes = np.unique(np.stack([split.codes for split in splits], axis=1), axis=0, return_inverse=True)
    _require_few(len(present), ", ".join(split.column for split in splits))
    names = [split.labels for split in splits]
    if len(set().union(*names)) < sum(map(len, names)):  # Such as two columns of "yes" and "no".
        names = [
            [label if split.column in label else f"{split.column}={label}" for label in split.labels]
            for split in splits
        ]
    return codes, [", ".join(labels[code] for labels, code in zip(names, row, strict=True)) for row in present]


def _split(trial: Trial, factor: Any) -> _Split:
    if isinstance(factor, ExposureCuts | ExposureQuantiles):
        return _split_exposure(trial, factor)
    if not isinstance(factor, str):
        raise ValueError(
            f"by takes a column name, ExposureCuts, ExposureQuantiles or a list of these, not {type(factor).__name__}."
        )
    column = trial[factor]
    if column.ndim != 1:
        raise ValueError(f"Column {factor!r} varies between a subject's visits, so it cannot define strata.")
    if factor not in trial.levels:
        _require_concrete(factor, column)
        values, codes = np.unique(trial.finite_numbers(factor), return_inverse=True)
        _require_few(len(values), factor, continuous=len(values) > max(12, len(codes) / 2))
        return _Split(factor, codes, [f"{factor}={text}" for text in _distinct_text(values, 7)], ordered=True)
    levels = trial.levels[factor]
    remedy = "Give the subject a stratum, or remove them."
    require_rows(column >= 0, np.full(column.shape, np.nan), f"Column {factor!r}", "has a missing value", remedy)
    _require_few(len(levels.labels), factor)
    labels = [label if isinstance(label, str) and label != ALL else f"{factor}={label}" for label in levels.labels]
    if not is_traced(column):
        _require_filled(column, labels, f"If that is intended, remove the unused categories of {factor!r}.")
    return _Split(factor, column, labels, levels.ordered)


def _split_exposure(trial: Trial, factor: ExposureCuts | ExposureQuantiles) -> _Split:
    name = factor.column
    _require_concrete(name, trial[name])
    exposures = trial.finite_numbers(name)
    on_placebo = exposures == factor.placebo
    if factor.placebo is not None and (exposures.min() < factor.placebo if on_placebo.any() else factor.placebo != 0):
        raise ValueError(
            f"placebo={factor.placebo:g} must be the lowest value of column {name!r}, which is {exposures.min():g}. "
            "Give the subjects on placebo the lowest value and name it, or pass placebo=None if there are none."
        )
    if on_placebo.all():
        raise ValueError(f"Column {name!r} is {factor.placebo} for every subject, so it cannot define strata.")
    cuts = factor.cut_points(exposures[~on_placebo])
    text = _distinct_text(cuts, 3 if isinstance(factor, ExposureQuantiles) else 7)
    labels = [f"{low} < {name} ≤ {high}" for low, high in pairwise(text)]
    labels = [f"{name} ≤ {text[0]}", *labels, f"{name} > {text[-1]}"] if text else [f"any {name}"]
    codes: AnyArray = np.searchsorted(cuts, exposures, side="left")
    if on_placebo.any():
        codes, labels = np.where(on_placebo, 0, codes + 1), ["placebo", *labels]
    _require_filled(codes, labels, "Remove or move that cut point.")
    _require_few(len(labels), name)
    return _Split(name, codes, labels, ordered=True, cuts=cuts)


def _distinct_text(values: np.ndarray, digits: int) -> list[str]:
    """The values to at least `digits` significant digits, and as many more as tell them apart."""
    text = [np.format_float_positional(value, digits, fractional=False, trim="-") for value in values]
    return text if len(set(text)) == len(text) else _distinct_text(values, digits + 1)


def _require_filled(codes: np.ndarray, labels: Sequence[str], remedy: str) -> None:
    for empty in np.flatnonzero(np.bincount(codes, minlength=len(labels)) == 0)[:1]:
        raise ValueError(f"No subject falls in the stratum '{labels[empty]}', so it is empty. {remedy}")


def _require_few(strata: int, name: str, *, continuous: bool = False) -> None:
    if strata > MAX_STRATA or continuous:
        raise ValueError(
            f"Dividing by {name!r} gives {strata} strata, too many to check. "
            f"For a continuous column use ExposureQuantiles({name!r}) or ExposureCuts({name!r}, cuts)."
        )


def _require_concrete(name: str, values: Any) -> None:
    if is_traced(values):
        raise ValueError(
            f"Strata cannot be worked out from column {name!r} while it is traced. "
            "Call stratify(data, by) outside the transformation and pass its result as `by`."
        )
