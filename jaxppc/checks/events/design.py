"""Where and when a time-to-event check looks, and how its replicates are followed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxppc.checks.events.kinds import Single
from jaxppc.checks.events.times import curve_times, round_times
from jaxppc.core.arrays import AnyArray
from jaxppc.core.causes import with_causes
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import CAUSE, visits_of, with_outcome
from jaxppc.core.schedules import continued
from jaxppc.core.strata import ALL, Strata
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import ID_COLUMNS, Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.targets import causes_of
from jaxppc.simulation.expected import censoring_steps, seen_probabilities
from jaxppc.summaries.grouping import GroupedSummary, InGroups
from jaxppc.summaries.intervals import visit_grid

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

    @property
    def points(self) -> np.ndarray:
        """The horizons, then the times of the curve."""
        return np.append(self.horizons, self.times)

    def completed(self, start: float, last: float, visits: np.ndarray | None) -> "Schedule":
        """With defaults for a trial whose follow-up runs from `start` to `last`."""
        counted_to = [last] if self.horizons is None or self.horizons[-1] <= start else []
        horizons = round_times(last, visits, start) if self.horizons is None else self.horizons
        return Schedule(
            horizons,
            curve_times(last, visits, start=start) if self.times is None else self.times,
            np.unique([min(start, horizons[0]), *horizons, *counted_to]) if self.edges is None else self.edges,
            np.union1d(start, curve_times(last, visits, _COARSE_POINTS, start)),
        )


class EventDesign(NamedTuple):
    """The observed trial, with its outcome in the columns "time" and "event"."""

    trial: Trial
    strata: Strata
    groups: Groups  # All subjects, then each stratum.
    schedule: Schedule
    visits: np.ndarray | None
    censoring: tuple[Any, ...]
    kind: Single
    chosen: tuple[str, ...] | None  # The summaries to compare, if not the default ones.
    is_simulated: bool = False  # Here, and not by another program.

    @staticmethod
    def of(
        trial: Trial, strata: Strata, stated: Schedule, kind: Single, summaries: Any, visits: Any, censoring: tuple = ()
    ) -> "EventDesign":
        grid = visit_grid(trial)[1:] if trial.design.events == "interval" else visits
        start = 0.0 if trial.entry is None else trial.entry.min()
        schedule, groups = stated.completed(start, last_time(trial), grid), Groups.of(strata, with_all=True)
        chosen = None if summaries is None else (summaries,) if isinstance(summaries, str) else tuple(summaries)
        return EventDesign(trial, strata, groups, schedule, visits, censoring, kind, chosen)

    @staticmethod
    def to_simulate(
        hazard: Hazard,
        trial: Trial,
        strata: Strata,
        stated: Schedule,
        kind: Single,
        summaries: Any,
        censoring: Any,
        visits: Any,
    ) -> "EventDesign":
        """With the visits and censoring that replicates get, which must be able to produce the observed trial."""
        trial, last = continued(trial, strata.codes), last_time(trial)
        if visits is None and np.any(~trial["event"] & ((censoring is None) | (trial["time"] == last))):
            visits = kind.recording_times(trial, [x for x in (*stated, trial.entry) if x is not None])
        events = kind.step(hazard, None if visits is False else visits)
        visits_of(trial, events.visits)
        laws = censoring_steps(censoring, trial, strata, kind.ipcw)
        events.require_consistent(trial)
        for law in laws:
            law.require_consistent(trial)
        return EventDesign.of(trial, strata, stated, kind, summaries, events.visits, laws)._replace(is_simulated=True)

    @property
    def rows(self) -> tuple[str, ...]:
        return (ALL, *self.strata.labels) if self.strata.columns else (ALL,)

    def shows(self, name: str, by_default: bool = True) -> bool:
        return by_default if self.chosen is None else name in self.chosen

    def in_groups(self, summaries: Mapping[str, GroupedSummary]) -> dict[str, InGroups]:
        bound = {name: summary.bind(self.trial, self.groups) for name, summary in summaries.items()}
        return {name: InGroups(x, self.rows, self.strata.columns, self.groups) for name, x in bound.items()}

    def life_table(self) -> LifeTable:
        basis = Basis.of(self.trial, self.groups, self.kind.ipcw, len(self.trial.design.causes) or 1)
        return basis.table(self.trial["time"], basis.events(self.trial), self.groups)

    def runs_user_code(self, hazard: Hazard) -> bool:
        return any(getattr(step, "hazard", hazard).runs_user_code for step in (None, *self.censoring))

    def seen(self, hazard: Hazard, edges: np.ndarray) -> AnyArray:
        """`[subject, interval]`, the chance of an event on record in each interval."""
        return seen_probabilities(hazard, self.censoring, visits_of(self.trial, self.visits), self.trial, edges)

    def counts(self, hazard: Hazard) -> AnyArray:
        """`[group, interval]`, the expected events."""
        return sum_within(self.seen(hazard, self.schedule.edges), self.groups)


def last_time(trial: Trial) -> float:
    return trial["time"].max() or 1.0


def with_outcome_columns(hazard: Hazard | None, trial: Trial, time: str, event: str, strata: Strata) -> Trial:
    """The trial with its outcome under the names that replicates use. No covariate or stratum may be among them."""
    causes = () if hazard is None else causes_of(hazard)
    if trial.design.events != "single" and (time, event) != ("time", "event"):
        raise ValueError(
            f"A trial of {trial.design.events} events has its outcome already. Leave out time= and event=."
        )
    observed = with_outcome(with_causes(trial, event, causes), time) if causes else with_outcome(trial, time, event)
    reads = set(strata.columns)
    for name in (name for name in trial.levels if name.upper() == "PARAMCD" and name not in reads):
        if len(codes := np.unique(trial[name])) > 1:
            labels = [trial.levels[name].labels[code] for code in codes]
            raise ValueError(f"Column {name!r} has several values: {labels[:20]}. Keep the rows of one endpoint.")
    for name in (name for name in trial if name.lower() in ID_COLUMNS and trial.design.id is None):
        is_first = np.bincount(np.unique(trial[name], return_index=True)[1], minlength=trial.n_subjects) > 0
        trial.require(
            is_first | trial.is_missing(name),
            lambda _, name=name: f"column {name!r} repeats an earlier row's",  # type: ignore[misc]
            "Pass several rows per subject through first_events or repeated_events. If these are different subjects, "
            "rename that column.",
        )
    if hazard is not None:
        hazard.validate(trial.recording(reads))
    for name in sorted(reads & {time, event, "time", "event", *[CAUSE] * bool(causes)}):
        raise ValueError(
            f"Column {name!r} cannot be a covariate or define strata: it is the outcome, or has a name that the "
            "simulated outcome takes. Use a baseline column, under another name."
        )
    return observed
