"""Steps that run a user's code, and check what it returns."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, as_parameters, as_tree, function_name, is_traced, per_subject, requiring_jax
from jaxppc.core.draws import subject_keys, with_any_sampler
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.layout import subjects_last
from jaxppc.core.outcome import ONSETS, has_onsets
from jaxppc.core.protocols import DROPPED_OUT, FAILED, Columns, Failures, Step
from jaxppc.core.trial import WHOLE_TRIAL, Trial

_MOST_SUBJECTS_RAISING = 200


class _UserStep(Step):
    fn: eqx.AbstractVar[Callable[..., Any]]

    failure = "the model reported a failure, or raised an error such as a failed solve"

    @abc.abstractmethod
    def _simulate(self, key: PRNGKeyArray, trial: Trial) -> Columns: ...

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        with requiring_jax():
            columns = with_any_sampler(lambda key: self._simulate(key, trial), key)
        columns = {name: subjects_last(column) for name, column in columns.items()}
        if DROPPED_OUT in columns:
            raise ValueError(
                f"The column {DROPPED_OUT!r} is reserved. Rename it, and simulate dropout with VisitDropout."
            )
        for name, column in columns.items():
            if column.shape[:1] != (trial.n_subjects,):
                raise ValueError(
                    f"{self.describe()} wrote column {name!r} with shape {column.shape}. "
                    f"Its first axis must be the {trial.n_subjects} subjects."
                )
        return columns | ({FAILED: per_subject(columns[FAILED] != 0)} if FAILED in columns else {})

    def run(self, key: PRNGKeyArray, trial: Trial, index: AnyArray, simulated: set[str]) -> tuple[Columns, Failures]:
        reads: set[str] = set()
        columns, failures = super().run(key, trial.recording(reads), index, simulated)
        # A comparison with NaN is false, so a missing covariate need not show in the result.
        for name in sorted(reads - {WHOLE_TRIAL, *columns, *simulated}):
            trial.require_covariate(name, visits=True)
            failures = {f"column {name!r} has a missing value": per_subject(trial.is_missing(name))} | failures
        return columns, failures | invalid_values(columns, trial, self.describe())

    def prepare(self, observed: Trial) -> Step:
        refuse_label_comparison(self.fn, observed.levels)
        return self

    def describe(self) -> str:
        return function_name(self.fn)

    def _as_columns(self, written: Any) -> Columns:
        if not isinstance(written, Mapping):
            raise ValueError(f"{self.describe()} must return a dict of columns, not {type(written).__name__}.")
        try:
            return {name: jnp.asarray(column) for name, column in written.items()}
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.describe()} must return an array of numbers for each column: {error}") from None


class FunctionStep(_UserStep):
    """A function of the whole trial."""

    fn: Callable[[PRNGKeyArray, Trial], Mapping[str, AnyArray]]

    def _simulate(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        return self._as_columns(self.fn(key, trial))


class Simulator(_UserStep):
    """Run `fn(params, key, subject) -> {column: value}` for every subject of every replicate.

    `subject` maps each column to that subject's value, or to their vector over visits. `params` is any pytree, such as
    a dict or an equinox model. Every value returned must be finite. To report any other failure, such as a solve with
    `throw=False`, return it as the column "failed".

    >>> import jaxppc as ppc
    >>> model = Simulator(lambda p, key, subject: {"y": p["slope"] * subject["dose"]}, {"slope": 0.5})
    >>> print(ppc.simulate(model, {"dose": [1, 3]}, {"mean": ppc.Mean("y")}, replicates=2)["mean"])
    [1. 1.]
    """

    fn: Callable[[Any, PRNGKeyArray, Trial], Mapping[str, AnyArray]]
    params: Any

    def __init__(self, fn: Callable[..., Mapping[str, AnyArray]], params: Any = None):
        if not callable(fn):
            raise ValueError(f"fn must be a function (params, key, subject), not {type(fn).__name__}.")
        self.fn, self.params = as_tree(fn), as_parameters(params)

    def _simulate(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        keys = subject_keys(key, trial.n_subjects)
        if is_traced(keys, trial, self.params):
            return self._subjects(keys, trial)
        jax.eval_shape(lambda: self._subjects(keys, trial))  # Compiling hides which columns are read.
        with contextlib.suppress(eqx.EquinoxRuntimeError):
            return _compiled_subjects(self, keys, trial)
        # diffrax raises for the whole batch, so find the subjects one by one.
        raising = np.zeros(trial.n_subjects, bool)
        for row in range(trial.n_subjects):
            try:
                _compiled_subjects(self, keys[row, None], trial.take(np.array([row])))
            except eqx.EquinoxRuntimeError:
                raising[row] = True
                if raising.sum() == _MOST_SUBJECTS_RAISING:
                    break
        return {FAILED: raising}

    def _subjects(self, keys: PRNGKeyArray, trial: Trial) -> Columns:
        return trial.map_subjects(lambda subject, key: self._as_columns(self.fn(self.params, key, subject)), keys)


_compiled_subjects = eqx.filter_jit(Simulator._subjects)


def invalid_values(columns: Columns, trial: Trial, source: str) -> Failures:
    """Values that no summary may see. A NaN would pass for a missing visit, and be left out."""
    updated = trial.with_columns(columns)
    is_outcome = all(name in updated and updated[name].ndim == 1 for name in ("time", "event"))
    failures = {}
    for name, column in columns.items():
        if name == ONSETS and has_onsets(updated):
            fault, valid = (
                "times that are negative, NaN or out of order",
                column >= jnp.pad(column[:, :-1], ((0, 0), (1, 0))),
            )
        elif is_outcome and name == "time":
            fault, valid = "a negative or NaN value", column >= 0
        elif is_outcome and name == "event":
            fault, valid = "a code other than 0 or 1", (column == 0) | (column == 1)
        elif name in trial.levels:
            labels = trial.levels[name].labels
            fault, valid = (
                f"a code that is no position in {list(labels[:20])}",
                jnp.isin(column, jnp.arange(len(labels))),
            )
        elif jnp.issubdtype(column.dtype, jnp.floating):
            fault, valid = "a non-finite value", jnp.isfinite(column)
        else:
            continue
        failures[f"{source} gave {fault} in column {name!r}"] = per_subject(~valid)
    return failures
