"""Variation between subjects, and between measurements."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced, safe_sqrt
from jaxppc.core.covariance import correlate, split_covariance
from jaxppc.core.draws import normal
from jaxppc.core.protocols import FAILED, Columns, Step
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number


class RandomEffects(Step):
    """Write a column `[subject]` of normal effects with mean zero for each name, drawn anew in every replicate.

    Give a dict from names to standard deviations, a list of names with their `covariance`, or a covariance as a data
    frame labelled with the names.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    sd: dict[str, AnyArray]
    mixing: AnyArray | None

    positive_fields, fixed_fields = ("sd",), ("mixing",)
    role = "effects"
    failure = "a standard deviation or covariance of the random effects is invalid"

    def __init__(self, effects: Any, covariance: Any = None):
        if covariance is None and hasattr(effects, "columns"):
            effects, covariance = list(effects.columns), effects
        if (covariance is None) != hasattr(effects, "items") or isinstance(effects, str) or len(effects) == 0:
            raise ValueError(
                "RandomEffects takes standard deviations, as in {'eta': 0.3}, or a list of names and their covariance."
            )
        self.names = tuple(effects.keys() if covariance is None else effects)
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"Each random effect needs a name of its own, but they are {list(self.names)}.")
        sd, self.mixing = (
            ([effects[x] for x in self.names], None) if covariance is None else split_covariance(covariance, self.names)
        )
        self.sd = {name: _deviation(value, name) for name, value in zip(self.names, sd, strict=True)}

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        draws = normal(key, len(self.names), trial.n_subjects)
        draws = draws if self.mixing is None else correlate(self.mixing, draws)
        valid = _are_deviations(self.sd) & (self.mixing is None or jnp.isfinite(self.mixing).all())
        effects = {name: self.sd[name] * draw for name, draw in zip(self.names, draws, strict=True)}
        return effects | {FAILED: jnp.full(trial.n_subjects, ~valid)}

    def describe(self) -> str:
        kind = "" if len(self.names) == 1 else "independent, " if self.mixing is None else "correlated, "
        return f"{kind}normal, with SD {', '.join(f'{name} {self.sd[name]:.3g}' for name in self.names)}"


class ResidualError(Step):
    """Add normal error to each value of a simulated column `[subject, ...]`. Each argument is a standard deviation.

    The value becomes `y * exp(lognormal * e1) + sqrt(additive**2 + (proportional * y)**2) * e2`.
    """

    column: str = eqx.field(static=True)
    sd: dict[str, AnyArray]

    positive_fields = ("sd",)
    role = "residual"
    failure = "a residual standard deviation is negative or NaN"

    def __init__(
        self,
        column: str,
        *,
        additive: ArrayLike | None = None,
        proportional: ArrayLike | None = None,
        lognormal: ArrayLike | None = None,
    ):
        if not isinstance(column, str):
            raise ValueError(f"column must be one name, but is {column!r}. Chain a ResidualError for each column.")
        given = {"additive": additive, "proportional": proportional, "lognormal": lognormal}
        self.column = column
        self.sd = {kind: _deviation(value, kind) for kind, value in given.items() if value is not None}
        if not self.sd:
            raise ValueError("ResidualError needs a standard deviation: additive=, proportional= or lognormal=.")

    @property
    def updates(self) -> tuple[str, ...]:
        return (self.column,)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        value = measured = trial.numbers(self.column)
        if "lognormal" in self.sd:
            measured = value * jnp.exp(self.sd["lognormal"] * _noise(key, value))
        if self.sd.keys() != {"lognormal"}:
            key = jax.random.fold_in(key, 0) if "lognormal" in self.sd else key
            sd = safe_sqrt(self.sd.get("additive", 0) ** 2 + (self.sd.get("proportional", 0) * value) ** 2)
            measured = measured + sd * _noise(key, value)
        return {self.column: measured, FAILED: jnp.full(trial.n_subjects, ~_are_deviations(self.sd))}

    def describe(self) -> str:
        return f"on {self.column}, with SD {', '.join(f'{kind} {sd:.3g}' for kind, sd in self.sd.items())}"


def _noise(key: PRNGKeyArray, like: AnyArray) -> jax.Array:
    return normal(key, like.size // len(like), len(like)).reshape(like.shape[::-1]).T


def _deviation(value: Any, name: str) -> AnyArray:
    sd = number(value, f"The standard deviation {name!r}")
    if not is_traced(sd) and sd < 0:
        raise ValueError(f"The standard deviation {name!r} must not be negative, but is {value}.")
    return sd


def _are_deviations(sd: Mapping[str, AnyArray]) -> jax.Array:
    values = jnp.array(list(sd.values()))
    return jnp.all((values >= 0) & (values < np.inf))
