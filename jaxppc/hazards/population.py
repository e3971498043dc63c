"""The hazard of a subject whose random effects, or whose model's parameters, are not known."""

import abc
import functools
import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.core.covariance import correlate
from jaxppc.core.refinement import Refinable, refined_by
from jaxppc.core.trial import WHOLE_TRIAL, Trial
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.competing import Incidence, as_hazard
from jaxppc.hazards.numerics import risk_from
from jaxppc.hazards.quadrature import tolerance

UNRESOLVED = -1e30
"""Given in place of H where the integral over effects is not accurate enough."""

QUASI_RANDOM_TOLERANCE = 1e-3
_MOST_QUADRATURE_DIMENSIONS = 2
_BATCH = 64


class Mixture(Hazard):
    """Survival averaged over some unknown. The hazard of those still at risk follows from it."""

    @property
    @abc.abstractmethod
    def members(self) -> int:
        """How many hazards are averaged."""

    def _averages(self, member: Callable[[Any], Times], nodes: Any, weights: np.ndarray) -> tuple[Times, Array]:
        """H of the mixture under `weights[0]`, and its risk `[row, time]` under each row of weights."""

        def totals(batch: tuple[Any, Array]) -> tuple[Array, ...]:
            cumulative, shares = jax.vmap(member)(batch[0]), batch[1].astype(float)
            valid = jnp.maximum(cumulative, 0)
            risk = (shares[..., None] * risk_from(valid)[:, None]).sum(axis=0)
            return risk, (shares[:, :1] * jnp.exp(-valid)).sum(axis=0), cumulative.min(axis=0)

        batches = -(-self.members // _BATCH)
        rows = np.arange(batches * -(-self.members // batches)).reshape(batches, -1)
        spare = (rows >= self.members)[..., None]
        rows = np.minimum(rows, self.members - 1)
        inputs = jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], nodes), np.where(spare, 0, weights.T[rows])
        first = totals(jax.tree.map(lambda leaf: leaf[0], inputs))

        def add(total: tuple[Array, ...], batch: Any) -> tuple[tuple[Array, ...], None]:
            risk, survival, least = totals(batch)
            return (total[0] + risk, total[1] + survival, jnp.minimum(total[2], least)), None

        if batches > 1:
            first = lax.scan(add, first, jax.tree.map(lambda leaf: leaf[1:], inputs))[0]
        risk, survival, least = first
        early = risk[0] < 0.5  # Each side is accurate where it is small.
        late = -jnp.log(jnp.where(early, 1, jnp.maximum(survival, jnp.finfo(survival.dtype).tiny)))
        return jnp.where(least >= 0, jnp.where(early, -jnp.log1p(-jnp.where(early, risk[0], 0)), late), least), risk


class OverEffects(Mixture, Refinable):
    """A hazard integrated over normal random effects, which it reads as columns."""

    hazard: Hazard
    effects: Any

    @property
    def members(self) -> int:
        return len(normal_rule(len(self.effects.names), self.refinement)[0])

    def rule(self) -> tuple[dict[str, Array], np.ndarray]:
        """The value `[node]` of each effect, and the weights of `normal_rule`."""
        names = self.effects.names
        nodes, weights = normal_rule(len(names), self.refinement)
        values = nodes.T if self.effects.mixing is None else correlate(self.effects.mixing, nodes.T)
        return {name: self.effects.sd[name] * row for name, row in zip(names, values, strict=True)}, weights

    def since_entry(self, times: Times, subject: Trial) -> Times:
        if subject.entry is None or not isinstance(inner := first_draw(self.hazard), Incidence):
            return super().since_entry(times, subject)
        raise ValueError(
            f"Random effects cannot be combined with both delayed entry and the competing causes "
            f"{list(inner.hazard.labels)}. Check the hazards given each subject's estimated effects."
        )

    def cumulative(self, times: Times, subject: Any) -> Times:
        names, (columns, weights) = self.effects.names, self.rule()
        cumulative, risk = self._averages(
            lambda own: self.hazard.cumulative(times, subject.with_columns(own)), columns, weights
        )
        change = jnp.abs(risk[0] - risk[1]).max()
        if len(names) > _MOST_QUADRATURE_DIMENSIONS:
            is_accurate = change <= QUASI_RANDOM_TOLERANCE
        else:  # Halving the step of this rule squares its error.
            is_accurate = change**2 <= tolerance(times.dtype) / 100
        return jnp.where(is_accurate | ~(cumulative >= 0), cumulative, UNRESOLVED)

    def jumps(self, subject: Any) -> Array:
        return self.hazard.jumps(self._typical(subject))

    def known_until(self, subject: Any) -> Array:
        return self.hazard.known_until(self._typical(subject))

    def _typical(self, subject: Trial) -> Trial:
        return subject.with_columns(dict.fromkeys(self.effects.names, 0.0))

    def validate(self, trial: Trial) -> None:
        reads: set[str] = set()
        typical = trial.with_columns({name: np.zeros(trial.n_subjects) for name in self.effects.names})
        self.hazard.validate(typical.recording(reads))
        for name in reads:
            trial.note_read(name)
        for name in set(self.effects.names) - reads:
            if name.lower() in {column.lower() for column in reads - {*self.effects.names}}:
                raise ValueError(
                    f"The hazard does not read the effect {name!r}, but a column spelt like it. Match them."
                )
        if not (trial.is_traced or reads & {WHOLE_TRIAL, *self.effects.names}):
            raise ValueError(
                f"The hazard reads none of the effects {list(self.effects.names)}, so they would change nothing. "
                f"For a frailty, use Proportional(hazard, {{{self.effects.names[0]!r}: 1}})."
            )


class OverParameters(Mixture, Refinable):
    """The hazard `build(params)`, averaged over draws of its parameters."""

    build: Callable[[Any], Hazard]
    draws: Any

    @property
    def has_numerical_part(self) -> bool:
        return self._first().has_numerical_part

    @property
    def noise(self) -> float:
        return self._first().noise

    @property
    def members(self) -> int:
        return len(jax.tree.leaves(eqx.filter(self.draws, eqx.is_array))[0])

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return self._over_draws(lambda hazard: hazard.cumulative(times, subject))

    def since_entry(self, times: Times, subject: Trial) -> Times:
        return self._over_draws(lambda hazard: hazard.since_entry(times, subject))

    def _over_draws(self, cumulative: Callable[[Hazard], Times]) -> Times:
        arrays, constants = eqx.partition(self.draws, eqx.is_array)

        def member(own: Any) -> Times:
            return cumulative(refined_by(as_hazard(self.build(eqx.combine(own, constants))), self.refinement))

        return self._averages(member, arrays, np.full((1, self.members), 1 / self.members))[0]

    def known_until(self, subject: Subject) -> Array:
        return self._first().known_until(subject)

    def validate(self, trial: Trial) -> None:
        self._first().validate(trial)

    def _first(self) -> Hazard:
        return as_hazard(
            self.build(jax.tree.map(lambda x: x[0] if eqx.is_array(x) else x, self.draws)), "The result of build"
        )


def first_draw(hazard: Hazard) -> Hazard:
    """The hazard or, if it is an average over parameters, one of those behind it."""
    return hazard._first() if isinstance(hazard, OverParameters) else hazard


@functools.cache
def normal_rule(dimensions: int, refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal nodes `[node, dimension]`, and weights `[2, node]`: for them all, and for every other one."""
    if dimensions > _MOST_QUADRATURE_DIMENSIONS:
        nodes = quasi_random_normals(dimensions, 2048 * 2**refinement)
        weights = np.stack([np.ones(len(nodes)), np.arange(len(nodes)) < len(nodes) // 2])
    else:
        # For a smooth function of normal values the trapezoid rule converges exponentially, and for a large frailty
        # faster than Gauss-Hermite.
        reach = round((24 if dimensions == 1 else 16) * 2 ** (refinement / dimensions))
        steps = np.array(list(itertools.product(range(-reach, reach + 1), repeat=dimensions)))
        steps = steps[np.sum(steps**2, axis=1) <= reach**2]
        nodes = steps * (6.5 / reach)
        weights = np.exp(-np.sum(nodes**2, axis=1) / 2) * [np.ones(len(steps)), np.all(steps % 2 == 0, axis=1)]
    return nodes, weights / weights.sum(axis=1, keepdims=True)


def quasi_random_normals(dimensions: int, count: int) -> np.ndarray:
    """`[count, dimension]`, from a scrambled Sobol sequence that is always the same."""
    from scipy.stats import norm, qmc

    return norm.ppf(qmc.Sobol(dimensions, rng=0).random(count) + 2.0**-31)
