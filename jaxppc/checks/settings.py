"""The record of how a check was run."""

import functools
import platform
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp

from jaxppc.checks.experiment import Experiment
from jaxppc.core.draws import key_words
from jaxppc.simulation.censoring import Censoring
from jaxppc.simulation.events import Events

_RULES = {"rank": "extreme rank length", "max_z": "maximum absolute z"}


@dataclass(frozen=True)
class Settings:
    """What a reader needs to interpret a check and to repeat it."""

    model: str
    target: str
    censoring: str
    uncertainty: str
    subjects: int
    replicates: int
    seed: int
    level: float
    joint: str
    precision: str
    versions: str

    @staticmethod
    def of(experiment: Experiment, key: Any, replicates: int, level: float, joint: str) -> "Settings":
        censoring = [step for step in experiment.model.steps if isinstance(step, Censoring)]
        others = [step for step in experiment.model.steps if not isinstance(step, Censoring)]
        is_known = all(isinstance(step, Events) for step in others)
        high, low = key_words(key).tolist()
        return Settings(
            model="; ".join(step.describe() for step in others),
            target="conditional on each subject's observed covariates"
            + ("" if is_known else ", apart from those that the model's own steps draw"),
            censoring="; ".join(step.describe() for step in censoring)
            or ("none" if is_known else "none beyond the model's own steps"),
            uncertainty="none: parameters are fixed" if is_known else "none beyond the model's own steps",
            subjects=experiment.trial.n_subjects,
            replicates=replicates,
            seed=high << 32 | low,
            level=level,
            joint=joint,
            precision=f"{jnp.result_type(float)} on {jax.default_backend()}",
            versions=_versions(),
        )

    def rows(self) -> dict[str, str]:
        """Headings and text, for display."""
        return {
            "Model": self.model,
            "Target": self.target,
            "Censoring": self.censoring,
            "Parameter uncertainty": self.uncertainty,
            "Replicates": f"{self.replicates:,}, seed {self.seed}, {self.precision}",
            "Bands": f"{100 * self.level:g}%, pointwise and simultaneous ({_RULES[self.joint]})",
            "Versions": self.versions,
        }


@functools.cache
def _versions() -> str:
    packages = ", ".join(f"{name} {metadata.version(name)}" for name in ("jaxppc", "jax", "numpy"))
    return f"{packages}, Python {platform.python_version()}"
