"""The whole time-to-event check in one call."""

import dataclasses
from typing import Any

import numpy as np

from jaxppc.checks.event_design import EventDesign, Schedule, last_time, with_outcome_columns
from jaxppc.checks.event_profile import EventProfile, Profile
from jaxppc.checks.event_result import EventResult
from jaxppc.checks.event_summaries import chosen_summaries, event_summaries
from jaxppc.checks.event_target import evaluate_target, event_steps, target_hazard
from jaxppc.checks.experiment import Experiment
from jaxppc.checks.fitting import Fit, fit, unpack
from jaxppc.checks.mismatches import design_cautions
from jaxppc.checks.refit import Refit
from jaxppc.checks.running import Execution, Summaries, how_many, run_check
from jaxppc.checks.settings import Settings
from jaxppc.checks.source import EventSource
from jaxppc.comparison.compare import require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.comparison.result import SAMPLE_SIZE
from jaxppc.core.conversion import as_trial
from jaxppc.core.ordering import sum_within
from jaxppc.core.precision import float64, new_views
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard
from jaxppc.simulation.chain import Chain
from jaxppc.simulation.events import Events
from jaxppc.simulation.uncertainty import ParameterUncertainty
from jaxppc.summaries.events import MeanAtRisk
from jaxppc.summaries.grouping import InGroups

_REFIT_RESOLUTION = 0.01  # If the fit has a parameter for each stratum, the ratio trend is the optimiser's noise.


