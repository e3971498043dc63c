"""The kinds of event data. Each says what its replicates compute, how that is shown, and what the model predicts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from jaxppc.calibration.discrepancy import mean_risk
from jaxppc.checks.events.profile import CauseProfile, EventProfile
from jaxppc.checks.events.times import evident_visits, recording_times
from jaxppc.core.arrays import AnyArray, align
from jaxppc.core.outcome import ONSETS
from jaxppc.core.protocols import Axis
from jaxppc.core.trial import Trial
from jaxppc.estimators.cox import covariate_names
from jaxppc.estimators.curves import greenwood
from jaxppc.estimators.incidence import incidence_se
from jaxppc.estimators.repeated import robust_se
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.predictions import for_each_cause
from jaxppc.hazards.renewal import THINNING, Clock, MeanCount, require_clock
from jaxppc.hazards.targets import derived
from jaxppc.simulation.events import Events, seen_by
from jaxppc.simulation.repeated import RepeatedEvents
from jaxppc.summaries.counts import CumulativeCounts
from jaxppc.summaries.events import HazardRates
from jaxppc.summaries.grouping import GroupedSummary
from jaxppc.summaries.intervals import Turnbull, between_points, visit_grid
from jaxppc.summaries.outcome import interval_axis, time_axis
from jaxppc.summaries.repeated import CountShares, MeanCumulativeCount, TimeToEvent

if TYPE_CHECKING:
    from jaxppc.checks.events.design import EventDesign


class View(NamedTuple):
    values: np.ndarray  # [..., group, *axes]
    axes: tuple[Axis, ...]


Arrays: TypeAlias = dict[str, np.ndarray]
Views: TypeAlias = dict[str, View]


@dataclass(frozen=True)
class Single:
    """One right-censored event, with any delayed entry or weights."""

    ipcw: tuple[str, ...] = ()

    name: ClassVar[str] = "Time-to-event"
    estimate: ClassVar[str] = "risk"
    """The summary at the horizons, which is set against its prediction."""
    curve: ClassVar[str] = "survival"
    optional: ClassVar[tuple[str, ...]] = ()
    """Summaries that are computed only if they are compared."""

    @property
    def can_refit(self) -> bool:
        return type(self) is Single and not self.ipcw

    @property
    def differentiable(self) -> tuple[str, ...]:
        """The summaries whose expected values are known."""
        return self.estimate, self.curve, "counts"

    def step(self, hazard: Any, visits: Any) -> Events:
        return Events(hazard, visits)

    def recording_times(self, trial: Trial, stated: list[np.ndarray]) -> np.ndarray | None:
        units = recording_times(trial["time"], trial["event"], stated)
        return evident_visits(trial["time"], trial["event"], stated) if units is None else units

    def events(self, trial: Trial) -> np.ndarray:
        """`[subject]`, how many each had."""
        return trial["event"].astype(int)

    def summaries(self, design: "EventDesign", stand_in: Hazard | None) -> dict[str, GroupedSummary]:
        """What each replicate computes. `stand_in` gives expected events, if the model is at hand."""
        return {"events": EventProfile(stand_in, design.visits, *design.schedule, ipcw=self.ipcw)}

    def views(self, design: "EventDesign", computed: Arrays) -> Views:
        """The summaries that users see, from those. The two of `ratio_trend` start with an underscore."""
        profile = EventProfile(None, None, *design.schedule).split(computed["events"])
        risk, survival = (self._pooled(design, x, 1) for x in (profile.risk, profile.survival))
        views = _curves(design, {"risk": risk, "survival": survival}, profile.events_by_edge)
        views["hazard"] = View(profile.hazard, HazardRates(design.schedule.coarse).axes(design.trial))
        views |= {} if self.ipcw else {"median": View(profile.median[..., 0], ())}
        return views | {"_events": View(profile.events, ()), "_expected": View(profile.expected, ())}

    def predicted(self, design: "EventDesign", target: Hazard, times: np.ndarray) -> AnyArray:
        """`[group, ..., time]`, what the estimate tends to under the model."""
        return mean_risk(target, design.trial, seen_by(times, design.visits), design.groups)

    def counts(self, design: "EventDesign", target: Hazard) -> AnyArray:
        """`[group, ..., interval]`, the expected events."""
        return for_each_cause(target, design.counts)

    def se(self, design: "EventDesign", table: LifeTable) -> np.ndarray | None:
        """Of the observed estimate."""
        log_survival, log_se, _ = greenwood(table, design.schedule.horizons)
        return None if self.ipcw else np.exp(log_survival) * log_se

    def _pooled(self, design: "EventDesign", values: np.ndarray, axes: int) -> np.ndarray:
        """Weights are estimated within strata, so the estimate for all subjects is the mean of theirs."""
        if not (self.ipcw and design.strata.columns):
            return values
        strata = np.moveaxis(values, -1 - axes, 0)[1:]
        everyone = (strata * align(design.strata.sizes / design.trial.n_subjects, strata)).sum(axis=0)
        return np.moveaxis(np.concatenate([everyone[None].astype(values.dtype), strata]), 0, -1 - axes)


class Causes(Single):
    name, curve = "Competing-risks", "incidence"

    def summaries(self, design: "EventDesign", stand_in: Hazard | None) -> dict[str, GroupedSummary]:
        return {"events": CauseProfile(design.schedule.points, design.schedule.edges, ipcw=self.ipcw)}

    def views(self, design: "EventDesign", computed: Arrays) -> Views:
        curves, events = np.split(computed["events"], [len(design.schedule.points)], axis=-1)
        risk, incidence = np.split(self._pooled(design, curves, 2), [len(design.schedule.horizons)], axis=-1)
        views = _curves(
            design, {"risk": risk, "incidence": incidence}, events, Axis("cause", design.trial.design.causes)
        )
        # The sum of the causes is 1 only to rounding, which must not rank the replicates.
        survival = np.maximum(1 - incidence.sum(axis=-2), 0).round(5 if incidence.dtype == np.float32 else 14)
        return views | {"survival": View(survival, (time_axis(design.schedule.times),))}

    def se(self, design: "EventDesign", table: LifeTable) -> np.ndarray | None:
        return None if self.ipcw else incidence_se(table, design.schedule.horizons)


class Intervals(Single):
    name = "Interval-censored"

    def recording_times(self, trial: Trial, stated: list[np.ndarray]) -> None:
        return None

    def summaries(self, design: "EventDesign", stand_in: Hazard | None) -> dict[str, GroupedSummary]:
        return {"curve": Turnbull(design.schedule.points), "counts": CumulativeCounts(design.schedule.edges)}

    def views(self, design: "EventDesign", computed: Arrays) -> Views:
        at_horizons, survival = np.split(computed["curve"], [len(design.schedule.horizons)], axis=-1)
        return _curves(design, {"risk": 1 - at_horizons, "survival": survival}, computed["counts"])

    def predicted(self, design: "EventDesign", target: Hazard, times: np.ndarray) -> AnyArray:
        grid = visit_grid(design.trial)
        grid = np.union1d(grid, times[times > grid[-1]])
        return between_points(mean_risk(target, design.trial, grid, design.groups), grid, times)

    def se(self, design: "EventDesign", table: LifeTable) -> None:
        return None


@dataclass(frozen=True)
class Repeats(Single):
    clock: Clock = "calendar"
    most: int | None = None

    name, estimate, curve = "Repeated-events", "mean_count", "mean_curve"
    optional = ("total_time", "gap_time", "conditional_time", "count_shares")

    def step(self, hazard: Any, visits: Any) -> Events:
        return RepeatedEvents(hazard, self.clock, most=self.most, visits=visits)

    def recording_times(self, trial: Trial, stated: list[np.ndarray]) -> np.ndarray | None:
        times = np.append(trial["time"], trial[ONSETS][trial[ONSETS] < np.inf])
        return recording_times(times, np.arange(len(times)) >= trial.n_subjects, stated)

    def events(self, trial: Trial) -> np.ndarray:
        return np.sum(trial[ONSETS] < np.inf, axis=1)

    def summaries(self, design: "EventDesign", stand_in: Hazard | None) -> dict[str, GroupedSummary]:
        shown = {name: x for name, x in self._others(design).items() if design.shows(name, name != "conditional_time")}
        return shown | {
            "curve": MeanCumulativeCount(design.schedule.points),
            "counts": CumulativeCounts(design.schedule.edges),
        }

    def views(self, design: "EventDesign", computed: Arrays) -> Views:
        at_horizons, curve = np.split(computed["curve"], [len(design.schedule.horizons)], axis=-1)
        events = computed["counts"] * (design.schedule.edges > 0)  # An event at time 0 counts in the first interval.
        others = {
            name: View(computed[name], x.axes(design.trial))
            for name, x in self._others(design).items()
            if name in computed
        }
        return _curves(design, {"mean_count": at_horizons, "mean_curve": curve}, events.astype(curve.dtype)) | others

    def predicted(self, design: "EventDesign", target: Hazard, times: np.ndarray) -> AnyArray:
        return super().predicted(design, derived(target, MeanCount, self.clock), times) / THINNING

    def counts(self, design: "EventDesign", target: Hazard) -> AnyArray:
        return design.counts(derived(target, MeanCount, self.clock)) / THINNING

    def se(self, design: "EventDesign", table: LifeTable) -> np.ndarray:
        members = (design.trial.take(design.groups.subjects[slots]) for slots in design.groups.slices())
        return np.array([robust_se(x[ONSETS], x["time"], design.schedule.horizons) for x in members])

    def _others(self, design: "EventDesign") -> dict[str, GroupedSummary]:
        times, most = design.schedule.times, np.clip(np.quantile(self.events(design.trial), 0.95) + 1, 2, 8)
        return {
            "total_time": TimeToEvent(times),
            "gap_time": TimeToEvent(times, (2, 3), "previous"),
            "conditional_time": TimeToEvent(times, (2, 3), "start, given previous"),
            "count_shares": CountShares(int(most)),
        }


def kind_of(trial: Trial, ipcw: Any, clock: Clock | None = None, most: int | None = None) -> Single:
    """The kind of a trial's events, with the settings that apply to it."""
    design, ipcw = trial.design, covariate_names(ipcw, "ipcw")
    if design.events != "single" and (ipcw or design.causes):
        raise ValueError(f"Neither ipcw nor competing causes can be combined with {design.events} events.")
    if design.events == "repeated":
        require_clock(clock or "calendar")
        return Repeats((), clock or "calendar", most)
    if clock is not None or most is not None:
        raise ValueError("clock and most need repeated events. Use repeated_events, or in a plan repeated = true.")
    return (Intervals if design.events == "interval" else Causes if design.causes else Single)(ipcw)


def _curves(design: "EventDesign", estimates: Arrays, events_by_edge: np.ndarray, *causes: Axis) -> Views:
    """What every kind has: an estimate at the horizons, the same as a curve, and counts."""
    horizons, times, edges, _ = design.schedule
    axes = time_axis(horizons, "horizon"), time_axis(times)
    return {name: View(x, (*causes, axis)) for (name, x), axis in zip(estimates.items(), axes, strict=True)} | {
        "counts": View(np.diff(events_by_edge), (*causes, interval_axis(edges))),
        "cumulative_counts": View(events_by_edge[..., 1:], (*causes, time_axis(edges[1:]))),
    }
