"""Share replicates among the processes of `jax.distributed`. Only summaries and their totals cross the network."""

import io
import time
from collections.abc import Callable

import jax
import numpy as np

from jaxppc.engine.failure import ReplicateError

Arrays = list[np.ndarray]


class Hosts:
    """Every process if `is_shared`, and otherwise this one alone."""

    def __init__(self, is_shared: bool):
        self.count: int = jax.process_count() if is_shared else 1
        self.index: int = jax.process_index() if is_shared else 0

    def require_agreement(self, request: Callable[[], str]) -> None:
        if self.count > 1 and len({text.tobytes() for (text,) in self._exchange([np.array(request())])}) > 1:
            raise ValueError(
                "The hosts differ in their model, data, summaries, key, replicates or checkpoint. Run the same call on "
                "each, with the checkpoint on a shared file system. For separate work, pass "
                "devices=jax.local_devices()."
            )

    def largest(self, number: int) -> int:
        return max(int(own) for (own,) in self._exchange([np.array(number)]))

    def share(self, indices: range, work: Callable[[range], Arrays]) -> tuple[list[Arrays], float]:
        """`work` of each host's part of the indices, in order; and the seconds that the slowest took."""
        parts = [
            indices[k * len(indices) // self.count : (k + 1) * len(indices) // self.count] for k in range(self.count)
        ]
        start, own, has_failed = time.monotonic(), [], False
        try:
            own = work(parts[self.index])
        except ReplicateError:
            if self.count == 1:
                raise
            has_failed = True
        results = self._exchange([np.array([time.monotonic() - start, has_failed]), *own])
        for part, (status, *_) in zip(parts, results, strict=True):
            if status[1]:  # Every host meets the same failure, and so says the same or refines alike.
                work(part)
                raise ValueError(
                    f"A replicate from {part.start:,} to {part[-1]:,} failed on another host, but not here."
                )
        return [arrays for _, *arrays in results], max(status[0] for status, *_ in results)

    def _exchange(self, arrays: Arrays) -> list[Arrays]:
        """As bytes, because JAX would narrow 64-bit numbers."""
        if self.count == 1:
            return [arrays]
        from jax.experimental.multihost_utils import process_allgather

        np.savez(buffer := io.BytesIO(), *arrays)
        own = np.frombuffer(buffer.getbuffer(), np.uint8)
        try:
            sizes = process_allgather(np.array(len(own), np.uint32))
            # Few distinct sizes compile few programs.
            gathered = process_allgather(np.pad(own, (0, 2 ** int(sizes.max()).bit_length() - len(own))))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(
                "A host was lost, so the run ends. With a checkpoint, start it again to resume, on any number of hosts."
            ) from error
        return [
            list(np.load(io.BytesIO(row[:size].tobytes())).values()) for row, size in zip(gathered, sizes, strict=True)
        ]
