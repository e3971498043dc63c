"""Steer how XLA lays out and fuses work on a CPU. Values never change."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxppc.core.arrays import is_traced
from jaxppc.core.platform import platform


def apart(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """`function(*arrays)`, shaped like the first, in a loop that XLA fuses with nothing before or after it."""
    if not is_traced(arrays) or platform() != "cpu":
        return function(*arrays)
    # The branch is always taken. JAX 0.10 drops a bare optimization barrier before it fuses.
    return lax.cond(lax.optimization_barrier(jnp.array(True)), function, lambda *x: jnp.zeros_like(x[0]), *arrays)


def materialised(values: jax.Array) -> jax.Array:
    """Have the values computed once, along their last axis, where XLA would repeat the work for each reader."""
    return apart(lambda x: x, values.ravel()).reshape(values.shape)


def queries_last(lookup: Callable[[Any, jax.Array], jax.Array]) -> Callable[[Any, jax.Array], jax.Array]:
    """Make `vmap` over the queries of `lookup(table, queries)` one longer call, so that each table stays in cache."""
    batchable = jax.custom_batching.custom_vmap(lookup)

    @batchable.def_vmap
    def batch(size: int, batched: Any, table: Any, queries: jax.Array) -> tuple[jax.Array, bool]:
        queries = queries if batched[1] else lax.broadcast(queries, [size])
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
            return queries_last(jax.vmap(lookup, (axes, 0)))(table, queries), True
        moved = jnp.moveaxis(queries, 0, -1)
        return jnp.moveaxis(batchable(table, moved.reshape(*moved.shape[:-2], -1)).reshape(moved.shape), -1, 0), True

    return lambda table, queries: batchable(table, queries)


def subjects_last(column: jax.Array) -> jax.Array:
    """Have `[subject, visit]` computed along subjects. A CPU does not vectorise an axis of fewer than 16."""
    return column if column.ndim < 2 or platform() != "cpu" else materialised(column.T).T
