"""Turnbull's estimate: the distribution under which intervals (left, right] are most likely."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace, to_jax
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import just_after, just_before
from jaxppc.core.schedules import intervals_of
from jaxppc.core.validation import time_points
from jaxppc.estimators.estimate import Estimate

_MOST_STEPS = 100_000
_TINY = 1e-20


class IntervalEstimate(Estimate):
    """Turnbull's estimate. Each field is `[time]`.

    Inside an interval to which it gives probability, the data do not say where that lies. There `survival` is NaN, and
    may be anything from `least` to `most`.
    """

    survival: Float[Array, " time"]
    least: Float[Array, " time"]
    most: Float[Array, " time"]


def turnbull(left: Any, right: Any, at: Any) -> IntervalEstimate:
    """Survival at the times `at`, for events somewhere in (`left[subject]`, `right[subject]`].

    `right` is inf or NaN for a subject who had no event by `left`. Equal ends are an exact time.

    >>> print(turnbull([0, 2, 2, 4], [2, 4, np.inf, np.inf], at=[2, 3, 4]).survival)
    [0.75    nan 0.375]
    """
    at, trial = time_points(at, "at"), as_trial({"left": as_floats(left, "left"), "right": as_floats(right, "right")})
    left, right = intervals_of(trial, "left", "right")
    xp, n = namespace(left, right, at), len(left)
    # Probability can lie only where a left end is followed at once by a right end.
    ends, is_right = (
        xp.concatenate([xp.where(left == right, just_before(left) - 1e-30, just_after(left)), right]),
        np.arange(2 * n) >= n,
    )
    order = xp.lexsort((~is_right, ends))
    closes = xp.asarray(is_right)[order] & (ends[order] < np.inf) & xp.append(False, ~xp.asarray(is_right)[order[:-1]])
    first, stop = xp.split(xp.cumsum(closes)[xp.argsort(order)], 2)
    cells = max(int(closes.sum()), 1) if xp is np else n
    closing = xp.argsort(~closes, stable=True)[:cells]
    is_cell, is_found = closes[closing], right < np.inf
    subjects = xp.ones(n)
    if xp is np:  # Many subjects share an interval.
        _, rows, subjects = np.unique(
            (first * (cells + 1) + stop) * 2 + is_found, return_index=True, return_counts=True
        )
        first, stop, is_found = first[rows], stop[rows], is_found[rows]
    counts, censored = (1.0 * subjects * x for x in (is_found, ~is_found))
    by_first, by_stop = xp.argsort(first), xp.argsort(stop)
    begun, ended = (xp.searchsorted(x, np.arange(cells), side="right") for x in (first[by_first], stop[by_stop]))

    def running(values: AnyArray) -> AnyArray:
        return xp.concatenate([0 * values[:1], xp.cumsum(values, axis=0)])

    def appeal(mass: AnyArray, counts: AnyArray) -> AnyArray:
        reached = running(mass)
        weights = counts / xp.maximum(reached[stop] - reached[first], np.finfo(mass.dtype).eps)
        return is_cell[:, None] * xp.maximum(running(weights[by_first])[begun] - running(weights[by_stop])[ended], 0)

    passing = censored.sum() - running(censored[by_first])[begun]
    mass = most_likely(appeal, counts[:, None], passing[:, None], xp.append(is_cell * 1.0, 1)[:, None])[:, 0]
    after = xp.cumsum(mass[::-1])[::-1]
    lows, highs = (xp.where(is_cell, ends[order[closing - side]], np.inf) for side in (1, 0))
    most = after[xp.searchsorted(highs, just_after(at), side="right")]
    least = xp.where(at > just_after(left.max()), 0, after[xp.searchsorted(lows, at, side="left")])
    survival = xp.where(most - least <= 100 * _tolerance(mass), most, np.nan)
    is_valid = xp.all((left >= 0) & (left <= right))
    return to_jax(IntervalEstimate(*(xp.where(is_valid, x, np.nan) for x in (survival, least, most))))


class _Search(NamedTuple):
    """Each field's last axis runs over separate samples."""

    counts: AnyArray
    passing: AnyArray
    guess: AnyArray
    mass: AnyArray
    streak: AnyArray
    is_open: AnyArray


