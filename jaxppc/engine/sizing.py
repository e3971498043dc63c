"""How many replicates are computed at a time."""

from typing import NamedTuple

import jax
import numpy as np

from jaxppc.core.platform import platform
from jaxppc.core.protocols import LARGE_TRIAL, Unfinished
from jaxppc.engine.hoisting import Split

_CHUNK_VALUES = 2**20  # Enough work to hide the cost of a call, and little enough to share out and to interrupt.
_MAX_BATCH_VALUES = 2**24
_HOST_VALUES, _HOST_LANES = 2**18, 512  # Each batch that the host finishes costs it a few calls.
_SOLVER_VALUES, _SOLVER_BATCHES = 2**11, 16
_GPU_VALUES, _GPU_SOLVER_VALUES, _GPU_LANES = 2**26, 2**19, 2**18


class Chunking(NamedTuple):
    """One compiled call runs up to `batches` batches in a loop, each of `lanes` replicates side by side."""

    batches: int
    lanes: int

    def shrunk(self, factor: float) -> "Chunking":
        """With at most this share of the lanes."""
        return Chunking(min(self.batches, 2), max(int(self.lanes * min(factor, 0.5)), 1))


def first_guess(split: Split, size: int, replicates: int, lanes: int | None) -> Chunking:
    """What is fastest, if it fits in memory."""
    outputs = jax.tree.leaves([x for x in split.shapes[0] if isinstance(x, Unfinished)])
    outcomes, size = size, max([size, *(x.size for x in outputs)])
    if platform() != "cpu":  # A loop of unknown length would consult the host on each round.
        values = _GPU_SOLVER_VALUES // size if split.iterates else _GPU_VALUES // max(size, split.largest)
        return Chunking(1, lanes or max(min(values, _GPU_LANES, 2 ** replicates.bit_length()), 1))
    if split.iterates:  # A solver's state must stay in cache, and every lane waits for the slowest.
        return Chunking(_SOLVER_BATCHES, lanes or max(_SOLVER_VALUES // size, 1))
    most = min(_HOST_VALUES // outcomes, 4 * _HOST_VALUES // size, _HOST_LANES)
    fastest = 2 ** most.bit_length() // 2 if outputs else default_lanes(size)
    lanes = lanes or max(min(fastest, _MAX_BATCH_VALUES // split.largest), 1)
    per_replicate = max(size, 64, *(x.size for x in jax.tree.leaves(split.shapes)))
    return Chunking(max(_CHUNK_VALUES // (lanes * per_replicate), 2), lanes)  # Without a loop, XLA picks slow layouts.


def default_lanes(size: int) -> int:
    """A CPU wants a batch that stays in cache yet fills its vectors; a GPU wants a large one."""
    if platform() != "cpu":
        return max(min(2048, _MAX_BATCH_VALUES // size), 1)
    return max(2**19 // size, 1) if size >= LARGE_TRIAL else int(np.clip(2**16 // size // 64 * 64, 64, 256))
