"""One target, in the two forms that `check_events` needs: a hazard to integrate, and steps to simulate."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.checks.events.design import EventDesign, last_time
from jaxppc.checks.events.kinds import Single
from jaxppc.core.arrays import AnyArray
from jaxppc.core.module import Module, replaced
from jaxppc.core.protocols import Step
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.evaluation import settled
from jaxppc.hazards.population import Mixture, OverParameters
from jaxppc.hazards.targets import for_target, split_target
from jaxppc.simulation.chain import Chain, chain
from jaxppc.simulation.events import Events, seen_by
from jaxppc.simulation.uncertainty import ParameterUncertainty

_COLUMN = "cumulative hazard"
_CELLS = 255


def target_hazard(model: Hazard | ParameterUncertainty, effects: Any) -> Hazard:
    """The hazard of an observed subject, averaged over all that a replicate draws anew."""
    if isinstance(model, ParameterUncertainty):
        return for_target(OverParameters(model.build, model.source.sample()), effects)
    return for_target(model, effects)


def event_steps(model: Hazard | ParameterUncertainty, target: Hazard, effects: Any, design: EventDesign) -> Chain:
    """The steps that draw events from that target, and censor them."""
    kind, visits, trial = design.kind, design.visits, design.trial
    if isinstance(model, ParameterUncertainty):
        events: Step = replaced(model, build=_EventsOf(model.build, visits, kind))
    else:  # The target holds the hazard as far as it has been refined.
        events = kind.step(split_target(target)[0], visits)
    drawing = chain(*[effects] * (effects is not None), events).prepare(trial, _latest(design))
    return Chain((*drawing.steps, *Chain(design.censoring).until(np.inf, trial).steps))


def _latest(design: EventDesign) -> float:
    return min([np.inf, *(law.latest(design.trial) for law in design.censoring)])


class _EventsOf(Module):
    build: Callable[[Any], Hazard]
    visits: AnyArray | None
    kind: Single = eqx.field(static=True)

    def __call__(self, params: Any) -> Events:
        return self.kind.step(self.build(params), self.visits)


def stand_in_for(target: Hazard, design: EventDesign) -> tuple[Hazard, Hazard, dict[str, np.ndarray]]:
    """The target, refined as far as it needs; a hazard that every replicate can afford; and the columns of that."""
    is_slow, last = target.has_numerical_part or isinstance(target, Mixture), last_time(design.trial)
    if not is_slow:
        return target, target, {}
    grid = last * np.linspace(0, 1, _CELLS + 1) ** 2
    target, cumulative = settled(
        target, design.trial, np.append(grid, seen_by(design.schedule.horizons, design.visits))
    )
    return target, _Interpolated(np.asarray(last)), {_COLUMN: np.asarray(cumulative, float)[:, : len(grid)]}


class _Interpolated(Hazard):
    last: AnyArray

    def cumulative(self, times: Times, subject: Subject) -> Times:
        position = times * (_CELLS**2 / self.last)
        cell = jnp.minimum(jnp.sqrt(position), _CELLS - 1).astype(int)
        low, high = subject[_COLUMN][cell], subject[_COLUMN][cell + 1]
        return jnp.maximum(low + (high - low) * (position - cell**2) / (2 * cell + 1), 0)
