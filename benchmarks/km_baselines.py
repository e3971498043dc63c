"""The KM workload, and the same statistical work done without jaxppc's engine."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

SHAPE, SCALE, SLOPE, DROPOUT_RATE = 1.3, 25.0, 0.4, 0.015
TIMES = np.linspace(0.5, 25, 50)
CHUNK = 100


class Design(NamedTuple):
    exposure: np.ndarray
    stratum: np.ndarray

    @property
    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.stratum == code) for code in range(self.stratum.max() + 1)]


def make_design(sizes: list[int]) -> Design:
    """Strata of these sizes, in order of exposure, with the subjects shuffled."""
    generator = np.random.default_rng(0)
    order = generator.permutation(sum(sizes))
    exposure = np.sort(generator.uniform(0, 2, sum(sizes)))
    return Design(exposure[order], np.repeat(np.arange(len(sizes)), sizes)[order])


def draw(generator: np.random.Generator, exposure: np.ndarray, replicates: int) -> tuple[np.ndarray, np.ndarray]:
    """Times and events `[replicate, subject]`, in the precision of `exposure`."""
    size = (replicates, exposure.size)
    scale = SCALE * np.exp(-SLOPE / SHAPE * exposure)
    event_time = scale * generator.standard_exponential(size, exposure.dtype) ** (1 / SHAPE)
    dropout = generator.standard_exponential(size, exposure.dtype) * (1 / DROPOUT_RATE)
    return np.minimum(event_time, dropout), event_time <= dropout


def plain_curves(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    order = np.argsort(time, axis=1)
    return _read_off(np.take_along_axis(time, order, 1), np.take_along_axis(event, order, 1))


def expert_curves(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    keys = time.view(np.uint32) << 1
    keys |= ~event
    keys.sort(axis=1)
    return _read_off((keys >> 1).view(np.float32), (keys & 1) == 0)


def _read_off(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    replicates, n = time.shape
    survival = np.ones((replicates, n + 1), time.dtype)
    np.cumprod(1 - event * (1 / np.arange(n, 0, -1)).astype(time.dtype), axis=1, out=survival[:, 1:])
    times = TIMES.astype(time.dtype)
    if n > 400:
        departed = np.array([row.searchsorted(times, "right") for row in time])
    else:  # Short rows are faster searched as one, kept apart by an offset.
        row = np.arange(replicates)[:, None]
        offset = 2 * TIMES[-1] * row
        departed = (np.minimum(time, 1.5 * TIMES[-1]) + offset).ravel().searchsorted(times + offset, "right") - n * row
    curves = np.take_along_axis(survival, departed, 1)
    return np.where((times > time[:, -1:]) & (curves > 0), np.nan, curves)


def plain_numpy(design: Design, replicates: int) -> np.ndarray:
    """Vectorised over chunks of replicates, float64, argsort, one thread."""
    generator, members = np.random.default_rng(1), design.members
    chunks = []
    for start in range(0, replicates, CHUNK):
        size = min(CHUNK, replicates - start)
        chunks.append(np.stack([plain_curves(*draw(generator, design.exposure[rows], size)) for rows in members], 1))
    return np.concatenate(chunks)


def expert_numpy(design: Design, replicates: int) -> np.ndarray:
    """float32, packed keys with np.sort, two threads."""
    exposures = [design.exposure[rows].astype(np.float32) for rows in design.members]
    chunk = max(2**18 * len(exposures) // design.exposure.size, 1)

    def run_chunk(start: int) -> np.ndarray:
        generator, size = np.random.Generator(np.random.SFC64([2, start])), min(chunk, replicates - start)
        return np.stack([expert_curves(*draw(generator, exposure, size)) for exposure in exposures], 1)

    with ThreadPoolExecutor(2) as threads:
        return np.concatenate(list(threads.map(run_chunk, range(0, replicates, chunk))))


def lifelines_curves(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    from lifelines import KaplanMeierFitter  # gpu.py uses this module without it.

    return KaplanMeierFitter().fit(time, event).survival_function_at_times(TIMES).to_numpy()


def lifelines_loop(design: Design, replicates: int) -> np.ndarray:
    """One KaplanMeierFitter for each stratum of each replicate."""

    generator, members = np.random.default_rng(3), design.members
    trials = (draw(generator, design.exposure, 1) for _ in range(replicates))
    return np.array([[lifelines_curves(time[0, rows], event[0, rows]) for rows in members] for time, event in trials])
