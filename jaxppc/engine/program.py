"""The compiled program: a loop over batches of replicates, vectorised within each batch."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxppc.core.arrays import AnyArray, exact_products
from jaxppc.core.draws import replicate_key
from jaxppc.core.module import Module
from jaxppc.core.platform import COMPILER_OPTIONS, platform
from jaxppc.core.protocols import Failures, Unfinished
from jaxppc.engine.fingerprint import fingerprint
from jaxppc.engine.hoisting import Split
from jaxppc.engine.sizing import Chunking

OBSERVED = -1
"""The index at which a job summarises the observed trial, by the very instructions that serve the replicates."""


class Job(Module):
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
        """How many outcomes one replicate has."""


def run_replicate(job: Job, on_cpu: bool, key: PRNGKeyArray, index: Array) -> tuple[Any, Array]:
    """The summaries of one replicate, and whether it failed."""
    with exact_products():
        summaries, failures = job(key, index, on_cpu)
    failed = functools.reduce(jnp.logical_or, failures.values(), jnp.array(False)).any()
    return summaries, failed & (index != OBSERVED)


def run_batch(replicate: Callable[..., Any], keys: PRNGKeyArray, indices: Array) -> tuple[Any, Array]:
    """The summaries `[..., lane]` of one batch, and whether each replicate failed."""
    summaries, failed = jax.vmap(replicate, out_axes=-1)(keys, indices)
    # Unfinished columns leave transposed, so that the host can view them in Fortran order.
    return [jax.tree.map(jnp.transpose, x) if isinstance(x, Unfinished) else x for x in summaries], failed


def finish_chunk(job: Job, summaries: list[Any], batches: int) -> list[np.ndarray]:
    """Every summary `[..., batch, lane]` on the host, from the first batches of what `run_chunk` gave."""

    def finish(position: int, value: Any) -> np.ndarray:
        if not isinstance(value, Unfinished):
            return np.moveaxis(value[:batches], 0, -2)
        # A batch stays in cache, and always has the same shape.
        return np.stack([job.finish(position, tuple(x[k].T for x in value.columns)) for k in range(batches)], axis=-2)

    return [finish(position, value) for position, value in enumerate(summaries)]


def batch_inputs(
    words: AnyArray, first: AnyArray, last: AnyArray, batches: int, lanes: int
) -> tuple[PRNGKeyArray, Array]:
    """Keys and indices `[batch, lane]`. Made outside the loop, or XLA would derive a key again for each subject."""
    # Spare lanes repeat a real replicate: one that nobody asked for must not be able to raise an error.
    indices = jnp.minimum(first + jnp.arange(batches * lanes, dtype=jnp.int32).reshape(batches, lanes), last)
    return jnp.vectorize(lambda index: replicate_key(words, index))(jnp.maximum(indices, 0)), indices


def run_chunk(
    replicate: Callable[..., Any], words: AnyArray, first: AnyArray, last: AnyArray, capacity: int, lanes: int
) -> Any:
    """Results `[capacity, ..., lane]`, filled as far as replicate `last`. One program serves any number."""
    keys, indices = batch_inputs(words, first, last, capacity, lanes)
    if capacity == 1:
        return jax.tree.map(lambda result: result[None], run_batch(replicate, keys[0], indices[0]))
    batch = jax.jit(lambda keys, indices: run_batch(replicate, keys, indices))
    empty = jax.tree.map(
        lambda result: jnp.zeros((capacity, *result.shape), result.dtype), batch.eval_shape(keys[0], indices[0])
    )

    def fill(position: Array, results: Any) -> Any:
        new = batch(keys[position], indices[position])
        return jax.tree.map(lambda old, new: lax.dynamic_update_index_in_dim(old, new, position, 0), results, new)

    return lax.fori_loop(0, (last - first) // lanes + 1, fill, empty)


class Program:
    """A job, traced. Only new shapes or new code trace or compile anything."""

    def __init__(self, job: Job, words: AnyArray):
        leaves, structure = jax.tree.flatten(job)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        self._arrays, self._words = jax.device_put((tuple(arrays), words))
        self._structure = structure
        self._placed: dict[Any, tuple] = {}
        static: tuple = tuple(None if eqx.is_array(leaf) else (type(leaf), leaf) for leaf in leaves)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self._arrays)
        self.split, self._once, self._compiled, self.finished_shapes = _traced(
            structure, static, shapes, jnp.result_type(float), platform()
        )

    def start(self, device: Any, chunking: Chunking) -> Callable[[int, int], Any]:
        """Do the fixed work on a device, and return `run(first, last)`."""
        chunk, inputs = self._compile(device, chunking), self._inputs(device)
        return lambda first, last: chunk(*inputs, np.int32(first), np.int32(last))

    def bytes_needed(self, device: Any, chunking: Chunking) -> int:
        """What one call holds beside its inputs, as the compiler has measured it."""
        return _bytes_of(self._compile(device, chunking))

    def fingerprint(self) -> str:
        return fingerprint(self.split.traced, self._structure, (self._arrays, self._words))

    def _inputs(self, device: Any) -> tuple:
        if device not in self._placed:
            arrays, words = jax.device_put((self._arrays, self._words), device)
            done = jax.block_until_ready(self._once(arrays)) if self.split.has_fixed_work else []
            self._placed[device] = arrays, jax.device_put(done, device), words
        return self._placed[device]

    def _compile(self, device: Any, chunking: Chunking) -> Any:
        def chunk(arrays: tuple, done: list, words: Array, first: Array, last: Array) -> Any:
            return run_chunk(functools.partial(self.split.each, arrays, done), words, first, last, *chunking)

        if (device, chunking) not in self._compiled:
            with jax.default_device(device):
                lowered = jax.jit(chunk).lower(*self._inputs(device), np.int32(0), np.int32(0))
            self._compiled[device, chunking] = lowered.compile(COMPILER_OPTIONS)
        return self._compiled[device, chunking]


@functools.lru_cache(maxsize=64)
def _bytes_of(compiled: Any) -> int:
    usage = compiled.memory_analysis()
    return usage.temp_size_in_bytes + usage.output_size_in_bytes


@functools.lru_cache(maxsize=64)
def _traced(structure: Any, static: tuple, shapes: tuple, precision: Any, kind: str) -> tuple[Split, Any, dict, dict]:
    def replicate(arrays: tuple, key: PRNGKeyArray, index: Array) -> Any:
        leaves = [array if constant is None else constant[1] for array, constant in zip(arrays, static, strict=True)]
        return run_replicate(jax.tree.unflatten(structure, leaves), kind == "cpu", key, index)

    key = jax.eval_shape(replicate_key, np.zeros(2, np.uint32), 0)
    split = Split(replicate, shapes, key, jax.ShapeDtypeStruct((), jnp.int32))
    # XLA would spend seconds folding the indices of large lookups into constants.
    return split, jax.jit(split.once, compiler_options={"xla_disable_hlo_passes": "constant_folding"}), {}, {}
