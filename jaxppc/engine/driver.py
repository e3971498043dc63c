"""Divide replicates into chunks, and run them on every core or device of this host."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray
from jaxppc.core.platform import gigabytes, local_devices, memory_of
from jaxppc.core.protocols import Unfinished
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.core.validation import count
from jaxppc.engine.failure import FailedChunk, explaining_failures, running
from jaxppc.engine.program import Job, Program, finish_chunk
from jaxppc.engine.sizing import first_guess

Result = TypeVar("Result")

MAX_REPLICATES = 2 * 10**9
_MEMORY_SHARE = 0.5  # The rest is for the data, the results and other programs.
_SMALLER = "Simulate fewer subjects or visits, or make the model's arrays and the summaries smaller."


class Runner:
    """A job on some devices: by default, all that are local, or the one that `jax.default_device` names."""

    def __init__(
        self, job: Job, words: AnyArray, replicates: int, chunk_size: int | None, devices: Sequence[Any] | None
    ):
        self.job, self.words, self.devices = job, words, _chosen(devices)
        with jax.default_device(self.devices[0]):
            self.program = Program(job, words)
            lanes = None if chunk_size is None else count(chunk_size, "chunk_size")
            self.chunking = first_guess(self.program.split, job.size, replicates, lanes)
        self._memory, self._itemsize = memory_of(self.devices[0]), jnp.result_type(float).itemsize
        shapes = self.program.split.shapes[0]
        largest = max(self.program.split.largest, *(x.size for x in jax.tree.leaves(shapes))) * self._itemsize
        if largest > self._memory * _MEMORY_SHARE:
            self._refuse(largest)
        # NumPy must see the numbers that the compiled program sees, or a time could fall across a horizon.
        self._host_job = jax.tree.map(_as_compiled, job)
        self._started: dict[Any, Callable[[int, int], Any]] = {}
        self._locks = {device: threading.Lock() for device in self.devices}
        self._is_x64 = jnp.result_type(float) == np.float64

    @functools.cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each summary. The host's part shows them only by running, once for each program."""
        if (lanes := self.chunking.lanes) not in (known := self.program.finished_shapes):
            blank = [_blank_batch(x, lanes) for x in self.program.split.shapes[0]]
            with ThreadPoolExecutor(1) as thread:
                finished = thread.submit(finish_chunk, self._host_job, blank, 1)
                if any(isinstance(x, Unfinished) for x in blank):  # The host's part may compile too: use two cores.
                    with contextlib.suppress(RuntimeError, ValueError):  # The run meets it again, and explains it.
                        self.program.bytes_needed(self.devices[0], self.chunking)
            known[lanes] = [x.shape[:-2] for x in finished.result()]
        return known[lanes]

    @property
    def cells(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def width(self) -> int:
        """The replicates that keep every core or device busy."""
        cores = available_cores() if self.devices[0].platform == "cpu" else 1
        return self.chunking.lanes * max(cores, len(self.devices))

    def require_storable(self, replicates: int, copies: int, remedy: str) -> None:
        """Raise unless the host can hold so many copies of these replicates' summaries."""
        size, room = copies * replicates * self.cells * self._itemsize, memory_of() * _MEMORY_SHARE
        if size > room:
            raise ValueError(
                f"{replicates:,} replicates of {self.cells:,} summary values need {gigabytes(size)}, and exceed the "
                f"limit of {gigabytes(room)}, half of this machine's memory. "
                f"Use at most {int(replicates * room / size):,} replicates, or {remedy}."
            )

    def collect(self, indices: range, advance: Callable[[int], None]) -> list[np.ndarray]:
        """Each summary `[..., replicate]`. Replicates go last, because the comparison sorts along them."""
        stores = [np.empty((*shape, len(indices)), jnp.result_type(float)) for shape in self.shapes]

        def store(chunk: range, summaries: list[np.ndarray]) -> int:
            for values, new in zip(stores, summaries, strict=True):
                values[..., chunk.start - indices.start : chunk.stop - indices.start] = new
            return len(chunk)

        for finished in self.map(indices, store):
            advance(finished)
        return stores

    def map(self, indices: range, consume: Callable[[range, list[np.ndarray]], Result]) -> Iterator[Result]:
        """`consume` of each chunk's indices and summaries `[..., replicate]`, in order. A failed replicate raises."""
        while indices:
            try:
                with explaining_failures(self.job, self.words):
                    for chunk, result in self._chunks(indices, consume):
                        indices = range(chunk.stop, indices.stop)
                        yield result
            except MemoryError as error:
                if self.chunking.lanes == 1:
                    raise ValueError(f"A single replicate ran out of memory. {_SMALLER}") from error
                self.chunking, self._started = self.chunking.shrunk(0.5), {}

    def _chunks(
        self, indices: range, consume: Callable[[range, list[np.ndarray]], Result]
    ) -> Iterator[tuple[range, Result]]:
        with running(indices[:2]):
            workers = self._fit_to_memory()
            self._on(self.devices[0])
        capacity, lanes = self.chunking
        batches = math.ceil(len(indices) / lanes)
        chunks = min(workers * math.ceil(batches / (workers * capacity)), batches)  # As many for each worker.
        # Each device compiles for itself, so it must have at least a whole chunk to do.
        devices = self.devices[: max(batches // capacity, len(self._started), 1)]

        def run(number: int) -> tuple[range, Result]:
            start, stop = (-(-k * batches // chunks) for k in (number, number + 1))
            chunk = indices[start * lanes : stop * lanes]
            with running(chunk):
                summaries, failed = jax.tree.map(
                    np.asarray, self._on(devices[number % len(devices)])(chunk[0], chunk[-1])
                )
            if failed.any():
                raise FailedChunk(chunk, failed.ravel()[: len(chunk)])
            finished = finish_chunk(self._host_job, summaries, stop - start)
            return chunk, consume(chunk, [x.reshape(*x.shape[:-2], -1)[..., : len(chunk)] for x in finished])

        return in_threads(run, range(chunks), workers)

    def _fit_to_memory(self) -> int:
        """Shrink the chunks until the compiled program fits, and return how many may run at once."""
        room, is_cpu = self._memory * _MEMORY_SHARE, self.devices[0].platform == "cpu"
        while (needed := self.program.bytes_needed(self.devices[0], self.chunking)) > room:
            if self.chunking.lanes == 1:
                self._refuse(needed)
            self.chunking, self._started = self.chunking.shrunk(room / needed), {}
        at_once = int(room // max(needed, 1))
        # A GPU has one thread that copies while it serves another.
        return (
            min(max(available_cores(), len(self.devices)), at_once) if is_cpu else min(2, at_once) * len(self.devices)
        )

    def _on(self, device: Any) -> Callable[[int, int], Any]:
        with self._locks[device]:
            if device not in self._started:
                with jax.enable_x64(self._is_x64), jax.default_device(device):  # A new thread has the global settings.
                    self._started[device] = self.program.start(device, self.chunking)
            return self._started[device]

    def _refuse(self, size: int) -> NoReturn:
        raise ValueError(
            f"A single replicate needs {gigabytes(size)}, over half of the {gigabytes(self._memory)} that the device "
            f"has. {_SMALLER}"
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """It changes with the model, the data, the summaries, the key or the width of floats."""
        return self.program.fingerprint()


def _chosen(devices: Sequence[Any] | None) -> list[Any]:
    if devices is None:
        return local_devices()
    chosen: list[Any] = list(dict.fromkeys(devices)) if isinstance(devices, list | tuple) else [devices]
    is_local = all(isinstance(x, jax.Device) and x.process_index == jax.process_index(x.client) for x in chosen)
    if not chosen or not is_local or len({x.platform for x in chosen}) > 1:
        raise ValueError(
            f"devices must be local JAX devices of one kind, as in jax.local_devices()[:1], not {devices!r}."
        )
    return chosen


def _as_compiled(leaf: Any) -> Any:
    return np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype)) if eqx.is_inexact_array(leaf) else leaf


def _blank_batch(result: Any, lanes: int) -> Any:
    """Zeros in the layout of a chunk of one batch, from the shapes of a summary."""
    if isinstance(result, Unfinished):
        return jax.tree.map(lambda column: np.zeros((1, lanes, *column.shape[::-1]), column.dtype), result)
    return np.zeros((1, *result.shape, 1), result.dtype)
