"""Summaries of repeated events: the columns "onsets" and "time"."""

from typing import Any, get_args

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, align, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import ONSETS, has_onsets
from jaxppc.core.protocols import Axis
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count, time_points
from jaxppc.estimators.repeated import Since, kth_outcome, mean_counts, record_keys
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.outcome import OutcomeSummary, TableSummary, time_axis
from jaxppc.summaries.rates import MAX_CATEGORIES


def _onsets(summary: OutcomeSummary, trial: Trial) -> tuple[AnyArray, AnyArray]:
    if not has_onsets(trial):
        raise ValueError(f"{type(summary).__name__} needs a trial from repeated_events, and the step RepeatedEvents.")
    return summary.guarded(trial[ONSETS]), OutcomeSummary.columns(summary, trial)[0]


class MeanCumulativeCount(OutcomeSummary):
    """The mean number of events per subject by each time, shaped `[time]`. NaN past the last follow-up."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return (record_keys(*_onsets(self, trial)),)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return mean_counts(columns[0], groups, self.times)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


class TimeToEvent(TableSummary):
    """The Kaplan-Meier estimate of not yet having had the k-th event, shaped `[event, time]`.

    Args:
        events: the values of k.
        since: "start", for all subjects; "previous", for the gap after event k - 1; or "start, given previous", for
            those who had event k - 1. The last is R vpc's, and selects subjects by their future.
    """

    times: AnyArray
    events: tuple[int, ...] = eqx.field(static=True)
    since: Since = eqx.field(static=True)

    def __init__(self, times: Any, events: Any = (1, 2, 3), since: Since = "start"):
        if since not in get_args(Since):
            raise ValueError(f"since must be one of {list(get_args(Since))}, but is {since!r}.")
        self.times, self.since = time_points(times, "times"), since
        self.events = tuple(count(k, "Each of events") for k in np.ravel(events).tolist() or [None])

    def bind(self, observed: Trial, groups: Groups) -> "TimeToEvent":
        return self

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        onsets, end = _onsets(self, trial)
        outcomes = zip(*(kth_outcome(onsets, end, k, self.since) for k in self.events), strict=True)
        return tuple(namespace(onsets, end).stack(parts, axis=1) for parts in outcomes)

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        return table.xp.exp(table.log_survival_at(self.times, table.departed(self.times))).swapaxes(1, 2)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return Axis("event", self.events), time_axis(self.times)


class CountShares(OutcomeSummary):
    """The share of subjects with 0, 1, ... events while followed, shaped `[count]`. The last is `most` or more."""

    most: int = eqx.field(static=True)

    def __init__(self, most: int = 5):
        if count(most, "most") > MAX_CATEGORIES:
            raise ValueError(f"most is {most}, above the limit of {MAX_CATEGORIES}.")
        self.most = most

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return ((_onsets(self, trial)[0][:, : self.most] < np.inf).sum(axis=1, dtype=np.int32),)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        subjects = namespace(columns, groups).stack(
            [sum_within(columns[0] == k, groups) for k in range(self.most + 1)], axis=1
        )
        return subjects / align(groups.sizes, subjects)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("count", (*map(str, range(self.most)), f"{self.most} or more")),)
