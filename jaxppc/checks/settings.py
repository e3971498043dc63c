"""The record of how a check was run."""

import functools
import sys
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

import jaxppc
from jaxppc.checks.experiment import Experiment
from jaxppc.checks.running import Execution, Outcome
from jaxppc.comparison.result import monte_carlo_error
from jaxppc.core.draws import key_words
from jaxppc.core.platform import platform
from jaxppc.core.protocols import DROPPED_OUT
from jaxppc.core.trial import Trial
from jaxppc.simulation.events import Events
from jaxppc.simulation.missing import RULES
from jaxppc.simulation.ready_made import ReadyMade

_JOINT_RULES = {"rank": "extreme rank length", "max_z": "maximum absolute z"}
_SOURCES = {"population": "Virtual population", "effects": "Random effects", "residual": "Residual error"}
_OWN = "none beyond any in the model itself"


@dataclass(frozen=True)
class Settings:
    """What a reader needs to interpret a check and to repeat it. A field that does not apply is empty."""

    subjects: int
    replicates: int
    band_replicates: int  # Those behind the bands and the joint tails.
    level: float
    joint: str
    versions: str
    model: str = ""
    target: str = ""
    variation: dict[str, str] = field(default_factory=dict)
    uncertainty: str = ""
    histories: str = ""
    censoring: str = ""
    missing: str = ""
    seed: int | None = None
    precision: str = ""
    refits: str = ""
    failed_refits: int = 0
    details: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of_table(subjects: int, replicates: int, level: float, joint: str, details: dict[str, str]) -> "Settings":
        """For replicates that another program has simulated."""
        return Settings(subjects, replicates, replicates, level, joint, versions(), details=details)

    @staticmethod
    def of(experiment: Experiment, execution: Execution, outcome: Outcome) -> "Settings":
        parts, trial, compared = experiment.model.parts(), experiment.trial, next(iter(outcome.comparisons.values()))

        def described(role: str) -> str:
            return "; ".join(step.describe() for step in parts if step.role == role)

        is_known = all(isinstance(step, Events) for step in parts if step.role == "model")
        if described("effects") or described("population"):
            target = "population: each replicate has new subjects, with the observed design and covariates"
        else:
            target = "conditional on each subject's covariates and any estimated effects"
            target += "" if is_known else ", apart from what the model itself draws"
        target += f"; given no event by entry, in column {trial.design.entry!r}" * (trial.entry is not None)
        has_dropout = any(isinstance(step, ReadyMade) and DROPPED_OUT in step.arrays for step in parts)
        pattern = described("dropout") or ("ready-made dropout" if has_dropout else "copied from the observed trial")
        kind = platform() if execution.devices is None else np.ravel(execution.devices)[0].platform
        high, low = key_words(execution.key).tolist()
        return Settings(
            model=described("model"),
            target=target,
            variation={heading: described(role) for role, heading in _SOURCES.items() if described(role)},
            uncertainty=described("parameters") or ("none: parameters are fixed" if is_known else _OWN),
            histories=". ".join(history.describe() for history in trial.design.histories),
            censoring=described("censoring")
            or _by_visits(trial)
            or (("none" if is_known else _OWN) if experiment.has_events else ""),
            missing=""
            if is_known and experiment.has_events
            else f"{pattern}. Analysis: {RULES[trial.design.missing_rule]}",
            subjects=trial.n_subjects,
            replicates=compared.replicates,
            band_replicates=compared.band_replicates,
            seed=high << 32 | low,
            level=compared.level,
            joint=compared.joint,
            precision=f"{jnp.result_type(float)} on {kind}",
            versions=versions(),
        )

    def rows(self) -> dict[str, str]:
        """Headings and text, for display."""
        rows = {
            **self.details,
            "Model": self.model,
            "Target": self.target,
            **self.variation,
            "Parameter uncertainty": self.uncertainty,
            "Refits": self.refits,
            "Histories": self.histories,
            "Censoring": self.censoring,
            "Missing outcomes": self.missing,
            "Replicates": f"{self.replicates:,}" + f", seed {self.seed}, {self.precision}" * (self.seed is not None),
            "Bands": f"{100 * self.level:g}%, pointwise (marginal) and simultaneous ({_JOINT_RULES[self.joint]})"
            + self._bounded(),
            "Versions": self.versions,
        }
        return {heading: text for heading, text in rows.items() if text}

    def _bounded(self) -> str:
        if self.band_replicates == self.replicates:
            return ""
        error = monte_carlo_error(self.level, self.band_replicates)
        return (
            f". They and the joint tails rest on the first {self.band_replicates:,} replicates, which gives their "
            f"level a Monte Carlo error of {100 * error:.1g} points. Means, SDs and other tails use all."
        )


def _by_visits(trial: Trial) -> str:
    later = "; after an event, those of subjects who were still followed" * trial.design.continues_visits
    return f"events are found at each subject's own visits{later}" * (trial.design.events == "interval")


@functools.cache
def versions() -> str:
    packages = ", ".join(f"{module.__name__} {module.__version__}" for module in (jaxppc, jax, np))
    return f"{packages}, Python {sys.version.split()[0]}"
