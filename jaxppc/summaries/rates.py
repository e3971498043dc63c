"""The share of subjects who respond, or who fall in each category."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced, namespace, per_subject, without_gradient
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.precision import call_precisely
from jaxppc.core.protocols import Axis, Failures
from jaxppc.core.sums import sum_slots
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number, require_rows
from jaxppc.summaries.measures import Mean, ValueSummary
from jaxppc.summaries.values import Values, at_visit, read, require_values, unexplained_gaps

MAX_CATEGORIES = 100
_ROUNDING = 1e-6  # A fall from 7 to 4.9 is 30%, whatever the arithmetic gives.
_NO_GRADIENT = (
    "A share of simulated subjects is a step function, so its gradient would be a silent zero. "
    "Have the model write each subject's response probability, and name it in ResponseRate(..., probability=)."
)


class ResponseRate(Mean):
    """The share of responders, shaped `[visit]`.

    Args:
        values: as in `Mean`. Without a threshold or rule they must be 0 or 1.
        at_least, at_most: a subject responds if the value is within these limits.
        rule: instead, a function of the values that is true for a response. With a list of `values` it gets one
            argument for each. Where any of them is missing, so is the response.
        probability: a column in which the model writes each subject's chance of responding. Gradients come from it.
    """

    limits: dict[str, AnyArray]
    rule: Callable[..., AnyArray] | None
    probability: str | None = eqx.field(static=True)

    def __init__(
        self,
        values: Values | Sequence[Values],
        *,
        at_least: ArrayLike | None = None,
        at_most: ArrayLike | None = None,
        rule: Callable[..., AnyArray] | None = None,
        probability: str | None = None,
        visit: Any = None,
    ):
        self.values = tuple(map(require_values, values if isinstance(values, list | tuple) else [values]))
        limits = {"at_least": at_least, "at_most": at_most}
        self.limits = {name: number(limit, name) for name, limit in limits.items() if limit is not None}
        self.rule, self.probability, self.visit = rule, probability, visit
        if (rule is not None and (self.limits or not callable(rule))) or (rule is None and len(self.values) != 1):
            raise ValueError("ResponseRate takes one set of values with at_least or at_most, or a function as rule.")

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        values = [self._held(read(source, trial), trial) for source in self.values]
        responds = self._within_limits(values[0]) if self.rule is None else self._by_rule(values)
        xp = namespace(responds, values)
        missing: AnyArray = False
        for value in values:
            # A rule over several visits, such as a sustained response, needs them all.
            gaps = xp.isnan(value).any(axis=1) if value.ndim > responds.ndim else xp.isnan(value)
            missing = missing | (gaps[:, None] if gaps.ndim < responds.ndim else gaps)
        imputed = 0.0 if trial.design.missing_rule == "non-responder" else np.nan
        return (at_visit(xp.where(missing, imputed, self._with_gradient(responds, trial)), trial, self.visit),)

    def _has_probability(self, trial: Trial) -> bool:
        """A response that is carried forward does not have the chance of the visit that it stands for."""
        return self.probability is not None and trial.design.missing_rule != "locf"

    def _held(self, values: AnyArray, trial: Trial) -> AnyArray:
        if not self._has_probability(trial) or not is_traced(values):
            return without_gradient(values, _NO_GRADIENT)
        return lax.stop_gradient(values)

    def _with_gradient(self, responds: AnyArray, trial: Trial) -> AnyArray:
        """The responses as they are, with the gradient of their expected value."""
        if self.probability is None or not self._has_probability(trial) or not is_traced(responds):
            return responds.astype(float)
        chance = read(self.probability, trial)
        if chance.shape != responds.shape:
            raise ValueError(f"probability has shape {chance.shape}, but the responses have shape {responds.shape}.")
        chance = jnp.nan_to_num(chance)
        return responds + (chance - lax.stop_gradient(chance))

    def failures(self, replicate: Trial) -> Failures:
        failures = {key: x for values in self.values for key, x in unexplained_gaps(values, replicate).items()}
        if self.limits or self.rule is not None:
            return failures
        values = read(self.values[0], replicate)
        bad = per_subject(~_is_flag(values))
        return failures | {
            "a response is not 0 or 1 (draw it from its probability, or give ResponseRate a threshold)": bad
        }

    def _within_limits(self, values: AnyArray) -> AnyArray:
        if not self.limits:
            remedy = "Code a response as 1 and none as 0, or give ResponseRate a threshold or a rule."
            require_rows(_is_flag(values), values, f"The response {self.values[0]!r}", "is not 0 or 1", remedy)
            return values == 1
        low, high = self.limits.get("at_least", -np.inf), self.limits.get("at_most", np.inf)
        return (values >= low - _ROUNDING * abs(low)) & (values <= high + _ROUNDING * abs(high))

    def _by_rule(self, values: list[AnyArray]) -> AnyArray:
        assert self.rule is not None
        widest = max(values, key=np.ndim)
        # A change of -29.999999 percent is -30, in either precision.
        snapped = (namespace(x).where(abs(x - x.round()) <= 10 * _ROUNDING * abs(x), x.round(), x) for x in values)
        responds = call_precisely(self.rule, *(align(x, widest) for x in snapped))
        if responds.dtype != bool or responds.shape not in [values[0].shape[:1], *(value.shape for value in values)]:
            raise ValueError(
                "rule must give true or false for each subject, or for each subject and visit, "
                f"but gives {responds.dtype} with shape {responds.shape}."
            )
        return responds


class CategoryShares(ValueSummary):
    """The share of subjects in each category of a column, shaped `[category, visit]`.

    `categories` are by default the column's labels, or else the values observed. Subjects in any other category still
    count in the total. A model gives a labelled category as its position among the labels.
    """

    categories: tuple[Any, ...] | None = eqx.field(static=True)
    codes: AnyArray | None

    def __init__(self, column: str, categories: Sequence[Any] | None = None, *, visit: Any = None, _codes: Any = None):
        if not isinstance(column, str):
            raise ValueError(f"CategoryShares takes the name of a column, not {column!r}.")
        super().__init__(column, visit=visit)
        self.categories, self.codes = None if categories is None else tuple(categories), _codes

    def bind(self, observed: Trial, groups: Groups) -> "CategoryShares":
        name, categories = self.values, self.categories
        if name in observed.levels:
            categories = categories or observed.levels[name].labels
            codes = [observed.code(name, label) for label in categories]
        elif categories is None and (name not in observed or is_traced(observed[name])):
            raise ValueError(f"There are no observed values of {name!r} to take categories from. Pass categories=.")
        else:
            categories = categories or tuple(np.unique(observed.floats(name)[~observed.is_missing(name)]).tolist())
            codes = list(categories)
        if len(codes) > MAX_CATEGORIES:
            raise ValueError(f"Column {name!r} has over {MAX_CATEGORIES} categories. For a measurement, use Quantiles.")
        return CategoryShares(name, categories, visit=self.visit, _codes=as_floats(codes, "categories"))

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return (at_visit(without_gradient(trial.floats(self.values), _NO_GRADIENT), trial, self.visit),)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        values: AnyArray = take_rows(columns[0], groups.subjects)
        assert self.codes is not None
        counts = namespace(values).stack([sum_slots(values == code, groups) for code in self.codes], axis=1)
        return divide(counts, sum_slots(values == values, groups)[:, None])

    def own_axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("category", self.categories or ()),)


def _is_flag(values: AnyArray) -> AnyArray:
    return (values == 0) | (values == 1) | (values != values)
