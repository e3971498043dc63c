"""Maximum likelihood: once with care, and again and again in replicates. Both need only first derivatives."""

import itertools
from typing import Any, NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxppc.calibration.descent import Point, descend
from jaxppc.calibration.likelihood import contributions
from jaxppc.core.arrays import AnyArray
from jaxppc.core.module import Module
from jaxppc.core.parameters import Parameters
from jaxppc.core.readable import listed
from jaxppc.core.trial import Trial

_MOST_STEPS = 200
_MOST_REFIT_STEPS = 60
_REFIT_TOLERANCE = 1e-5  # The squared distance to the maximum, in standard errors.


class Likelihood(Module):
    """Minus the log-likelihood of a hazard, as a function of its free coordinates."""

    parameters: Parameters
    visits: AnyArray | None

    def hazard_at(self, coordinates: AnyArray) -> Any:
        return self.parameters.model_at(self.parameters.values_at(coordinates))

    def loss(self, coordinates: Array, trial: Trial) -> tuple[Array, Array]:
        """The loss, and each subject's H."""
        terms, cumulative = contributions(self.hazard_at(coordinates), trial, self.visits)
        return -terms.sum(), cumulative


class Maximum(NamedTuple):
    """Where a likelihood is highest."""

    likelihood: Likelihood  # Its parameters are the estimates.
    covariance: np.ndarray  # Of the coordinates.
    log_likelihood: float
    steps: int

    def refit(self, trial: Trial) -> tuple[Array, Array]:
        """The coordinates that fit a replicate, and whether they were found: by BFGS, from this maximum."""
        start = jnp.asarray(self.likelihood.parameters.coordinates)
        evaluate = jax.value_and_grad(lambda coordinates: self.likelihood.loss(coordinates, trial)[0])
        identity, eps = jnp.eye(len(start)), jnp.finfo(start.dtype).eps

        def times(matrix: Array, vector: Array) -> Array:
            return (matrix * vector).sum(axis=-1)  # A GPU would round a matrix product.

        def distance(gradient: Array) -> Array:
            return (gradient * times(jnp.asarray(self.covariance), gradient)).sum()

        def is_open(state: tuple) -> Array:
            steps, _, _, gradient, *_ = state
            return (steps == 0) | ((steps < _MOST_REFIT_STEPS) & (distance(gradient) > _REFIT_TOLERANCE))

        def advance(state: tuple) -> tuple:
            steps, coordinates, value, gradient, inverse, length = state
            move = -length * times(inverse, gradient)  # The first move is zero, and finds the first gradient.
            new_value, new_gradient = evaluate(coordinates + move)
            is_lower = (new_value <= value + 1e-3 + 8 * eps * abs(value)) & jnp.isfinite(new_gradient).all()
            change = new_gradient - gradient
            bend = (change * move).sum()
            left = identity - jnp.outer(move, change) / bend
            updated = jnp.matmul(jnp.matmul(left, inverse, precision="highest"), left.T, precision="highest")
            updated = jnp.where(bend > 0, updated + jnp.outer(move, move) / bend, inverse)
            taken: tuple = coordinates + move, new_value, new_gradient, updated, 1.0
            refused = coordinates, value, gradient, inverse, length / 4
            return steps + 1, *(jnp.where(is_lower, new, old) for new, old in zip(taken, refused, strict=True))

        first = 0, start, jnp.array(jnp.inf, start.dtype), 0 * start, jnp.asarray(self.covariance), jnp.ones(())
        _, coordinates, value, gradient, *_ = lax.while_loop(is_open, advance, first)
        is_found = jnp.isfinite(value) & (distance(gradient) <= _REFIT_TOLERANCE) & trial["event"].any()
        return jnp.where(is_found, coordinates, start), is_found


def maximise(likelihood: Likelihood, trial: Trial) -> Maximum:
    """Newton's method, with curvature from differences of the gradient. It raises unless it finds a true maximum."""
    parameters, surface = likelihood.parameters, _Surface(likelihood, trial)
    eps = np.finfo(jnp.result_type(float)).eps
    point = surface.look(parameters.coordinates)
    if not point.is_finite:
        _explain_start(likelihood, trial)
    gains = [np.inf]
    path = descend(point, surface.look, noise=1e-2 + 8 * eps * trial.n_subjects)
    for point in itertools.islice(path, _MOST_STEPS):
        move, gain = point.step()
        gains.append(gain)
        # Near a maximum the gain falls quadratically, until rounding stops it. On the way to infinity it does not.
        if gain < 1e-14 or 1e-4 > gain > gains[-2] / 4:
            break
    spread = np.sqrt(np.abs(np.diag(point.curvature))) + 1e-150
    bends, directions = np.linalg.eigh(point.curvature / np.outer(spread, spread))
    if (is_flat := bends < 3 * eps ** (2 / 3)).any() and gain < 1e-4:
        _undetermined(parameters, np.abs(directions[:, is_flat]).max(axis=1))
    if gain > 1e-4 or np.abs(move / point.units).max() > 0.05:
        _undetermined(parameters, np.abs(move / point.units))
    covariance = (directions / bends) @ directions.T / np.outer(spread, spread)
    _require_peak(surface, point, covariance)
    found = Likelihood(parameters.moved_to(point.coordinates), likelihood.visits)
    return Maximum(found, covariance, -point.value, len(gains) - 2)


