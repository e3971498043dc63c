"""What a summary is taken of: a column, its change from baseline, or any function of the trial."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced, namespace, per_subject
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.module import Module
from jaxppc.core.protocols import Axis, Failures
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows
from jaxppc.summaries.grouping import call_on_jax

Values: TypeAlias = str | Callable[[Trial], AnyArray]


class Change(Module):
    """`[subject, visit]`, each value minus its baseline: the first visit, or the column named `baseline`."""

    column: str = eqx.field(static=True)
    baseline: str | None = eqx.field(static=True, default=None)

    def __call__(self, trial: Trial) -> AnyArray:
        values, baseline = self._with_baseline(trial)
        return values - baseline

    def _with_baseline(self, trial: Trial) -> tuple[AnyArray, AnyArray]:
        values = read(self.column, trial)
        if self.baseline is not None:
            return values, align(read(self.baseline, trial), values)
        if values.ndim < 2:
            raise ValueError(f"Column {self.column!r} has no visits. Name the column of its baseline with baseline=.")
        return values, values[:, :1]


class PercentChange(Change):
    """`[subject, visit]`, `Change` as a percentage of the baseline. It is missing where the baseline is zero."""

    def __call__(self, trial: Trial) -> AnyArray:
        values, baseline = self._with_baseline(trial)
        xp = namespace(values, baseline)
        known = ~xp.isnan(values) & ~xp.isnan(baseline)  # Masking first keeps NaN out of gradients.
        return divide(100 * xp.where(known, values - baseline, 0), xp.where(known, baseline, 0))


def require_values(values: Any) -> Values:
    if not (isinstance(values, str) or callable(values)) or isinstance(values, type):
        raise ValueError(f"A summary takes a column name, Change(column) or a function of the trial, not {values!r}.")
    return values


def read(values: Values, trial: Trial) -> AnyArray:
    """`[subject]` or `[subject, visit]` floats, NaN where missing."""
    if isinstance(values, Change):
        return values(trial)
    if isinstance(values, str):
        name, array = f"Column {values!r}", trial.numbers(values)
    else:
        refuse_label_comparison(values, trial.levels)
        name, array = "The function of the trial", _from_function(values, trial)
    if array.ndim not in (1, 2) or len(array) != trial.n_subjects:
        raise ValueError(f"{name} must give values shaped [subject] or [subject, visit], not {array.shape}.")
    array = as_floats(array, name)
    if not is_traced(array):
        require_rows(~np.isinf(array), array, name, "has an infinite value", "Correct it, or make it NaN if missing.")
    return array


def _from_function(function: Callable[[Trial], AnyArray], trial: Trial) -> AnyArray:
    values, inputs = call_on_jax(function, trial)
    if values.dtype == bool:  # A comparison with NaN is false, and would pass for a non-response.
        for name in (name for name in inputs if trial[name].shape == values.shape):
            values = namespace(values).where(trial.is_missing(name), np.nan, values)
    return values


def unexplained_gaps(values: Values, replicate: Trial) -> Failures:
    """Subjects for whom a function gives an infinity, or a NaN that no missing value explains."""
    if isinstance(values, str | Change):
        return {}
    array, inputs = call_on_jax(values, replicate)
    gaps = per_subject(jnp.isnan(array))
    for name in inputs:
        gaps &= ~per_subject(replicate.is_missing(name))
    reason = "a summary's function gave a non-finite value, as the log of a simulated value below zero does"
    return {reason: gaps | per_subject(jnp.isinf(array))}


def visit_axis(trial: Trial, n_visits: int) -> Axis:
    """The trial's visits, or positions if the values have some other number of them."""
    design = trial.design
    return (
        Axis(design.visit, design.visits, True)
        if len(design.visits) == n_visits
        else Axis("visit", tuple(range(n_visits)), True)
    )


def at_visit(values: AnyArray, trial: Trial, visit: Any) -> AnyArray:
    """The values at one visit, given by its label; at all, for `None`."""
    if visit is None:
        return values
    labels = visit_axis(trial, values.shape[1]).labels if values.ndim == 2 else ()
    if visit not in labels:
        raise ValueError(f"visit must be one of {list(labels)}, the visits of these values, but is {visit!r}.")
    return values[:, labels.index(visit)]
