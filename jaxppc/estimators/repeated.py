"""Estimates from repeated events."""

from typing import Any, Literal, TypeAlias

import numpy as np
from jaxtyping import Array, Float, Int

from jaxppc.core.arrays import AnyArray, align, as_floats, namespace, safe_sqrt, to_jax
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import sort_records
from jaxppc.core.outcome import as_outcome, just_after, just_before
from jaxppc.core.search import count_below
from jaxppc.core.sums import running_sum
from jaxppc.core.validation import require_rows, time_points
from jaxppc.estimators.estimate import Estimate
from jaxppc.estimators.table import LifeTable, sort_keys

Since: TypeAlias = Literal["start", "previous", "start, given previous"]


class MeanCountEstimate(Estimate):
    """The mean number of events per subject, its robust standard error, and the subjects followed. Each is `[time]`."""

    mean: Float[Array, " time"]
    se: Float[Array, " time"]
    at_risk: Int[Array, " time"]


def mean_cumulative_count(onsets: Any, end: Any, at: Any) -> MeanCountEstimate:
    """The sum of events over subjects followed, up to the times `at`. NaN past the last follow-up.

    `onsets[subject, event]` are the times of events, padded with inf or NaN, and follow-up lasts to `end[subject]`.
    `repeated_events` gives both, as "onsets" and "time". The error allows for differences between subjects.

    >>> print(mean_cumulative_count([[2, 5], [np.inf, np.inf]], [10, 10], at=[3, 6]).mean)
    [0.5 1. ]
    """
    onsets, at = as_floats(onsets, "onsets"), time_points(at, "at")
    end = as_outcome(end, np.zeros(np.shape(end)), ("end", "end"))[0]
    if onsets.ndim != 2 or len(onsets) != len(end):
        raise ValueError(f"onsets must be shaped [{len(end)} subjects, event], but has shape {onsets.shape}.")
    xp = namespace(onsets, end, at)
    onsets = xp.where(xp.isnan(onsets), np.inf, onsets)
    require_rows(onsets >= 0, onsets, "onsets", "has a negative time", "Count time from each subject's start of risk.")
    is_followed = (onsets == np.inf) | (onsets <= just_after(end)[:, None])
    require_rows(is_followed, onsets, "onsets", "has an event after the end of follow-up", "Correct either.")
    end, groups = (
        xp.where((is_followed & (onsets >= 0) & (end >= 0)[:, None]).all(), end, np.nan),
        Groups.single(len(end)),
    )
    at_risk = LifeTable.of(end, 0 * end, also=at).at_risk(at)[0]
    return to_jax(
        MeanCountEstimate(mean_counts(record_keys(onsets, end), groups, at)[0], robust_se(onsets, end, at), at_risk)
    )


def record_keys(onsets: AnyArray, end: AnyArray) -> AnyArray:
    """`[subject, record, ...]`, the sort keys of the end of follow-up and then of the events."""
    xp = namespace(onsets, end)
    times = xp.concatenate(
        [end[None], xp.minimum(onsets, xp.where(onsets < np.inf, end[:, None], np.inf)).swapaxes(0, 1)]
    )
    return sort_keys(times, align(np.arange(len(times)), times), 1).swapaxes(0, 1)


def mean_counts(keys: AnyArray, groups: Groups, at: AnyArray) -> AnyArray:
    """`[group, time, ...]`, from one table that holds the events and the ends of follow-up."""
    never = sort_keys(np.array([np.inf], f"float{8 * keys.dtype.itemsize}"), np.ones(1), 1)[0]
    table = LifeTable.of_keys(*sort_records(keys, groups, never), 1, None)
    xp = namespace(table.time, at)
    ended = running_sum((~table.event).astype(np.int32), table.groups)
    followed = xp.maximum(align(groups.sizes[table.groups.group], ended) - ended, 1).astype(table.time.dtype)
    mean = table.read(table.accumulate(1 / followed), table.departed(xp.minimum(at, 1e30)))
    has_ended = ended - align(groups.sizes[table.groups.group] - 1, ended)
    before_last = count_below(has_ended, table.groups, np.zeros(1), inclusive=True)
    last = table.read(table.time, xp.minimum(before_last + 1, align(table.groups.sizes, before_last)))
    return xp.where(align(at[None], mean) <= just_after(last), mean, np.nan)


def robust_se(onsets: AnyArray, end: AnyArray, at: AnyArray) -> AnyArray:
    """`[time]`, Lawless and Nadeau's error: from each subject's events, less their share of everyone's."""
    xp = namespace(onsets, end, at)
    shares = (onsets < np.inf) / xp.maximum(len(end) - xp.searchsorted(xp.sort(end), just_before(onsets)), 1)
    order = xp.argsort(onsets.ravel())
    expected, ordered = xp.append(0, xp.cumsum(shares.ravel()[order] ** 2)), onsets.ravel()[order]
    by_end = expected[xp.searchsorted(ordered, just_after(end), side="right")]
    variances = []
    for limit in just_after(at):
        by_then = xp.minimum(by_end, expected[xp.searchsorted(ordered, limit, side="right")])
        variances.append((((shares * (onsets <= limit)).sum(axis=1) - by_then) ** 2).sum())
    return xp.where(at <= just_after(end.max()), safe_sqrt(xp.stack(variances)), np.nan)


def kth_outcome(onsets: AnyArray, end: AnyArray, k: int, since: Since) -> tuple[AnyArray, AnyArray]:
    """The time to each subject's k-th event, and whether it happened. Those who take no part are censored at 0."""
    xp = namespace(onsets, end)
    previous, onset = (
        0 * end if j == 0 else onsets[:, j - 1] if j <= onsets.shape[1] else xp.full_like(end, np.inf)
        for j in (k - 1, k)
    )
    time, event = xp.minimum(onset, end), onset < np.inf
    if since == "start" or k == 1:
        return time, event
    takes_part = previous < np.inf
    time = time - xp.where(takes_part, previous, 0) if since == "previous" else time
    # Two events on one day must come after those who are censored at 0.
    return xp.where(takes_part, xp.maximum(time, 1e-30), 0), event
