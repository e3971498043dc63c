"""Arrays `[slot, ...]` whose trailing axes are lanes, one per replicate.

Every operation moves whole rows, which a CPU does with vector instructions. `lanes_last` gives that layout to a
function written for one replicate. NumPy is faster along a run of slots, so on the host the same arrays are kept in
Fortran order.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, is_traced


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
        starts = np.arange(0, values.size, len(values)).reshape(values.shape[:0:-1])
        return values.T.ravel().take(rows.T + starts.reshape(starts.shape + (1,) * len(shared)), mode="wrap").T
    lanes = np.arange(math.prod(values.shape[1:]), dtype=np.int32).reshape(values.shape[1:])
    return take_rows(values.reshape(-1), rows * lanes.size + align(lanes.T, rows).T)
