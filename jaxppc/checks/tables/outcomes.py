"""What a visual predictive check compares in each bin, for each kind of outcome."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxppc.checks.tables.measurements import Correction, Measurements
from jaxppc.core.groups import Groups
from jaxppc.core.protocols import Axis
from jaxppc.core.sums import sum_within
from jaxppc.io.replicates import Subjects
from jaxppc.io.rows import Rows, canonical, is_numeric
from jaxppc.summaries.measures import SD, Mean, Quantiles
from jaxppc.summaries.rates import MAX_CATEGORIES, CategoryShares

OTHER = "other"
_LARGEST_COUNT_SHOWN = 8


class Outcome(NamedTuple):
    """Observed values `[row]`, how to read simulated ones, and the summaries `[cell, ..., lane]` of `[row, lane]`."""

    values: np.ndarray
    read: Callable[[Rows, str], np.ndarray]
    summarise: Callable[[np.ndarray], dict[str, np.ndarray]]
    axes: dict[str, tuple[Axis]]


def continuous(measured: Measurements, cells: Groups, quantiles: Quantiles, correction: Correction | None) -> Outcome:
    def summarise(values: np.ndarray) -> dict[str, np.ndarray]:
        found = quantiles.evaluate((values if correction is None else correction(values.T).T,), cells)
        summaries = {"quantiles": np.where(np.isinf(found), np.nan, found)}
        for side, limit in measured.limits.items():
            is_beyond = values < limit[:, None] if side == "below" else values > limit[:, None]
            summaries[side] = sum_within(is_beyond, cells) / cells.sizes[:, None]
        return summaries

    axes = {"quantiles": (Axis("quantile", tuple(quantiles.probabilities.tolist())),)}
    return Outcome(measured.values, Rows.numbers, summarise, axes)


def categorical(rows: Rows, y: str, cells: Groups) -> Outcome:
    column = rows[y]
    labels = (
        column.categories
        if isinstance(column, pd.Categorical)
        else sorted(pd.unique(column), key=None if is_numeric(column) else str)
    )
    if len(labels) > MAX_CATEGORIES:
        raise ValueError(f"Column {y!r} has over {MAX_CATEGORIES} categories. Is it continuous, or a count?")
    known = Subjects(np.asarray(labels))

    def read(rows: Rows, name: str) -> np.ndarray:
        codes = known.codes_of(rows[name])
        if is_numeric(rows[name]) != is_numeric(np.asarray(column)):
            rows.require(codes >= 0, name, "is not coded like the observed one", f"Use the labels {list(labels[:20])}.")
        return np.where(pd.isna(rows[name]), np.nan, codes)

    shares = CategoryShares(y, _codes=np.array([*range(len(labels)), -1]))
    axes = {"shares": (Axis("category", (*map(canonical, labels), OTHER)),)}
    return Outcome(read(rows, y), read, lambda values: {"shares": shares.evaluate((values,), cells)}, axes)


def counts(rows: Rows, y: str, cells: Groups) -> Outcome:
    def read(rows: Rows, name: str) -> np.ndarray:
        values = rows.numbers(name)
        is_count = np.isnan(values) | ((values >= 0) & (values == np.round(values)))
        rows.require(is_count, name, "is not a count", "Use whole numbers from 0 up, or kind='continuous'.")
        return values

    observed = read(rows, y)
    top = int(np.clip(np.quantile(observed, 0.95), 1, _LARGEST_COUNT_SHOWN))
    shares = CategoryShares(y, _codes=np.arange(top + 1))

    def summarise(values: np.ndarray) -> dict[str, np.ndarray]:
        moments = {name: kind(y).evaluate((values,), cells) for name, kind in (("mean", Mean), ("sd", SD))}
        return moments | {"shares": shares.evaluate((np.minimum(values, top),), cells)}

    return Outcome(
        observed, read, summarise, {"shares": (Axis("category", (*map(str, range(top)), f"{top} or more")),)}
    )
