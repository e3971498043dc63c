"""The misfit that a check found: exact for a hazard, and simulated for any other model."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.calibration.discrepancy import contrast
from jaxppc.checks.events.kinds import Single
from jaxppc.checks.findings import cell_name
from jaxppc.checks.result import CheckResult
from jaxppc.checks.source import EventSource, ModelSource
from jaxppc.core.arrays import AnyArray, align, namespace
from jaxppc.core.parameters import Parameters
from jaxppc.core.precision import float64, new_views
from jaxppc.gradients.loss import Misfit
from jaxppc.gradients.routes import Derivatives, Routes
from jaxppc.gradients.simulated import Simulation, attempt
from jaxppc.hazards.evaluation import InvalidHazard
from jaxppc.hazards.population import Mixture
from jaxppc.hazards.targets import for_target, split_target

REPLICATES = 200


def misfit(result: CheckResult, summaries: Any = None, *, replicates: int = REPLICATES) -> Misfit:
    """The discrepancies `[cell]` of a check, and a scalar loss, as differentiable functions of the model.

    Args:
        summaries: their names. For `check_events`, those whose expected values are exact: "risk" or "mean_count"
            (the default), its curve, "counts" and "contrast". For `check`, by default all.
        replicates: for `check`, how many replicates each expected value is the mean of. They are always the same.
    """
    if not isinstance(result, CheckResult):
        raise ValueError(
            f"Pass the result of check or check_events, not {type(result).__name__}. Check the model first."
        )
    if result.source is None:
        raise ValueError(
            "This result holds no model to vary: it comes from a table, from parameter uncertainty or from a pickle. "
            "Run check or check_events on a model with fixed parameters."
        )
    source, available, default = result.source, list(result), list(result)
    if isinstance(source, EventSource):
        available = [name for name in result if name in (*source.samples, "contrast")]
        default = [source.design.kind.estimate]
    names = default if summaries is None else [summaries] if isinstance(summaries, str) else list(summaries)
    if not names or not set(names) <= set(available) or len(set(names)) < len(names):
        raise ValueError(f"summaries must be among {available}, each once, but is {summaries!r}.")
    return (
        _OfEvents(result, source, names)
        if isinstance(source, EventSource)
        else _OfModel(result, source, names, replicates)
    )


class _OfEvents(Misfit):
    is_exact = True

    def __init__(self, result: CheckResult, source: EventSource, names: list[str]):
        if not source.design.kind.events(source.design.trial).any():
            raise ValueError(
                "The trial has no events, so the best hazard is always a lower one. Check the event column."
            )
        self._design, self._names = source.design, names
        self.size = source.design.trial.n_subjects * (
            1 if self._is_cheap(source.model) and "counts" not in names else 64
        )
        # With strata, the row for all subjects only repeats them.
        self._rows = slice(1 if source.design.strata.columns else 0, None)
        cells = [
            x for name in names for x in _labels(result, name)[0 if name == "contrast" else self._rows.start :].flat
        ]

        def least(name: str) -> np.ndarray:
            """A fifth of one event, so that a cell in which the model allows none still has a scale."""
            sizes = 1 if name == "counts" else align(source.design.groups.sizes, result[name].observed)
            return np.full(result[name].observed.shape, 0.2 / sizes)

        observed = self._flat(lambda name: result[name].observed)
        super().__init__(source.model, cells, observed, self._flat(source.samples.get), self._flat(least))

    def _flat(self, values_of: Callable[[str], Any]) -> AnyArray:
        """`[cell, ...]`, from each underlying summary `[group, (cause,) time, ...]`."""
        estimate = self._design.kind.estimate
        bases = {x: values_of(x)[self._rows] for x in {estimate if x == "contrast" else x for x in self._names}}
        parts = [contrast(bases[estimate]) if name == "contrast" else bases[name] for name in self._names]
        axes = 2 + bool(self._design.trial.design.causes)
        return namespace(parts).concatenate([part.reshape(-1, *part.shape[axes:]) for part in parts])

    def _all_cells(self, target: Any) -> AnyArray:
        design = new_views(self._design)

        def predicted(name: str) -> AnyArray:
            kind, schedule = design.kind, design.schedule
            if name == "counts":
                return kind.counts(design, target)
            values = kind.predicted(design, target, schedule.horizons if name == kind.estimate else schedule.times)
            return 1 - values if name == "survival" else values

        return self._flat(predicted)

    def with_effects(self, model: Any, effects: Any) -> Any:
        return for_target(model, split_target(self.target)[1] if effects is None else effects)

    def precisely(self) -> contextlib.AbstractContextManager:
        return float64(not self._design.runs_user_code(self.target))

    def predictor(self, parameters: Parameters) -> Callable[[AnyArray], AnyArray]:
        return self.compiled(super().predictor(parameters))

    def _is_cheap(self, target: Any) -> bool:
        return target.is_built_in and not isinstance(target, Mixture) and type(self._design.kind) is Single

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The parts of a built-in formula are compiled already. The whole would compile anew for each result."""
        if not self._is_cheap(self.target):
            return eqx.filter_jit(function)

        def nan_if_invalid(values: AnyArray) -> Any:
            try:
                return function(values)
            except InvalidHazard:
                return np.full(len(self.cells), np.nan)

        return nan_if_invalid

    def differentiator(self, parameters: Parameters) -> Callable[[Parameters], tuple[np.ndarray, Derivatives]]:
        is_forward = not self.target.may_call_solver and len(parameters.names) <= len(self.cells)
        transform: Any = jax.jacfwd if is_forward else jax.jacrev
        compiled = self.compiled(transform(lambda x: (self.expected(parameters.model_at(x)),) * 2, has_aux=True))

        predict, is_hidden = self.predictor(parameters), dict[int, bool]()

        def difference(at: Parameters, k: int, slope: np.ndarray) -> tuple[np.ndarray, float]:
            """A central difference, over at most 2% and one standard error; and its width."""
            error = 1 / max(np.linalg.norm(self.whitening @ np.nan_to_num(slope)) * at.slopes(at.values)[k], 1e-300)
            high, low = (at.values_with(k, side * min(0.02 * at.sizes[k], error)) for side in (1, -1))
            above, below = (np.asarray(attempt(predict, x), float) for x in (high, low))
            return (above - below) / (high[k] - low[k]) + 0 * slope, high[k] - low[k]

        def differentiate(at: Parameters) -> tuple[np.ndarray, Derivatives]:
            slopes, expected = (np.array(x, float) for x in compiled(at.values))
            methods = np.full(slopes.shape, "exact", object)
            for k in (k for k in range(len(at.names)) if is_hidden.get(k, True)):
                secant, width = difference(at, k, slopes[:, k])
                # A derivative cannot see a jump whose time the parameter sets. At the start, look for one.
                gap, size = (np.linalg.norm(self.whitening @ x) * width for x in (secant - slopes[:, k], secant))
                if k not in is_hidden and np.isnan(gap) and np.isfinite(slopes[:, k]).all():
                    raise ValueError(
                        f"The hazard is invalid, or cannot be integrated, once {at.names[k]!r} moves by 2%. If that "
                        "sets the time of a jump, give breaks as a function (params, subject). Or hold it fixed."
                    )
                if is_hidden.setdefault(k, gap > 0.1 * size + 0.01):
                    slopes[:, k], methods[:, k] = secant, "differences"
            return expected, Derivatives(slopes, 0 * slopes, methods)

        return differentiate


