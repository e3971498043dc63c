"""Parameters that are not known exactly."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, as_floats, as_parameters, is_traced
from jaxppc.core.covariance import correlate, split_covariance
from jaxppc.core.module import Module, replaced
from jaxppc.core.protocols import Columns, Failures, Step
from jaxppc.core.refinement import Refinable, refined_by
from jaxppc.core.trial import Trial
from jaxppc.hazards.population import quasi_random_normals
from jaxppc.simulation.chain import Chain, CompoundStep, chain


class ParameterUncertainty(CompoundStep, Refinable):
    """Draw one set of parameters for each replicate, and run the model `build(params)` with it.

    Args:
        build: a function from parameters to a step or a chain; for `check_events`, to a hazard.
        draws: posterior draws, as numpyro's `get_samples()` returns them: any pytree of arrays `[draw, ...]`, or a
            data frame with a row for each draw. Each replicate takes one at random.
        mean, covariance: instead, a multivariate normal. `mean` is a vector, or a dict of numbers in the order of
            `covariance`. A covariance given as a data frame is matched by its labels.
    """

    build: Callable[[Any], Any]
    source: "_Draws | _Normal"
    end: AnyArray | None

    role = "parameters"
    fixed_fields = ("source", "end")

    def __init__(self, build: Callable[[Any], Any], draws: Any = None, *, mean: Any = None, covariance: Any = None):
        if not callable(build) or isinstance(build, Step):
            raise ValueError("build must be a function from parameters to a model, as in lambda p: Simulator(fn, p).")
        if (draws is None) == (mean is None) or (mean is None) != (covariance is None):
            raise ValueError("ParameterUncertainty takes either draws, or mean= and covariance=.")
        self.build, self.end, self.refinement = build, None, 0
        self.source = _Normal(mean, covariance) if draws is None else _Draws(draws)

    def run(self, key: PRNGKeyArray, trial: Trial, index: AnyArray, simulated: set[str]) -> tuple[Columns, Failures]:
        for_parameters, for_model = jax.random.split(key)
        model = self._model(self.source.draw(for_parameters)).prepare(trial, np.inf if self.end is None else self.end)
        return refined_by(model, self.refinement).run(for_model, trial, index, simulated)

    def until(self, end: AnyArray, observed: Trial) -> Step:
        if not is_traced(self, end, observed):
            self._model(self.source.centre()).prepare(observed, end)  # Errors are clearer on concrete values.
        if not is_traced(end) and end == np.inf:
            return self
        return replaced(self, end=as_floats(end, "end"))

    def parts(self) -> list[Step]:
        return [self, *self._model(self.source.centre()).parts()]

    def describe(self) -> str:
        return f"one draw per replicate from {self.source.describe()}; values shown here are at their mean"

    def _model(self, params: Any) -> Chain:
        return chain(self.build(params))


class _Draws(Module):
    values: Any

    def __init__(self, draws: Any):
        if hasattr(draws, "columns"):
            draws = {name: np.asarray(draws[name]) for name in draws.columns}
        elif isinstance(draws, Mapping):
            draws = {name: np.asarray(x) if isinstance(x, list) else x for name, x in draws.items()}
        self.values = as_parameters(draws)
        leaves = jax.tree.leaves_with_path(eqx.filter(self.values, eqx.is_array))
        lengths = {jax.tree_util.keystr(path): len(leaf) if leaf.ndim else 0 for path, leaf in leaves}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            raise ValueError(
                f"Every array in draws needs one row per draw, but their lengths are {lengths}. "
                "Put fixed parameters in the function that builds the model."
            )
        for path, leaf in leaves:
            if not is_traced(leaf) and not np.isfinite(leaf).all():
                raise ValueError(f"draws{jax.tree_util.keystr(path)} holds a non-finite value. Remove that draw.")

    @property
    def count(self) -> int:
        return len(jax.tree.leaves(eqx.filter(self.values, eqx.is_array))[0])

    def draw(self, key: PRNGKeyArray) -> Any:
        row = jax.random.randint(key, (), 0, self.count, jnp.int32)
        return self._map(lambda leaf: jnp.asarray(leaf)[row])

    def centre(self) -> Any:
        return self._map(lambda leaf: np.mean(np.asarray(leaf), axis=0) if eqx.is_inexact_array(leaf) else leaf[0])

    def sample(self) -> Any:
        return self.values

    def describe(self) -> str:
        return f"{self.count:,} given draws"

    def _map(self, function: Callable[[AnyArray], AnyArray]) -> Any:
        return jax.tree.map(lambda leaf: function(leaf) if eqx.is_array(leaf) else leaf, self.values)


class _Normal(Module):
    names: tuple[str, ...] | None = eqx.field(static=True)
    mean: AnyArray
    sd: AnyArray
    mixing: AnyArray

    def __init__(self, mean: Any, covariance: Any):
        self.names = tuple(mean.keys()) if hasattr(mean, "keys") else None
        self.mean = as_floats(mean if self.names is None else [mean[name] for name in self.names], "mean")
        if self.mean.ndim != 1 or not (is_traced(self.mean) or np.isfinite(self.mean).all()):
            raise ValueError(f"mean must be a vector, or a dict, of finite numbers, but is {mean!r}.")
        names: Any = self.names or getattr(covariance, "columns", range(len(self.mean)))
        self.sd, self.mixing = split_covariance(covariance, names)

    def draw(self, key: PRNGKeyArray) -> Any:
        return self._named(self.mean + self.sd * correlate(self.mixing, jax.random.normal(key, self.mean.shape)))

    def centre(self) -> Any:
        return self._named(self.mean)

    def sample(self) -> Any:
        """Draws `[draw, ...]` that stand for the distribution in an average."""
        values = self.mean + self.sd * (quasi_random_normals(len(self.mean), 512) @ self.mixing.T)
        return values if self.names is None else self._named(values.T)

    def describe(self) -> str:
        return f"a normal distribution of {len(self.mean)} parameters"

    def _named(self, values: AnyArray) -> Any:
        return values if self.names is None else dict(zip(self.names, values, strict=True))
