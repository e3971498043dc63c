"""Covariate effects, which wrap any hazard."""

from collections.abc import Mapping

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxppc.core.arrays import AnyArray
from jaxppc.core.trial import Trial
from jaxppc.core.validation import coefficients
from jaxppc.hazards.base import Hazard, Subject, Times, require_hazard
from jaxppc.hazards.numerics import scaled

_MOST_UNROLLED = 8  # A few terms fuse with the simulation. For many, one product has a far cheaper gradient.


class _CovariateEffect(Hazard):
    baseline: Hazard
    coef: dict[str, AnyArray]

    def __init__(self, baseline: Hazard, coef: Mapping[str, ArrayLike]):
        self.baseline, self.coef = require_hazard(baseline, "baseline"), coefficients(coef)

    def validate(self, trial: Trial) -> None:
        self.baseline.validate(trial)
        for column in self.coef:
            trial.finite_numbers(column)

    def _factor(self, subject: Subject, sign: int) -> Array:
        """exp(sign * sum of beta * x), or NaN if that overflows or underflows: its true size is then unknown."""
        values, betas = [jnp.asarray(subject[name], float) for name in self.coef], list(self.coef.values())
        if len(betas) > _MOST_UNROLLED:
            factor = jnp.exp(sign * jnp.dot(jnp.stack(values), jnp.stack(betas), precision="highest"))
        else:
            factor = jnp.exp(sign * sum(value * beta for value, beta in zip(values, betas, strict=True)))
        return jnp.where((factor > 0) & (factor < jnp.inf), factor, jnp.nan)


class Proportional(_CovariateEffect):
    """The baseline hazard times exp(sum of beta * x). `coef` maps each column to its log hazard ratio.

    Each column in `coef` is `[subject]`, and each coefficient one number.
    """

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return scaled(self.baseline.cumulative(times, subject), self._factor(subject, 1))

    def inverse(self, targets: Times, subject: Subject) -> Times:
        return self.baseline.inverse(targets * self._factor(subject, -1), subject)

    def inverse_until(self, targets: Times, subject: Subject, end: Array) -> Times:
        return self.baseline.inverse_until(targets * self._factor(subject, -1), subject, end)

    def jumps(self, subject: Subject) -> Array:
        return self.baseline.jumps(subject)

    def known_until(self, subject: Subject) -> Array:
        return self.baseline.known_until(subject)


class Accelerated(_CovariateEffect):
    """The baseline event time times exp(sum of beta * x). A positive coefficient delays the event.

    Each column in `coef` is `[subject]`, and each coefficient one number.
    """

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return self.baseline.cumulative(scaled(times, self._factor(subject, -1)), subject)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        return scaled(self.baseline.inverse(targets, subject), self._factor(subject, 1))

    def inverse_until(self, targets: Times, subject: Subject, end: Array) -> Times:
        return scaled(
            self.baseline.inverse_until(targets, subject, end * self._factor(subject, -1)), self._factor(subject, 1)
        )

    def jumps(self, subject: Subject) -> Array:
        return self.baseline.jumps(subject) * self._factor(subject, 1)

    def known_until(self, subject: Subject) -> Array:
        return self.baseline.known_until(subject) * self._factor(subject, 1)
