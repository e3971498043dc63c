"""A cumulative hazard as a polynomial in each of many cells: quick to evaluate, and to invert."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxppc.core.layout import materialised

# Compiled code cannot raise, so it gives one of these in place of a cumulative hazard. NaN means just that.
DECREASING = -1.0
INACCURATE = -jnp.inf

_NEWTON_STEPS = 4


class Table(NamedTuple):
    """H for one subject, from time 0 to the last knot."""

    knots: Float[Array, " knot"]
    values: Float[Array, " knot"]
    powers: Float[Array, "cell power"]  # The rise in a cell is the sum of powers[k] * x**(k + 1), for x from 0 to 1.
    fault: Float[Array, ""]  # Zero, or what to give in place of every result.

    def cumulative(self, times: Array) -> Array:
        """H at each time up to the last knot."""
        cell = _cell_of(self.knots, times)
        start, width = self.knots[cell], self.knots[cell + 1] - self.knots[cell]
        x = (times - start) / jnp.where(width > 0, width, 1)
        rise, _ = _polynomial(list(self.powers[cell].T), x)
        return self._unless_faulty(jnp.maximum(self.values[cell] + rise, 0))

    def inverse(self, targets: Array) -> Array:
        """The time at which H reaches each target, or inf if that is past the last knot."""
        cell = materialised(_cell_of(self.values, targets))
        # Gathers are not vectorised, so keep them apart from the arithmetic.
        rows = jnp.concatenate(
            [self.values[:-1, None], self.knots[:-1, None], jnp.diff(self.knots)[:, None], self.powers], 1
        )
        before, start, width, *powers = materialised(rows.at[cell].get(mode="promise_in_bounds")).T
        wanted, whole = targets - before, sum(powers)
        x = jnp.clip(wanted / jnp.where(whole > 0, whole, 1), 0, 1)
        for _ in range(_NEWTON_STEPS):
            x = lax.stop_gradient(x)  # The last step then has the gradient of the implicit function.
            rise, slope = _polynomial(powers, x)
            x = jnp.clip(x + (wanted - rise) / jnp.where(slope > 0, slope, jnp.inf), x / 4, 1 - (1 - x) / 4)
        return self._unless_faulty(jnp.where(targets > self.values[-1], jnp.inf, start + width * x))

    def _unless_faulty(self, results: Array) -> Array:
        return jnp.where(self.fault == 0, results, self.fault)


def fault_of(values: Array, decreases: Array, is_accurate: Array) -> Array:
    """The `fault` of a table."""
    fault = jnp.where(decreases, DECREASING, jnp.where(is_accurate, 0, INACCURATE))
    return jnp.where(jnp.isfinite(values).all(), fault, jnp.nan)


def _cell_of(knots: Array, points: Array) -> Array:
    """The last cell that starts below each point, or the first."""
    cell, last = jnp.zeros(points.shape, jnp.int32), len(knots) - 2
    for level in reversed(range(last.bit_length())):
        attempt = jnp.minimum(cell + 2**level, last)
        cell = jnp.where(
            knots.at[attempt].get(mode="promise_in_bounds", wrap_negative_indices=False) < points, attempt, cell
        )
    return cell


def _polynomial(powers: list[Array], x: Array) -> tuple[Array, Array]:
    """The rise at x, and its slope."""
    value, slope = powers[-1], jnp.zeros_like(x)
    for power in reversed(powers[:-1]):
        value, slope = value * x + power, slope * x + value
    return value * x, slope * x + value
