"""Observed values with their quantification limits, and the corrections that put them on one scale."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxppc.core.groups import Groups
from jaxppc.core.validation import number
from jaxppc.io.alignment import Alignment
from jaxppc.io.rows import Rows, canonical
from jaxppc.summaries.measures import Quantiles

_BELOW, _ABOVE = r"(?i)\s*(<|BLQ|BQL|BLOQ)", r"(?i)\s*(>|ALQ|AQL|ALOQ)"
_FLAGS = {"-1": -1} | dict.fromkeys(["1", "Y", "YES", "TRUE"], 1) | dict.fromkeys(["0", "N", "NO", "FALSE", "", "."], 0)
_FLAG_COLUMNS = ("CENS", "BLQ", "BQL", "BLOQ")


class Measurements(NamedTuple):
    """`[row]`. A value is -inf below its limit, and inf above. `limits` has those that were stated, by side."""

    values: np.ndarray
    limits: dict[str, np.ndarray]

    @staticmethod
    def of(rows: Rows, y: str, lloq: Any = None, uloq: Any = None, censored: Any = None) -> "Measurements":
        limits = {
            side: _limit(rows, x, name)
            for side, name, x in (("below", "lloq", lloq), ("above", "uloq", uloq))
            if x is not None
        }
        beyond = _flags(rows, censored)
        if np.asarray(rows[y]).dtype.kind in "OU":
            text = pd.Series(np.asarray(rows[y])).astype(str)
            marked: np.ndarray = text.str.match(_BELOW).to_numpy(int) - text.str.match(_ABOVE).to_numpy(int)
            beyond = np.where(marked, marked, beyond)
            values = Rows({y: np.where(marked, "0", text)}, rows.places, rows.source, rows.unit).finite(y)
        else:
            values = rows.finite(y)
        for side, sign, name in (("below", 1, "lloq"), ("above", -1, "uloq")):
            limit = limits.get(side, np.full(len(rows), np.nan))
            rows.require(
                (beyond != sign) | ~np.isnan(limit), y, f"is marked as {side} a limit", f"State it with {name}=."
            )
            beyond = np.where((beyond == 0) & (sign * values < sign * limit), sign, beyond)
        if len(limits) == 2 and np.any(limits["below"] >= limits["above"]):
            raise ValueError("lloq must be below uloq.")
        return Measurements(np.where(beyond == 0, values, np.where(beyond > 0, -np.inf, np.inf)), limits)


def _limit(rows: Rows, limit: Any, name: str) -> np.ndarray:
    if not isinstance(limit, str):
        return np.full(len(rows), number(limit, name))
    limits, remedy = rows.numbers(limit), "Simulated values are judged by it too, so give every row its limit."
    rows.require(~np.isnan(limits), limit, "has a missing limit", remedy)
    return limits


def _flags(rows: Rows, censored: Any) -> np.ndarray:
    """1 below a limit, -1 above, and else 0."""
    if censored is None:
        require_unflagged(rows, "If it does, name it with censored= and state the limit. If not, pass censored=False.")
    if censored is None or censored is False:
        return np.zeros(len(rows))
    if not isinstance(censored, str):
        raise ValueError(f"censored must be the name of a column, or False, but is {censored!r}.")
    flags = _codes(rows[censored])
    rows.require(~np.isnan(flags), censored, "has a bad code", "Use 1 or Y below the limit, -1 above, and else 0 or N.")
    return flags


def require_unflagged(rows: Rows, remedy: str) -> None:
    for name in (name for name in _FLAG_COLUMNS if name in rows):
        rows.require(_codes(rows[name]) == 0, name, "seems to mark values beyond a quantification limit", remedy)


def _codes(column: Any) -> np.ndarray:
    codes, labels = pd.factorize(column)
    return np.array([*(_FLAGS.get(str(canonical(label)).upper(), np.nan) for label in labels), 0])[codes]


class Correction(NamedTuple):
    """Each row's value y becomes `scale * y + shift`, in the trial and in every replicate."""

    scale: np.ndarray
    shift: np.ndarray
    description: str

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.shift

    @staticmethod
    def of(
        alignment: Alignment,
        cells: Groups,
        cell: np.ndarray,
        pred: str,
        log: bool,
        lower_bound: float,
        variability: bool,
    ) -> "Correction":
        def typical(values: np.ndarray) -> np.ndarray:
            return Quantiles(pred, 0.5).evaluate((values,), cells)[cell, 0]

        is_simulated = pred not in alignment.observed and alignment.simulated.find(pred)
        rows = alignment.first_replicate(pred) if is_simulated else alignment.observed
        prediction, bound = rows.finite(pred), number(lower_bound, "lower_bound")
        centre = typical(prediction)
        if log:
            scale, shift, text = np.ones(len(rows)), centre - prediction, "on the log scale"
        else:
            remedy = "Remove such rows, or set a lower_bound below them. For logged values, pass log=True."
            rows.require(prediction > bound, pred, f"must be above {bound:g} for prediction correction", remedy)
            scale = (centre - bound) / (prediction - bound)
            shift, text = bound * (1 - scale), f"linear, with lower bound {bound:g}"
        if variability:
            sd = scale * _deviations(alignment)
            remedy = "Remove such rows, or leave out the variability correction."
            alignment.observed.require(sd > 0, alignment.y, "is the same in every replicate", remedy)
            factor = typical(sd) / sd
            scale, shift, text = scale * factor, centre + (shift - centre) * factor, f"{text}, and for variability"
        return Correction(scale, shift, f"by {pred}, {text}")


def _deviations(alignment: Alignment) -> np.ndarray:
    """`[row]`, the SD over the replicates, in a pass of its own."""
    count, total, squares, centre = 0, 0.0, 0.0, None
    for values in alignment.map(np.asarray):
        centre = values[0] if centre is None else centre  # Centring on one of them keeps a constant exact.
        values = values - centre
        count, total, squares = count + len(values), total + values.sum(axis=0), squares + (values**2).sum(axis=0)
    return np.sqrt(np.maximum(squares - total**2 / count, 0) / max(count - 1, 1))
