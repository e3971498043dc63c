"""The record of how a check was run."""

import functools
import platform
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp

from jaxppc.checks.experiment import Experiment
from jaxppc.core.draws import key_words
from jaxppc.core.protocols import DROPPED_OUT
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
        return Settings(subjects, replicates, level, joint, versions(), details=details)

    @staticmethod
    def of(experiment: Experiment, key: Any, replicates: int, level: float, joint: str) -> "Settings":
        parts, trial = experiment.model.parts(), experiment.trial

        def described(role: str) -> str:
            return "; ".join(step.describe() for step in parts if step.role == role)

        is_known = all(isinstance(step, Events) for step in parts if step.role == "model")
        if described("effects") or described("population"):
            target = "population: each replicate has new subjects, with the observed design and covariates"
        else:
            target = "conditional on each subject's covariates and any estimated effects"
            target += "" if is_known else ", apart from what the model itself draws"
        has_dropout = any(isinstance(step, ReadyMade) and DROPPED_OUT in step.arrays for step in parts)
        pattern = described("dropout") or ("ready-made dropout" if has_dropout else "copied from the observed trial")
        high, low = key_words(key).tolist()
        return Settings(
            model=described("model"),
            target=target,
            variation={heading: described(role) for role, heading in _SOURCES.items() if described(role)},
            uncertainty=described("parameters") or ("none: parameters are fixed" if is_known else _OWN),
            histories=". ".join(history.describe() for history in trial.design.histories),
            censoring=described("censoring") or (("none" if is_known else _OWN) if experiment.has_events else ""),
            missing=""
            if is_known and experiment.has_events
            else f"{pattern}. Analysis: {RULES[trial.design.missing_rule]}",
            subjects=trial.n_subjects,
            replicates=replicates,
            seed=high << 32 | low,
            level=level,
            joint=joint,
            precision=f"{jnp.result_type(float)} on {jax.default_backend()}",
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
            "Bands": f"{100 * self.level:g}%, pointwise (marginal) and simultaneous ({_JOINT_RULES[self.joint]})",
            "Versions": self.versions,
        }
        return {heading: text for heading, text in rows.items() if text}


@functools.cache
def versions() -> str:
    packages = ", ".join(f"{name} {metadata.version(name)}" for name in ("jaxppc", "jax", "numpy"))
    return f"{packages}, Python {platform.python_version()}"