def most_likely(appeal: Callable[..., AnyArray], counts: AnyArray, passing: AnyArray, start: AnyArray) -> AnyArray:
    """The probability `[cell + 1, sample]` of each cell, and of lying beyond them all. NaN if it is not found.

    Each step shares the events out among their cells, and takes the Kaplan-Meier estimate of those shares. So if every
    event is known to one cell, one step is exact. Momentum speeds up the rest.

    Args:
        appeal: from a mass `[cell, sample]` and the counts, the sum of count over probability, for the intervals that
            hold each cell.
        counts: `[interval, sample]`, the events in each finite interval.
        passing: `[cell, sample]`, the censored subjects who are known to outlast each cell.
    """
    xp = namespace(counts, passing, start)

    def advance(search: _Search) -> _Search:
        guess = search.guess / search.guess.sum(axis=0)
        events = guess[:-1] * appeal(guess[:-1], search.counts)
        at_risk = _accumulated(xp.add, events[::-1])[::-1] + search.passing
        hazard = events / xp.maximum(at_risk, _TINY)
        survival = _accumulated(xp.multiply, 1 - hazard)
        mass = xp.concatenate([hazard[:1], survival[:-1] * hazard[1:], survival[-1:]])
        is_open, mass = (mass > guess * (1 + _tolerance(mass))).any(axis=0), xp.maximum(mass, _TINY)
        stride = xp.minimum(mass / search.mass - 1, 1)
        streak = xp.where(((mass - guess) * stride).sum(axis=0) < 0, 0, search.streak + 1)
        guess = xp.maximum(mass + mass * stride * (xp.maximum(streak - 1, 0) / (streak + 2)), _TINY)
        return _Search(search.counts, search.passing, guess, mass, streak.astype(mass.dtype), is_open)

    start = xp.maximum(xp.broadcast_to(start / start.sum(axis=0), (len(start), counts.shape[1])), _TINY).astype(
        counts.dtype
    )
    search = _Search(counts, passing, start, start, 0 * start[0], xp.ones(counts.shape[1], bool))
    if xp is np:
        found, samples = np.full_like(start, np.nan), np.arange(counts.shape[1])
        for _ in range(_MOST_STEPS):
            search = advance(search)
            if not search.is_open.all():
                found[:, samples[~search.is_open]] = search.mass[:, ~search.is_open]
                samples, search = (
                    samples[search.is_open],
                    _Search(*(x.compress(search.is_open, axis=-1) for x in search)),
                )
                if not len(samples):
                    break
    else:

        def advance_open(state: tuple[int, _Search]) -> tuple[int, _Search]:
            old = state[1]
            return state[0] + 1, jax.tree.map(lambda new, x: xp.where(old.is_open, new, x), advance(old), old)

        search = lax.while_loop(lambda x: x[1].is_open.any() & (x[0] < _MOST_STEPS), advance_open, (0, search))[1]
        found = xp.where(search.is_open, np.nan, search.mass)
    return xp.where(found <= 10 * _TINY, 0, found)


def _accumulated(operation: Any, rows: AnyArray) -> AnyArray:
    if is_traced(rows):
        return lax.associative_scan(operation, rows)
    if rows.shape[1] < 200:
        return operation.accumulate(rows)
    return np.array(list(itertools.accumulate(rows, operation)))  # NumPy's own is not vectorised across samples.


def _tolerance(mass: AnyArray) -> float:
    """By how much a step may still raise any cell's probability. That bounds the log-likelihood still to be gained."""
    return 1e-10 if mass.dtype == np.float64 else 1e-4
