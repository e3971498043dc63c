"""The compiled program: a loop over batches of replicates, vectorised within each batch."""

import abc
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxppc.core.arrays import AnyArray
from jaxppc.core.draws import replicate_key
from jaxppc.core.protocols import Failures, Unfinished

OBSERVED = -1
"""The index at which a job summarises the observed trial, by the very instructions that serve the replicates."""


class Job(eqx.Module):
    """The work of one replicate."""

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, index: AnyArray, on_cpu: bool) -> tuple[list[Any], Failures]:
        """Float summaries, and for each kind of failure, which subjects it struck.

        If `on_cpu`, NumPy runs between compiled calls at no cost in transfer, and a summary may be left `Unfinished`.
        A concrete key asks for the failures alone.
        """

    @abc.abstractmethod
    def finish(self, position: int, columns: tuple[np.ndarray, ...]) -> np.ndarray:
        """An unfinished summary `[..., lane]`, from its columns `[subject, ..., lane]`."""

    @abc.abstractmethod
    def name_subject(self, row: int) -> str:
        """How a message refers to a subject."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """About how many values one replicate holds at a time."""


def run_batch(job: Job, keys: PRNGKeyArray, indices: Array, on_cpu: bool = False) -> tuple[Any, Array]:
    """The summaries `[..., lane]` of one batch, and whether each replicate failed."""

    def replicate(key: PRNGKeyArray, index: Array) -> tuple[Any, Array]:
        summaries, failures = job(key, index, on_cpu)
        failed = functools.reduce(jnp.logical_or, failures.values(), jnp.array(False)).any()
        return summaries, failed & (index != OBSERVED)

    summaries, failed = jax.vmap(replicate, out_axes=-1)(keys, indices)
    # Unfinished columns leave transposed, so that the host can view them in Fortran order.
    return [jax.tree.map(jnp.transpose, x) if isinstance(x, Unfinished) else x for x in summaries], failed


def finish_chunk(job: Job, summaries: list[Any], batches: int) -> list[np.ndarray]:
    """Every summary `[..., batch, lane]` on the host, from the first batches of what `run_chunk` gave."""

    def finish(position: int, value: Any) -> np.ndarray:
        if not isinstance(value, Unfinished):
            return np.moveaxis(value[:batches], 0, -2)
        finished = job.finish(position, tuple(x[:batches].reshape(-1, *x.shape[2:]).T for x in value.columns))
        return finished.reshape(*finished.shape[:-1], batches, -1)

    return [finish(position, value) for position, value in enumerate(summaries)]


def batch_inputs(
    words: AnyArray, first: AnyArray, last: AnyArray, batches: int, lanes: int
) -> tuple[PRNGKeyArray, Array]:
    """Keys and indices `[batch, lane]`. Made outside the loop, or XLA would derive a key again for each subject."""
    # Spare lanes repeat a real replicate: one that nobody asked for must not be able to raise an error.
    indices = jnp.minimum(first + jnp.arange(batches * lanes, dtype=jnp.int32).reshape(batches, lanes), last)
    return jnp.vectorize(lambda index: replicate_key(words, index))(jnp.maximum(indices, 0)), indices


def run_chunk(
    job: Job, words: AnyArray, first: AnyArray, last: AnyArray, capacity: int, lanes: int, on_cpu: bool
) -> Any:
    """Results `[capacity, ..., lane]`, filled as far as replicate `last`. One program serves any number."""
    keys, indices = batch_inputs(words, first, last, capacity, lanes)
    batch = jax.jit(lambda keys, indices: run_batch(job, keys, indices, on_cpu))
    empty = jax.tree.map(
        lambda result: jnp.zeros((capacity, *result.shape), result.dtype), batch.eval_shape(keys[0], indices[0])
    )

    def fill(position: Array, results: Any) -> Any:
        new = batch(keys[position], indices[position])
        return jax.tree.map(lambda old, new: lax.dynamic_update_index_in_dim(old, new, position, 0), results, new)

    return lax.fori_loop(0, (last - first) // lanes + 1, fill, empty)


def compile_chunk(job: Job, words: AnyArray, capacity: int, lanes: int) -> tuple[Any, Any]:
    """`run(first, last)`, and the shapes that it returns. Only new shapes or new code compile anything."""
    leaves, structure = jax.tree.flatten((job, words))
    arrays = jax.device_put([leaf if eqx.is_array(leaf) else None for leaf in leaves])
    static: tuple = tuple(None if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
    shapes = tuple(None if a is None else jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding) for a in arrays)
    program = _compiled(structure, static, shapes, capacity, lanes, jnp.result_type(float))
    return functools.partial(program, tuple(arrays)), program.out_info


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any, static: tuple, shapes: tuple, capacity: int, lanes: int, precision: Any) -> Any:
    def chunk(arrays: tuple, first: Array, last: Array) -> Any:
        leaves = [array if constant is None else constant[1] for array, constant in zip(arrays, static, strict=True)]
        job, words = jax.tree.unflatten(structure, leaves)
        return run_chunk(job, words, first, last, capacity, lanes, jax.default_backend() == "cpu")

    scalar = jax.ShapeDtypeStruct((), jnp.int32)
    # XLA stops at 256-bit vectors unless told otherwise. A CPU without wider ones ignores this.
    options: Any = {"xla_cpu_prefer_vector_width": 512}
    return jax.jit(chunk).lower(shapes, scalar, scalar).compile(options)
