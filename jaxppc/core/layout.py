"""Steer how XLA lays out and fuses work on a CPU. Values never change."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxppc.core.arrays import is_traced


def apart(arrays: Any) -> Any:
    """Have these arrays computed once and stored, where XLA would fuse their work into each reader's."""
    if not is_traced(arrays) or jax.default_backend() != "cpu":
        return arrays
    # The branch is always taken. JAX 0.10 drops a bare optimization barrier before it fuses.
    always = lax.optimization_barrier(jnp.array(True))
    return lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), arrays)


def materialised(values: jax.Array) -> jax.Array:
    """`apart`, and computed along the last axis."""
    return apart(values.ravel()).reshape(values.shape)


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
    return column if column.ndim < 2 else materialised(column.T).T
