"""Replicates inside a caller's `jit`, `vmap` or `grad`."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from jaxppc.core.arrays import AnyArray, without_gradient
from jaxppc.core.validation import count
from jaxppc.engine.jumps import GUARDED, dependences
from jaxppc.engine.program import Job, batch_inputs, run_batch, run_replicate
from jaxppc.engine.sizing import default_lanes

_ADVICE = (
    "For a rate, use ResponseRate(..., probability=). If nothing jumps there, compare jax.lax.stop_gradient(x) in "
    "place of x."
)


def run_traced(job: Job, words: AnyArray, indices: range, chunk_size: int | None) -> Any:
    """The job's summaries `[replicate, ...]`. Those of a failed replicate are NaN, and have no gradient."""
    lanes = min(default_lanes(job.size) if chunk_size is None else count(chunk_size, "chunk_size"), len(indices))
    keys, numbers = batch_inputs(words, indices[0], indices[-1], math.ceil(len(indices) / lanes), lanes)
    traced = jax.make_jaxpr(functools.partial(run_replicate, job, False))(keys[0, 0], numbers[0, 0])
    # Whatever the caller traces, in the model or in a closure, is now among the constants.
    jumps = sorted((jump for summary in dependences(traced.jaxpr)[:-1] for jump in summary.jumps), reverse=True)
    places = {k: place for k, place in jumps if (k, GUARDED) not in jumps}
    constants = [_guarded(x, places[k]) if k in places else x for k, x in enumerate(traced.consts)]

    def replicate(key: Any, index: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        *summaries, failed = jax.core.eval_jaxpr(traced.jaxpr, constants, key, index)
        return summaries, failed

    summaries, failed = lax.map(lambda batch: run_batch(replicate, *batch), (keys, numbers))

    def unbatch(values: jax.Array) -> jax.Array:
        values = _unless_failed(values, jnp.expand_dims(failed, range(1, values.ndim - 1)))
        return jnp.moveaxis(values, -1, 1).reshape(failed.size, *values.shape[1:-1])[: len(indices)]

    return jax.tree.map(unbatch, summaries)


def _guarded(value: AnyArray, place: str) -> AnyArray:
    return without_gradient(
        value,
        f"A summary jumps as the parameters change, {place}, so a gradient along the draws would be zero or biased. "
        + _ADVICE * place.startswith("at line"),
    )


@jax.custom_jvp
def _unless_failed(values: jax.Array, failed: jax.Array) -> jax.Array:
    return jnp.where(failed, jnp.nan, values)


@_unless_failed.defjvp
def _unless_failed_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    values, failed = primals
    message = "A replicate failed, so there is no gradient. Run simulate outside grad and jit to see why."
    values, weight = eqx.error_if((values, 1.0 - failed), failed, message)
    return values, tangents[0] * weight.astype(values.dtype)
