"""Move parameters until a check's discrepancies are as small as they can be."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxppc.calibration.descent import Point, descend
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import show
from jaxppc.core.parameters import Parameters
from jaxppc.core.readable import Readable, listed
from jaxppc.core.validation import count
from jaxppc.gradients.loss import Misfit
from jaxppc.gradients.misfit import REPLICATES, misfit
from jaxppc.gradients.simulated import attempt
from jaxppc.hazards.targets import split_target

_CHECK_EVERY = 10  # An optax step costs one gradient, and a test of convergence one for each cell.


@dataclass(frozen=True, eq=False, repr=False)
class Recalibration(Readable):
    """A model with new values of its free parameters.

    Attributes:
        model: the hazard or chain. `effects` are the random effects of a hazard, or `None`.
        parameters: a row for each free one, with its `start`, `estimate` and the sampling error `se` of that.
        history: the loss and the parameters at each step, from the start.
        converged: whether no move is left that would lower the loss by more than a trifle.
    """

    model: Any
    effects: Any
    parameters: pd.DataFrame
    history: pd.DataFrame
    converged: bool
    discrepancies: pd.DataFrame
    notes: tuple[str, ...]
    optimizer: str

    @property
    def loss(self) -> float:
        return float(self.history["loss"].iloc[-1])

    def to_frame(self) -> pd.DataFrame:
        return self.parameters

    def title(self) -> str:
        outcome = "converged in" if self.converged else "NOT converged after"
        return f"Recalibration: {outcome} {len(self.history) - 1} steps"

    def findings(self) -> list[str]:
        usual = max(len(self.discrepancies) - len(self.parameters), 0)
        return [
            f"The loss went from {show(self.history['loss'].iloc[0])} to {show(self.loss)}. "
            f"If the model is right apart from these parameters, about {usual} remains."
        ]

    def cautions(self) -> list[str]:
        return [*self.notes, "The model is now fitted to these summaries, so a check of them understates its misfit."]

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {"Parameters": self.parameters, "Discrepancies that remain": self.discrepancies}
        return {heading: table.reset_index().map(show) for heading, table in tables.items()}

    def about(self) -> dict[str, str]:
        return {"Model": self.model.describe(), "Optimiser": self.optimizer}


def recalibrate(
    result: CheckResult,
    summaries: Any = None,
    *,
    free: Any = None,
    positive: Any = (),
    optimizer: Any = None,
    steps: int = 1000,
    replicates: int = REPLICATES,
    throw: bool = True,
) -> Recalibration:
    """Minimise the loss of `misfit(result, summaries)` over the parameters named in `free`, by default all.

    Args:
        positive: those of your own parameters that must stay above zero. Built-in ones do anyway.
        optimizer: any optax optimiser. It sees the log of a positive parameter, and any other over its starting size.
            By default, Gauss-Newton steps, which also serve summaries that jump.
        steps: the most that are taken.
        throw: whether to raise if it does not converge. If `False`, read `converged` and `history`.

    >>> import jaxppc as ppc
    >>> trial = {"time": [5] * 20 + [10] * 20, "event": [1] * 20 + [0] * 20}
    >>> result = ppc.check_events(ppc.Exponential(0.05), trial, horizons=[10])
    >>> print(recalibrate(result).model.rate.round(3))
    0.069
    """
    loss, steps = misfit(result, summaries, replicates=replicates), count(steps, "steps")
    with loss.precisely():
        start = loss.parameters(free, positive)
        objective = _Objective(loss, start)
        if optimizer is None:
            points = descend(objective.first, objective.look, noise=objective.tolerance * 100)
            path: Iterator = ((point.coordinates, point.value, point) for point in points)
        else:
            path = _with_optax(objective, optimizer, steps)
        rows, least = [], np.inf
        for coordinates, value, point in itertools.islice(path, steps + 1):
            rows.append([value, *start.values_at(coordinates)])
            least = min(least, value)
            if converged := point is not None and objective.is_lowest(point, least):
                break
        end = start.moved_to(coordinates)
        expected, slopes = objective.linearised(coordinates)
    if throw and not converged:
        raise ValueError(
            f"The recalibration did not converge: after {len(rows) - 1} steps the loss has gone from "
            f"{show(rows[0][0])} to {show(rows[-1][0])}. Allow more steps, change the optimiser, or free fewer "
            "parameters. To see the history, pass throw=False."
        )
    # A direction that the cells cannot see gets a huge variance, where a pseudo-inverse would give it none.
    variance = np.diag(np.linalg.inv((slopes * start.sizes).T @ (slopes * start.sizes) + 1e-9 * np.eye(len(end.names))))
    names, se = pd.Index(end.names, name="parameter"), np.sqrt(np.abs(variance)) * start.sizes * end.slopes(end.values)
    vague = list(names[(np.abs(variance) > 100) & (se > np.abs(end.values))])
    notes = [f"These summaries do not determine {listed(vague, ', ')}: other values do as well."] * bool(vague)
    if rows[0][0] > 25 * len(loss.cells):
        notes.append(
            "The start was far off, and the weights, errors and z rest on it. Check this model, and recalibrate again."
        )
    return Recalibration(
        *split_target(end.model),
        pd.DataFrame({"start": start.values, "estimate": end.values, "se": se}, names),
        pd.DataFrame(rows, columns=["loss", *names]).rename_axis("step"),
        converged,
        loss.table(expected),
        (*notes, *loss.cautions(), *start.cautions()),
        "Gauss-Newton" if optimizer is None else "optax",
    )


class _Objective:
    """The loss over the coordinates of the free parameters."""

    def __init__(self, loss: Misfit, start: Parameters):
        self.loss, self.start, self._differentiate = loss, start, loss.differentiator(start)
        self.tolerance = 1e-4 if loss.is_exact else 1e-2  # A hundredth, or a tenth, of a standard error.
        self._last = start.coordinates, *self._differentiate(start)
        loss.require_usable(start, *self._last[1:])
        self.needs_differences = (self._last[2].methods == "differences").any(axis=0)
        self.first = self.look(start.coordinates)

    def linearised(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The expected cells, and the slopes of their whitened values."""
        at = self.start.moved_to(coordinates)
        if not np.array_equal(coordinates, self._last[0]):
            self._last = coordinates, *self._differentiate(at)
        return self._last[1], self.loss.whitening @ self._last[2].values * at.slopes(at.values)

    def look(self, coordinates: np.ndarray) -> Point:
        if (linear := attempt(self.linearised, coordinates)) is None:
            return Point(coordinates, np.nan, *[np.zeros(1)] * 3)
        residual, slopes = self.loss.residuals_of(linear[0]), linear[1]
        # A parameter that starts near zero may have to move by many times its size: by a standard error, at least.
        error = np.minimum(1 / np.maximum(np.linalg.norm(slopes, axis=0), 1e-300), np.maximum(self.start.sizes, 1))
        units = np.where(self.start.is_positive, 1, np.maximum(self.start.sizes, error))
        return Point(coordinates, residual @ residual, -2 * residual @ slopes, 2 * slopes.T @ slopes, units)

    def is_lowest(self, point: Point, least: float) -> bool:
        """Whether this is a minimum: not above the `least` loss so far, nor on a plateau, as where every risk is 1."""
        if not point.is_finite:
            return False
        tolerance = self.tolerance * max(1, point.value / 100)
        now, first = (np.sqrt(np.diag(x.curvature)) * x.units for x in (point, self.first))
        is_flat = now.max() < 0.01 or np.any((now < 0.01) & (now < 1e-3 * first))
        # The damping ignores gains that only an absurd move, in a direction that the cells hardly see, could bring.
        return bool(not is_flat and point.value < least + 100 * tolerance and point.step(damping=2.0)[1] < tolerance)


