"""Sorting, running sums and searches within groups.

Arrays here are `[slot, ...]`. The trailing axes are lanes, one per replicate: every operation moves whole rows, which
a CPU does with vector instructions. `lanes_last` gives that layout to a function written for one replicate.
NumPy is faster along a run of slots, so on the host the same arrays are kept in Fortran order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, is_traced, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.layout import materialised
from jaxppc.core.platform import platform

# With fewer lanes the compiler does not vectorise the network, and the library sort is faster.
_MIN_NETWORK_LANES = 40
_MOST_MASKED_GROUPS = 16
_SHARED_STEPS = 3


def lanes_last(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make `vmap` call `function(columns, shared)` once, with the batch as a last axis of `columns` and the result.

    No gradient passes through, so use it only where the result is piecewise constant.
    """
    batchable = jax.custom_batching.custom_vmap(function)

    @batchable.def_vmap
    def batch(size: int, batched: Any, columns: Any, shared: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[1])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            result = jax.vmap(function, axes)(columns, shared)
        else:
            columns = jax.tree.map(
                lambda column, is_batched: jnp.moveaxis(column if is_batched else lax.broadcast(column, [size]), 0, -1),
                columns,
                batched[0],
            )
            result = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), batchable(columns, shared))
        return result, jax.tree.map(lambda _: True, result)

    @functools.wraps(function)
    def call(columns: Any, shared: Any) -> Any:
        if not is_traced(columns, shared):
            return function(columns, shared)
        return batchable(*lax.stop_gradient(jax.tree.map(jnp.asarray, (columns, shared))))

    return call


def take_rows(values: AnyArray, rows: AnyArray) -> AnyArray:
    """`values[rows]` for rows known to be in range."""
    if not is_traced(values, rows):
        return values.T.take(rows.T, axis=-1, mode="wrap").T
    return jnp.asarray(values).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take_per_lane(values: AnyArray, rows: AnyArray) -> AnyArray:
    """`values[rows[..., lane], lane]`: each lane reads its own rows, known to be in range."""
    if not is_traced(values, rows):
        shared = rows.shape[: rows.ndim - values.ndim + 1]
        if rows.size == math.prod(shared):  # Every lane reads the same rows.
            return take_rows(values, rows.reshape(shared))
        return values[(rows, *np.indices(values.shape[1:], sparse=True))]
    lanes = np.arange(math.prod(values.shape[1:]), dtype=np.int32).reshape(values.shape[1:])
    return take_rows(values.reshape(-1), rows * lanes.size + align(lanes.T, rows).T)


def sort_within(keys: AnyArray, groups: Groups) -> AnyArray:
    """`[slot, ...]`: `keys[subject, ...]`, sorted within each group, in each lane. NaN goes last."""
    keys = take_rows(keys, groups.subjects)
    if isinstance(keys, np.ndarray):
        for slots in groups.slices():
            keys[slots].sort(axis=0)
        return keys
    if platform() != "cpu" and groups.is_even:
        return _sort_rows(keys, groups)
    if math.prod(keys.shape[1:]) < _MIN_NETWORK_LANES or jnp.issubdtype(keys.dtype, jnp.floating):
        return _library_sort(keys, groups)
    return lax.platform_dependent(keys, groups, cpu=_network_sort, default=_library_sort)


def sort_records(keys: AnyArray, groups: Groups, empty: AnyArray) -> tuple[AnyArray, Groups]:
    """`keys[subject, record, ...]`, sorted within groups, and the groups of those slots.

    Keys from `empty` up pad each subject's records. The host leaves out most of them.
    """
    n, records, *lanes = keys.shape
    if is_traced(keys, groups):
        groups = groups.with_records(records, n)
        return sort_within(jnp.reshape(keys, (n * records, *lanes), order="F"), groups), groups
    by_lane, runs = keys.T.reshape(-1, records, n), []
    used = max(np.sum(by_lane.min(axis=2).min(axis=0) < empty), 1)
    for slots in groups.slices():
        run = by_lane[:, :used].take(groups.subjects[slots], axis=2, mode="wrap").reshape(len(by_lane), -1)
        run.sort()
        runs.append(run[:, : run.min(axis=0).searchsorted(empty) + 1])
    return np.concatenate(runs, axis=1).reshape(*lanes[::-1], -1).T, Groups.of_sizes([run.shape[1] for run in runs])


