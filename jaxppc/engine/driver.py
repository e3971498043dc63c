"""Divide replicates into chunks, run them on every core, and keep only their summaries."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.protocols import LARGE_TRIAL, Unfinished
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.core.validation import count
from jaxppc.engine.failure import FailedChunk, explaining_failures, running
from jaxppc.engine.hoisting import Split
from jaxppc.engine.program import Job, Program, finish_chunk
from jaxppc.engine.progress import progress_bar
from jaxppc.engine.traced import run_traced

MAX_STORED_VALUES = 2**30
_CHUNK_VALUES = 2**20  # Enough work to hide the cost of a call, and little enough to share out and to interrupt.
_MAX_BATCH_VALUES = 2**24
_MAX_VALUES_IN_FLIGHT = 2**26
_SOLVER_VALUES, _SOLVER_BATCHES = 2**11, 16


def run(job: Job, words: AnyArray, indices: range, chunk_size: int | None = None) -> Any:
    """The job's summaries `[replicate, ...]` for these replicate indices.

    A failed replicate raises. Under a transformation nothing can raise, so its summaries are NaN.
    """
    lanes = None if chunk_size is None else count(chunk_size, "chunk_size")
    if is_traced(job, words, jnp.zeros(())):  # Inside a caller's jit, even a constant is traced.
        return run_traced(job, words, indices, min(lanes or _default_lanes(job.size), len(indices)))
    return _run_in_chunks(job, words, indices, lanes)


def _batch_shape(split: Split, size: int, lanes: int | None) -> tuple[int, int]:
    """Batches per chunk, and replicates per batch."""
    outputs = jax.tree.leaves([x for x in split.shapes[0] if isinstance(x, Unfinished)])
    size = max([size, *(x.size for x in outputs)])
    if split.iterates and jax.default_backend() == "cpu":
        # A solver's state must stay in cache, and every lane waits for the slowest.
        return _SOLVER_BATCHES, lanes or max(_SOLVER_VALUES // size, 1)
    lanes = lanes or max(min(_default_lanes(size), _MAX_BATCH_VALUES // split.largest), 1)
    per_replicate = max(size, 64, *(x.size for x in jax.tree.leaves(split.shapes)))
    return max(_CHUNK_VALUES // (lanes * per_replicate), 2), lanes  # Without a loop, XLA picks slow layouts.


def _default_lanes(size: int) -> int:
    """Replicates per batch. A CPU wants a batch that stays in cache yet fills its vectors; a GPU wants a large one."""
    if jax.default_backend() != "cpu":
        return max(min(2048, _MAX_BATCH_VALUES // size), 1)
    return max(2**19 // size, 1) if size >= LARGE_TRIAL else int(np.clip(2**16 // size // 64 * 64, 64, 256))


def _run_in_chunks(job: Job, words: AnyArray, indices: range, lanes: int | None) -> Any:
    program = Program(job, words)
    capacity, lanes = _batch_shape(program.split, job.size, lanes)
    batches = math.ceil(len(indices) / lanes)
    # NumPy must see the numbers that the compiled program sees, or a time could fall on the other side of a horizon.
    host_job = jax.tree.map(_as_compiled, job)
    samples = finish_chunk(host_job, [_blank_replicate(shape) for shape in program.split.shapes[0]], 1)
    _require_storable(sum(sample.size for sample in samples), len(indices))
    # Replicates go last, because the comparison sorts along them.
    stores = [np.empty((*sample.shape[:-2], batches, lanes), jnp.result_type(float)) for sample in samples]
    # With a GPU, one thread copies while it serves another.
    cores = available_cores() if jax.default_backend() == "cpu" else 2
    workers = max(min(cores, _MAX_VALUES_IN_FLIGHT // (lanes * program.split.largest)), 1)
    chunks = min(workers * math.ceil(batches / (workers * capacity)), batches)  # As many for each worker.

    def store_chunk(number: int) -> int:
        start, stop = (-(-k * batches // chunks) for k in (number, number + 1))
        chunk = indices[start * lanes : stop * lanes]
        with running(chunk):
            summaries, failed = jax.tree.map(np.asarray, run_chunk(chunk[0], chunk[-1]))
        if failed.any():
            raise FailedChunk(chunk, failed.ravel()[: len(chunk)])
        for store, values in zip(stores, finish_chunk(host_job, summaries, stop - start), strict=True):
            store[..., start:stop, :] = values
        return len(chunk)

    with explaining_failures(job, words), progress_bar(len(indices)) as advance:
        with running(indices[:2]):
            run_chunk = program.start(capacity, lanes)
        for finished in in_threads(store_chunk, range(chunks), workers):
            advance(finished)
    return jax.tree.map(
        lambda store: np.moveaxis(store.reshape(*store.shape[:-2], batches * lanes), -1, 0)[: len(indices)], stores
    )


def _as_compiled(leaf: Any) -> Any:
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype)) if eqx.is_inexact_array(leaf) else leaf


def _blank_replicate(result: Any) -> Any:
    """Zeros in the layout of a chunk of one replicate, from the shapes of its summary."""
    if isinstance(result, Unfinished):
        return jax.tree.map(lambda column: np.zeros((1, 1, *column.shape[::-1]), column.dtype), result)
    return np.zeros((1, *result.shape, 1), result.dtype)


def _require_storable(cells: int, replicates: int) -> None:
    if cells * replicates > MAX_STORED_VALUES:
        raise ValueError(
            f"{replicates:,} replicates of {cells:,} summary values exceed the limit of {MAX_STORED_VALUES:,} stored "
            f"values. Use at most {MAX_STORED_VALUES // cells - 1:,} replicates, or smaller summaries."
        )
