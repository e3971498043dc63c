"""Hazards that a user's code defines, and that have no closed form."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.core.arrays import AnyArray, as_floats, as_parameters, as_tree, is_traced
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.refinement import Refinable
from jaxppc.core.trial import Design, Trial
from jaxppc.core.validation import time_points
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.interpolation import TOLERANCE, decreases, finer, interpolate, without_noise
from jaxppc.hazards.quadrature import integrate
from jaxppc.hazards.tables import Table, fault_of


class IntegratedHazard(Hazard, Refinable):
    """A hazard whose rate is integrated numerically, in panels between its `jumps`."""

    is_numerical: ClassVar[bool] = True
    cells_per_jump: ClassVar[int] = 6

    @abc.abstractmethod
    def rate(self, times: Times, subject: Subject) -> Times:
        """The instantaneous hazard at positive times."""

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return self._table(subject, lax.stop_gradient(times.max())).cumulative(times)

    def inverse_until(self, targets: Times, subject: Subject, end: Array) -> Times:
        return self._table(subject, lax.stop_gradient(end)).inverse(targets)

    def _table(self, subject: Subject, end: Array) -> Table:
        end = jnp.where(end > 0, end, 1e-6).astype(float)
        return integrate(
            lambda times: self.rate(times, subject), self.jumps(subject), end, self.cells_per_jump, self.refinement
        )


class HazardFunction(IntegratedHazard):
    """Any hazard `fn(params, t, subject)`, for one time `t` and one subject. It may be infinite at time 0.

    Args:
        breaks: the times at which the hazard jumps or bends, such as the doses. Give a list for all subjects, the name
            of a column `[subject, break]` padded with NaN, or a function `(params, subject)`. The times of the trial's
            histories count too.
        refinement: each step doubles the cells of the quadrature. It is raised as needed, except under `jit`.
    """

    fn: Callable[[Any, Array, Subject], Array]
    params: Any
    breaks: Any
    breaks_column: str | None = eqx.field(static=True)

    fixed_fields = ("breaks",)

    def __init__(self, fn: Callable[..., Any], params: Any = None, breaks: Any = (), *, refinement: int = 0):
        self.fn, self.params, self.refinement = _require_function(fn, "t"), as_parameters(params), refinement
        self.breaks_column = breaks if isinstance(breaks, str) else None
        self.breaks = (
            None if self.breaks_column else as_tree(breaks) if callable(breaks) else as_floats(breaks, "breaks")
        )

    def rate(self, times: Times, subject: Subject) -> Times:
        rates = jax.vmap(lambda t: jnp.asarray(self.fn(self.params, t, subject), times.dtype))(times)
        if rates.shape != times.shape:
            raise ValueError(f"fn must give one number for one time, but gives shape {rates.shape[1:]}.")
        return rates

    def jumps(self, subject: Any) -> Array:
        breaks = self.breaks(self.params, subject) if callable(self.breaks) else self.breaks
        stated = subject[self.breaks_column] if self.breaks_column else breaks
        records = (subject[f"{history.column}_time"] for history in getattr(subject, "design", Design()).histories)
        return jnp.concatenate([jnp.asarray(times, float).reshape(-1) for times in (stated, *records)])

    def validate(self, trial: Trial) -> None:
        refuse_label_comparison(self.fn, trial.levels)
        super().validate(trial)


class CumulativeHazard(Hazard, Refinable):
    """A hazard from its integral, `fn(params, times, subject) -> H`, such as a state of an ODE model.

    `fn` gets increasing times from 0 to the end of the grid, which include the grid, and gives H `[time]`. If it has
    H only on the grid, it may give those values whatever the times.

    Args:
        grid: times from 0 to the longest follow-up; later times are an error. Include the times at which the hazard
            jumps. Event times are found by interpolation on it.
        refinement: each step divides the grid further. It is raised as needed, except under `jit`.
    """

    fn: Callable[[Any, Times, Subject], Times]
    params: Any
    grid: AnyArray

    fixed_fields = ("grid",)
    is_numerical: ClassVar[bool] = True

    def __init__(self, fn: Callable[..., Any], params: Any = None, grid: Any = None, *, refinement: int = 0):
        if grid is None:
            raise ValueError("CumulativeHazard needs a grid from 0 to the longest follow-up, such as np.arange(29).")
        grid = time_points(grid, "grid", increasing=True, finite=True)
        if len(grid) < 2 or not (is_traced(grid) or grid[0] == 0):
            raise ValueError("grid must start at 0, and have at least two times.")
        self.fn, self.params = _require_function(fn, "times"), as_parameters(params)
        self.grid, self.refinement = grid, refinement

    def cumulative(self, times: Times, subject: Subject) -> Times:
        grid = jnp.asarray(self.grid, float)
        points = jnp.concatenate([jnp.minimum(times, grid[-1]), grid])
        order = jnp.argsort(points)
        values = self._values(points[order], subject)
        if values.shape != points.shape:
            wanted = interpolate(grid, values).cumulative(points[: len(times)])
        else:
            fault = fault_of(values, decreases(values), jnp.array(True))
            wanted = jnp.where(fault == 0, without_noise(values)[jnp.argsort(order)[: len(times)]], fault)
        return jnp.where(times <= grid[-1] * (1 + 1e-6), wanted, jnp.nan)

    def inverse_until(self, targets: Times, subject: Subject, end: Array) -> Times:
        grid = jnp.asarray(self.grid, float)
        points = finer(grid, self.refinement)
        values = self._values(points, subject)
        times = interpolate(points if values.shape == points.shape else grid, values).inverse(targets)
        return jnp.where(end <= grid[-1] * (1 + 1e-6), times, jnp.nan)

    @property
    def may_call_solver(self) -> bool:
        return True

    @property
    def noise(self) -> float:
        return 3 * TOLERANCE

    def jumps(self, subject: Subject) -> Array:
        return jnp.asarray(self.grid, float)

    def known_until(self, subject: Subject) -> Array:
        return jnp.asarray(self.grid, float)[-1]

    def validate(self, trial: Trial) -> None:
        refuse_label_comparison(self.fn, trial.levels)
        super().validate(trial)

    def _values(self, points: Times, subject: Subject) -> Times:
        values = jnp.asarray(self.fn(self.params, points, subject), points.dtype)
        if values.shape not in (points.shape, np.shape(self.grid)):
            raise ValueError(
                f"fn must give H at each of the {len(points)} times that it gets, not shape {values.shape}."
            )
        return values


def _require_function(fn: Any, time: str) -> Any:
    if not callable(fn):
        raise ValueError(f"fn must be a function (params, {time}, subject), not {type(fn).__name__}.")
    return as_tree(fn)