def order_within(keys: AnyArray, groups: Groups) -> AnyArray:
    """`[slot, ...]`: the subject behind each value of `sort_within`. It is several times slower."""
    keys = take_rows(keys, groups.subjects)
    if isinstance(keys, np.ndarray):
        return np.concatenate([groups.subjects[own][keys[own].T.argsort()] for own in groups.slices()], axis=-1).T
    group, subjects = (jnp.broadcast_to(align(x, keys), keys.shape) for x in (groups.group, groups.subjects))
    return lax.sort((group, keys, subjects), dimension=0, num_keys=2)[2]


def _sort_rows(keys: jax.Array, groups: Groups) -> jax.Array:
    """A GPU sorts fastest along a contiguous axis, by one key. So each group of each lane is padded to a row."""
    position = np.arange(2**groups.depth, dtype=np.int32)
    last = jnp.nan if jnp.issubdtype(keys.dtype, jnp.floating) else jnp.iinfo(keys.dtype).max
    slots = groups.starts[:, None] + jnp.minimum(position, groups.sizes[:, None] - 1)
    rows = jnp.where(
        align(position < groups.sizes[:, None], keys[None]), take_rows(keys, slots), jnp.array(last, keys.dtype)
    )
    rows = jnp.moveaxis(lax.sort(jnp.moveaxis(rows, 1, -1), is_stable=False), -1, 1)
    return take_rows(rows.reshape(-1, *keys.shape[1:]), groups.group * len(position) + groups.position)


def _library_sort(keys: jax.Array, groups: Groups) -> jax.Array:
    if len(groups.sizes) == 1:
        return lax.sort(keys, dimension=0, is_stable=False)
    group = jnp.broadcast_to(align(groups.group, keys), keys.shape)
    return lax.sort((group, keys), dimension=0, is_stable=False, num_keys=2)[1]


def _network_sort(keys: jax.Array, groups: Groups) -> jax.Array:
    """A bitonic network in which each stage pairs position p with p XOR a mask, and puts the smaller key first.

    A partner past the end of the group would hold an infinite key and never swap, so groups need no padding.
    """
    masks = [mask for level in range(groups.depth) for mask in (2 ** (level + 1) - 1, *(2 ** np.arange(level))[::-1])]
    stage_pairs: AnyArray = np.array(masks + [0] * (len(masks) % 2), dtype=np.int32).reshape(-1, 2)
    position, start, size = groups.position, groups.starts[groups.group], groups.sizes[groups.group]

    def stage(keys: jax.Array, mask: jax.Array) -> jax.Array:
        partner = jnp.where(position ^ mask < size, position ^ mask, position)
        other = take_rows(keys, start + partner)
        return jnp.where(align(position < partner, keys), jnp.minimum(keys, other), jnp.maximum(keys, other))

    def two_stages(keys: jax.Array, pair: jax.Array) -> tuple[jax.Array, None]:
        # Two stages write to alternate buffers and save a copy. The branch is always taken: it keeps XLA from
        # fusing them, which is 20 times slower, and JAX 0.10 drops an optimization barrier too early for that.
        halfway = stage(keys, pair[0])
        return lax.cond(pair[1] >= 0, stage, lambda keys, _: jnp.zeros_like(keys), halfway, pair[1]), None

    return lax.scan(two_stages, keys, stage_pairs)[0]


