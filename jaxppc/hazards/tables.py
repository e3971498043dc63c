"""A cumulative hazard as a polynomial in each of many cells: quick to evaluate, and to invert."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxppc.core.lanes import take_rows
from jaxppc.core.layout import apart, queries_last

# Compiled code cannot raise, so it gives one of these in place of a cumulative hazard. NaN means just that.
DECREASING = -1.0
INACCURATE = -jnp.inf

_NEWTON_STEPS = 4
_BLOCK = 16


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
        return self._unless_faulty(_inverse(self, targets))

    def _unless_faulty(self, results: Array) -> Array:
        return jnp.where(self.fault == 0, results, self.fault)


def fault_of(values: Array, decreases: Array, is_accurate: Array) -> Array:
    """The `fault` of a table."""
    fault = jnp.where(decreases, DECREASING, jnp.where(is_accurate, 0, INACCURATE))
    return jnp.where(jnp.isfinite(values).all(), fault, jnp.nan)


@jax.custom_jvp
@queries_last
def _inverse(table: Table, targets: Array) -> Array:
    def solve(targets: Array, before: Array, start: Array, stop: Array, *powers: Array) -> Array:
        wanted, whole = targets - before, sum(powers)
        x = jnp.clip(wanted / jnp.maximum(whole, 1e-30), 0, 1)
        for _ in range(_NEWTON_STEPS):
            rise, slope = _polynomial(list(powers), x)
            x = jnp.clip(x + (wanted - rise) / jnp.maximum(slope, 1e-30), x / 4, 1 - (1 - x) / 4)
        return jnp.where(targets > table.values[-1], jnp.inf, start + (stop - start) * x)

    cell = _cell_of(table.values, targets)
    powers = (take_rows(table.powers.ravel(), cell * table.powers.shape[1] + k) for k in range(table.powers.shape[1]))
    ends = take_rows(table.values, cell), take_rows(table.knots, cell), take_rows(table.knots, cell + 1)
    return apart(solve, targets, *ends, *powers)  # Gathers are not vectorised, and the arithmetic must be.


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Table, Array], tangents: tuple[Table, Array]) -> tuple[Array, Array]:
    """Differentiate H(time) = target implicitly."""
    table, times = primals[0], _inverse(*lax.stop_gradient(primals))
    inner = jnp.where(times < jnp.inf, times, table.knots[-1])
    _, rate = jax.jvp(table.cumulative, (inner,), (jnp.ones_like(inner),))
    _, rise = jax.jvp(lambda table: table.cumulative(inner), (table,), tangents[:1])
    return times, (tangents[1] - rise) * jnp.where((times < jnp.inf) & (rate > 0), 1 / rate, 0)


def _cell_of(knots: Array, points: Array) -> Array:
    """The last cell that starts below each point, or the first."""
    starts = jnp.pad(knots[:-1], (0, -(len(knots) - 1) % _BLOCK), constant_values=jnp.inf)

    def halve(level: Array, cell: Array) -> Array:
        attempt = cell + (_BLOCK // 2 >> level).astype(jnp.int32)
        return jnp.where(take_rows(starts, attempt) < points, attempt, cell)

    # Comparing with the start of every block is vectorised, and saves the first steps of the search.
    if len(starts) <= _BLOCK**2:
        blocks = sum((start < points).astype(jnp.int32) for start in starts[_BLOCK::_BLOCK])
    else:
        blocks = _cell_of(jnp.append(starts[::_BLOCK], jnp.inf), points)
    return lax.fori_loop(0, _BLOCK.bit_length() - 1, halve, jnp.zeros(points.shape, jnp.int32) + _BLOCK * blocks)


def _polynomial(powers: list[Array], x: Array) -> tuple[Array, Array]:
    """The rise at x, and its slope."""
    value, slope = powers[-1], jnp.zeros_like(x)
    for power in reversed(powers[:-1]):
        value, slope = value * x + power, slope * x + value
    return value * x, slope * x + value