def _with_optax(objective: _Objective, optimizer: Any, steps: int) -> Iterator[tuple[np.ndarray, float, Point | None]]:
    import optax

    if not isinstance(optimizer, optax.GradientTransformation):
        raise ValueError(f"optimizer must come from optax, such as optax.adam(0.05), but is {optimizer!r}.")
    for k in np.flatnonzero(objective.needs_differences & objective.loss.is_exact)[:1]:
        raise ValueError(
            f"The gradient misses a jump that {objective.start.names[k]!r} moves. Use the default optimiser."
        )
    start, loss, optimizer = objective.start, objective.loss, optax.with_extra_args_support(optimizer)
    origin, units = start.coordinates, objective.first.units
    predict: Callable[..., Any] = loss.predictor(start)

    def value_at(moves: jax.Array) -> jax.Array:
        value = loss.loss_of(predict(start.values_at(origin + units * moves)))
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    @eqx.filter_jit
    def advance(moves: jax.Array, state: Any) -> tuple[jax.Array, jax.Array, Any]:
        value, gradient = jax.value_and_grad(value_at)(moves)
        updates, state = optimizer.update(gradient, state, moves, value=value, grad=gradient, value_fn=value_at)
        return value, moves + updates, state

    moves = jnp.zeros(len(origin))
    # Weakly typed numbers in a fresh state would compile the step twice.
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimizer.init(moves))
    for step in range(steps + 1):
        coordinates, advanced = origin + units * np.asarray(moves, float), attempt(advance, moves, state)
        if advanced is None or not np.isfinite(advanced[0]):
            values = dict(zip(start.names, start.values_at(coordinates).round(6).tolist(), strict=True))
            raise ValueError(
                f"The loss is not finite at step {step}, at {values}. Lower the learning rate, or list in positive= "
                "the parameters that must stay above zero."
            )
        value, moves, state = advanced
        yield (
            coordinates,
            float(value),
            objective.look(coordinates) if step % _CHECK_EVERY == 0 or step == steps else None,
        )
