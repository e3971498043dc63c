"""Share replicates among the processes of `jax.distributed`. Only summaries and their totals cross the network."""

import io
import time
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxppc.engine.failure import ReplicateError

Arrays = list[np.ndarray]
Result = TypeVar("Result")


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

    def together(self, action: Callable[[], Result]) -> Result:
        """Each host's own result, once all have theirs. An error on one is an error on all, so that none waits."""
        if self.count == 1:
            return action()
        try:
            result = action()
        except Exception as error:
            self._exchange([np.array(f"Host {self.index} failed: {error}")])
            raise
        for (text,) in self._exchange([np.array("")]):
            if text:
                raise ValueError(str(text))
        return result

    def share(self, indices: range, work: Callable[[range], Arrays]) -> tuple[list[Arrays], float]:
        """`work` of each host's part of the indices, in order; and the seconds that the slowest took."""
        parts = [
            indices[k * len(indices) // self.count : (k + 1) * len(indices) // self.count] for k in range(self.count)
        ]

        def own_part() -> Arrays:
            start = time.monotonic()
            try:
                arrays = work(parts[self.index])
            except ReplicateError:
                if self.count == 1:
                    raise
                return [np.array(np.nan)]
            return [np.array(time.monotonic() - start), *arrays]

        results = self._exchange(self.together(own_part))
        for part in (part for part, (seconds, *_) in zip(parts, results, strict=True) if np.isnan(seconds)):
            work(part)  # Every host meets the same failure, and so says the same or refines alike.
            raise ValueError(f"A replicate from {part.start:,} to {part[-1]:,} failed on another host, but not here.")
        return [arrays for _, *arrays in results], max(float(seconds) for seconds, *_ in results)

    def _exchange(self, arrays: Arrays) -> list[Arrays]:
        """As bytes, because JAX would narrow 64-bit numbers."""
        if self.count == 1:
            return [arrays]
        np.savez(buffer := io.BytesIO(), *arrays)
        own = np.frombuffer(buffer.getbuffer(), np.uint8)
        try:
            sizes = _gather(np.array(len(own), np.uint32))
            # Few distinct sizes compile few programs.
            gathered = _gather(np.pad(own, (0, 2 ** int(sizes.max()).bit_length() - len(own))))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(
                "A host was lost, so the run ends. With a checkpoint, start it again to resume, on any number of hosts."
            ) from error
        return [
            list(np.load(io.BytesIO(row[:size].tobytes())).values()) for row, size in zip(gathered, sizes, strict=True)
        ]


def _gather(own: np.ndarray) -> np.ndarray:
    """`[host, ...]`, through one device of each, since hosts may have different numbers of them."""
    devices = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([devices[index] for index in sorted(devices)]), ("host",))
    parts = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("host")), own[None])
    return np.asarray(
        jax.jit(jnp.asarray, out_shardings=NamedSharding(mesh, PartitionSpec()))(parts).addressable_data(0)
    )
