"""The whole time-to-event check in one call."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxppc.calibration.discrepancy import contrast, mean_risk, trend
from jaxppc.calibration.ratio import ratio_trend
from jaxppc.checks.event_profile import EventProfile, Profile
from jaxppc.checks.event_result import EventResult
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
from jaxppc.core.protocols import Axis
from jaxppc.core.strata import ALL, By, Strata, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.simulation.expected import event_model, seen_probabilities
from jaxppc.summaries.events import IntervalCounts
from jaxppc.summaries.grouping import InGroups


def check_events(
    hazard: Hazard,
    data: Any,
    time: str = "time",
    event: str = "event",
    horizons: Any = None,
    by: By = None,
    replicates: int = 1999,
    key: Any = 0,
    *,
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
        hazard: the fitted model.
        data: the observed trial, with one row per subject.
        time, event: the columns that hold the time, and 1 for an event or 0 for censoring.
        horizons: the times at which risk is compared. Choose them before you see the result. By default, a few
            round times within the follow-up.
        by: the strata, as in `stratify`. Every summary has a row for all subjects, then one for each stratum.
        replicates, key, chunk_size: as in `simulate`.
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
    trial = _with_outcome_columns(require_hazard(hazard), trial, time, event, strata)
    horizons, times = (
        None if x is None else _points(x, name) for x, name in ((horizons, "horizons"), (times, "times"))
    )
    edges = None if edges is None else interval_edges(edges)
    last = trial["time"].max() or 1.0
    if visits is None and np.any(~trial["event"] & ((censoring is None) | (trial["time"] == last))):
        visits = recording_times(trial["time"], trial["event"], [x for x in (horizons, times, edges) if x is not None])
    model = event_model(hazard, censoring, None if visits is False else visits, trial, strata)
    steps: tuple[Any, ...] = model.steps
    for step in steps:
        step.require_consistent(trial)
    visits = steps[0].visits
    times = curve_times(last, visits) if times is None else times
    counted_to = [last] if horizons is None or horizons[-1] == 0 else []
    horizons = round_times(last, visits) if horizons is None else horizons
    edges = np.unique([0, *horizons, *counted_to]) if edges is None else edges

    groups = Groups.of(strata, with_all=True)
    with jax.enable_x64(True):
        predicted = mean_risk(hazard, trial, steps[0].seen_by(horizons), groups)
        expected = sum_within(seen_probabilities(model, trial, edges), groups)
    profile = EventProfile(steps[0], horizons, times, edges)
    experiment = Experiment.of(model, trial, {"events": InGroups(profile, (), strata.columns, groups)}, is_check=True)
    observed, twin, simulated = map(profile.split, experiment.replicate(key, replicates, chunk_size)["events"][:3])
    summaries = {
        name: Replicated(derive(observed), derive(twin), derive(simulated), axes)
        for name, (derive, axes) in _summaries(
            strata, predicted, horizons, times, IntervalCounts(edges).axes(trial)[0], edges
        ).items()
    }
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
        has_visits=visits is not None,
    )


def _summaries(
    strata: Strata, predicted: np.ndarray, horizons: np.ndarray, times: np.ndarray, intervals: Axis, edges: np.ndarray
) -> dict[str, tuple[Callable[[Profile], np.ndarray], tuple[Axis, ...]]]:
    """How each summary follows from a profile, and its axes."""
    rows = Axis("stratum", (ALL, *strata.labels) if strata.columns else (ALL,))
    at_horizons = Axis("horizon", tuple(horizons.tolist()))
    summaries: dict[str, tuple[Callable[[Profile], np.ndarray], tuple[Axis, ...]]] = {
        "risk": (lambda p: p.risk, (rows, at_horizons)),
        "survival": (lambda p: p.survival, (rows, Axis("time", tuple(times.tolist())))),
        "counts": (lambda p: np.diff(p.events_by_edge), (rows, intervals)),
        "cumulative_counts": (lambda p: p.events_by_edge[..., 1:], (rows, Axis("time", tuple(edges[1:].tolist())))),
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