class _Surface:
    """A likelihood of one trial. A unit of a coordinate is what changes some subject's hazard by a factor of e."""

    def __init__(self, likelihood: Likelihood, trial: Trial):
        self.likelihood, self.units = likelihood, likelihood.parameters.sizes
        self._likelihood, self._trial = jax.tree.map(
            lambda x: jnp.asarray(x) if eqx.is_array(x) else x, (likelihood, trial)
        )

    def around(self, centre: np.ndarray, moves: np.ndarray) -> list[np.ndarray]:
        """Loss, gradient and largest change in log H: at the centre, after each move, and after each opposite one."""
        points = centre + np.concatenate([0 * moves[:1], moves, -moves])
        return [np.asarray(x, float) for x in _at_points(self._likelihood, self._trial, jnp.asarray(points))]

    def look(self, coordinates: np.ndarray) -> Point:
        fraction, size = np.finfo(jnp.result_type(float)).eps ** (1 / 3), len(coordinates)
        largest = np.where(self.likelihood.parameters.is_positive, 1, np.maximum(np.abs(coordinates), 1))
        units = self.units
        for _ in range(5):
            steps = fraction * units
            values, gradients, changes = self.around(coordinates, np.diag(steps))
            change = np.nan_to_num(np.maximum(*changes[1:].reshape(2, size)) / fraction, nan=1e3, posinf=1e3)
            used, units = units, np.minimum(units / np.maximum(change, 1e-3), largest)
            if not np.isfinite(values[0]) or np.all((units < 4 * used) & (used < 4 * units)):
                break
        with np.errstate(all="ignore"):
            curvature = (gradients[1 : size + 1] - gradients[size + 1 :]) / (2 * steps[:, None])
            point = Point(coordinates, values[0], gradients[0], (curvature + curvature.T) / 2, units)
        self.units = units if point.is_finite else self.units
        return point


@eqx.filter_jit
def _at_points(likelihood: Likelihood, trial: Trial, points: Array) -> tuple[Array, Array, Array]:
    def evaluate(centre: Array, row: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        coordinates, is_centre = row
        (value, cumulative), gradient = jax.value_and_grad(likelihood.loss, has_aux=True)(coordinates, trial)
        level = jnp.log(cumulative + 0.01 * cumulative.mean())
        centre = jnp.where(is_centre, level, centre)
        return centre, (value, gradient, jnp.abs(level - centre).max())

    return lax.scan(evaluate, jnp.zeros(trial.n_subjects), (points, jnp.arange(len(points)) == 0))[1]


def _explain_start(likelihood: Likelihood, trial: Trial) -> NoReturn:
    terms = np.asarray(contributions(likelihood.parameters.model, trial, likelihood.visits)[0])
    for row in np.flatnonzero(~np.isfinite(terms))[:1]:
        raise ValueError(
            f"The log-likelihood is not finite at the starting values: it is {terms[row]} for "
            f"{trial.name_subject(row)}, at time {trial['time'][row]:g}. Start from a hazard that is positive there."
        )
    raise ValueError(
        "The gradient of the log-likelihood is not finite at the starting values. Start nearer the answer, and keep "
        "zero out of powers, logs and roots in your hazard: a Hill term at zero exposure is safe as Emax(ec50, hill)."
    )


def _undetermined(parameters: Parameters, weights: np.ndarray) -> NoReturn:
    names = [name for name, weight in zip(parameters.names, weights, strict=True) if weight >= 0.2 * weights.max()]
    raise ValueError(
        f"The fit did not converge: the likelihood has no maximum in {listed(names, ', ')} that could be found. "
        "That happens if a group has no events, if parameters stand in for each other, or if one tends to zero or "
        "infinity. Leave some out of free=, simplify the model, or start nearer the answer."
    )


def _require_peak(surface: _Surface, point: Point, covariance: np.ndarray) -> None:
    """A gradient cannot see jumps in the likelihood, so look half a standard error to each side."""
    moves = covariance / np.sqrt(np.diag(covariance))[:, None] / 2
    values = surface.around(point.coordinates, moves)[0]
    for k in np.flatnonzero(values[1:] < values[0] - 0.01 - 1e-6 * abs(values[0]))[:1]:
        raise ValueError(
            f"The fit did not converge: the likelihood is not smooth in "
            f"{surface.likelihood.parameters.names[k % len(moves)]}, or has a higher peak nearby. "
            "Leave it out of free=, and compare fits at several values of it."
        )
