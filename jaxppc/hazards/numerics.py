"""Elementary functions with the limits and gradients that hazards need."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxppc.core.arrays import AnyArray


def positive(parameter: AnyArray) -> Array:
    """NaN unless positive. An optimiser can push a parameter past the checks of its constructor."""
    return jnp.where(parameter > 0, parameter, jnp.nan)


def on_interior(function: Callable[[Array], Array], times: Array, at_infinity: AnyArray = jnp.inf) -> Array:
    """H for 0 < t < inf, and its limits at both ends, where a formula would put NaN into gradients."""
    at_end = (times == 0) | (times == jnp.inf)
    return jnp.where(at_end, jnp.where(times == 0, 0, at_infinity), function(jnp.where(at_end, 1, times)))


def scaled(values: Array, factor: Array) -> Array:
    """`values * factor`, where an infinite value has no gradient in the factor."""
    infinite = jnp.isinf(values)
    return jnp.where(infinite & ~jnp.isnan(factor), values, jnp.where(infinite, 0, values) * factor)


def capped_exp(x: Array) -> Array:
    """`exp`, held below overflow: survival is zero long before, and an overflow puts NaN into gradients."""
    return jnp.exp(jnp.minimum(x, 0.9 * jnp.log(jnp.finfo(x.dtype).max)))


def exp_remainder(x: Array, order: int) -> Array:
    """`(e^x - 1) / x` for order 1 and `(e^x - 1 - x) / x^2` for order 2, smooth through zero."""
    is_small = jnp.abs(x) < 0.5
    small, large = jnp.where(is_small, x, 0), jnp.where(is_small, 1, x)
    series = jnp.ones_like(x)
    for k in range(order + (14 if x.dtype == jnp.float64 else 8), order, -1):
        series = 1 + small * series * (1 / k)
    direct = (capped_exp(large) - 1) / large
    return jnp.where(is_small, series / order, direct if order == 1 else (direct - 1) / large)


@jax.custom_jvp
@jax.jit
def risk_from(cumulative: Array) -> Array:
    """`1 - exp(-H)`, accurate for small H."""
    return -jnp.expm1(-cumulative)


@risk_from.defjvp
def _risk_from_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # JAX's own rule is 1 + expm1(-H), which is exactly zero in float32 from H = 18.
    return risk_from(*primals), jnp.exp(-primals[0]) * tangents[0]
