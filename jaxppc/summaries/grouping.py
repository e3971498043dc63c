"""Any summary, by stratum."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, is_traced, namespace, requiring_jax
from jaxppc.core.groups import Groups
from jaxppc.core.labels import refuse_label_comparison
from jaxppc.core.module import Module
from jaxppc.core.precision import call_precisely
from jaxppc.core.protocols import Axis, Summary, Unfinished
from jaxppc.core.strata import By, Strata, stratify
from jaxppc.core.trial import WHOLE_TRIAL, Trial


class Divisible(Summary):
    """A summary that knows how to serve strata."""

    @abc.abstractmethod
    def divide(self, observed: Trial, strata: Strata) -> Summary:
        """The prepared summary, with a first axis for the strata."""


class GroupedSummary(Divisible):
    """A summary that serves all strata in one pass, so that their number costs nothing."""

    @abc.abstractmethod
    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        """What the summary needs of each subject."""

    @abc.abstractmethod
    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        """`[group, ...]`, in NumPy or JAX. A last axis of the columns, for many replicates, stays as it is."""

    def for_host(self, trial: Trial, groups: Groups) -> tuple[AnyArray, ...] | None:
        """The columns for `on_host`, if a CPU is faster that way than with `evaluate` compiled."""
        return self.columns(trial)

    def on_host(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return self.evaluate(columns, groups)

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        """`[group, ...]` for one trial."""
        return self.evaluate(self.columns(trial), groups)

    def bind(self, observed: Trial, groups: Groups) -> "GroupedSummary":
        """Validate the observed columns, and settle whatever depends on them."""
        return self

    def sizes_within(self, observed: Trial, groups: Groups) -> AnyArray:
        return groups.sizes

    def __call__(self, trial: Trial) -> AnyArray:
        return self.prepare(trial)(trial)

    def prepare(self, observed: Trial) -> Summary:
        groups = Groups.single(observed.n_subjects)
        return InGroups(self.bind(observed, groups), None, (), groups)

    def divide(self, observed: Trial, strata: Strata) -> Summary:
        groups = Groups.of(strata)
        return InGroups(self.bind(observed, groups), strata.labels, strata.columns, groups)


class _Stratified(Summary):
    """A summary with its strata worked out. Without labels there is one, and no axis for it."""

    summary: Any
    labels: tuple[str, ...] | None = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)

    @property
    def statistic(self) -> Summary:
        return self.summary.statistic

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        return self.columns

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (() if self.labels is None else (Axis("stratum", self.labels),)) + self.summary.axes(observed)


class InGroups(_Stratified):
    """A `GroupedSummary` in its groups."""

    groups: Groups

    def __call__(self, trial: Trial) -> AnyArray:
        return self._shaped(self.summary.within(trial, self.groups))

    def begin(self, trial: Trial) -> AnyArray | Unfinished:
        return self(trial) if (columns := self.summary.for_host(trial, self.groups)) is None else Unfinished(columns)

    def finish(self, columns: tuple[AnyArray, ...]) -> AnyArray:
        return self._shaped(self.summary.on_host(columns, self.groups))

    def sizes(self, observed: Trial) -> AnyArray:
        sizes = self.summary.sizes_within(observed, self.groups)
        for empty in np.flatnonzero(~sizes.reshape(len(sizes), -1).any(axis=1))[:1]:
            where = "the trial" if self.labels is None else f"the subgroup '{self.labels[empty]}'"
            raise ValueError(
                f"{type(self.summary).__name__} has no observed value in {where}, so it is empty. "
                "Check the column and the visit, or merge or leave out the subgroup."
            )
        return self._shaped(sizes)

    def _shaped(self, values: AnyArray) -> AnyArray:
        return values[0] if self.labels is None else values


class FunctionSummary(Divisible):
    """A user's function."""

    function: Callable[[Trial], AnyArray]

    def __call__(self, trial: Trial) -> AnyArray:
        return call_on_jax(self.function, trial)[0].astype(float)

    def prepare(self, observed: Trial) -> Summary:
        refuse_label_comparison(self.function, observed.levels)
        return self

    def divide(self, observed: Trial, strata: Strata) -> Summary:
        if is_traced(strata):
            raise ValueError("by needs concrete strata for this summary. Close over the data, or over stratify(...).")
        groups = Groups.of(strata)
        members = tuple(groups.subjects[slots] for slots in groups.slices())
        return _EachStratum(self.prepare(observed), strata.labels, strata.columns, members)


class _EachStratum(_Stratified):
    """A function, applied to one stratum after another."""

    members: tuple[AnyArray, ...]

    def __call__(self, trial: Trial) -> AnyArray:
        values = [self.summary(trial.take(rows)) for rows in self.members]
        if len({value.shape for value in values}) > 1:
            raise ValueError("A summary inside by must have the same shape in every stratum, whatever its size.")
        return namespace(values).stack(values)

    def sizes(self, observed: Trial) -> AnyArray:
        values, inputs = call_on_jax(self.summary.function, observed.take(self.members[0]))
        missing = [observed.is_missing(name) for name in inputs]
        by_visit = [gaps for gaps in missing if gaps.ndim > 1 and gaps.shape[1:] == values.shape]
        # Count the subjects at each visit if the function gives a value for each, and else those with any value.
        gaps = by_visit or [x.reshape(len(x), -1).all(axis=1) for x in missing] or [np.zeros(observed.n_subjects, bool)]
        return np.array([np.sum(~np.any(gaps, axis=0)[rows], axis=0) for rows in self.members])


class _ByStrata(Summary):
    """`by`, before it has seen the design."""

    summary: Divisible
    strata: Any

    def __call__(self, trial: Trial) -> AnyArray:
        return self.prepare(trial)(trial)

    def prepare(self, observed: Trial) -> Summary:
        return self.summary.divide(observed, stratify(observed, self.strata))


def call_on_jax(function: Callable[[Trial], Any], trial: Trial) -> tuple[AnyArray, list[str]]:
    """A user's function, and the columns that it read. It always gets JAX arrays, as it does in the replicates."""
    with requiring_jax():
        value, reads = call_precisely(_Recorded(function), trial.with_columns({}))
    for name in reads:
        trial.note_read(name)
    return value, [name for name in trial if name in reads or WHOLE_TRIAL in reads]


class _Recorded(Module):
    function: Callable[[Trial], Any]

    def __call__(self, trial: Trial) -> tuple[AnyArray, frozenset[str]]:
        reads: set[str] = set()
        value = self.function(trial.recording(reads))
        try:
            return jnp.asarray(value), frozenset(reads)
        except (TypeError, ValueError):
            kind = type(value).__name__
            raise ValueError(f"A function of a trial must return one array of numbers, not {kind}.") from None


def as_summary(summary: Any) -> Summary:
    """A Summary, from one or from a plain function."""
    if not callable(summary) or isinstance(summary, type):
        raise ValueError(f"A summary is a function of a trial, such as KaplanMeier(times), not {summary!r}.")
    return summary if isinstance(summary, Summary) else FunctionSummary(summary)


def as_divisible(summary: Any) -> Divisible:
    """A summary that is not yet divided into strata."""
    summary = as_summary(summary)
    if not isinstance(summary, Divisible):
        raise ValueError("by cannot be nested, and goes outermost. To cross two columns: by(summary, ['arm', 'sex']).")
    return summary


def by(summary: Any, strata: By) -> Summary:
    """The summary within each stratum, shaped `[stratum, ...]`. `strata` is anything that `stratify` takes."""
    return _ByStrata(as_divisible(summary), strata)
