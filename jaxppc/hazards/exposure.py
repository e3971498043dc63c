"""Hazards driven by exposure histories."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxppc.core.arrays import AnyArray, as_tree, is_traced
from jaxppc.core.histories import history_at, history_of
from jaxppc.core.module import Module
from jaxppc.core.trial import Trial
from jaxppc.core.validation import coefficients, number
from jaxppc.hazards.base import Hazard, Subject, Times, require_hazard
from jaxppc.hazards.numerical import IntegratedHazard


class TimeVarying(IntegratedHazard):
    """The baseline hazard times exp(sum of beta * link(E(t - lag))), for histories E added by `with_history`.

    Args:
        coef: the log hazard ratio for each history `[subject, record]`, per unit of the link.
        lag: how long exposure takes to act.
        link: `Emax(ec50)`, or any function of the exposure. By default, the exposure itself.
        refinement: as in `HazardFunction`.
    """

    baseline: Hazard
    coef: dict[str, AnyArray]
    lag: AnyArray
    link: Callable[[Array], Array] | None

    positive_fields = ("lag",)
    cells_per_jump: ClassVar[int] = 2

    def __init__(
        self,
        baseline: Hazard,
        coef: Mapping[str, ArrayLike],
        *,
        lag: ArrayLike = 0.0,
        link: Callable[[Array], Array] | None = None,
        refinement: int = 0,
    ):
        self.baseline, self.coef = require_hazard(baseline, "baseline"), coefficients(coef)
        self.lag, self.link, self.refinement = number(lag, "lag"), as_tree(link), refinement
        if not is_traced(self.lag) and self.lag < 0:
            raise ValueError(f"lag must not be negative, but is {lag}: exposure cannot act before it happens.")
        if link is not None and not callable(link):
            raise ValueError(f"link must be a function of the exposure, such as Emax(ec50), not {link!r}.")
        if baseline.has_numerical_part:
            raise ValueError(
                "The baseline of TimeVarying must have a closed form. Write the whole as a HazardFunction."
            )

    def rate(self, times: Times, subject: Subject) -> Times:
        _, baseline = jax.jvp(lambda t: self.baseline.cumulative(t, subject), (times,), (jnp.ones_like(times),))
        link: Any = self.link or (lambda exposure: exposure)
        effects = (beta * link(history_at(subject, name, times - self.lag)) for name, beta in self.coef.items())
        return baseline * jnp.exp(sum(effects))

    def jumps(self, subject: Subject) -> Array:
        records = (jnp.asarray(subject[f"{name}_time"], float) + self.lag for name in self.coef)
        return jnp.concatenate([self.baseline.jumps(subject), *records])

    def known_until(self, subject: Subject) -> Array:
        ends = [subject[f"{name}_time"][-1] for name in self.coef if history_of(subject, name).extend is None]
        return jnp.array([jnp.inf, *ends]).min() + self.lag

    def validate(self, trial: Trial) -> None:
        self.baseline.validate(trial)
        for name in self.coef:
            history_of(trial, name)


class Emax(Module):
    """The link E^hill / (ec50^hill + E^hill), from 0 to 1. Its coefficient is the largest log hazard ratio.

    Each parameter is one number, and the result is shaped like the exposure.
    """

    ec50: AnyArray
    hill: AnyArray

    positive_fields: ClassVar[tuple[str, ...]] = ("ec50", "hill")
    runs_user_code: ClassVar[bool] = False

    def __init__(self, ec50: ArrayLike, hill: ArrayLike = 1.0):
        self.ec50, self.hill = number(ec50, "ec50", positive=True), number(hill, "hill", positive=True)

    def __call__(self, exposure: Array) -> Array:
        # At zero exposure a power would put NaN into gradients.
        log_ratio = jnp.log(jnp.where(exposure == 0, 1, exposure) / self.ec50)
        return jnp.where(exposure == 0, 0, jax.nn.sigmoid(self.hill * log_ratio))
