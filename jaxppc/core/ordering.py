"""Sorting within groups."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, is_traced
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.platform import platform

# With fewer lanes the compiler does not vectorise the network, and the library sort is faster.
_MIN_NETWORK_LANES = 40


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
