"""The whole time-to-event check in one call."""

import dataclasses
from typing import Any

import numpy as np

from jaxppc.checks.events.design import EventDesign, Schedule, with_outcome_columns
from jaxppc.checks.events.kinds import kind_of
from jaxppc.checks.events.observed import ObservedSide
from jaxppc.checks.events.refit import Refit
from jaxppc.checks.events.result import EventResult
from jaxppc.checks.events.summaries import event_summaries
from jaxppc.checks.events.target import event_steps, stand_in_for, target_hazard
from jaxppc.checks.experiment import Experiment
from jaxppc.checks.fitting import Arguments, Fit, fit
from jaxppc.checks.mismatches import design_cautions
from jaxppc.checks.running import Execution, Summaries, how_many, run_check
from jaxppc.checks.settings import Settings
from jaxppc.checks.source import EventSource
from jaxppc.comparison.compare import require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.comparison.result import SAMPLE_SIZE
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import with_event_flag
from jaxppc.core.precision import float64, new_views
from jaxppc.core.strata import By, stratify
from jaxppc.hazards.predictions import Hazards
from jaxppc.hazards.renewal import Clock
from jaxppc.hazards.targets import innermost
from jaxppc.simulation.observed_censoring import covariates_of_censoring
from jaxppc.simulation.uncertainty import ParameterUncertainty
from jaxppc.summaries.events import MeanAtRisk

_REFIT_RESOLUTION = 0.01  # If the fit has a parameter for each stratum, the ratio trend is the optimiser's noise.


def check_events(
    hazard: Hazards | Fit | ParameterUncertainty,
    data: Any,
    time: str | None = None,
    event: str | None = None,
    horizons: Any = None,
    by: By = None,
    replicates: int | None = None,
    key: Any = 0,
    *,
    censored: str | None = None,
    entry: str | None = None,
    clock: Clock | None = None,
    most: int | None = None,
    ipcw: Any = None,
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
        hazard: the model; a dict from competing causes to theirs; a result of `fit`; or a `ParameterUncertainty` whose
            function builds it.
        data: the observed trial, with one row per subject, or from `repeated_events` or `interval_events`.
        time, event: the columns that hold the time, and 1 for an event or 0 for censoring. By default, those of
            the fit, or "time" and "event". With competing causes, `event` holds those, and is by default "cause".
        censored: instead of `event`, a column that is 0 for an event and positive if censored, such as CNSR.
        entry: the column of times at which subjects come under observation, if that is delayed.
        clock, most: for repeated events, as in `RepeatedEvents`.
        ipcw: columns on which censoring depends. Observed risk is then weighted by the inverse probability of not being
            censored, and replicates are censored by the same Cox model.
        horizons: the times at which risk is compared. Choose them before you see the result. By default, a few
            round times within the follow-up.
        by: the strata, as in `stratify`. Every summary has a row for all subjects, then one for each stratum.
        replicates, key, precision, checkpoint, devices, chunk_size: as in `check`.
        summaries: the names of those to compare, with "risk" or "mean_count" among them. By default, all.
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

    >>> import jaxppc as ppc
    >>> trial = {"time": [2, 3, 5, 8], "event": [1, 0, 1, 0]}
    >>> print(check_events(ppc.Exponential(0.1), trial, horizons=[4]).calibration[["observed", "predicted"]].round(3))
       observed  predicted
    0      0.25       0.33
    """
    execution = Execution(key, how_many(replicates, precision), precision, checkpoint, devices, chunk_size)
    require_settings(execution.replicates, level, joint)
    if refit not in (None, True, False):
        raise ValueError(f"refit must be True, False or None, but is {refit!r}.")
    fitted = hazard if isinstance(hazard, Fit) else None
    model, time, *flags, entry, effects, visits = Arguments.of(hazard, time, event, censored, entry, effects, visits)
    trial, event = with_event_flag(as_trial(data), *flags)
    target, strata = target_hazard(model, effects), stratify(trial, by)
    trial = with_outcome_columns(target, as_trial(trial, entry=entry), time, event, strata)
    kind = kind_of(trial, covariates_of_censoring(censoring) if ipcw is None else ipcw, clock, most)
    stated = Schedule.stated(horizons, times, edges)
    design = EventDesign.to_simulate(innermost(target), trial, strata, stated, kind, summaries, censoring, visits)
    is_own_data = refit is None and fitted is not None and fitted.is_of(trial)
    if refit or (is_own_data and kind.can_refit):
        fitted = _fitted_to(design, model, effects, fitted)
        model, effects, target, refit = fitted.hazard, fitted.effects, fitted.parameters.model, True

    with float64(not design.runs_user_code(target)):
        target, precise = new_views((target, design))
        target, stand_in, columns = stand_in_for(target, precise)
        predicted, expected = kind.predicted(precise, target, design.schedule.horizons), kind.counts(precise, target)
        refitting = Refit.of(new_views(fitted.maximum), precise) if refit and fitted else None
    target, stand_in, refitting = new_views((target, stand_in, refitting))

    chosen = kind.summaries(design, stand_in)
    chosen |= {} if at_risk is None else {"at_risk": MeanAtRisk(at_risk, design.schedule.coarse[:-1])}
    computed = design.in_groups(chosen) | ({} if refitting is None else {"refits": refitting})
    steps = event_steps(model, target, effects, design)
    experiment = Experiment.of(steps, design.trial.with_columns(columns), computed, is_check=True)

    def derive(replicated: Summaries) -> Summaries:
        if refitting is None:
            return event_summaries(design, predicted, replicated)
        return event_summaries(design, predicted, refitting.recentred(replicated, design), _REFIT_RESOLUTION)

    outcome = run_check(experiment, execution, level, joint, derive)
    settings, cautions = Settings.of(experiment, execution, outcome), design_cautions(experiment) + outcome.cautions
    if refit:
        settings, cautions = _with_refits(settings, cautions, outcome.simulated)
    elif is_own_data:
        cautions += (
            "The model was fitted to these data, and such replicates are not refitted. So misfit is understated.",
        )
    observed = kind.views(design, {name: x.observed for name, x in outcome.kept.items()})
    return EventResult(
        outcome.comparisons,
        outcome.joint_tail,
        settings,
        cautions,
        None
        if isinstance(model, ParameterUncertainty)
        else EventSource(target, design, _samples(design, outcome.kept)),
        ObservedSide.of(design, time, at_risk),
        predicted_risk=predicted,
        expected_counts=expected,
        hazard_at_risk=observed["_expected"].values[:, 0] if "_expected" in observed else None,
    )


def _fitted_to(design: EventDesign, hazard: Any, effects: Any, earlier: Fit | None) -> Fit:
    """The fit to the observed trial, by the very method that the replicates will get."""
    if isinstance(hazard, ParameterUncertainty):
        raise ValueError("refit takes a hazard or a result of fit. Parameter uncertainty is for a check on other data.")
    if not design.kind.can_refit:
        raise ValueError(
            "Replicates can be refitted only for one right-censored event, without ipcw. Pass refit=False: the check "
            "is then lenient if the model was fitted to these data."
        )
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


def _samples(design: EventDesign, kept: Summaries) -> dict[str, np.ndarray]:
    views = design.kind.views(design, {name: x.replicates[:SAMPLE_SIZE] for name, x in kept.items()})
    return {name: np.moveaxis(views[name].values, 0, -1).copy() for name in design.kind.differentiable}
