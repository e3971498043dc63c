"""The distance between a trial and a model, as a function of the model."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, exact_products, is_traced, to_jax
from jaxppc.core.parameters import Parameters
from jaxppc.core.precision import new_views
from jaxppc.core.readable import listed
from jaxppc.gradients.routes import Derivatives, require_finite
from jaxppc.hazards.targets import held_by_default

_RIDGE = 1e-3  # Added to the correlations, so that cells which repeat each other do not magnify noise.


class Misfit(abc.ABC):
    """Call it with a model for the loss D' C⁻¹ D, where D is observed minus expected and C is its covariance.

    Under the true model the loss is about the number of cells. It works under `jit`, `vmap`, `grad` and `hessian`.

    Attributes:
        cells: the label of each cell.
        observed: `[cell]`.
        covariance: `[cell, cell]`, among the replicates of the check. It stays fixed.
    """

    is_exact: bool
    size: int  # About how many values one evaluation holds at a time.

    def __init__(self, model: Any, cells: list[str], observed: np.ndarray, sample: np.ndarray, least: Any = 0.0):
        """`sample` is `[cell, replicate]`, and `least` a floor under each SD."""
        is_finite, is_bounded = np.isfinite(sample), ~np.isinf(sample).any(axis=1)
        share, sample = is_finite.mean(axis=1), np.where(is_finite, sample, 0).astype(float)
        centre = sample.mean(axis=1) / np.maximum(share, 1e-9)
        deviations = is_finite * (sample - centre[:, None]) / np.sqrt(np.maximum(is_finite.sum(1) - 1, 1))[:, None]
        variance = np.sum(deviations**2, axis=1) + least**2
        is_usable = np.isfinite(observed) & (share >= 0.5) & is_bounded
        is_constant = is_usable & (variance <= (1e-6 * centre) ** 2)
        for k in np.flatnonzero(is_constant & ~np.isclose(observed, centre))[:1]:
            raise ValueError(
                f"“{cells[k]}” is {observed[k]:g} in the trial but {centre[k]:g} in every replicate, so its misfit has "
                "no scale. Leave that summary out with summaries=, or give the model some variation there."
            )
        self._kept = np.flatnonzero(is_usable & ~is_constant)
        if not 0 < len(self._kept) <= sample.shape[1] / 4:
            raise ValueError(
                f"The covariance of {len(self._kept)} usable cells cannot come from {sample.shape[1]:,} replicates. "
                "It takes at least one cell, and four replicates for each, of the first 2,000. Choose other summaries=."
            )
        self.target, self.left_out = model, [cells[k] for k in np.flatnonzero(~is_usable)]
        self.cells, self.observed = [cells[k] for k in self._kept], observed[self._kept]
        self.covariance = deviations[self._kept] @ deviations[self._kept].T
        np.fill_diagonal(self.covariance, variance[self._kept] * (1 + _RIDGE))
        self.whitening = np.linalg.inv(np.linalg.cholesky(self.covariance))

    def __call__(self, model: Any, effects: Any = None) -> Float[Array, ""]:
        loss = to_jax(self.loss_of(self.expected(self.with_effects(model, effects))))
        if not is_traced(loss) and not np.isfinite(loss):
            raise ValueError("The loss is not finite. Run the check with this model to see which summary is undefined.")
        return loss

    def discrepancy(self, model: Any, effects: Any = None) -> Float[Array, " cell"]:
        """Observed minus expected. For a hazard, `effects` replaces those of the check."""
        return to_jax(self.observed.view() - self.expected(self.with_effects(model, effects)))

    def expected(self, target: Any) -> AnyArray:
        return self._all_cells(target)[self._kept]

    def residuals_of(self, expected: AnyArray) -> AnyArray:
        """`[..., cell]`, the discrepancies made independent, with unit variance."""
        with exact_products():
            return (self.observed.view() - expected) @ self.whitening.T

    def loss_of(self, expected: AnyArray) -> AnyArray:
        return (self.residuals_of(expected) ** 2).sum(axis=-1)

    def require_usable(self, parameters: Parameters, expected: np.ndarray, derivatives: Derivatives) -> None:
        """Raise unless the loss and its derivatives are finite."""
        for k in np.flatnonzero(~np.isfinite(expected))[:1]:
            raise ValueError(f"The loss is not finite: the model gives {expected[k]} for “{self.cells[k]}”.")
        require_finite(derivatives.values, self.cells, parameters.names)

    def table(self, expected: np.ndarray) -> pd.DataFrame:
        columns = {"observed": self.observed, "expected": expected, "discrepancy": self.observed - expected}
        z = columns["discrepancy"] / np.sqrt(np.diag(self.covariance))
        return pd.DataFrame(columns | {"z": z}, pd.Index(self.cells, name="cell"))

    def with_effects(self, model: Any, effects: Any) -> Any:
        return model

    def parameters(self, free: Any, positive: Any = ()) -> Parameters:
        return Parameters.of(new_views(self.target), free, positive, held_by_default(self.target))

    def precisely(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def cautions(self) -> list[str]:
        text = f"Undefined or infinite in the trial or in most replicates, and so left out: {listed(self.left_out)}."
        return [text] * bool(self.left_out)

    @abc.abstractmethod
    def _all_cells(self, target: Any) -> AnyArray: ...

    def predictor(self, parameters: Parameters) -> Callable[[AnyArray], AnyArray]:
        """A function from values of the parameters to the expected cells, for many calls."""
        return lambda values: self.expected(parameters.model_at(values))

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function of the parameters' values, made ready for many calls."""
        return eqx.filter_jit(function)

    @abc.abstractmethod
    def differentiator(self, parameters: Parameters) -> Callable[[Parameters], tuple[np.ndarray, Derivatives]]:
        """A function from these parameters, at any values, to the expected cells and their derivatives."""
