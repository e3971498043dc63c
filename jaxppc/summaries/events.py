"""Summaries of the columns "time" and "event"."""

from itertools import pairwise
from typing import Any

import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, is_traced, namespace, without_gradient
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import lanes_last, sum_within
from jaxppc.core.outcome import just_after
from jaxppc.core.protocols import LARGE_TRIAL, Axis
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, probability_points, time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.grouping import GroupedSummary


class OutcomeSummary(GroupedSummary):
    """A summary of the right-censored outcome."""

    reads_outcome = True

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        time = without_gradient(
            trial.numbers("time"),
            f"{type(self).__name__} of simulated times is a step function, so its gradient would be a silent zero. "
            "Differentiate risk, risk_discrepancy or expected_counts instead.",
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


def open_at_zero(edges: AnyArray) -> AnyArray:
    """Edges whose first interval holds an event at time 0, if it starts there."""
    return namespace(edges).where(edges == 0, -1, edges)


def _events_by(columns: tuple[AnyArray, ...], groups: Groups, times: AnyArray) -> AnyArray:
    time, event = columns

    def count(limit: AnyArray) -> AnyArray:
        return sum_within(event & (time <= limit), groups)

    # One time after another, so that memory does not grow with their number.
    limits = just_after(times)
    counts = lax.map(count, limits) if is_traced(columns, groups, times) else np.stack([count(x) for x in limits])
    return counts.swapaxes(0, 1)
