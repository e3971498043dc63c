"""Summaries of the columns "time" and "event"."""

import abc
from itertools import pairwise
from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, align, namespace, without_gradient
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import lanes_last, sum_within
from jaxppc.core.outcome import just_after
from jaxppc.core.protocols import Axis
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, probability_points, time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.grouping import GroupedSummary


class OutcomeSummary(GroupedSummary):
    """A summary that is written once for any number of replicates, which lie along trailing axes."""

    @abc.abstractmethod
    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        """`[group, k, ...]` from outcomes `[subject, ...]`."""

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        time = without_gradient(
            trial.numbers("time"),
            f"{type(self).__name__} of simulated times is a step function, so its gradient would be a silent zero. "
            "Differentiate risk, risk_discrepancy or expected_counts instead.",
        )
        return _evaluate((time, trial.numbers("event")), (self, groups))

    @property
    def reads_outcome(self) -> bool:
        return True


@lanes_last
def _evaluate(outcome: tuple[AnyArray, AnyArray], shared: tuple[OutcomeSummary, Groups]) -> AnyArray:
    summary, groups = shared
    return summary.evaluate(*outcome, groups)


class KaplanMeier(OutcomeSummary):
    """The Kaplan-Meier estimate of survival at each time, shaped `[time]`. NaN past the last follow-up."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        table = LifeTable.of(time, event, groups)
        return table.xp.exp(table.log_survival_at(self.times, table.departed(self.times)))

    def axes(self) -> tuple[Axis, ...]:
        return (Axis("time", tuple(self.times.tolist())),)


class EventQuantiles(OutcomeSummary):
    """Kaplan-Meier quantiles of the event time, shaped `[probability]`. One that is not reached is inf."""

    probabilities: AnyArray

    def __init__(self, probabilities: Any = 0.5):
        self.probabilities = probability_points(probabilities)

    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        return LifeTable.of(time, event, groups).quantiles(self.probabilities)

    def axes(self) -> tuple[Axis, ...]:
        return (Axis("probability", tuple(self.probabilities.tolist())),)


class CumulativeCounts(OutcomeSummary):
    """The number of events up to and including each time, shaped `[time]`."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        return _events_by(time, event, groups, self.times).astype(float)

    def axes(self) -> tuple[Axis, ...]:
        return (Axis("time", tuple(self.times.tolist())),)


class IntervalCounts(OutcomeSummary):
    """The number of events in each interval (a, b], shaped `[interval]`. An event at time 0 counts in the first."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = interval_edges(edges)

    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        counts = _events_by(time, event, groups, open_at_zero(self.edges))
        return (counts[:, 1:] - counts[:, :-1]).astype(float)

    def axes(self) -> tuple[Axis, ...]:
        return (Axis("interval", tuple(f"({a:g}, {b:g}]" for a, b in pairwise(self.edges.tolist()))),)


def open_at_zero(edges: AnyArray) -> AnyArray:
    """Edges whose first interval holds an event at time 0, if it starts there."""
    return namespace(edges).where(edges == 0, -1, edges)


def _events_by(time: AnyArray, event: AnyArray, groups: Groups, times: AnyArray) -> AnyArray:
    seen = (event != 0)[:, None] & (time[:, None] <= align(just_after(times)[None], time[:, None]))
    return sum_within(seen.astype(np.int32), groups)
