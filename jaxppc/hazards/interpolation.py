"""Tabulate a cumulative hazard from its values on a grid."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.hazards.tables import Table, fault_of

TOLERANCE = 1e-4
"""The error allowed in interpolated H, relative to H plus its final value or 1. It is above an ODE solver's noise."""

_REACH = 3  # A cell looks at this many points on either side.


def interpolate(knots: Array, values: Array) -> Table:
    """In each cell, the cubic through whichever four neighbouring points are smoothest, so that kinks do no harm."""
    given, values = values, without_noise(values)
    width, cells = jnp.diff(knots), len(knots) - 1
    index = np.arange(cells) + np.arange(-_REACH, _REACH + 2)[:, None]
    exists, nearest = (index >= 0) & (index <= cells), np.clip(index, 0, cells)
    # Each cell has its own unit of time, so that differences cannot overflow where cells are tiny.
    x = list(jnp.where(exists, (knots[nearest] - knots[:-1]) / width, (index - cells * (index > 0)) * 1e6))
    differences = [list(values[nearest] - values[:-1])]
    for order in range(1, 5):
        previous = differences[-1]
        differences.append([(previous[k + 1] - previous[k]) / (x[k + order] - x[k]) for k in range(len(previous) - 1)])

    def size(order: int, first: int) -> Array:
        return jnp.where(exists[first] & exists[first + order], jnp.abs(differences[order][first]), jnp.inf)

    # The candidates start two points before the cell, one before, or with it. The centred one is the most accurate.
    sizes = [size(3, _REACH - 2), size(3, _REACH - 1) / 2, size(3, _REACH)]
    is_left, is_right = sizes[0] < jnp.minimum(sizes[1], sizes[2]), sizes[2] < jnp.minimum(sizes[0], sizes[1])

    def chosen(left: Array, centred: Array, right: Array) -> Array:
        return jnp.where(is_left, left, jnp.where(is_right, right, centred))

    third, fourth = (
        chosen(x[_REACH - 1], x[_REACH - 1], x[_REACH + 2]),
        chosen(x[_REACH - 2], x[_REACH + 2], x[_REACH + 3]),
    )
    cubic = chosen(*differences[3][_REACH - 2 : _REACH + 1])
    bend = chosen(*(differences[2][_REACH + k] for k in (-1, -1, 0))) - cubic * third
    powers = jnp.stack([differences[1][_REACH] - bend, bend - cubic, cubic], axis=1)
    next_term = chosen(
        *(functools.reduce(jnp.minimum, [size(4, k), size(4, k + 1)]) for k in range(_REACH - 3, _REACH))
    )
    errors = next_term * jnp.abs((0.5 - third) * (0.5 - fourth)) / 4
    # H cannot leave a cell's range, whatever the differences say.
    errors = jnp.minimum(errors, jnp.abs(differences[1][_REACH]) + jnp.abs(bend) + jnp.abs(cubic))
    is_accurate = jnp.all(errors <= allowance(values)[1:])
    return Table(knots, values, powers, fault_of(given, decreases(given), is_accurate))


def without_noise(values: Array) -> Array:
    """H without the small dips that a solver leaves."""
    plain = lax.stop_gradient(values)
    return values + (jnp.maximum(lax.cummax(plain), 0) - plain)


def allowance(values: Array) -> Array:
    return TOLERANCE * (jnp.abs(values) + jnp.clip(values[-1], 0, 1))


def decreases(values: Array) -> Array:
    """Whether H falls by more than a solver's noise, or does not start at zero."""
    return jnp.any(jnp.diff(values) < -allowance(values)[1:]) | (jnp.abs(values[0]) > allowance(values)[0])


def finer(grid: Array, refinement: int) -> Array:
    """The grid with every cell divided, and once refined, the first graded towards 0, where H may be steep."""
    if refinement == 0:  # On a grid of the dose times alone, H can look like a straight line.
        return jnp.append(jnp.stack([grid[:-1], grid[:-1] + 0.45 * jnp.diff(grid)], axis=1).ravel(), grid[-1])
    parts = np.linspace(0, 1, 2 * 3**refinement + 1)[:-1].astype(grid.dtype)
    graded = (np.linspace(0, 1, 2 ** (refinement + 5) + 1)[:-1] ** 12).astype(grid.dtype)
    inner = grid[1:-1, None] + jnp.diff(grid)[1:, None] * parts
    return jnp.concatenate([grid[1] * graded, inner.ravel(), grid[-1:]])
