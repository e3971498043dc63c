"""Tabulate the integral of a hazard, on cells that adapt to it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.hazards.tables import Table, fault_of

_ORDER = 6
_EVEN_CELLS, _GRADED_CELLS, _SPARE_CELLS = 16, 16, 96
_NODES = (np.polynomial.legendre.leggauss(_ORDER)[0] + 1) / 2
_PROBES = np.array([1e-3, 1 - 1e-3])
# From the hazard at the nodes: the coefficients of its polynomial, and that polynomial at the probes.
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True)).T
_TO_PROBES = _TO_POWERS @ np.vander(_PROBES, _ORDER, increasing=True).T


def tolerance(dtype: np.dtype) -> float:
    """The relative error allowed in H. The error in a risk is at most 0.37 times it, however H is then scaled."""
    return 1e-6 if dtype == np.float64 else 1e-5


def integrate(
    rate: Callable[[Array], Array], breaks: Array, end: Array, cells_per_break: int, refinement: int
) -> Table:
    """H from 0 to `end`, by Gauss-Legendre quadrature in cells that never span a break."""
    knots = _first_knots(breaks, end)
    passes, spare = 2 + refinement, (_SPARE_CELLS + (cells_per_break - 1) * len(breaks)) * 2**refinement
    for _ in range(passes):
        knots = _split_cells(knots, lax.stop_gradient(_integrate_cells(rate, knots)[1]), -(-spare // passes))
    table, errors = _integrate_cells(rate, knots)
    return table._replace(fault=fault_of(table.values, table.fault, errors.max() <= tolerance(knots.dtype)))


def _first_knots(breaks: Array, end: Array) -> Array:
    even = end * np.linspace(0, 1, _EVEN_CELLS + 1).astype(end.dtype)
    inner = jnp.where((breaks > 0) & (breaks < end), breaks, end)
    # A hazard such as a falling Weibull is infinite at 0, so cells shrink towards it until what is left cannot matter.
    decades = 90 if end.dtype == np.float64 else 28
    graded = even[1] * (10.0 ** (-decades * np.linspace(0, 1, _GRADED_CELLS + 1)[1:] ** 2)).astype(end.dtype)
    return jnp.sort(jnp.concatenate([even, inner, jnp.maximum(graded, 1e4 * jnp.finfo(end.dtype).tiny)]))


def _integrate_cells(rate: Callable[[Array], Array], knots: Array) -> tuple[Table, Array]:
    """A table whose fault says only whether the hazard is negative, and each cell's error relative to H there."""
    start, stop, width = knots[:-1], knots[1:], jnp.diff(knots)
    times = start + width * np.append(_NODES, _PROBES).astype(knots.dtype)[:, None]
    margin = 4 * jnp.finfo(knots.dtype).eps  # Rounding must not carry a point across a break.
    times = jnp.where(width > 2 * margin * stop, jnp.clip(times, start * (1 + margin), stop * (1 - margin)), times)
    mass = rate(times.ravel()).reshape(times.shape) * width
    # Taking out a constant first keeps the large entries of these matrices from magnifying rounding errors.
    level = mass[_ORDER // 2]
    varying = (mass[:_ORDER] - level).T
    powers = jnp.matmul(varying, (_TO_POWERS / np.arange(1, _ORDER + 1)).astype(knots.dtype), precision="highest")
    powers = powers.at[:, 0].add(level)
    weights = np.polynomial.legendre.leggauss(_ORDER)[1].astype(knots.dtype) / 2
    values = jnp.append(0, jnp.cumsum((mass[:_ORDER] * weights[:, None]).sum(axis=0)))
    # The polynomial misses the hazard most at the ends of a cell; its integral errs by about a tenth of that.
    misfit = jnp.matmul(varying, _TO_PROBES.astype(knots.dtype), precision="highest").T + level - mass[_ORDER:]
    scale = values[1:] + 0.01 * jnp.minimum(values[-1], 1)
    errors = 0.1 * jnp.abs(misfit).max(axis=0) / jnp.where(scale > 0, scale, 1)
    return Table(knots, values, powers, jnp.any(mass < 0)), errors


def _split_cells(knots: Array, errors: Array, spare: int) -> Array:
    """Add `spare` knots so as to even out the errors. Cells are split evenly in log time."""
    need = (jnp.nan_to_num(errors, posinf=0) + 1e-16) ** (1 / (_ORDER + 1)) * (jnp.diff(knots) > 0) * (knots[:-1] > 0)
    factor = spare / need.sum()
    for _ in range(4):
        splits = factor * need > 1
        factor = (spare + splits.sum()) / jnp.where(splits.any(), (need * splits).sum(), need.max())
    extra = jnp.cumsum(jnp.maximum(factor * need - 1, 0))
    stops = jnp.arange(1, len(need) + 1) + jnp.round(spare * extra / extra[-1]).astype(int)
    starts, new = jnp.append(0, stops[:-1]), jnp.arange(len(need) + spare)
    cell = jnp.zeros_like(new).at[stops[:-1]].add(1, mode="drop").cumsum()
    fraction = ((new - starts[cell]) / (stops - starts)[cell]).astype(knots.dtype)
    low, high = knots[cell], knots[cell + 1]
    growth = jnp.log1p((high - low) / jnp.where(low > 0, low, high))
    return jnp.append(jnp.minimum(low + low * jnp.expm1(fraction * growth), high), knots[-1])
