"""Missing outcomes: where a replicate has them, and the rule by which both sides are analysed."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, as_parameters, as_tree, function_name, namespace
from jaxppc.core.draws import uniform
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.outcome import just_after
from jaxppc.core.protocols import DROPPED_OUT, FAILED, Columns, Step
from jaxppc.core.trial import Trial

MissingRule: TypeAlias = Literal["observed", "non-responder", "locf"]
RULES = {
    "observed": "observed cases",
    "non-responder": "non-responder imputation in response rates; observed cases in other summaries",
    "locf": "last observation carried forward",
}


class VisitDropout(Step):
    """Simulate dropout, in place of the observed dropout.

    `fn(params, subject)` gives, as `[visit]`, the chance that a subject still in the trial leaves after it. It may
    depend on the outcomes simulated so far. Subjects also skip single visits, at the rate seen in the observed trial.
    """

    fn: Callable[[Any, Trial], AnyArray]
    params: Any

    role = "dropout"
    failure = "the chance of dropout is not between 0 and 1"

    def __init__(self, fn: Callable[[Any, Trial], AnyArray], params: Any = None):
        if not callable(fn):
            raise ValueError(f"fn must be a function (params, subject) that gives probabilities, but is {fn!r}.")
        self.fn, self.params = as_tree(fn), as_parameters(params)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        chances = trial.map_subjects(lambda subject: jnp.atleast_1d(self.fn(self.params, subject)))
        visits = len(trial.design.visits) or chances.shape[1]
        if chances.shape[1:] not in ((1,), (visits,)) or visits < 2:
            raise ValueError(
                f"VisitDropout needs one probability per visit, or a single one and a trial from as_trial with visits, "
                f"but fn gives shape {chances.shape[1:]}."
            )
        stays = jnp.cumprod(1 - jnp.broadcast_to(chances, (trial.n_subjects, visits))[:, :-1], axis=1)
        has_left = jnp.pad(uniform(key, trial.n_subjects)[:, None] > stays, ((0, 0), (1, 0)))
        return {DROPPED_OUT: has_left, FAILED: ~jnp.all((chances >= 0) & (chances <= 1), axis=1)}

    def prepare(self, observed: Trial) -> Step:
        refuse_label_comparison(self.fn, observed.levels)
        return self

    def describe(self) -> str:
        return f"dropout simulated by {function_name(self.fn)}"


class EndVisits(Step):
    """End each subject's visits at their simulated event or censoring. A visit at that very time still takes place.

    It blanks the simulated columns `[subject, visit]`.
    """

    role = "dropout"

    @property
    def updates(self) -> tuple[str, ...]:
        return ("time",)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        if not trial.design.visits:
            raise ValueError("EndVisits needs the times of the visits. Build the trial with as_trial(data, id, visit).")
        return {DROPPED_OUT: trial.numbers(trial.design.visit) > just_after(trial["time"])[:, None]}

    def describe(self) -> str:
        return "visits end at the simulated event or censoring"


def _skip_chances(missing: AnyArray) -> AnyArray:
    """`[visit]`, the share of missing values among the subjects who were seen later, and so had not dropped out."""
    seen = (~missing).astype(int)
    returns = seen[:, ::-1].cumsum(axis=1)[:, ::-1] > seen
    skipped, returning = (missing & returns).sum(axis=0), returns.sum(axis=0)
    is_measured = seen.any(axis=0)
    # At the last visit a skip looks like dropout, so it gets the rate of the others after baseline.
    pooled = (skipped * is_measured)[1:].sum() / jnp.maximum((returning * is_measured)[1:].sum(), 1)
    return jnp.where(is_measured, jnp.where(returning > 0, skipped / jnp.maximum(returning, 1), pooled), 1)


def with_missing(key: PRNGKeyArray, columns: Columns, observed: Trial, incomplete: tuple[str, ...]) -> Columns:
    """Simulated columns, blank where the observed ones are, or after simulated dropout."""
    columns = dict(columns)
    dropped_out = columns.pop(DROPPED_OUT, None)
    if dropped_out is not None and not any(column.shape == dropped_out.shape for column in columns.values()):
        raise ValueError(
            f"Dropout is simulated with shape {dropped_out.shape}, but no simulated column has that shape."
        )
    for name, column in columns.items():
        missing = observed.is_missing(name) if name in incomplete else None
        if dropped_out is not None and column.shape == dropped_out.shape:
            draws = uniform(jax.random.fold_in(key, 0), column.size).reshape(column.shape)
            skipped = False if missing is None or column.ndim != 2 else draws <= _skip_chances(missing)
            missing = (dropped_out != 0) | skipped
        if missing is not None:
            columns[name] = jnp.where(missing, -1 if name in observed.levels else jnp.nan, column)
    return columns


def under_rule(trial: Trial, rule: MissingRule) -> Trial:
    """The trial, marked with the rule by which it is to be analysed."""
    if rule not in RULES:
        raise ValueError(f"missing must be one of {list(RULES)}, but is {rule!r}.")
    if rule == "locf" and all(column.ndim == 1 for column in trial.values()):
        raise ValueError("missing='locf' needs repeated measures. For long-format data, use as_trial(data, id, visit).")
    return trial.with_design(missing_rule=rule)


def analysed(trial: Trial) -> Trial:
    """The trial as its summaries see it."""
    if trial.design.missing_rule != "locf":
        return trial
    return trial.with_columns({name: _carried_forward(trial, name) for name in trial if trial[name].ndim > 1})


def _carried_forward(trial: Trial, name: str) -> AnyArray:
    column = trial[name]
    xp = namespace(column)
    visit = np.arange(column.shape[1]).reshape(-1, *[1] * (column.ndim - 2))
    last_seen = xp.maximum.accumulate(xp.where(trial.is_missing(name), 0, visit), axis=1)
    return xp.take_along_axis(column, last_seen, axis=1)
