"""The comparison of one summary with its replicates."""

import itertools
import math
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, divide, is_traced, safe_sqrt
from jaxppc.core.protocols import Axis

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    "observed", "mean", "sd", "median", "lower", "upper", "joint_lower", "joint_upper", "z",
    "lower_tail", "lower_tail_se", "upper_tail", "upper_tail_se", "defined", "outside", "joint_outside",
)  # fmt: skip


class Comparison(eqx.Module):
    """Where an observed summary lies among its replicates. Arrays are shaped like the summary; NaN is undefined.

    Attributes:
        observed: the summary of the observed trial.
        mean, sd, median: of the replicates.
        lower, upper: the central pointwise interval. It describes one cell at a time.
        z: `(observed - mean) / sd`, a descriptive distance.
        lower_tail, upper_tail: the share of replicates at most, and at least, the observed value.
        defined: how many replicates define each cell. The others take no part in it.
        joint_tail: one number, the share of trials whose whole pattern is at least as extreme as the observed.
        joint_lower, joint_upper: the simultaneous band. It holds whole patterns.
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
    replicates: int = eqx.field(static=True)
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
        return monte_carlo_error(self.joint_tail, self.replicates)

    @property
    def outside(self) -> AnyArray:
        """Whether each observed value is beyond its pointwise interval. False where too few replicates define one."""
        enough = self.defined >= fewest_replicates(self.level)
        return enough & ((self.observed < self.lower) | (self.observed > self.upper))

    @property
    def joint_outside(self) -> AnyArray:
        """Whether each observed value is beyond the simultaneous band."""
        return (self.observed < self.joint_lower) | (self.observed > self.joint_upper)

    def to_frame(self) -> "pd.DataFrame":
        """One row per cell, with its labels first."""
        import pandas as pd

        cells = list(itertools.product(*(axis.labels for axis in self.axes)))
        labels = {axis.name: [cell[position] for cell in cells] for position, axis in enumerate(self.axes)}
        return pd.DataFrame(labels | {name: np.ravel(getattr(self, name)) for name in _COLUMNS})

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.joint_tail):
            return eqx.tree_pformat(self)
        return f"{self._headline()}\n{self.table().to_string(index=False, max_rows=40)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self.table().to_html(index=False, max_rows=40, border=0)}"

    def _headline(self) -> str:
        return (
            f"{self.replicates:,} replicates, {100 * self.level:g}% pointwise intervals. "
            f"Joint tail {self.joint_tail:.2g} ± {self.joint_tail_se:.1g} ({self.joint} rule)."
        )

    def table(self) -> "pd.DataFrame":
        """The main columns of `to_frame`, as text."""
        frame = self.to_frame()
        shown = frame[[axis.name for axis in self.axes]].map(show)
        for name in ("observed", "median", "lower", "upper", "z"):
            shown[name] = frame[name].map(show)
        for name in ("lower_tail", "upper_tail"):
            shown[name] = [show_tail(*pair) for pair in zip(frame[name], frame["defined"], strict=True)]
        shown["defined"] = frame["defined"]
        shown["outside"] = np.select([frame["joint_outside"], frame["outside"]], ["simultaneous", "pointwise"], "")
        return shown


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
    """A tail that no replicate reached is small, not zero."""
    return f"< 1/{replicates}" if share == 0 else show(share)
