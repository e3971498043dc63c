"""One target, in the two forms that `check_events` needs: a hazard to integrate, and steps to simulate."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray
from jaxppc.core.protocols import Step
from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard, Subject, Times, require_hazard
from jaxppc.hazards.evaluation import settled
from jaxppc.hazards.population import Mixture, OverEffects, OverParameters, for_target
from jaxppc.simulation.events import Events
from jaxppc.simulation.uncertainty import ParameterUncertainty

_COLUMN = "cumulative hazard"
_CELLS = 255


def target_hazard(model: Hazard | ParameterUncertainty, effects: Any) -> Hazard:
    """The hazard of an observed subject, averaged over all that a replicate draws anew."""
    if isinstance(model, ParameterUncertainty):
        return for_target(OverParameters(model.build, model.source.sample()), effects)
    return for_target(require_hazard(model), effects)


def event_steps(model: Hazard | ParameterUncertainty, target: Hazard, effects: Any, visits: Any) -> list[Step]:
    """The steps that draw events from that target."""
    if isinstance(model, ParameterUncertainty):
        events = eqx.tree_at(lambda step: step.build, model, _EventsOf(model.build, visits))
    else:  # The target holds the hazard as far as it has been refined.
        events = Events(target.hazard if isinstance(target, OverEffects) else target, visits)
    return [events] if effects is None else [effects, events]


class _EventsOf(eqx.Module):
    build: Callable[[Any], Hazard]
    visits: AnyArray | None

    def __call__(self, params: Any) -> Events:
        return Events(self.build(params), self.visits)


def quick_to_evaluate(target: Hazard, trial: Trial, last: float) -> tuple[Hazard, Hazard, Trial]:
    """The refined target, and a stand-in for it that every replicate can afford, with the trial that this reads."""
    if not (target.has_numerical_part or isinstance(target, Mixture)):
        return target, target, trial
    target, cumulative = settled(target, trial, last * np.linspace(0, 1, _CELLS + 1) ** 2)
    return target, _Interpolated(np.asarray(last)), trial.with_columns({_COLUMN: np.asarray(cumulative)})


class _Interpolated(Hazard):
    last: AnyArray

    def cumulative(self, times: Times, subject: Subject) -> Times:
        position = times * (_CELLS**2 / self.last)
        cell = jnp.minimum(jnp.sqrt(position), _CELLS - 1).astype(int)
        low, high = subject[_COLUMN][cell], subject[_COLUMN][cell + 1]
        return jnp.maximum(low + (high - low) * (position - cell**2) / (2 * cell + 1), 0)
