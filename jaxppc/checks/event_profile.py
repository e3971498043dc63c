"""Every summary of `check_events`, from one sort of each replicate."""

from typing import NamedTuple

import numpy as np

from jaxppc.calibration.ratio import hazard_at_exit
from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import lanes_last, sum_within
from jaxppc.core.protocols import Summary
from jaxppc.core.trial import Trial
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard
from jaxppc.summaries.events import OutcomeSummary, open_at_zero


class Profile(NamedTuple):
    """The parts of an `EventProfile`, each `[..., group, k]`."""

    risk: AnyArray
    survival: AnyArray
    events_by_edge: AnyArray
    events: AnyArray
    median: AnyArray
    expected: AnyArray


class _FromLifeTable(OutcomeSummary):
    horizons: AnyArray
    times: AnyArray
    edges: AnyArray

    def evaluate(self, time: AnyArray, event: AnyArray, groups: Groups) -> AnyArray:
        table = LifeTable.of(time, event, groups)
        xp, curve = table.xp, len(self.horizons) + len(self.times)
        points = xp.concatenate([self.horizons, self.times, open_at_zero(self.edges), xp.full(1, np.inf)])
        departed = table.departed(points)
        log_survival = table.log_survival_at(points[:curve], departed[:, :curve])
        at_horizons, at_times = xp.split(log_survival, [len(self.horizons)], axis=1)
        events = table.read(table.accumulate(np.int32(1)), departed[:, curve:]).astype(float)
        median = table.quantiles(xp.full(1, 0.5))
        return xp.concatenate([0 - xp.expm1(at_horizons), xp.exp(at_times), events, median], axis=1)


class EventProfile(Summary):
    """`[group, k]`: the parts of a `Profile`, side by side."""

    hazard: Hazard
    groups: Groups
    curves: _FromLifeTable

    def __init__(self, hazard: Hazard, groups: Groups, horizons: np.ndarray, times: np.ndarray, edges: np.ndarray):
        self.hazard, self.groups, self.curves = hazard, groups, _FromLifeTable(horizons, times, edges)

    def __call__(self, trial: Trial) -> AnyArray:
        expected = lanes_last(sum_within)(hazard_at_exit(self.hazard, trial, trial["time"]), self.groups)
        return namespace(expected).concatenate([self.curves.within(trial, self.groups), expected[:, None]], axis=1)

    def split(self, values: np.ndarray) -> Profile:
        sizes = [len(self.curves.horizons), len(self.curves.times), len(self.curves.edges), 1, 1]
        return Profile(*np.split(values, np.cumsum(sizes), axis=-1))
