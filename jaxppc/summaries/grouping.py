"""Any summary, by stratum."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, is_traced, namespace, to_jax
from jaxppc.core.groups import Groups
from jaxppc.core.protocols import Axis, Summary
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial


class GroupedSummary(Summary):
    """A summary that serves all strata in one pass, so that their number costs nothing."""

    @abc.abstractmethod
    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        """`[group, ...]`."""

    def __call__(self, trial: Trial) -> AnyArray:
        return self.within(trial, Groups.single(trial.n_subjects))[0]


class _FunctionSummary(Summary):
    """A user's function. It always gets JAX arrays, as it does in the replicates."""

    function: Callable[[Trial], AnyArray]

    def __call__(self, trial: Trial) -> AnyArray:
        value = self.function(trial if trial.is_traced else to_jax(trial))
        try:
            return jnp.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"A summary must return one array of numbers, not {type(value).__name__}.") from None


def as_summary(summary: Any) -> Summary:
    """A Summary, from one or from a plain function."""
    if not callable(summary) or isinstance(summary, type):
        raise ValueError(f"A summary is a function of a trial, such as KaplanMeier(times), not {summary!r}.")
    return summary if isinstance(summary, Summary) else _FunctionSummary(summary)


class _ByStrata(Summary):
    """`by`, before it has seen the design."""

    summary: Summary
    strata: Any

    def __call__(self, trial: Trial) -> AnyArray:
        return self.prepare(trial)(trial)

    def prepare(self, observed: Trial) -> Summary:
        strata = stratify(observed, self.strata)
        sizes: tuple[int, ...] = ()
        if not isinstance(self.summary, GroupedSummary):
            if is_traced(strata):
                raise ValueError(
                    "by needs concrete strata for this summary. Close over the data, or over stratify(...)."
                )
            sizes = tuple(strata.sizes.tolist())
        return Stratified(self.summary.prepare(observed), Groups.of(strata), strata.labels, strata.columns, sizes)


class Stratified(Summary):
    """A summary with the subjects of each stratum worked out."""

    summary: Summary
    groups: Groups
    labels: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)
    sizes: tuple[int, ...] = eqx.field(static=True)  # Only a summary that runs stratum by stratum depends on them.

    def __call__(self, trial: Trial) -> AnyArray:
        if isinstance(self.summary, GroupedSummary):
            return self.summary.within(trial, self.groups)
        stops = np.cumsum(self.sizes)
        values = [
            self.summary(trial.take(self.groups.subjects[stop - size : stop]))
            for stop, size in zip(stops, self.sizes, strict=True)
        ]
        if len({value.shape for value in values}) > 1:
            raise ValueError("A summary inside by must have the same shape in every stratum, whatever its size.")
        return namespace(values).stack(values)

    @property
    def reads_outcome(self) -> bool:
        return self.summary.reads_outcome

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        return self.columns

    def axes(self) -> tuple[Axis, ...]:
        return (Axis("stratum", self.labels), *self.summary.axes())


def by(summary: Any, strata: By) -> Summary:
    """The summary within each stratum, shaped `[stratum, ...]`. `strata` is anything that `stratify` takes."""
    if isinstance(summary, _ByStrata):
        raise ValueError("by cannot be nested. To cross two columns, list them: by(summary, ['arm', 'sex']).")
    return _ByStrata(as_summary(summary), strata)
