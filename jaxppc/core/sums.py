"""Totals and running sums within groups."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, is_traced
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.platform import platform

_MOST_MASKED_GROUPS = 16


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


def sum_within(values: AnyArray, groups: Groups) -> AnyArray:
    """Totals `[group, ...]` of `values[subject, ...]`."""
    return sum_slots(take_rows(values, groups.subjects), groups)


def sum_slots(values: AnyArray, groups: Groups) -> AnyArray:
    """Totals `[group, ...]` of `values[slot, ...]`. They stay accurate in float32, where a scatter-add does not."""
    if isinstance(values, np.ndarray):
        return np.add.reduceat(values, groups.starts, dtype=float if values.dtype.kind == "f" else np.int32)
    if jnp.issubdtype(values.dtype, jnp.floating):
        return jax.jit(_sum_floats)(values, groups)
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
