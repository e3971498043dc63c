"""Every summary of `check_events`, from one sort of each replicate."""

from typing import Any, NamedTuple

import numpy as np

from jaxppc.calibration.ratio import hazard_at_risk
from jaxppc.core.arrays import AnyArray
from jaxppc.core.outcome import open_at_zero
from jaxppc.core.trial import Trial
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.outcome import TableSummary


class Profile(NamedTuple):
    """The parts of an `EventProfile`, each `[..., group, k]`."""

    risk: AnyArray
    survival: AnyArray
    events_by_edge: AnyArray
    events: AnyArray
    median: AnyArray
    expected: AnyArray
    hazard: AnyArray


class EventProfile(TableSummary):
    """`[k]`: the parts of a `Profile`, side by side."""

    hazard: Any  # None, for replicates from a table.
    visits: AnyArray | None
    horizons: AnyArray
    times: AnyArray
    edges: AnyArray
    rate_edges: AnyArray

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        time, event = super().columns(trial)
        return time, event, time * np.nan if self.hazard is None else hazard_at_risk(self.hazard, trial, self.visits)

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        xp, curve = table.xp, len(self.horizons) + len(self.times)
        never = xp.full_like(self.times[:1], np.inf)
        points = xp.concatenate([self.horizons, self.times, open_at_zero(self.edges), never])
        departed = table.departed(points)
        log_survival = table.log_survival_at(points[:curve], departed[:, :curve])
        at_horizons, at_times = xp.split(log_survival, [len(self.horizons)], axis=1)
        events = table.read(table.accumulate(np.int32(1)), departed[:, curve:]).astype(float)
        median, expected = table.quantiles(xp.full(1, 0.5)), totals[0][:, None]
        return xp.concatenate(
            [0 - xp.expm1(at_horizons), xp.exp(at_times), events, median, expected, table.rates(self.rate_edges)],
            axis=1,
        )

    def split(self, values: np.ndarray) -> Profile:
        sizes = [len(self.horizons), len(self.times), len(self.edges), 1, 1, 1]
        return Profile(*np.split(values, np.cumsum(sizes), axis=-1))


class CauseProfile(TableSummary):
    """`[cause, k]`: the incidence at `times`, then the events up to each edge."""

    times: AnyArray
    edges: AnyArray

    def count_causes(self, observed: Trial) -> int:
        return len(observed.design.causes)

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        xp, curve = table.xp, len(self.times)
        departed = table.departed(xp.concatenate([self.times, open_at_zero(self.edges)]))
        counts = (table.accumulate((table.cause == k + 1).astype(np.int32)) for k in range(table.causes))
        events = xp.stack([table.read(running, departed[:, curve:]) for running in counts], axis=1)
        return xp.concatenate([table.incidence_at(self.times, departed[:, :curve]), events.astype(float)], axis=2)