class _OfModel(Misfit):
    is_exact = False

    def __init__(self, result: CheckResult, source: ModelSource, names: list[str], replicates: int):
        self.simulation = Simulation(source._replace(summaries={x: source.summaries[x] for x in names}), replicates)
        self.size = 64 * source.trial.n_subjects
        cells = [label for name in names for label in _labels(result, name).ravel()]
        observed = np.concatenate([np.ravel(result[name].observed) for name in names])
        sample = np.concatenate([result[name].sample.reshape(np.size(result[name].observed), -1) for name in names])
        super().__init__(source.model, cells, observed, sample)

    def _all_cells(self, target: Any) -> AnyArray:
        return jnp.nanmean(self.simulation.draws(target), axis=0)

    def differentiator(self, parameters: Parameters) -> Callable[[Parameters], tuple[np.ndarray, Derivatives]]:
        routes = Routes(self.simulation, parameters)

        def differentiate(at: Parameters) -> tuple[np.ndarray, Derivatives]:
            mean, derivatives = routes.at(at)
            return mean[self._kept], Derivatives(*(part[self._kept] for part in derivatives))

        return differentiate


def _labels(result: CheckResult, name: str) -> np.ndarray:
    shape = np.shape(result[name].observed)
    labels = [", ".join(filter(None, [str(name), cell_name(result[name], index)])) for index in np.ndindex(shape)]
    return np.array(labels, object).reshape(shape)
