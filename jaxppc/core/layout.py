"""Steer how XLA lays out and fuses work on a CPU. Values never change."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxppc.core.arrays import is_traced


def materialised(values: jax.Array) -> jax.Array:
    """Have the values computed once, along their last axis, where XLA would repeat the work for each reader."""
    if not is_traced(values) or jax.default_backend() != "cpu":
        return values
    # The branch is always taken. JAX 0.10 drops a bare optimization barrier before it fuses.
    flat = lax.cond(lax.optimization_barrier(jnp.array(True)), lambda x: x, jnp.zeros_like, values.ravel())
    return flat.reshape(values.shape)


def subjects_last(column: jax.Array) -> jax.Array:
    """Have `[subject, visit]` computed along subjects. A CPU does not vectorise an axis of fewer than 16."""
    return column if column.ndim < 2 else materialised(column.T).T
