"""Divide values of x into bins. Equal values stay together, and no bin is empty."""

import numbers
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from jaxppc.core.arrays import as_floats
from jaxppc.core.validation import count, require_increasing

Binning = Literal["count", "ntile", "width", "clusters"]
MAX_BINS = 1000
_MOST_BY_DEFAULT, _AIMED_SIZE, _LEAST_SIZE = 12, 40, 10


class Bins(NamedTuple):
    """Each value's bin, and for each bin its ends and a label."""

    codes: np.ndarray
    low: np.ndarray
    high: np.ndarray
    labels: list[str]


def stated_edges(bins: Any) -> np.ndarray | None:
    """The edges, if `bins` lists them."""
    if bins is None or isinstance(bins, numbers.Number | str):
        return None
    edges = as_floats(bins, "bins")
    if edges.ndim != 1 or not 2 <= len(edges) <= MAX_BINS + 1:
        raise ValueError(f"bins must be a count, a column, or 2 to {MAX_BINS + 1} edges, but has shape {edges.shape}.")
    require_increasing(edges, "bins")
    return edges


def in_ranges(x: np.ndarray, bins: Any, binning: Binning) -> Bins:
    """Bins [a, b), the last closed: between stated edges, which must cover x; a number of them; or the default."""
    edges = stated_edges(bins)
    if edges is None:
        edges = np.concatenate([[x.min()], _inner_edges(x, bins, binning), [x.max()]])
    used, codes = np.unique(np.searchsorted(edges[1:-1], x, side="right"), return_inverse=True)
    low, high = edges[used], edges[used + 1]
    digits = next((d for d in range(3, 17) if len({f"{e:.{d}g}" for e in edges}) == len(set(edges))), 17)
    text = [
        np.format_float_positional(e, digits if stated_edges(bins) is None else None, fractional=False, trim="-")
        for e in edges
    ]
    return Bins(codes, low, high, [f"[{text[k]}, {text[k + 1]}{']' if k == len(edges) - 2 else ')'}" for k in used])


def by_value(x: np.ndarray, nominal: np.ndarray, name: str) -> Bins:
    """A bin for each nominal value, in the order of their median x."""
    import pandas as pd

    codes, labels = pd.factorize(nominal)
    if len(labels) > MAX_BINS:
        raise ValueError(f"Column {name!r} has {len(labels):,} values, above the limit of {MAX_BINS:,} bins.")
    spans = pd.Series(x).groupby(codes).agg(["median", "min", "max"]).sort_values("median", kind="stable")
    text = [f"{name}={label:g}" if isinstance(label, float) else f"{name}={label}" for label in labels[spans.index]]
    return Bins(np.argsort(spans.index)[codes], spans["min"].to_numpy(), spans["max"].to_numpy(), text)


def _inner_edges(x: np.ndarray, bins: Any, binning: Binning) -> np.ndarray:
    if binning not in get_args(Binning):
        raise ValueError(f"binning must be one of {list(get_args(Binning))}, but is {binning!r}.")
    values, weights = np.unique(x, return_counts=True)
    if bins is None:
        if len(values) <= 2 * _MOST_BY_DEFAULT and weights.min() >= _LEAST_SIZE:
            return (values[:-1] + values[1:]) / 2
        size = int(np.clip(len(x) // _AIMED_SIZE, min(len(x) // (2 * _LEAST_SIZE), 4), _MOST_BY_DEFAULT))
        # Samples are dense early on, where the outcome moves fastest. The root keeps those times apart.
        root = np.sqrt(values - values[0])
        starts = _clusters(root, weights, size, max(_LEAST_SIZE, len(x) // (3 * max(size, 1))))
        for gap, apart in ((0.25, 4), (1, 8)):  # Narrow gaps arise by chance within a group that lies far apart.
            starts = _rejoined(root, weights, starts, gap, apart)
    elif count(bins, "bins") > MAX_BINS:
        raise ValueError(f"bins is {bins:,}, above the limit of {MAX_BINS:,}.")
    elif binning == "clusters" or (bins >= len(values) and binning == "count"):
        starts = _clusters(values, weights, bins, 1)
    else:
        shares = np.arange(1, bins) / bins
        if binning == "ntile":
            edges = np.sort(x)[np.minimum(-(-np.arange(1, bins) * len(x) // bins), len(x) - 1)]
        else:
            edges = np.quantile(x, shares) if binning == "count" else values[0] + np.ptp(values) * shares
        return np.unique(edges[edges > values[0]])
    return (values[starts - 1] + values[starts]) / 2


def _rejoined(values: np.ndarray, weights: np.ndarray, starts: np.ndarray, gap: float, apart: float) -> np.ndarray:
    """Without the cuts that divide the samples around one nominal time: a tight group, with gaps on either side."""

    def moments(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, first, second = (np.add.reduceat(weights * values**power, np.append(0, starts)) for power in range(3))
        return first / n, np.sqrt(np.maximum(second / n - (first / n) ** 2, 0))

    sd = moments(starts)[1]
    is_gap = values[starts] - values[starts - 1] > gap * (sd[:-1] + sd[1:])
    if not is_gap.any():
        return starts
    mean, sd = moments(starts[is_gap])
    is_tight = apart * sd < np.minimum(np.diff(mean, prepend=-np.inf), np.diff(mean, append=np.inf))
    is_tight &= np.add.reduceat(weights, np.append(0, starts[is_gap])) <= weights.sum() / 3
    return starts[is_gap | ~is_tight[np.cumsum(is_gap)]]


def _clusters(values: np.ndarray, weights: np.ndarray, most: int, least: int) -> np.ndarray:
    """Where each later cluster starts, for the least sum of squares with at most `most` clusters of `least` or more."""
    size, centred = len(values), values - values.mean()
    if most >= size and least <= weights.min():
        return np.arange(1, size)
    total, first, second = (np.append(0, np.cumsum(weights * centred**power)) for power in range(3))

    def squares(start: Any, stop: Any) -> np.ndarray:
        n = total[stop] - total[start]
        return np.where(
            n >= least, second[stop] - second[start] - (first[stop] - first[start]) ** 2 / np.maximum(n, 1), np.inf
        )

    cost, choices = squares(0, np.arange(size + 1)), []
    for _ in range(1, most):
        # The best start never falls as the stop rises, so each is sought between those of two solved neighbours.
        start, new = np.zeros(size + 1, int), np.full(size + 1, np.inf)
        for step in 2 ** np.arange(size.bit_length())[::-1]:
            stops = np.arange(step, size + 1, 2 * step)
            low = start[stops - step]
            high = np.where(stops + step <= size, start[np.minimum(stops + step, size)], size)
            lengths = np.maximum(np.minimum(high, stops - 1) - low + 1, 1)
            offsets = np.cumsum(lengths) - lengths
            tried = np.arange(lengths.sum()) - np.repeat(offsets - low, lengths)
            costs = cost[tried] + squares(tried, np.repeat(stops, lengths))
            new[stops] = np.minimum.reduceat(costs, offsets)
            start[stops] = np.minimum.reduceat(np.where(costs == np.repeat(new[stops], lengths), tried, size), offsets)
        if new[size] == np.inf:
            break
        cost = new
        choices.append(start)
    starts = [size]
    for start in reversed(choices):
        starts.append(start[starts[-1]])
    return np.array(starts[:0:-1], int)
