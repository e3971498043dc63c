"""The two rules that judge a whole pattern at once. Both treat the observed row like any replicate.

A rule orders the rows from most to least extreme. The joint tail is the share of rows at least as extreme as the
observed. The band holds every row whose own tail exceeds 1 - level.
"""

import functools
import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxppc.comparison.pool import Pool, moments
from jaxppc.core.arrays import AnyArray, namespace

JointRule: TypeAlias = Literal["rank", "max_z"]
_FIRST_SCORES = 16


def joint_tail(pools: Sequence[Pool], rule: JointRule) -> AnyArray:
    """The joint tail over all cells of the pools."""
    return _tail(_rank_order(pools, None) if rule == "rank" else -_largest_z(pools))


def joint_band(pools: Sequence[Pool], rule: JointRule, level: float) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The joint tail, and the lower and upper ends `[cell]` of the simultaneous band."""
    xp = pools[0].xp
    excluded = math.floor((1 - level) * pools[0].values.shape[1] + 1e-9)
    order = _rank_order(pools, excluded) if rule == "rank" else -_largest_z(pools)
    critical = xp.sort(order)[excluded]
    ends = []
    for pool in pools:
        lower, upper = _defined_range(xp.where(order >= critical, pool.values, np.nan))
        if rule == "max_z":
            _, mean, sd = _standardise(pool)
            lower, upper = xp.fmin(lower, mean + critical * sd), xp.fmax(upper, mean - critical * sd)
        ends.append(xp.stack([pool.restore(lower), pool.restore(upper)]))
    lower, upper = xp.concatenate(ends, axis=1)
    return _tail(order), lower, upper


def _defined_range(values: AnyArray) -> tuple[AnyArray, AnyArray]:
    if namespace(values) is np:  # np.nanmin warns about a cell that nothing defines.
        return np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    return jnp.nanmin(values, axis=1), jnp.nanmax(values, axis=1)


def _tail(order: AnyArray) -> AnyArray:
    return (order <= order[0]).sum() / len(order)


def _largest_z(pools: Sequence[Pool]) -> AnyArray:
    """`[row]`, the largest absolute z over the cells. Undefined values and constant cells have z = 0."""
    xp = pools[0].xp
    largest = []
    for values, mean, sd in map(_standardise, pools):
        z = xp.abs(values - mean[:, None]) / xp.where(sd > 0, sd, np.inf)[:, None]
        largest.append(xp.where(xp.isnan(z), 0, z).max(axis=0))
    return functools.reduce(xp.maximum, largest)


def _standardise(pool: Pool) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The values, with infinities moved to the ends of the finite range, and their pooled mean and SD."""
    xp = pool.xp
    infinities = xp.broadcast_to(xp.asarray([-np.inf, np.inf], pool.values.dtype), (len(pool.values), 2))
    at_most, at_least = pool.counts(infinities)
    least, greatest = pool.order_statistic(at_most[:, 0]), pool.order_statistic(pool.defined - at_least[:, 1] - 1)
    values = xp.clip(pool.values, least[:, None], greatest[:, None])
    return values, *moments(values, pool.defined, xp.clip(pool.order_statistic(pool.defined // 2), least, greatest))


def _rank_order(pools: Sequence[Pool], excluded: int | None) -> AnyArray:
    """`[row]`, smaller for a more extreme row, by extreme rank length.

    The order is exact around the observed row and around the row that has `excluded` rows before it. Elsewhere, rows
    that cannot affect the tail or the band may be left tied.
    """
    if pools[0].xp is not np:
        return _lexicographic_ranks(_scores(pools, slice(None)))
    # Most rows are placed by their smallest score alone, which takes two comparisons per value and no ranking.
    own = _scores(pools, slice(1)).min()
    brackets = [(_reaching(pools, own * (1 - 1e-14)), _reaching(pools, own * (1 + 1e-14)))]
    if excluded is not None:
        brackets.append(_bracket_critical_row(pools, excluded))
    undecided = np.flatnonzero(np.any([outer & ~inner for inner, outer in brackets], axis=0))
    order = np.sum(~np.array(brackets), axis=(0, 1)) * (len(undecided) ** 2 + 1)
    order[undecided] += _ranks_among(pools, undecided)
    return order


def _ranks_among(pools: Sequence[Pool], rows: np.ndarray) -> np.ndarray:
    """The exact order of these rows. A row's few smallest scores nearly always decide it, so those come first."""
    cutoff = _FIRST_SCORES / (2 * sum(len(pool.values) for pool in pools))
    ranks = np.zeros(len(rows), int)
    if cutoff < 0.1 and len(rows) > _FIRST_SCORES:
        ranks = _lexicographic_ranks(_smallest_scores(pools, rows, max(cutoff, 4 / pools[0].values.shape[1])))
    tied, ranks = np.flatnonzero(np.bincount(ranks)[ranks] > 1), ranks * len(rows)
    if len(tied):
        ranks[tied] += _lexicographic_ranks(_scores(pools, rows[tied]))
    return ranks


def _smallest_scores(pools: Sequence[Pool], rows: np.ndarray, cutoff: float) -> np.ndarray:
    """`[k, row]`, each row's scores up to `cutoff`, padded with 1."""
    owners, scores = [], []
    for pool in pools:
        values = pool.values[:, rows]
        cells, owner = np.nonzero(_is_extreme(pool, values, cutoff))
        owners.append(owner)
        scores.append(np.minimum(*pool.counts_in(cells, values[cells, owner])) / pool.defined[cells])
    owner, score = np.concatenate(owners), np.concatenate(scores)
    order, counts = np.argsort(owner), np.bincount(owner, minlength=len(rows))
    padded = np.ones((counts.max() + 1, len(rows)))
    padded[np.arange(len(owner)) - (counts.cumsum() - counts)[owner[order]], owner[order]] = score[order]
    return np.where(padded < cutoff * (1 - 1e-9), padded, 1)


def _is_extreme(pool: Pool, values: np.ndarray, score: float) -> np.ndarray:
    """Whether each of `values[cell, k]` has at most this score, which is below 1."""
    count = (score * pool.defined).astype(int)
    low, high = pool.order_statistic(count), pool.order_statistic(pool.defined - 1 - count)
    return (values < low[:, None]) | (values > high[:, None])


def _scores(pools: Sequence[Pool], rows: AnyArray) -> AnyArray:
    """`[cell, row]`, the smaller of the two inclusive tails of each value; 1 where it is undefined."""
    xp = pools[0].xp
    scores = []
    for pool in pools:
        values = pool.values[:, rows]
        tails = xp.minimum(*pool.counts(values)) / xp.maximum(pool.defined, 1)[:, None]
        scores.append(xp.where(xp.isnan(values), 1, tails))
    return xp.concatenate(scores)


def _lexicographic_ranks(scores: AnyArray) -> AnyArray:
    """`[row]`, the rank of each row's sorted scores. Equal rows share a rank."""
    xp = namespace(scores)
    scores = xp.sort(scores, axis=0)
    order = xp.lexsort(scores[::-1])
    differs = xp.any(scores[:, order[1:]] != scores[:, order[:-1]], axis=0)
    return xp.append(0, xp.cumsum(differs))[xp.argsort(order)]


def _reaching(pools: Sequence[Pool], score: float) -> np.ndarray:
    """`[row]`, whether any of a row's scores is at most `score`."""
    reached = np.full(pools[0].values.shape[1], score >= 1)
    for pool in pools:
        reached |= _is_extreme(pool, pool.values, score).any(axis=0)
    return reached


def _bracket_critical_row(pools: Sequence[Pool], excluded: int) -> tuple[np.ndarray, np.ndarray]:
    """Two nested sets of the most extreme rows, close in size: one of at most `excluded` rows, one of more."""
    rows = pools[0].values.shape[1]
    low, high = 1 / (math.pi * rows), 1.0
    inner, outer = np.zeros(rows, bool), np.ones(rows, bool)
    while (high - low) * rows > 1 and np.sum(outer & ~inner) > rows // 64:
        middle = math.sqrt(low * high)
        reached = _reaching(pools, middle)
        if reached.sum() > excluded:
            high, outer = middle, reached
        else:
            low, inner = middle, reached
    return inner, outer
