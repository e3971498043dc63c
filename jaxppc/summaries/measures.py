"""Summaries of a measured outcome, at each visit. Missing values are left out."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced, namespace, safe_sqrt
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_per_lane, take_rows
from jaxppc.core.ordering import sort_within
from jaxppc.core.protocols import Axis, Failures
from jaxppc.core.quantile import METHODS, quantile
from jaxppc.core.sums import sum_slots, sum_within
from jaxppc.core.trial import Trial
from jaxppc.summaries.grouping import GroupedSummary
from jaxppc.summaries.values import Values, at_visit, read, require_values, unexplained_gaps, visit_axis


class ValueSummary(GroupedSummary):
    """A summary of one value per subject and visit. Its last axis is the visit, unless `visit` picks one."""

    values: Any
    visit: Any = eqx.field(static=True, default=None, kw_only=True)

    def __init__(self, values: Values, *, visit: Any = None):
        self.values, self.visit = require_values(values), visit

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return (at_visit(read(self.values, trial), trial, self.visit),)

    def failures(self, replicate: Trial) -> Failures:
        return unexplained_gaps(self.values, replicate)

    def own_axes(self, observed: Trial) -> tuple[Axis, ...]:
        """The axes before that of the visits."""
        return ()

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return self.own_axes(observed) + tuple(visit_axis(observed, n) for n in self.columns(observed)[0].shape[1:])

    def sizes_within(self, observed: Trial, groups: Groups) -> AnyArray:
        sizes = sum_within(~np.isnan(self.columns(observed)[0]), groups)
        return sizes[:, None] if self.own_axes(observed) else sizes


class Count(ValueSummary):
    """The number of subjects with a value, shaped `[visit]`. It checks simulated dropout."""

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return sum_within(columns[0] == columns[0], groups).astype(float)

    def sizes_within(self, observed: Trial, groups: Groups) -> AnyArray:
        return groups.sizes


class Mean(ValueSummary):
    """The mean, shaped `[visit]`. `values` is a column name, `Change`, `PercentChange` or a function of the trial."""

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return divide(*_total_and_count(take_rows(columns[0], groups.subjects), groups))


class SD(ValueSummary):
    """The sample standard deviation, with n - 1 degrees of freedom, shaped `[visit]`."""

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        values = take_rows(columns[0], groups.subjects)
        xp, (total, count) = namespace(values), _total_and_count(values, groups)
        mean = (total / xp.maximum(count, 1)).astype(values.dtype)
        deviations = xp.where(xp.isnan(values), 0, values - take_rows(mean, groups.group))
        return xp.where(count > 1, safe_sqrt(sum_slots(deviations**2, groups) / xp.maximum(count - 1, 1)), np.nan)


class Quantiles(ValueSummary):
    """Sample quantiles, shaped `[quantile, visit]`. `method` is any that `numpy.quantile` takes."""

    probabilities: AnyArray
    method: str = eqx.field(static=True)

    def __init__(
        self, values: Values, probabilities: Any = (0.05, 0.5, 0.95), method: str = "linear", *, visit: Any = None
    ):
        super().__init__(values, visit=visit)
        points = as_floats(probabilities, "probabilities").reshape(-1)
        if not is_traced(points) and not (points.size and np.all((points >= 0) & (points <= 1))):
            raise ValueError(
                f"Quantiles' probabilities must lie from 0 to 1, such as 0.5 for the median, but are {probabilities}."
            )
        if method not in METHODS:
            raise ValueError(f"method must be one of {list(METHODS)}, but is {method!r}.")
        self.probabilities, self.method = points, method

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        ordered = sort_within(columns[0], groups)  # NaN goes last.
        sizes = _defined(ordered, groups)[:, None]
        starts = align(groups.starts, sizes)
        probabilities = align(as_floats(self.probabilities, "probabilities")[None], sizes)
        return quantile(lambda k: take_per_lane(ordered, starts + k), sizes, probabilities, self.method)

    def own_axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("quantile", tuple(self.probabilities.tolist())),)


def _total_and_count(slots: AnyArray, groups: Groups) -> tuple[AnyArray, AnyArray]:
    xp = namespace(slots)
    missing = xp.isnan(slots)
    if xp is np and not missing.any():
        return sum_slots(slots, groups), align(groups.sizes, slots)
    return sum_slots(xp.where(missing, 0, slots), groups), sum_slots(~missing, groups)


def _defined(ordered: AnyArray, groups: Groups) -> AnyArray:
    """How many values of each group are not NaN. An axis along which that is the same may have length one."""
    if is_traced(ordered):
        return sum_slots(ordered == ordered, groups)
    if not np.isnan(ordered[groups.starts + groups.sizes - 1]).any():
        return align(groups.sizes, ordered)
    sizes = sum_slots(ordered == ordered, groups)
    return sizes[..., :1] if sizes.ndim > 1 and np.all(sizes == sizes[..., :1]) else sizes
