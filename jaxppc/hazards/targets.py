"""A target is what a check predicts with: a hazard, or its average over effects and parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx

from jaxppc.core.module import Module
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.competing import Competing, Incidence, as_hazard
from jaxppc.hazards.population import OverEffects, OverParameters, first_draw


def for_target(hazard: Any, effects: Any) -> Hazard:
    """The hazard given each subject's columns or, with `effects`, that of a new subject like them."""
    hazard = as_hazard(hazard)
    if effects is None:
        return hazard
    if getattr(effects, "role", None) != "effects":
        raise ValueError(f"effects must be RandomEffects, such as RandomEffects({{'eta': 0.5}}), not {effects!r}.")
    return OverEffects(hazard, effects)


def innermost(target: Hazard) -> Hazard:
    """The hazard that is averaged, at the first draw of any parameters."""
    return first_draw(split_target(target)[0])


def derived(target: Hazard, kind: Callable[[Hazard, Any], Hazard], setting: Any) -> Hazard:
    """The same average, of `kind(hazard, setting)`."""
    if isinstance(target, OverEffects):
        return dataclasses.replace(target, hazard=derived(target.hazard, kind, setting))
    if isinstance(target, OverParameters):
        return dataclasses.replace(target, build=_BuildDerived(target.build, kind, setting))
    return kind(target, setting)


class _BuildDerived(Module):
    build: Callable[[Any], Hazard]
    kind: Callable[[Hazard, Any], Hazard] = eqx.field(static=True)
    setting: Any = eqx.field(static=True)

    def __call__(self, params: Any) -> Hazard:
        return self.kind(as_hazard(self.build(params)), self.setting)


def causes_of(target: Hazard) -> tuple[Any, ...]:
    """The labels of a target's competing causes, if it has any."""
    return hazard.labels if isinstance(hazard := innermost(target), Competing) else ()


def by_cause(target: Hazard) -> list[Hazard]:
    """Hazards whose risks are those of each cause, or the target alone."""
    return [derived(target, Incidence, k) for k in range(len(causes_of(target)))] or [target]


def split_target(target: Hazard) -> tuple[Hazard, Any]:
    """The hazard and the effects that `for_target` joined."""
    return (target.hazard, target.effects) if isinstance(target, OverEffects) else (target, None)


def held_by_default(target: Any) -> tuple[str, ...]:
    """The coefficient of a random effect stands in for its standard deviation, so only the latter is estimated."""
    return tuple(f"coef.{name}" for name in target.effects.names) if isinstance(target, OverEffects) else ()
