"""The derivative of an expected summary, by the best route that is unbiased for it."""

import functools
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.calibration.estimation import Likelihood
from jaxppc.core.arrays import AnyArray
from jaxppc.core.parameters import Parameters
from jaxppc.core.protocols import Summary
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number
from jaxppc.engine.hoisting import primitives
from jaxppc.engine.jumps import dependences
from jaxppc.gradients.simulated import Simulation, attempt
from jaxppc.hazards.competing import Competing
from jaxppc.simulation.chain import Chain
from jaxppc.simulation.events import Events

Method = Literal["auto", "pathwise", "score", "differences"]
_BATCH_VALUES = 2**16
_VISIBLE = 0.05  # The change, in SDs of a cell, that a step for differences must make.
_SCORE = "the score of the events"


class Derivatives(NamedTuple):
    """Of each cell's expected value in each parameter, shaped `[cell, parameter]`."""

    values: np.ndarray
    se: np.ndarray
    methods: np.ndarray


class Routes:
    """For each summary and parameter, a way to differentiate. It is worked out once, and compiled once."""

    def __init__(self, simulation: Simulation, parameters: Parameters, method: Method = "auto", step: float = 0.05):
        if method not in ("auto", "pathwise", "score", "differences"):
            raise ValueError(f"method must be 'auto', 'pathwise', 'score' or 'differences', but is {method!r}.")
        self.simulation, self.share = simulation, number(step, "step", positive=True)
        self.steps = self.share * parameters.sizes
        summaries, names = simulation.source.summaries, parameters.names
        leaves = [leaf for leaf, positions in parameters.places for _ in positions]
        jumps, sizes, has_forward_mode = _examine(simulation, parameters)
        has_score = np.isin(leaves, _event_leaves(parameters.model))
        if simulation.source.trial.entry is not None:  # The hazard then also selects the effects.
            has_score &= not any(step.role == "effects" for step in parameters.model.steps)
        smooth = [name for name in summaries if not jumps[name]]
        for name in (name for name in summaries if jumps[name] and method == "pathwise"):
            raise ValueError(
                f"Summary {name!r} jumps as the parameters change, {jumps[name]}, so a pathwise gradient would be zero "
                "or biased. Use method='auto', or for a rate, ResponseRate(..., probability=)."
            )
        if method == "score" and not has_score.all():
            raise ValueError(
                f"The likelihood is not known for {names[has_score.argmin()]!r}: only for the single hazard of an "
                "Events step that nothing but censoring follows. Use method='auto' or 'differences'."
            )
        cells = sum(sizes[name] for name in smooth)
        # Reverse mode costs a pass for each cell, and differences two cheap ones for each parameter.
        is_affordable = has_forward_mode or cells <= 2 * len(names)
        smooth = smooth if method == "pathwise" or (method == "auto" and is_affordable) else []
        self.is_pathwise = np.repeat([name in smooth for name in summaries], list(sizes.values()))
        self.has_score = has_score & (method != "differences")
        transform = jax.jacfwd if has_forward_mode and len(names) <= cells else jax.jacrev
        self._pathwise = eqx.filter_jit(
            functools.partial(_pathwise, simulation, parameters, {x: summaries[x] for x in smooth}, transform)
        )
        self._is_forced, self._verified = method == "pathwise", dict[int, bool]()

    def at(self, parameters: Parameters) -> tuple[np.ndarray, Derivatives]:
        """Each cell's mean, and its derivatives."""
        simulation, smooth, size = self.simulation, self.is_pathwise, len(parameters.names)
        # A model that really fails does so again below, with a reason.
        paths = attempt(lambda: np.asarray(self._pathwise(parameters.values), float)) if smooth.any() else None
        scored = {_SCORE: _Score.of(parameters)} if self.has_score.any() else {}
        draws: np.ndarray = np.asarray(simulation.draws(parameters.model, simulation.source.summaries | scored), float)
        draws, scores = np.split(draws, [len(smooth)], axis=1)
        is_defined, mean = ~np.isnan(draws), _mean_and_error(draws)[0]
        result = Derivatives(*(np.empty((len(smooth), size), kind) for kind in (float, float, object)))
        for k in range(size):
            differences = functools.cache(functools.partial(self._differences, parameters, k, draws))
            if k not in self._verified:
                self._verified[k] = paths is not None and _agree(paths[..., k], *(x[:, smooth] for x in differences()))
            if self._is_forced and not self._verified[k]:
                raise ValueError(
                    f"The pathwise gradient in {parameters.names[k]!r} is biased or not finite. Something jumps out of "
                    "sight, as at a lag within a solver or where a hazard pauses. Use method='auto'."
                )
            terms, methods = np.zeros_like(draws), np.full(len(smooth), "pathwise", object)
            if paths is not None:
                terms[:, smooth] = np.nan_to_num(paths[..., k], nan=np.inf, posinf=np.inf, neginf=np.inf)
            rest = ~(smooth & self._verified[k] & (paths is not None))
            if rest.any() and self.has_score[k]:
                # Centring on the mean of the other replicates lowers the variance, and adds no bias.
                baseline = is_defined.sum(axis=0) / np.maximum(is_defined.sum(axis=0) - 1, 1)
                score = scores[:, k, None] / parameters.slopes(parameters.values)[k]
                terms[:, rest], methods[rest] = ((draws - mean) * baseline * score)[:, rest], "score"
            elif rest.any():
                terms[:, rest], methods[rest] = differences()[0][:, rest], "differences"
            result.values[:, k], result.se[:, k] = _mean_and_error(np.where(is_defined, terms, np.nan))
            result.methods[:, k] = methods
        return mean, result

    @np.errstate(invalid="ignore")
    def _differences(self, parameters: Parameters, k: int, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Central differences `[replicate, cell]`, and how far bending and rounding could put them off."""
        while True:
            move = self.steps * (np.arange(len(self.steps)) == k)
            high, low = (parameters.moved_to(parameters.coordinates + side * move) for side in (1, -1))
            above, below = (np.asarray(self.simulation.draws(x.model), float) for x in (high, low))
            # A share of a value near zero, such as an intercept of 0.001, may move nothing.
            if self.steps[k] >= self.share or np.any(
                _mean_and_error(np.abs(above - below))[0] > _VISIBLE * _spread(draws)
            ):
                break
            self.steps[k] = min(10 * self.steps[k], self.share)
        rounding = 30 * np.finfo(jnp.result_type(float)).eps * np.abs(draws) + 1e-3 * _spread(draws)
        width, bend = high.values[k] - low.values[k], np.abs(_mean_and_error(above + below - 2 * draws)[0])
        return (above - below) / width, (bend + rounding) / width


def _spread(draws: np.ndarray) -> np.ndarray:
    return _mean_and_error(draws)[1] * np.sqrt(len(draws))


@np.errstate(invalid="ignore")
def _agree(paths: np.ndarray, differences: np.ndarray, slack: np.ndarray) -> bool:
    """Whether pathwise derivatives `[replicate, cell]` are finite, and match differences as far as those can show."""
    gap, error = _mean_and_error(differences - paths)
    allowed = 5 * error + 0.03 * np.abs(_mean_and_error(differences)[0]) + _mean_and_error(slack)[0]
    return bool(np.isfinite(paths[np.isfinite(differences)]).all() and not np.any(np.abs(gap) > allowed))


class _Score(Summary):
    """The gradient of a replicate's log-likelihood, in the coordinates of the whole model."""

    likelihood: "_EventLikelihood"

    reads_outcome = True

    @staticmethod
    def of(parameters: Parameters) -> "_Score":
        return _Score(_EventLikelihood(parameters, _events(parameters.model).visits))

    def __call__(self, trial: Trial) -> jax.Array:
        return -jax.grad(self.likelihood.loss, has_aux=True)(self.likelihood.parameters.coordinates, trial)[0]


class _EventLikelihood(Likelihood):
    def hazard_at(self, coordinates: AnyArray) -> Any:
        return _events(super().hazard_at(coordinates)).hazard


def _events(model: Chain) -> Any:
    """The step that draws one event for each subject, if only censoring alters it afterwards."""
    last = next((step for step in reversed(model.steps) if step.role not in ("censoring", "dropout")), None)
    return last if type(last) is Events and not isinstance(last.hazard, Competing) else None


def _event_leaves(model: Chain) -> list[int]:
    if (events := _events(model)) is None:
        return []
    start = len(jax.tree.leaves(model.steps[: [step is events for step in model.steps].index(True)]))
    return list(range(start, start + len(jax.tree.leaves(events.hazard))))


def _examine(simulation: Simulation, parameters: Parameters) -> tuple[dict[str, str], dict[str, int], bool]:
    """Where each summary jumps, if it does; its number of cells; and whether the model allows forward mode."""
    summaries = simulation.source.summaries
    traced = jax.make_jaxpr(lambda values: simulation.replicate(parameters.model_at(values), summaries, 0)[0])
    jaxpr = traced(parameters.values).jaxpr
    places = [min((place for k, place in x.jumps if k == len(jaxpr.constvars)), default="") for x in dependences(jaxpr)]
    sizes = [x.aval.size for x in jaxpr.outvars]
    has_forward_mode = not any(name.startswith("custom_vjp") for name in primitives(jaxpr.eqns))
    return dict(zip(summaries, places, strict=True)), dict(zip(summaries, sizes, strict=True)), has_forward_mode


def _pathwise(simulation: Simulation, parameters: Parameters, summaries: dict, transform: Any, values: Any) -> Any:
    """`[replicate, cell, parameter]`."""

    def cells(values: jax.Array, index: jax.Array) -> jax.Array:
        results = simulation.replicate(parameters.model_at(values), summaries, index)[0]
        return jnp.concatenate([result.ravel() for result in results])

    # Whole batches only: a remainder would be compiled a second time.
    lanes = int(np.clip(_BATCH_VALUES // (simulation.source.trial.n_subjects * len(values)), 1, 64))
    indices = np.arange(-(-simulation.replicates // lanes) * lanes, dtype=np.int32) % simulation.replicates
    paths = lax.map(lambda index: transform(cells)(values, index), indices, batch_size=lanes)
    return paths[: simulation.replicates]


@np.errstate(invalid="ignore", divide="ignore")
def _mean_and_error(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    defined = np.sum(~np.isnan(terms), axis=0)
    mean = np.nansum(terms, axis=0) / defined
    return mean, np.sqrt(np.nansum((terms - mean) ** 2, axis=0) / (defined * (defined - 1)))


def require_finite(derivatives: np.ndarray, cells: list[str], names: tuple[str, ...]) -> None:
    for cell, k in np.argwhere(~np.isfinite(derivatives))[:1]:
        raise ValueError(
            f"The derivative of “{cells[cell]}” in {names[k]!r} is not finite. The summary may be infinite in some "
            "replicates; or zero may reach a power, log or root in your code, as in a Hill term at zero exposure, "
            "which is safe as Emax(ec50, hill). For a simulated model, method='differences' needs no derivative."
        )