def check_events(
    hazard: Hazard | Fit | ParameterUncertainty,
    data: Any,
    time: str | None = None,
    event: str | None = None,
    horizons: Any = None,
    by: By = None,
    replicates: int | None = None,
    key: Any = 0,
    *,
    censored: str | None = None,
    summaries: Any = None,
    refit: bool | None = None,
    effects: Any = None,
    at_risk: str | None = None,
    edges: Any = None,
    times: Any = None,
    censoring: Any = None,
    visits: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
    precision: float | None = None,
    checkpoint: Any = None,
    devices: Any = None,
    chunk_size: int | None = None,
) -> EventResult:
    """Check whether a hazard is wrong about how many events there are, when, or in which stratum.

    Args:
        hazard: the model, a result of `fit`, or a `ParameterUncertainty` whose function builds it.
        data: the observed trial, with one row per subject.
        time, event: the columns that hold the time, and 1 for an event or 0 for censoring. By default, those of
            the fit, or "time" and "event".
        censored: instead of `event`, a column that is 0 for an event and positive if censored, such as CNSR.
        horizons: the times at which risk is compared. Choose them before you see the result. By default, a few
            round times within the follow-up.
        by: the strata, as in `stratify`. Every summary has a row for all subjects, then one for each stratum.
        replicates, key, precision, checkpoint, devices, chunk_size: as in `check`.
        summaries: the names of those to compare, "risk" among them. By default, all.
        refit: fit the hazard to the data and to every replicate, and judge each trial against its own fit. That is
            the default for a result of `fit` with the data that it was fitted to.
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
    execution = Execution(key, how_many(replicates, precision), precision, checkpoint, devices, chunk_size)
    require_settings(execution.replicates, level, joint)
    if refit not in (None, True, False):
        raise ValueError(f"refit must be True, False or None, but is {refit!r}.")
    fitted = hazard if isinstance(hazard, Fit) else None
    trial, event = _with_event_flag(as_trial(data), event, censored)
    model, time, event, effects = unpack(hazard, time, event, effects)
    target = target_hazard(model, effects)
    strata = stratify(trial, by)
    trial = with_outcome_columns(target, trial, time, event, strata)
    if visits is None and fitted is not None:
        visits = fitted.maximum.likelihood.visits
    design = EventDesign.of(target, trial, strata, Schedule.stated(horizons, times, edges), censoring, visits)
    if refit is None:
        refit = fitted is not None and fitted.is_of(trial)
    if refit:
        fitted = _fitted_to(design, model, effects, fitted)
        model, effects, target = fitted.hazard, fitted.effects, fitted.parameters.model

    with float64(not design.runs_user_code(target)):
        target, precise = new_views((target, design))
        seen_by = Events(target, design.visits).seen_by(design.schedule.horizons)
        target, risks, stand_in, columns = evaluate_target(target, precise.trial, seen_by, last_time(trial))
        predicted, expected = sum_within(risks, design.groups) / design.groups.sizes[:, None], precise.counts(target)
        refitting = new_views(Refit.of(new_views(fitted.maximum), precise)) if refit and fitted else None
    target = new_views(target)

    profile = EventProfile(new_views(stand_in), design.visits, *design.schedule)
    computed: dict[str, Any] = {"events": profile}
    computed |= {} if at_risk is None else {"at_risk": MeanAtRisk(at_risk, design.schedule.coarse[:-1])}
    computed = {name: InGroups(x, design.rows, strata.columns, design.groups) for name, x in computed.items()}
    computed |= {} if refitting is None else {"refits": refitting}
    steps = Chain((*event_steps(model, target, effects, design.visits), *design.censoring)).until(np.inf, trial)
    experiment = Experiment.of(steps, trial.with_columns(columns), computed, is_check=True)

    def derive(replicated: Summaries) -> Summaries:
        if refitting is not None:
            found = refitting.found(replicated["refits"].replicates)
            replicated = {name: x._replace(replicates=x.replicates[found]) for name, x in replicated.items()}
        observed, twin, simulated = map(profile.split, replicated["events"][:3])
        if refitting is not None:
            simulated = refitting.recentre(simulated, replicated["refits"].replicates, design)
        compared = event_summaries(design, predicted, (observed, twin, simulated), _REFIT_RESOLUTION * bool(refit))
        compared |= {} if at_risk is None else {"at_risk": replicated["at_risk"]._replace(sizes=None)}
        return chosen_summaries(compared, summaries)

    outcome = run_check(experiment, execution, level, joint, derive)
    settings, cautions = Settings.of(experiment, execution, outcome), design_cautions(experiment) + outcome.cautions
    if refit:
        settings, cautions = _with_refits(settings, cautions, outcome.simulated)
    observed, _, simulated = map(profile.split, outcome.kept["events"][:3])
    return EventResult(
        outcome.comparisons,
        outcome.joint_tail,
        settings,
        cautions,
        None if isinstance(model, ParameterUncertainty) else EventSource(target, design, _samples(simulated)),
        strata=strata,
        life_table=LifeTable.of(trial["time"], trial["event"], design.groups),
        predicted_risk=predicted,
        expected_counts=expected,
        hazard_at_risk=observed.expected[:, 0],
        edges=design.schedule.edges,
        time_name=time,
        at_risk_column=at_risk,
        has_visits=design.visits is not None,
    )


def _with_event_flag(trial: Trial, event: str | None, censored: str | None) -> tuple[Trial, str | None]:
    if censored is None:
        return trial, event
    if event is not None:
        raise ValueError("Pass event= or censored=, not both.")
    codes = trial.finite_numbers(censored)
    require_rows(
        codes >= 0, codes, f"Column {censored!r}", "has a bad censoring code", "Use 0 for an event, else 1 or more."
    )
    return trial.with_columns({censored: codes == 0}), censored


def _fitted_to(design: EventDesign, hazard: Any, effects: Any, earlier: Fit | None) -> Fit:
    """The fit to the observed trial, by the very method that the replicates will get."""
    if isinstance(hazard, ParameterUncertainty):
        raise ValueError("refit takes a hazard or a result of fit. Parameter uncertainty is for a check on other data.")
    if earlier is None:
        return fit(hazard, design.trial, effects=effects, visits=design.visits)
    names, visits = earlier.parameters.names, earlier.maximum.likelihood.visits
    positive = np.array(names)[earlier.parameters.is_positive].tolist()
    return fit(hazard, design.trial, free=names, positive=positive, effects=effects, visits=visits)


def _with_refits(settings: Settings, cautions: tuple[str, ...], simulated: int) -> tuple[Settings, tuple[str, ...]]:
    failed = simulated - settings.replicates
    text = f"{failed:,} of {simulated:,} refits failed"
    if failed:
        cautions += (f"{text} to converge or had no events. Those replicates are left out.",)
    refits = f"the model is fitted to the trial and to every replicate; {text}"
    return dataclasses.replace(settings, refits=refits, failed_refits=failed, uncertainty=""), cautions


def _samples(simulated: Profile) -> dict[str, np.ndarray]:
    parts = {"risk": simulated.risk, "survival": simulated.survival, "counts": simulated.events_by_edge}
    samples = {name: np.moveaxis(values[:SAMPLE_SIZE], 0, -1).copy() for name, values in parts.items()}
    return samples | {"counts": np.diff(samples["counts"], axis=1)}
