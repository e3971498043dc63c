"""Numbers of events. They need no sort."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.layout import materialised
from jaxppc.core.outcome import ONSETS, has_onsets, just_after, open_at_zero
from jaxppc.core.platform import platform
from jaxppc.core.protocols import Axis
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.summaries.outcome import OutcomeSummary, interval_axis, time_axis

_MOST_UNROLLED = 24


class _Counts(OutcomeSummary):
    def for_host(self, trial: Trial, groups: Groups) -> None:
        return None

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        return self.evaluate(self.columns(trial), groups)

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        """The times `[event, subject]` of events, and inf for none."""
        time, event = super().columns(trial)
        if has_onsets(trial):
            return (self.guarded(trial[ONSETS]).swapaxes(0, 1),)
        return (namespace(time, event).where(event, time, np.inf)[None],)


class CumulativeCounts(_Counts):
    """The number of events, repeated ones too, up to and including each time, shaped `[time]`."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return _events_by(columns, groups, self.times).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


class IntervalCounts(_Counts):
    """The number of events in each interval (a, b], shaped `[interval]`. An event at time 0 counts in the first."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = interval_edges(edges)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        counts = _events_by(columns, groups, open_at_zero(self.edges))
        return (counts[:, 1:] - counts[:, :-1]).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (interval_axis(self.edges),)


def _events_by(columns: tuple[AnyArray, ...], groups: Groups, times: AnyArray) -> AnyArray:
    onsets, xp = columns[0], namespace(columns, groups, times)
    limits, n = xp.minimum(just_after(times), np.finfo(np.float32).max), onsets.shape[1]

    def count_to(limit: AnyArray) -> AnyArray:
        return sum_within((onsets <= limit).sum(axis=0, dtype=np.int32), groups)

    if xp is np:
        return np.stack([count_to(x) for x in limits], axis=1)
    if platform() != "cpu" or len(onsets) > 1 or len(times) > _MOST_UNROLLED:
        # One time after another, so that memory does not grow with their number. A GPU fuses the unrolled ones.
        return lax.scan(lambda _, x: (None, count_to(x)), None, limits, unroll=1 if platform() == "cpu" else 8)[1].T
    # Each subject adds one to a single bin, however many times and strata there are.
    bins = groups.last_of(n) * (len(times) + 1) + sum((onsets[0] > limit).astype(np.int32) for limit in limits)
    counts = jnp.zeros(len(groups.sizes) * (len(times) + 1), np.int32)
    counts = counts.at[materialised(bins)].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    counts = counts.reshape(len(groups.sizes), -1).cumsum(axis=1)[:, (limits[:, None] > limits).sum(axis=1)]
    return counts.at[0].set(counts.sum(axis=0)) if len(groups.group) > n else counts
