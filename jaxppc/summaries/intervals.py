"""Turnbull's estimate in every replicate."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, align, is_traced, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.module import replaced
from jaxppc.core.outcome import VISITS, around_visit, just_after
from jaxppc.core.protocols import Axis
from jaxppc.core.trial import Trial
from jaxppc.core.validation import time_points
from jaxppc.estimators.turnbull import most_likely
from jaxppc.summaries.outcome import OutcomeSummary, time_axis

MOST_CELLS = 64


class Turnbull(OutcomeSummary):
    """Turnbull's estimate of survival, for a trial from `interval_events`, shaped `[time]`.

    It is linear between visits, and NaN past the last. Over 64 distinct times of visits are rounded to that many.
    """

    times: AnyArray
    grid: AnyArray | None

    def __init__(self, times: Any):
        self.times, self.grid = time_points(times, "times"), None

    def bind(self, observed: Trial, groups: Groups) -> "Turnbull":
        if observed.design.events != "interval" or is_traced(observed[VISITS]):
            raise ValueError("Turnbull needs a concrete trial from interval_events, which holds each subject's visits.")
        return replaced(self, grid=visit_grid(observed))

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        """The number of each subject's interval: its two positions on the grid, the second 0 if there was no event."""
        time, event = super().columns(trial)
        assert self.grid is not None
        around, middles = around_visit(time, trial[VISITS]), (self.grid[:-1] + self.grid[1:]) / 2
        xp = namespace(around, middles)
        before, last = (
            middles.searchsorted(x) if xp is np else (middles[:, None] < x).sum(axis=0, dtype=np.int32)
            for x in (around[:, 0], around[:, 1])
        )
        is_late = event & (around[:, 1] > self.grid[-1] * (1 + 1e-6))  # Another program may have more visits.
        event, last, stop = event & ~is_late, xp.where(is_late, before, last), xp.maximum(last, 1)
        return (xp.where(event, xp.minimum(before, stop - 1) * len(self.grid) + stop, last * len(self.grid)),)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        assert self.grid is not None
        xp, points, lanes = namespace(columns, groups), len(self.grid), columns[0].shape[1:]
        kinds, counts = _tabulated(columns[0].reshape(len(columns[0]), -1), groups, points, self.grid.dtype)
        (first, stop), cell = np.divmod(kinds, points), np.arange(points - 1)
        holds = ((first[:, None] <= cell) & (cell < stop[:, None]))[stop > 0].astype(counts.dtype)
        outlasts = (cell[:, None] < first[stop == 0]).astype(counts.dtype)
        start = xp.append(xp.diff(self.grid), self.grid[-1])[:, None]
        product: Any = np.matmul if xp is np else partial(jnp.matmul, precision="highest")
        mass = most_likely(
            lambda mass, counts: product(holds.T, counts / xp.maximum(product(holds, mass), 1e-30)),
            counts[stop > 0],
            product(outlasts, counts[stop == 0]),
            start,
        )
        survival = between_points(xp.cumsum(mass[::-1], axis=0)[::-1].T, self.grid, self.times).T
        last = take_rows(self.grid, ((counts > 0) * np.maximum(first, stop)[:, None]).max(axis=0))
        is_defined = (self.times[:, None] <= just_after(last)) | (mass[-1] < 1e-6)
        survival = xp.where(is_defined, xp.minimum(survival, 1), np.nan)
        return survival.reshape(len(self.times), len(groups.sizes), *lanes).swapaxes(0, 1)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


def visit_grid(trial: Trial) -> np.ndarray:
    """Time 0 and the times of the visits, or evenly spread quantiles of those."""
    visits = trial[VISITS][trial[VISITS] < np.inf]
    if len(grid := np.unique(np.append(0, visits))) > MOST_CELLS + 1:
        grid = np.unique(np.append(0, np.quantile(visits, np.linspace(0, 1, MOST_CELLS), method="nearest")))
    return grid


def between_points(values: AnyArray, grid: AnyArray, times: AnyArray) -> AnyArray:
    """`values[..., point]` at these times: linear between the points of the grid, and constant after them."""
    xp = namespace(grid, times)
    cell = xp.clip(xp.searchsorted(grid, times, side="right") - 1, 0, len(grid) - 2)
    share = xp.minimum((times - grid[cell]) / (grid[cell + 1] - grid[cell]), 1)
    return values[..., cell] * (1 - share) + values[..., cell + 1] * share


def _tabulated(numbers: AnyArray, groups: Groups, points: int, dtype: Any) -> tuple[np.ndarray, AnyArray]:
    """The numbers of intervals, and how many subjects have each: `[interval, group * lane]`."""
    lanes = numbers.shape[1]
    samples, sample = len(groups.sizes) * lanes, align(groups.group * lanes, numbers) + np.arange(lanes)
    if is_traced(numbers, groups):
        first, stop = np.divmod(np.arange(points**2), points)
        kinds = np.flatnonzero((stop == 0) | (first < stop))
    else:
        kinds = np.flatnonzero(np.bincount(numbers.ravel("K")))
    position = np.zeros(points**2, np.int32)
    position[kinds] = np.arange(len(kinds))
    places = take_rows(take_rows(position * samples, numbers), groups.subjects) + sample
    size = len(kinds) * samples
    counts = (
        jnp.bincount(places.ravel(), length=size)
        if is_traced(places)
        else np.bincount(places.ravel("K"), minlength=size)
    )
    return kinds, counts.reshape(len(kinds), samples).astype(dtype)
