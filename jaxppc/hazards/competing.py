"""Competing causes, each with a hazard of its own."""

import functools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.core.causes import cause_labels
from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard, Subject, Times, require_hazard
from jaxppc.hazards.numerics import risk_from

# As shares of the time from entry to the last finite one. A hazard may be steep at the start, or be asked for at inf.
_NODES = np.unique(np.r_[0, np.geomspace(1e-12, 1e-3, 28), np.geomspace(1e-3, 0.1, 24), np.linspace(0.1, 1, 46)])
_BEYOND = 1 + np.geomspace(0.05, 1e9, 60)
_SPENT = 1e30


class Competing(Hazard):
    """The hazard of an event of any cause. Users give a dict from each cause to its hazard."""

    causes: dict[Any, Hazard]

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(sorted(self.causes))

    @property
    def hazards(self) -> list[Hazard]:
        """In the order of their codes."""
        return [self.causes[label] for label in self.labels]

    @property
    def _parts(self) -> list[Hazard]:
        return self.hazards

    def cumulative(self, times: Times, subject: Subject) -> Times:
        each = jnp.stack([hazard.cumulative(times, subject) for hazard in self.hazards])
        return jnp.where(each.min(axis=0) >= 0, each.sum(axis=0), each.min(axis=0))

    def jumps(self, subject: Subject) -> Array:
        return jnp.concatenate([hazard.jumps(subject) for hazard in self.hazards])

    def known_until(self, subject: Subject) -> Array:
        return functools.reduce(jnp.minimum, [hazard.known_until(subject) for hazard in self.hazards])

    def validate(self, trial: Trial) -> None:
        for hazard in self.hazards:
            hazard.validate(trial)

    def describe(self) -> str:
        return "; ".join(f"cause {label}: {self.causes[label].describe()}" for label in self.labels)


def as_hazard(model: Any, name: str = "hazard") -> Hazard:
    """A hazard, from one or from a dict of competing ones."""
    if not isinstance(model, Mapping):
        return require_hazard(model, name)
    return Competing({x: require_hazard(model[x], f"The hazard of cause {x!r}") for x in cause_labels(model)})


class Derived(Hazard):
    """A curve that follows from a hazard, written as one, so that it is evaluated and averaged like any other."""

    hazard: Any

    def known_until(self, subject: Subject) -> Array:
        return self.hazard.known_until(subject)

    def validate(self, trial: Trial) -> None:
        self.hazard.validate(trial)


class Incidence(Derived):
    """Minus the log of one minus the cumulative incidence of one cause, so that its `risk` is that incidence."""

    position: int = eqx.field(static=True)

    def since_entry(self, times: Times, subject: Trial) -> Times:
        return self.cumulative(times, subject)

    def cumulative(self, times: Times, subject: Any) -> Times:
        start = 0.0 if subject.entry is None else subject.entry
        times = jnp.maximum(times, start)
        last = lax.stop_gradient(times.max())
        span = lax.stop_gradient(jnp.where(times < jnp.inf, times, start).max()) - start
        grid = start + jnp.where(span > 0, span, 1) * np.append(_NODES, _BEYOND).astype(times.dtype)
        jumps = jnp.nan_to_num(self.hazard.jumps(subject))
        points = jnp.concatenate([times, jnp.clip(jnp.concatenate([grid, jumps]), start, last)])
        order = jnp.argsort(points)
        nodes = points[order]
        middles = jnp.where(nodes[1:] < jnp.inf, (nodes[:-1] + nodes[1:]) / 2, jnp.inf)
        each = jnp.stack([x.cumulative(jnp.concatenate([nodes, middles]), subject) for x in self.hazard.hazards])
        held = jnp.clip(each, 0, _SPENT)
        pair = jnp.stack([held[self.position], held.sum(axis=0)])
        before, after, middle = (
            x - pair[:, :1] for x in (pair[:, : len(middles)], pair[:, 1 : len(nodes)], pair[:, len(nodes) :])
        )
        whole, halves = _share(before, after), _share(before, middle) + _share(middle, after)
        rises = jnp.maximum(halves + (halves - whole) / 3, 0)  # Richardson's extrapolation.
        incidence = jnp.append(0, jnp.cumsum(rises))[jnp.argsort(order)[: len(times)]]
        return jnp.where(
            each.min() >= 0, -jnp.log1p(-jnp.minimum(incidence, 1 - jnp.finfo(times.dtype).eps)), each.min()
        )


def _share(start: Array, stop: Array) -> Array:
    """The chance of this cause between two times, from its H and that of all causes, if their ratio is constant."""
    own, total = stop - start
    return jnp.exp(-start[1]) * own * jnp.where(total > 1e-12, risk_from(total) / jnp.where(total > 1e-12, total, 1), 1)
