"""The comparison of one summary with its replicates."""

import math
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import numpy as np

from jaxppc.core.arrays import AnyArray, divide, is_traced, namespace, safe_sqrt
from jaxppc.core.module import Module
from jaxppc.core.protocols import Axis

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    "observed", "mean", "sd", "median", "lower", "upper", "joint_lower", "joint_upper", "z",
    "lower_tail", "lower_tail_se", "upper_tail", "upper_tail_se", "defined", "tail_count", "noisy_tail",
    "outside", "joint_outside",
)  # fmt: skip

FEW = 10
"""A cell is sparse with fewer subjects than this, and a tail is noisy with fewer replicates."""
SAMPLE_SIZE = 2000


class Comparison(Module):
    """Where an observed summary lies among its replicates. Arrays are shaped like the summary; NaN is undefined.

    Attributes:
        observed: the summary of the observed trial.
        mean, sd, median: of the replicates.
        lower, upper: the central pointwise (marginal) interval. It describes one cell at a time.
        z: `(observed - mean) / sd`, a descriptive distance.
        lower_tail, upper_tail: the share of replicates at most, and at least, the observed value.
        defined: how many replicates define each cell. The others take no part in it.
        joint_tail: one number, the share of trials whose whole pattern is at least as extreme as the observed.
        joint_lower, joint_upper: the simultaneous band. It holds whole patterns.
        tie_lower, tie_upper: the range of values that count as equal to the observed one.
        band_replicates: how many of the `replicates` are behind the median, the bands and the joint tail.
        n: the observed subjects behind each cell, or `None` if unknown. For a contrast, those in the smaller arm.
        sample: `[..., replicate]`, the first 2,000 replicates, for plots.
    """

    observed: AnyArray
    mean: AnyArray
    sd: AnyArray
    median: AnyArray
    lower: AnyArray
    upper: AnyArray
    z: AnyArray
    upper_tail: AnyArray
    lower_tail: AnyArray
    defined: AnyArray
    joint_tail: AnyArray
    joint_lower: AnyArray
    joint_upper: AnyArray
    tie_lower: AnyArray
    tie_upper: AnyArray
    n: AnyArray | None
    sample: AnyArray
    name: str = eqx.field(static=True)
    replicates: int = eqx.field(static=True)
    band_replicates: int = eqx.field(static=True)
    level: float = eqx.field(static=True)
    joint: str = eqx.field(static=True)
    axes: tuple[Axis, ...] = eqx.field(static=True)

    @property
    def upper_tail_se(self) -> AnyArray:
        """The Monte Carlo error of `upper_tail`."""
        return monte_carlo_error(self.upper_tail, self.defined)

    @property
    def lower_tail_se(self) -> AnyArray:
        """The Monte Carlo error of `lower_tail`."""
        return monte_carlo_error(self.lower_tail, self.defined)

    @property
    def joint_tail_se(self) -> AnyArray:
        """The Monte Carlo error of `joint_tail`."""
        return monte_carlo_error(self.joint_tail, self.band_replicates)

    @property
    def level_se(self) -> float:
        """The Monte Carlo error of the share of trials that a band holds."""
        return float(monte_carlo_error(self.level, self.band_replicates))

    @property
    def outside(self) -> AnyArray:
        """Whether each observed value is beyond its pointwise interval. False where too few replicates define one."""
        enough = self.defined >= fewest_replicates(self.level)
        return enough & ((self.observed < self.lower) | (self.observed > self.upper))

    @property
    def joint_outside(self) -> AnyArray:
        """Whether each observed value is beyond the simultaneous band."""
        return (self.observed < self.joint_lower) | (self.observed > self.joint_upper)

    @property
    def max_abs_z(self) -> AnyArray:
        """The largest absolute z of any cell. With `joint="max_z"`, `joint_tail` tells how unusual it is."""
        return namespace(self.z).nanmax(abs(self.z))

    @property
    def tail_count(self) -> AnyArray:
        """How many replicates the smaller tail rests on."""
        xp = namespace(self.upper_tail)
        return xp.round(xp.minimum(self.lower_tail, self.upper_tail) * self.defined)

    @property
    def noisy_tail(self) -> AnyArray:
        """Whether that is fewer than 10, so that the tail is small but its size is uncertain."""
        return self.tail_count < FEW

    @property
    def sparse(self) -> AnyArray:
        """Whether fewer than 10 subjects are behind each cell."""
        return np.zeros(np.shape(self.observed), bool) if self.n is None else self.n < FEW

    def select(self, index: tuple[int | slice | np.ndarray, ...]) -> "Comparison":
        """The cells at a position of the leading axes. `axes` and `joint_tail` remain those of the whole."""
        return jax.tree.map(lambda values: np.asarray(values)[index[: np.ndim(values)]], self)

    def to_frame(self) -> "pd.DataFrame":
        """One row per cell, with its labels first."""
        import pandas as pd

        columns = _COLUMNS if self.n is None else ("n", *_COLUMNS, "sparse")
        labels = cell_labels(self.axes, np.shape(self.observed))
        return pd.DataFrame(labels | {name: np.ravel(getattr(self, name)) for name in columns})

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.joint_tail):
            return eqx.tree_pformat(self)
        return f"{self._headline()}\n{self.table().to_string(index=False, max_rows=40)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self.table().to_html(index=False, max_rows=40, border=0)}"

    def _headline(self) -> str:
        return (
            f"{self.replicates:,} replicates; {100 * self.level:g}% bands, pointwise (marginal) and simultaneous. "
            f"Joint tail {self.joint_tail:.2g} ± {self.joint_tail_se:.1g} ({self.joint} rule)."
        )

    def table(self) -> "pd.DataFrame":
        """The main columns of `to_frame`, as text."""
        frame = self.to_frame()
        shown = frame[
            [
                *(name for axis in self.axes for name in axis.columns),
                *["n"] * (self.n is not None),
                "observed",
                "median",
            ]
        ].map(show)
        shown["pointwise"] = show_range(frame["lower"].map(show), frame["upper"].map(show))
        shown["simultaneous"] = show_range(frame["joint_lower"].map(show), frame["joint_upper"].map(show))
        shown["z"] = frame["z"].round(2).map(show)
        for name in ("lower_tail", "upper_tail"):
            shown[name.replace("_", " ")] = list(map(show_tail, frame[name], frame["defined"]))
        shown["note"] = show_notes(frame, "sparse", "noisy_tail")
        return shown


