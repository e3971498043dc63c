"""A simulated model, run again and again with the same random numbers."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.checks.experiment import Experiment
from jaxppc.checks.general import simulate
from jaxppc.checks.source import ModelSource
from jaxppc.core.arrays import AnyArray
from jaxppc.core.draws import replicate_key
from jaxppc.core.platform import local_devices
from jaxppc.core.validation import count
from jaxppc.engine.failure import ReplicateError
from jaxppc.engine.program import run_replicate
from jaxppc.simulation.chain import Chain


class Simulation:
    """The mean of each cell over the same replicates, whatever the parameters."""

    def __init__(self, source: ModelSource, replicates: int):
        self.source, self.replicates = source, count(replicates, "replicates")
        if self.replicates < 2:
            raise ValueError("replicates must be at least 2, for a standard error.")

    def draws(self, model: Any, summaries: Mapping[str, Any] | None = None) -> jax.Array:
        """`[replicate, cell]`, the summaries side by side."""
        _, trial, own, key = self.source
        missing: Any = trial.design.missing_rule
        results = simulate(
            model, trial, summaries or own, self.replicates, key, missing=missing, devices=local_devices()
        )
        return jnp.concatenate([values.reshape(self.replicates, -1) for values in results.values()], axis=1)

    def replicate(self, model: Chain, summaries: Mapping[str, Any], index: AnyArray) -> tuple[list[jax.Array], Any]:
        trial = self.source.trial
        experiment = Experiment.of(model.prepare(trial), trial, summaries, is_check=False)
        return run_replicate(experiment, False, replicate_key(self.source.key, index), index)


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or `None` if a search has strayed to parameters for which the model fails."""
    with contextlib.suppress(ReplicateError, eqx.EquinoxRuntimeError), np.errstate(all="ignore"):
        return function(*arguments)
    return None
