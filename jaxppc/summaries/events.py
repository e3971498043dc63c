"""Summaries of the columns "time" and "event"."""

from itertools import pairwise
from typing import Any

import equinox as eqx
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced, without_gradient
from jaxppc.core.groups import Groups
from jaxppc.core.histories import history_at
from jaxppc.core.ordering import lanes_last, sum_within
from jaxppc.core.outcome import just_after, just_before, open_at_zero
from jaxppc.core.platform import platform
from jaxppc.core.precision import float64, new_views
from jaxppc.core.protocols import LARGE_TRIAL, Axis
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, probability_points, require_rows, time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.grouping import GroupedSummary


class OutcomeSummary(GroupedSummary):
    """A summary of the right-censored outcome."""

    reads_outcome = True

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        time = without_gradient(
            trial.numbers("time"),
            f"{type(self).__name__} of simulated times is a step function, so its gradient would be a silent zero. "
            "Differentiate risk, risk_discrepancy or expected_counts instead, which are exact.",
        )
        return time, trial.numbers("event") != 0

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        return _evaluate(self.columns(trial), (self, groups))

    def prefers_host(self, n_subjects: int) -> bool:
        return n_subjects >= LARGE_TRIAL


@lanes_last
def _evaluate(columns: tuple[AnyArray, ...], shared: tuple[OutcomeSummary, Groups]) -> AnyArray:
    summary, groups = shared
    return summary.evaluate(columns, groups)


class KaplanMeier(OutcomeSummary):
    """The Kaplan-Meier estimate of survival at each time, shaped `[time]`. NaN past the last follow-up."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        table = LifeTable.of(columns[0], columns[1], groups)
        return table.xp.exp(table.log_survival_at(self.times, table.departed(self.times)))

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("time", tuple(self.times.tolist())),)


class EventQuantiles(OutcomeSummary):
    """Kaplan-Meier quantiles of the event time, shaped `[probability]`. One that is not reached is inf."""

    probabilities: AnyArray

    def __init__(self, probabilities: Any = 0.5):
        self.probabilities = probability_points(probabilities)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return LifeTable.of(columns[0], columns[1], groups).quantiles(self.probabilities)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("probability", tuple(self.probabilities.tolist())),)


class CumulativeCounts(OutcomeSummary):
    """The number of events up to and including each time, shaped `[time]`."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return _events_by(columns, groups, self.times).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("time", tuple(self.times.tolist())),)


class IntervalCounts(OutcomeSummary):
    """The number of events in each interval (a, b], shaped `[interval]`. An event at time 0 counts in the first."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = interval_edges(edges)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        counts = _events_by(columns, groups, open_at_zero(self.edges))
        return (counts[:, 1:] - counts[:, :-1]).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("interval", tuple(f"({a:g}, {b:g}]" for a, b in pairwise(self.edges.tolist()))),)


class HazardRates(OutcomeSummary):
    """Events over time at risk in each interval (a, b], shaped `[interval]` and labelled by its midpoint."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = time_points(interval_edges(edges), "edges", finite=True)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return LifeTable.of(columns[0], columns[1], groups).rates(self.edges)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("time", tuple(((self.edges[:-1] + self.edges[1:]) / 2).tolist())),)


class MeanAtRisk(OutcomeSummary):
    """The mean of a covariate, or of a history's current value, among those at risk at each time; shaped `[time]`.

    Events remove the subjects at highest risk, so it drifts by an amount that shows the covariate's true effect.
    """

    column: str = eqx.field(static=True)
    times: AnyArray

    def __init__(self, column: str, times: Any):
        self.column, self.times = column, time_points(times, "times", finite=True)

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        time, _ = super().columns(trial)
        if any(history.column == self.column for history in trial.design.histories):
            with float64(not trial.is_traced):
                subjects, times = new_views((trial, self.times))
                values = as_floats(
                    subjects.map_subjects(lambda subject: history_at(subject, self.column, times)), "history"
                )
            remedy = "State how it goes on, with extend= in with_history."
            require_rows(values == values, values, f"History {self.column!r}", "ends too early", remedy)
            return time, values
        return time, trial.finite_numbers(self.column)[:, None]

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        time, values = columns
        at_risk = time[:, None] >= align(just_before(self.times)[None], values)
        return divide(sum_within(at_risk * values, groups), sum_within(at_risk, groups))

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("time", tuple(self.times.tolist())),)


def _events_by(columns: tuple[AnyArray, ...], groups: Groups, times: AnyArray) -> AnyArray:
    time, event = columns

    def count(limit: AnyArray) -> AnyArray:
        return sum_within(event & (time <= limit), groups)

    # One time after another, so that memory does not grow with their number.
    limits = just_after(times)
    if is_traced(columns, groups, times):  # A GPU fuses the unrolled counts into one pass.
        counts = lax.scan(lambda _, x: (None, count(x)), None, limits, unroll=1 if platform() == "cpu" else 8)[1]
    else:
        counts = np.stack([count(x) for x in limits])
    return counts.swapaxes(0, 1)