def running_sum(values: AnyArray, groups: Groups) -> AnyArray:
    """Cumulative sums that restart at each group. On a CPU, adding zeros never changes a sum."""
    if not is_traced(values, groups):
        sums = np.array(values, dtype=float if values.dtype.kind == "f" else values.dtype)
        for run in groups.slices():
            np.cumsum(sums[run], axis=0, out=sums[run])
        return sums
    if platform() != "cpu":
        return _tree_sum(values, groups)
    # Summing within blocks, then across them, takes few sequential steps and keeps float32 accurate.
    slots = len(values)
    width = math.isqrt(slots)
    blocks = -(-slots // width)
    slot = np.minimum(np.arange(blocks * width, dtype=np.int32).reshape(blocks, width), slots - 1)
    position = jnp.asarray(groups.position)
    within = _scan_sum(take_rows(values, slot.T), position[slot.T] == 0)
    across = _scan_sum(within[-1], position[slot[:, -1]] < width)
    block, offset = np.divmod(np.arange(slots, dtype=np.int32), width)
    carried = jnp.where(align(position > offset, values), take_rows(across, np.maximum(block - 1, 0)), 0)
    return carried + take_rows(within.reshape(-1, *values.shape[1:]), offset * blocks + block)


def _tree_sum(values: jax.Array, groups: Groups) -> jax.Array:
    """In a few parallel rounds, where a GPU would launch a kernel for each step of a loop."""

    def combine(left: tuple, right: tuple) -> tuple[jax.Array, jax.Array]:
        return jnp.where(right[1], right[0], left[0] + right[0]), left[1] | right[1]

    return lax.associative_scan(combine, (values, align(jnp.asarray(groups.position == 0), values)))[0]


def _scan_sum(values: jax.Array, restarts: jax.Array) -> jax.Array:
    def add(total: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        value, restart = row
        total = jnp.where(align(restart, total), 0, total) + value
        return total, total

    return lax.scan(add, jnp.zeros_like(values[0]), (values, restarts))[1]


def count_below(ordered: AnyArray, groups: Groups, limits: AnyArray, *, inclusive: bool) -> AnyArray:
    """`[group, limit, ...]`: how many of each group's increasing values are below each limit."""
    shape = (len(groups.sizes), len(limits), *ordered.shape[1:])
    limits = namespace(limits).broadcast_to(align(limits[None], ordered[None]), shape)
    return search(ordered, groups.starts, groups.sizes, groups.depth, limits, inclusive=inclusive)


def rank_within(ordered: AnyArray, groups: Groups, values: AnyArray) -> AnyArray:
    """`[slot, ...]`: how many of its own group's increasing `ordered[slot]` are below each of `values[slot, ...]`."""
    if not is_traced(ordered, groups, values):
        return np.concatenate([ordered[own].searchsorted(values[own].T) for own in groups.slices()], axis=-1).T
    return search(
        ordered, groups.starts[groups.group], groups.sizes[groups.group], groups.depth, values, inclusive=False
    )


def search(
    ordered: AnyArray, starts: AnyArray, sizes: AnyArray, depth: int, limits: AnyArray, *, inclusive: bool
) -> AnyArray:
    """For each of `limits[run, ...]`, how many values are below it in an increasing run of at most `2**depth` rows."""
    xp = namespace(ordered, starts, sizes, limits)
    starts, sizes = align(starts, limits), align(sizes, limits)

    def halve(step: AnyArray, count: AnyArray) -> AnyArray:
        attempt = xp.minimum(count + (2**depth >> step), sizes)
        value = take_per_lane(ordered, starts + attempt - 1)
        return xp.where(value <= limits if inclusive else value < limits, attempt, count).astype(np.int32)

    count, first = xp.zeros(limits.shape, np.int32), 0
    if xp is np:
        return functools.reduce(lambda count, step: halve(step, count), range(depth + 1), count)
    if limits.ndim > 1 and platform() == "cpu":
        # Rows that many limits share are compared in vectors, which saves the first steps. The others are scalar.
        stride, first = 2 ** max(depth - _SHARED_STEPS, 0), min(depth, _SHARED_STEPS) + 1
        passed = align(np.arange(stride, 2**depth + 1, stride, dtype=np.int32), limits[None])
        rows = materialised(take_per_lane(ordered, starts + jnp.minimum(passed, sizes) - 1))
        count = jnp.minimum(
            stride * sum((row <= limits if inclusive else row < limits).astype(np.int32) for row in rows), sizes
        )
    return lax.fori_loop(first, depth + 1, halve, count, unroll=platform() != "cpu")


def sum_within(values: AnyArray, groups: Groups) -> AnyArray:
    """Totals `[group, ...]` of `values[subject, ...]`."""
    return sum_slots(take_rows(values, groups.subjects), groups)


def sum_slots(values: AnyArray, groups: Groups) -> AnyArray:
    """Totals `[group, ...]` of `values[slot, ...]`. They stay accurate in float32, where a scatter-add does not."""
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, groups.starts, dtype=float if values.dtype.kind == "f" else np.int32)
    if jnp.issubdtype(values.dtype, jnp.floating):
        return _sum_floats(values, groups)
    if platform() != "cpu" and len(groups.sizes) <= _MOST_MASKED_GROUPS:  # Threads would queue to add to few totals.
        masks = (align(groups.group == code, values) for code in range(len(groups.sizes)))
        return jnp.stack([jnp.where(mask, values, 0).sum(axis=0, dtype=jnp.int32) for mask in masks])
    return _scatter_sum(values.astype(jnp.int32), groups)


def _scatter_sum(values: jax.Array, groups: Groups) -> jax.Array:
    return jax.ops.segment_sum(values, groups.group, len(groups.sizes), indices_are_sorted=True)


@jax.custom_jvp
def _sum_floats(values: jax.Array, groups: Groups) -> jax.Array:
    return take_rows(running_sum(values, groups), groups.starts + groups.sizes - 1)


@_sum_floats.defjvp
def _sum_floats_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    # In reverse mode this is one exact gather, where the running sums would be two more loops.
    return _sum_floats(*primals), _scatter_sum(tangents[0], primals[1])
