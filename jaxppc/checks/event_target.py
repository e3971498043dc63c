"""One target, in the two forms that `check_events` needs: a hazard to integrate, and steps to simulate."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class Evaluated(NamedTuple):
    """A target, after one pass over the subjects."""

    target: Hazard  # Refined as far as it needs.
    risks: np.ndarray  # [subject, horizon]
    stand_in: Hazard  # One that every replicate can afford to evaluate,
    columns: dict[str, np.ndarray]  # and the columns that it reads.


def evaluate_target(target: Hazard, trial: Trial, horizons: np.ndarray, last: float) -> Evaluated:
    """Each subject's risks, and what replicates need for their expected events."""
    is_slow = target.has_numerical_part or isinstance(target, Mixture)
    grid = last * np.linspace(0, 1, _CELLS + 1 if is_slow else 0) ** 2
    target, cumulative = settled(target, trial, np.append(horizons, grid))
    at_horizons, on_grid = np.split(np.asarray(cumulative, float), [len(horizons)], axis=1)
    stand_in, columns = (_Interpolated(np.asarray(last)), {_COLUMN: on_grid}) if is_slow else (target, {})
    return Evaluated(target, -np.expm1(-at_horizons), stand_in, columns)


class _Interpolated(Hazard):
    last: AnyArray

    def cumulative(self, times: Times, subject: Subject) -> Times:
        position = times * (_CELLS**2 / self.last)
        cell = jnp.minimum(jnp.sqrt(position), _CELLS - 1).astype(int)
        low, high = subject[_COLUMN][cell], subject[_COLUMN][cell + 1]
        return jnp.maximum(low + (high - low) * (position - cell**2) / (2 * cell + 1), 0)