def all_axes(axes: tuple[Axis, ...], shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """A summary's own axes, then positions for any that it does not label."""
    sizes = shape[len(axes) :]
    names = ["index"] if len(sizes) == 1 else [f"index_{k}" for k in range(len(sizes))]
    return (*axes, *(Axis(name, tuple(range(size))) for name, size in zip(names, sizes, strict=True)))


def cell_labels(axes: tuple[Axis, ...], shape: tuple[int, ...]) -> dict[str, list]:
    """For each axis, the label of every cell."""
    axes = all_axes(axes, shape)
    positions = np.indices(shape).reshape(len(shape), math.prod(shape)).tolist()
    return {
        name: [labels[k] for k in cells]
        for axis, cells in zip(axes, positions, strict=True)
        for name, labels in axis.columns.items()
    }


def fewest_replicates(level: float) -> int:
    """The fewest replicates that can leave room beyond each end of an interval: 39 for 95%."""
    return math.ceil(2 / (1 - level) - 1e-9) - 1


def monte_carlo_error(share: AnyArray, replicates: AnyArray) -> AnyArray:
    """The standard error of a share of the replicates."""
    return safe_sqrt(divide(share * (1 - share), replicates))


def show(value: object) -> str:
    """A label as it is, and a number to three digits or its whole part."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return "undefined"
    size = abs(float(value))
    return f"{value:.0f}" if 1000 <= size < 1e12 else f"{value:.4g}" if size >= 100 else f"{value:.3g}"


def show_tail(share: float, replicates: int) -> str:
    """A tail that no replicate reached is small, not zero. One that few reached shows as their count."""
    if share == 0:
        return f"< 1/{replicates}"
    return f"{round(share * replicates)}/{replicates}" if share * replicates < FEW - 0.5 else show(share)


def show_range(lower: "pd.Series", upper: "pd.Series") -> "pd.Series":
    """Ranges, from the text of their ends."""
    return (lower + " to " + upper).where(lower != upper, lower)


def show_notes(frame: "pd.DataFrame", *flags: str) -> list[str]:
    """For each row, the band that it leaves, and which of these columns are true."""
    outside = np.select([frame["joint_outside"], frame["outside"]], ["outside simultaneous", "outside pointwise"], "")
    marks = (np.where(frame[flag], flag.replace("_", " "), "") for flag in flags if flag in frame)
    return [", ".join(filter(None, notes)) for notes in zip(outside, *marks, strict=True)]
