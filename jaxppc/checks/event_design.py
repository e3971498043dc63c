"""Where and when a time-to-event check looks, and how its replicates are followed."""

from typing import Any, NamedTuple

import numpy as np

from jaxppc.calibration.discrepancy import mean_risk
from jaxppc.checks.event_times import curve_times, recording_times, round_times
from jaxppc.core.arrays import AnyArray
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import sum_within
from jaxppc.core.outcome import with_outcome
from jaxppc.core.strata import ALL, Strata
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.hazards.base import Hazard
from jaxppc.simulation.chain import Chain
from jaxppc.simulation.events import Events
from jaxppc.simulation.expected import event_model, seen_probabilities

_COARSE_POINTS = 10  # For the views that need many events in each cell.


class Schedule(NamedTuple):
    """The times of each summary. Before `completed`, `None` stands for a default."""

    horizons: Any
    times: Any
    edges: Any
    coarse: Any = None

    @staticmethod
    def stated(horizons: Any, times: Any, edges: Any) -> "Schedule":
        horizons, times = (
            None if values is None else time_points(values, name, increasing=True, finite=True)
            for values, name in ((horizons, "horizons"), (times, "times"))
        )
        return Schedule(horizons, times, None if edges is None else interval_edges(edges))

    def completed(self, last: float, visits: np.ndarray | None) -> "Schedule":
        """With defaults for a trial whose follow-up ends at `last`."""
        counted_to = [last] if self.horizons is None or self.horizons[-1] == 0 else []
        horizons = round_times(last, visits) if self.horizons is None else self.horizons
        return Schedule(
            horizons,
            curve_times(last, visits) if self.times is None else self.times,
            np.unique([0, *horizons, *counted_to]) if self.edges is None else self.edges,
            np.append(0, curve_times(last, visits, _COARSE_POINTS)),
        )


class EventDesign(NamedTuple):
    """The observed trial, with its outcome in the columns "time" and "event"."""

    trial: Trial
    strata: Strata
    groups: Groups  # All subjects, then each stratum.
    schedule: Schedule
    visits: np.ndarray | None
    censoring: tuple[Any, ...]

    @staticmethod
    def of(
        hazard: Hazard, trial: Trial, strata: Strata, stated: Schedule, censoring: Any, visits: Any
    ) -> "EventDesign":
        last = last_time(trial)
        if visits is None and np.any(~trial["event"] & ((censoring is None) | (trial["time"] == last))):
            visits = recording_times(trial["time"], trial["event"], [x for x in stated if x is not None])
        steps: Any = event_model(hazard, censoring, None if visits is False else visits, trial, strata).steps
        for step in steps:
            step.require_consistent(trial)
        visits, groups = steps[0].visits, Groups.of(strata, with_all=True)
        return EventDesign(trial, strata, groups, stated.completed(last, visits), visits, steps[1:])

    @property
    def rows(self) -> tuple[str, ...]:
        return (ALL, *self.strata.labels) if self.strata.columns else (ALL,)

    def runs_user_code(self, hazard: Hazard) -> bool:
        return any(getattr(step, "hazard", hazard).runs_user_code for step in (None, *self.censoring))

    def risk(self, hazard: Hazard, times: np.ndarray) -> AnyArray:
        """`[group, time]`, the predicted share with an event on record by each time."""
        return mean_risk(hazard, self.trial, Events(hazard, self.visits).seen_by(times), self.groups)

    def seen(self, hazard: Hazard, edges: np.ndarray) -> AnyArray:
        """`[subject, interval]`, the chance of an event on record in each interval."""
        return seen_probabilities(Chain((Events(hazard, self.visits), *self.censoring)), self.trial, edges)

    def counts(self, hazard: Hazard) -> AnyArray:
        """`[group, interval]`, the expected events."""
        return sum_within(self.seen(hazard, self.schedule.edges), self.groups)


def last_time(trial: Trial) -> float:
    return trial["time"].max() or 1.0


def with_outcome_columns(hazard: Hazard | None, trial: Trial, time: str, event: str, strata: Strata) -> Trial:
    """The trial with its outcome under the names that replicates use. No covariate or stratum may be among them."""
    observed = with_outcome(trial, time, event)
    reads = set(strata.columns)
    for name in (name for name in trial.levels if name.upper() == "PARAMCD" and name not in reads):
        if len(codes := np.unique(trial[name])) > 1:
            labels = [trial.levels[name].labels[code] for code in codes]
            raise ValueError(f"Column {name!r} has several values: {labels[:20]}. Keep the rows of one endpoint.")
    if hazard is not None:
        hazard.validate(trial.recording(reads))
    for name in sorted(reads & {time, event, "time", "event"}):
        raise ValueError(
            f"Column {name!r} cannot be a covariate or define strata: it is the outcome, or has a name that the "
            "simulated outcome takes. Use a baseline column, under another name."
        )
    return observed
