"""The suite's simulated subjects, and the statistics in plain NumPy: float64, argsort, one thread."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

SHAPE, SCALE, SLOPE, DROPOUT, OTHER_RATE, END = 1.3, 25.0, 0.4, 0.015, 0.02, 28.0
TIMES, HORIZONS, EDGES = np.linspace(0.5, 25, 50), np.array([7.0, 14, 21]), np.linspace(0, 25, 6)
UNEQUAL = np.array([0.44, 0.29, 0.18, 0.09])


def close(ours: Any, theirs: Any, tolerance: float = 2e-4) -> None:
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance, atol=tolerance / 10)


class Case(NamedTuple):
    ours: Callable[[], Any]
    plain: Callable[[], Any] | None
    agree: Callable[[Any, Any], None] = close


class Subjects:
    """In strata of unequal size and in no order, with an exposure that rises across them."""

    def __init__(self, n: int, shares: np.ndarray = UNEQUAL):
        self.n, self.rng = n, np.random.default_rng(0)
        rank = self.rng.permutation(n)
        self.auc, self.stratum = 2 * rank / n, np.searchsorted(shares.cumsum()[:-1], (rank + 0.5) / n)
        self.members = [np.flatnonzero(self.stratum == code) for code in range(len(shares))]
        self.columns = {"id": np.arange(n), "auc": self.auc, "stratum": self.stratum}
        self.scale = SCALE * np.exp(-SLOPE / SHAPE * self.auc)
        self.replicates = 1999 if n <= 1000 else 99

    def onsets(self, count: int, spent: Any = 0.0) -> np.ndarray:
        """`[replicate, subject]`."""
        return self.scale * (self.rng.standard_exponential((count, self.n)) + spent) ** (1 / SHAPE)

    def dropouts(self, count: int) -> np.ndarray:
        return self.rng.standard_exponential((count, self.n)) * (1 / DROPOUT)

    def trial(self) -> dict[str, np.ndarray]:
        time, event = censored(self.onsets(1)[0], np.minimum(self.dropouts(1)[0], END))
        return self.columns | {"time": time, "event": event}

    def cumulative(self, times: np.ndarray) -> np.ndarray:
        return np.outer(np.exp(SLOPE * self.auc), (times / SCALE) ** SHAPE)

    def by_stratum(self, summary: Callable[..., np.ndarray], *columns: np.ndarray) -> np.ndarray:
        return np.stack([summary(*(x[..., rows] for x in columns)) for rows in self.members], axis=1)

    def replicated(self, summarise: Callable[[int], np.ndarray], values: int = 1) -> np.ndarray:
        """In chunks that stay in cache."""
        size = max(2**17 // (self.n * values), 1)
        return np.concatenate([summarise(min(size, self.replicates - k)) for k in range(0, self.replicates, size)])


def censored(onset: np.ndarray, end: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.minimum(onset, end), onset <= end


def in_order(time: np.ndarray, event: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Each `[replicate, subject]`, by time, with events first at a tie."""
    order = np.argsort(time * (1 - 1e-12 * (event != 0)), axis=1)
    return [np.take_along_axis(x, order, 1) if x.ndim > 1 else x[order] for x in (time, event, *others)]


def read_off(time: np.ndarray, running: np.ndarray, first: float, times: np.ndarray = TIMES) -> np.ndarray:
    """`running[..., replicate, subject]` at these times, and NaN past the last."""
    count, n = time.shape
    if n > 400:
        departed = np.array([row.searchsorted(times, "right") for row in time])
    else:  # Short rows are faster searched as one, kept apart by an offset.
        row = np.arange(count)[:, None]
        departed = (np.minimum(time, 60) + 64 * row).ravel().searchsorted(times + 64 * row, "right") - n * row
    values = np.where(departed > 0, running[..., np.arange(count)[:, None], departed - 1], first)
    return np.where(times > time[:, -1:], np.nan, values)


def kaplan_meier(time: np.ndarray, event: np.ndarray, entry: Any = None, times: np.ndarray = TIMES) -> np.ndarray:
    time, event = in_order(time, event)
    n = time.shape[1]
    at_risk = (n if entry is None else np.sort(entry).searchsorted(time)) - np.arange(n)
    survival = np.cumprod(1 - event / at_risk, axis=1)
    curve = read_off(time, survival, 1, times)
    return np.where(np.isnan(curve) & (survival[:, -1:] == 0), 0, curve)


def incidence(time: np.ndarray, cause: np.ndarray) -> np.ndarray:
    time, cause = in_order(time, cause)
    at_risk = np.arange(time.shape[1], 0, -1)
    mass = np.cumprod(np.c_[np.ones(len(time)), 1 - (cause[:, :-1] > 0) / at_risk[:-1]], axis=1) / at_risk
    return read_off(time, np.array([np.cumsum(mass * (cause == k), axis=1) for k in (1, 2)]), 0).swapaxes(0, 1)


def weighted_survival(time: np.ndarray, event: np.ndarray, relative: np.ndarray) -> np.ndarray:
    time, event, relative = in_order(time, event, relative)
    share = np.minimum(relative / np.cumsum(relative[:, ::-1], axis=1)[:, ::-1], 1 - 1e-12)
    baseline = np.cumsum(~event * -np.log1p(-share) / relative, axis=1)
    return read_off(
        time, np.maximum(1 - np.cumsum(event * np.exp(event * relative * baseline), axis=1) / time.shape[1], 0), 1
    )


def turnbull(first: np.ndarray, stop: np.ndarray, cells: int, tolerance: float) -> np.ndarray:
    """Survival `[replicate, cell]` by self-consistency, from intervals of cells `[replicate, subject]`."""
    kinds, kind = np.unique(first * (cells + 2) + stop, return_inverse=True)
    counts = np.bincount(
        (kind + len(kinds) * np.arange(len(first))[:, None]).ravel(), minlength=len(first) * len(kinds)
    )
    counts, cell = counts.reshape(len(first), -1) / first.shape[1], np.arange(cells + 1)
    holds = 1.0 * ((kinds[:, None] // (cells + 2) <= cell) & (cell < kinds[:, None] % (cells + 2)))
    mass, rows = np.full((len(first), cells + 1), 1 / (cells + 1)), np.arange(len(first))
    while len(rows):
        factor = (counts[rows] / np.maximum(mass[rows] @ holds.T, 1e-300)) @ holds
        mass[rows] *= factor
        rows = rows[factor.max(axis=1) > 1 + tolerance]
    return 1 - mass.cumsum(axis=1)[:, :-1]
