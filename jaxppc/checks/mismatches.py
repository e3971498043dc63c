"""Signs that the replicates do not have the design of the observed trial."""

import numpy as np

from jaxppc.checks.experiment import Experiment
from jaxppc.core.outcome import just_before
from jaxppc.core.trial import ID_COLUMNS, Trial
from jaxppc.simulation.censoring import FollowUp
from jaxppc.simulation.events import Events
from jaxppc.simulation.population import Sampling


def design_cautions(experiment: Experiment) -> tuple[str, ...]:
    """What the reader should know about the data, before any finding."""
    trial, cautions = experiment.trial, []
    for name in (name for name in trial if name.lower() in ID_COLUMNS and trial[name].ndim == 1):
        if (distinct := len(np.unique(trial[name]))) < trial.n_subjects:
            cautions.append(
                f"Each of the {trial.n_subjects:,} rows counts as a subject, but column {name!r} has only {distinct:,} "
                "values. Keep one row per subject, or pass repeated measures through as_trial(data, id, visit)."
            )
    parts = experiment.model.parts()
    for step in (step for step in parts if isinstance(step, Sampling) and any(x.role == "model" for x in parts)):
        if replaced := [name for name in step.columns if name in trial]:
            cautions.append(
                f"The virtual population replaces the observed {', '.join(replaced)} in every replicate. "
                "To keep a column of the design, such as the dose, match on it with by=."
            )
    if trial.design.dropped_rows:
        cautions.append(f"{trial.design.dropped_rows:,} unscheduled rows were left out.")
    if experiment.has_events and (early := _unexplained_censorings(experiment, trial)):
        cautions.append(
            f"{early:,} subjects were censored earlier than any replicate can be, so replicates have too many events. "
            "Add Dropout, or use ObservedCensoring."
        )
    return tuple(cautions)


def _unexplained_censorings(experiment: Experiment, trial: Trial) -> int:
    if trial.design.events == "interval":
        return 0
    end = np.full(trial.n_subjects, np.inf)
    for step in experiment.model.parts():
        if isinstance(step, FollowUp):
            end = np.minimum(end, step.jumps(trial))
        elif isinstance(step, Events):
            end = np.minimum(end, np.inf if step.visits is None else step.visits[-1])
        elif step.role in ("model", "censoring"):
            return 0
    return int(np.sum(~trial["event"] & (trial["time"] < just_before(end))))
