"""The whole time-to-event check in one call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxppc.calibration.discrepancy import contrast, trend
from jaxppc.calibration.ratio import ratio_trend
from jaxppc.checks.event_profile import EventProfile, Profile
from jaxppc.checks.event_result import EventResult
from jaxppc.checks.event_target import evaluate_target, event_steps, target_hazard
from jaxppc.checks.event_times import curve_times, recording_times, round_times
from jaxppc.checks.experiment import Experiment
from jaxppc.checks.mismatches import design_cautions
from jaxppc.checks.settings import Settings
from jaxppc.comparison.compare import Replicated, compare_all, require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import sum_within
from jaxppc.core.outcome import with_outcome
from jaxppc.core.precision import float64, new_views
from jaxppc.core.protocols import Axis
from jaxppc.core.strata import ALL, By, Strata, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard
from jaxppc.simulation.chain import Chain
from jaxppc.simulation.events import Events
from jaxppc.simulation.expected import event_model, seen_probabilities
from jaxppc.simulation.uncertainty import ParameterUncertainty
from jaxppc.summaries.events import HazardRates, IntervalCounts, MeanAtRisk
from jaxppc.summaries.grouping import InGroups

_COARSE_POINTS = 10  # For the views that need many events in each cell.


def check_events(
    hazard: Hazard | ParameterUncertainty,
    data: Any,
    time: str = "time",
    event: str = "event",
    horizons: Any = None,
    by: By = None,
    replicates: int = 1999,
    key: Any = 0,
    *,
    effects: Any = None,
    at_risk: str | None = None,
    edges: Any = None,
    times: Any = None,
    censoring: Any = None,
    visits: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
    chunk_size: int | None = None,
) -> EventResult:
    """Check whether a hazard is wrong about how many events there are, when, or in which stratum.

    Args:
        hazard: the fitted model, or a `ParameterUncertainty` whose function builds it.
        data: the observed trial, with one row per subject.
        time, event: the columns that hold the time, and 1 for an event or 0 for censoring.
        horizons: the times at which risk is compared. Choose them before you see the result. By default, a few
            round times within the follow-up.
        by: the strata, as in `stratify`. Every summary has a row for all subjects, then one for each stratum.
        replicates, key, chunk_size: as in `simulate`.
        effects: `RandomEffects` that the hazard reads. Every replicate draws new ones, and predictions integrate over
            them. By default the check is conditional on the data's columns, such as estimated effects.
        at_risk: a covariate or history, whose mean among those at risk is compared too.
        edges: the intervals in which events are counted. By default 0, the horizons and, unless you chose those,
            the last follow-up.
        times: the points of the survival curve. By default 50, evenly spaced up to the last follow-up.
        censoring: `FollowUp`, `Dropout`, `ObservedCensoring` or a `chain` of these. By default `ObservedCensoring()`.
        visits: the scheduled times at which events are found, if they are not seen as they happen. By default, none,
            unless times are whole days or the like and many events tie. `False` never rounds.
        level, joint: as in `compare`.
    """
    require_settings(replicates, level, joint)
    trial = as_trial(data)
    strata = stratify(trial, by)
    target = target_hazard(hazard, effects)
    trial = _with_outcome_columns(target, trial, time, event, strata)
    horizons, times = (
        None if x is None else _points(x, name) for x, name in ((horizons, "horizons"), (times, "times"))
    )
    edges = None if edges is None else interval_edges(edges)
    last = trial["time"].max() or 1.0
    if visits is None and np.any(~trial["event"] & ((censoring is None) | (trial["time"] == last))):
        visits = recording_times(trial["time"], trial["event"], [x for x in (horizons, times, edges) if x is not None])
    model = event_model(target, censoring, None if visits is False else visits, trial, strata)
    steps: tuple[Any, ...] = model.steps
    for step in steps:
        step.require_consistent(trial)
    visits = steps[0].visits
    times = curve_times(last, visits) if times is None else times
    counted_to = [last] if horizons is None or horizons[-1] == 0 else []
    horizons = round_times(last, visits) if horizons is None else horizons
    edges = np.unique([0, *horizons, *counted_to]) if edges is None else edges

    groups = Groups.of(strata, with_all=True)
    with float64(not any(getattr(step, "hazard", target).runs_user_code for step in steps)):
        target, steps, trial = new_views((target, steps, trial))
        target, risks, stand_in, columns = evaluate_target(target, trial, steps[0].seen_by(horizons), last)
        predicted = sum_within(risks, groups) / groups.sizes[:, None]
        expected = sum_within(seen_probabilities(Chain((Events(target, visits), *steps[1:])), trial, edges), groups)
    model = Chain((*event_steps(hazard, target, effects, visits), *steps[1:])).until(np.inf, trial)
    coarse = np.append(0, curve_times(last, visits, _COARSE_POINTS))
    profile = EventProfile(stand_in, visits, horizons, times, edges, coarse)
    rows = (ALL, *strata.labels) if strata.columns else (ALL,)
    computed: dict[str, Any] = {"events": profile} | (
        {} if at_risk is None else {"at_risk": MeanAtRisk(at_risk, coarse[:-1])}
    )
    computed = {name: InGroups(summary, rows, strata.columns, groups) for name, summary in computed.items()}
    experiment = Experiment.of(model, trial.with_columns(columns), computed, is_check=True)
    replicated = experiment.replicate(key, replicates, chunk_size)
    observed, twin, simulated = map(profile.split, replicated.pop("events")[:3])
    summaries = {
        name: Replicated(derive(observed), derive(twin), derive(simulated), axes)
        for name, (derive, axes) in _summaries(strata, Axis("stratum", rows), predicted, profile, trial).items()
    } | {name: summary._replace(sizes=None) for name, summary in replicated.items()}
    comparisons, joint_tail = compare_all(summaries, level, joint)
    return EventResult(
        comparisons,
        float(joint_tail),
        Settings.of(experiment, key, replicates, level, joint),
        design_cautions(experiment),
        strata=strata,
        life_table=LifeTable.of(trial["time"], trial["event"], groups),
        predicted_risk=predicted,
        expected_counts=expected,
        hazard_at_risk=observed.expected[:, 0],
        edges=edges,
        time_name=time,
        at_risk_column=at_risk,
        has_visits=visits is not None,
    )


def _summaries(
    strata: Strata, rows: Axis, predicted: np.ndarray, profile: EventProfile, trial: Trial
) -> dict[str, tuple[Callable[[Profile], np.ndarray], tuple[Axis, ...]]]:
    """How each summary follows from a profile, and its axes."""
    horizons, times, edges = profile.horizons, profile.times, profile.edges
    at_horizons = Axis("horizon", tuple(horizons.tolist()))
    summaries: dict[str, tuple[Callable[[Profile], np.ndarray], tuple[Axis, ...]]] = {
        "risk": (lambda p: p.risk, (rows, at_horizons)),
        "survival": (lambda p: p.survival, (rows, Axis("time", tuple(times.tolist())))),
        "counts": (lambda p: np.diff(p.events_by_edge), (rows, *IntervalCounts(edges).axes(trial))),
        "cumulative_counts": (lambda p: p.events_by_edge[..., 1:], (rows, Axis("time", tuple(edges[1:].tolist())))),
        "hazard": (lambda p: p.hazard, (rows, *HazardRates(profile.rate_edges).axes(trial))),
        "median": (lambda p: p.median[..., 0], (rows,)),
    }

    def by_stratum(values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values[..., 1:, :], -2, 0).astype(float)

    def discrepancy(p: Profile) -> np.ndarray:
        return by_stratum(p.risk - predicted)

    def like(p: Profile, values: np.ndarray) -> np.ndarray:
        return np.asarray(values, dtype=p.risk.dtype)

    if len(strata.labels) > 1:
        pairs = Axis("contrast", tuple(f"{label} vs {strata.labels[0]}" for label in strata.labels[1:]))
        summaries["contrast"] = (lambda p: like(p, np.moveaxis(contrast(discrepancy(p)), 0, -2)), (pairs, at_horizons))
    if len(strata.labels) == 2 or (len(strata.labels) > 2 and strata.ordered):
        summaries["trend"] = (lambda p: like(p, trend(discrepancy(p), strata.sizes)), (at_horizons,))
        summaries["ratio_trend"] = (
            lambda p: like(p, ratio_trend(by_stratum(p.events), by_stratum(p.expected))[..., 0]),
            (),
        )
    return summaries


def _with_outcome_columns(hazard: Hazard, trial: Trial, time: str, event: str, strata: Strata) -> Trial:
    """The trial with its outcome under the names that replicates use. No covariate or stratum may be among them."""
    observed = with_outcome(trial, time, event)
    reads = set(strata.columns)
    hazard.validate(trial.recording(reads))
    for name in sorted(reads & {time, event, "time", "event"}):
        raise ValueError(
            f"Column {name!r} cannot be a covariate or define strata: it is the outcome, or has a name that the "
            "simulated outcome takes. Use a baseline column, under another name."
        )
    return observed


def _points(values: Any, name: str) -> np.ndarray:
    return time_points(values, name, increasing=True, finite=True)
