"""Any summary, by stratum."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from jaxppc.core.arrays import AnyArray, is_traced, namespace, to_jax
from jaxppc.core.groups import Groups
from jaxppc.core.protocols import Axis, Summary, Unfinished
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial


class GroupedSummary(Summary):
    """A summary that serves all strata in one pass, so that their number costs nothing."""

    @abc.abstractmethod
    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        """What the summary needs of each subject."""

    @abc.abstractmethod
    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        """`[group, ...]`, in NumPy or JAX. Trailing axes of the columns, one for many replicates, stay as they are."""

    @abc.abstractmethod
    def prefers_host(self, n_subjects: int) -> bool:
        """Whether a CPU runs `evaluate` faster in NumPy than compiled."""

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        """`[group, ...]` for one trial."""
        return self.evaluate(self.columns(trial), groups)

    def __call__(self, trial: Trial) -> AnyArray:
        return self.within(trial, Groups.single(trial.n_subjects))[0]

    def prepare(self, observed: Trial) -> Summary:
        return InGroups(self, Groups.single(observed.n_subjects), None, ())


class InGroups(Summary):
    """A `GroupedSummary` with its groups worked out. Without labels there is one group, and no axis for it."""

    summary: GroupedSummary
    groups: Groups
    labels: tuple[str, ...] | None = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, trial: Trial) -> AnyArray:
        return self._shaped(self.summary.within(trial, self.groups))

    def begin(self, trial: Trial) -> AnyArray | Unfinished:
        return Unfinished(self.summary.columns(trial)) if self.summary.prefers_host(trial.n_subjects) else self(trial)

    def finish(self, columns: tuple[AnyArray, ...]) -> AnyArray:
        return self._shaped(self.summary.evaluate(columns, self.groups))

    @property
    def reads_outcome(self) -> bool:
        return self.summary.reads_outcome

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        return self.columns

    def axes(self) -> tuple[Axis, ...]:
        return (() if self.labels is None else (Axis("stratum", self.labels),)) + self.summary.axes()

    def _shaped(self, values: AnyArray) -> AnyArray:
        return values[0] if self.labels is None else values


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
        groups = Groups.of(strata)
        if isinstance(self.summary, GroupedSummary):
            return InGroups(self.summary, groups, strata.labels, strata.columns)
        if is_traced(strata):
            raise ValueError("by needs concrete strata for this summary. Close over the data, or over stratify(...).")
        members = tuple(groups.subjects[slots] for slots in groups.slices())
        return _EachStratum(self.summary, members, strata.labels, strata.columns)


class _EachStratum(Summary):
    """Any other summary, applied to one stratum after another."""

    summary: Summary
    members: tuple[AnyArray, ...]
    labels: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, trial: Trial) -> AnyArray:
        values = [self.summary(trial.take(rows)) for rows in self.members]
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
