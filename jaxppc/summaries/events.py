"""Summaries of the columns "time" and "event"."""

import abc
import functools
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced, namespace, without_gradient
from jaxppc.core.causes import cause_labels, with_causes
from jaxppc.core.groups import Groups
from jaxppc.core.histories import history_at
from jaxppc.core.layout import materialised
from jaxppc.core.module import replaced
from jaxppc.core.ordering import lanes_last, sort_within, sum_within
from jaxppc.core.outcome import CAUSE, ONSETS, just_after, just_before, open_at_zero, require_single
from jaxppc.core.platform import COMPILER_OPTIONS, platform
from jaxppc.core.precision import float64, new_views
from jaxppc.core.protocols import LARGE_TRIAL, Axis, Failures
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count, interval_edges, probability_points, require_rows, time_points
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.cox import covariate_names
from jaxppc.estimators.table import LifeTable, sort_keys
from jaxppc.summaries.grouping import GroupedSummary

_MOST_UNROLLED = 24
_DEEPEST_NETWORK = 8  # Up to 256 subjects in a group, a sorting network beats the trip to the host.


class OutcomeSummary(GroupedSummary):
    """A summary of the right-censored outcome."""

    reads_outcome = True

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return self.guarded(trial.numbers("time")), trial.numbers("event") != 0

    def guarded(self, times: AnyArray) -> AnyArray:
        return without_gradient(
            times,
            f"{type(self).__name__} of simulated times is a step function, so its gradient would be a silent zero. "
            "Differentiate risk, risk_discrepancy or expected_counts instead, which are exact.",
        )

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        return _evaluate(self.columns(trial), (self, groups))


class TableSummary(OutcomeSummary):
    """A summary that is read off a life table. It respects the trial's delayed entry."""

    ipcw: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)
    basis: Basis = eqx.field(default=Basis(), kw_only=True)

    def bind(self, observed: Trial, groups: Groups) -> "TableSummary":
        require_single(observed, type(self).__name__)
        return replaced(self, basis=Basis.of(observed, groups, self.ipcw, self.count_causes(observed)))

    def count_causes(self, observed: Trial) -> int:
        """How many causes it tells apart."""
        return 1

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        return super().columns(trial)[0], self.basis.events(trial)

    @abc.abstractmethod
    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        """`[group, ...]`. `totals` are the sums of any further columns."""

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        time, event, *others = columns
        return self.read(self.basis.table(time, event, groups), *(sum_within(x, groups) for x in others))

    def for_host(self, trial: Trial, groups: Groups) -> tuple[AnyArray, ...] | None:
        if groups.depth <= _DEEPEST_NETWORK and trial.n_subjects < LARGE_TRIAL and not self.ipcw:
            return None
        time, event, *others = columns = self.columns(trial)
        return columns if self.ipcw else (sort_keys(time.astype(float), event, self.basis.causes), *others)

    def on_host(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        """NumPy sorts faster than any compiled code, and compiled code then reads the table faster than NumPy."""
        if self.ipcw:
            return self.evaluate(columns, groups)
        keys, totals = sort_within(columns[0], groups), [sum_within(x, groups) for x in columns[1:]]
        with jax.enable_x64(keys.dtype == np.uint64), jax.default_device(jax.local_devices(backend="cpu")[0]):
            return np.asarray(_read_sorted(self, groups, keys.T, totals))


@functools.partial(jax.jit, compiler_options=COMPILER_OPTIONS)
def _read_sorted(summary: TableSummary, groups: Groups, keys: AnyArray, totals: list[AnyArray]) -> AnyArray:
    table = LifeTable.of_keys(materialised(keys.T), groups, summary.basis.causes, summary.basis.entries)
    return summary.read(table, *totals)


@lanes_last
def _evaluate(columns: tuple[AnyArray, ...], shared: tuple[OutcomeSummary, Groups]) -> AnyArray:
    summary, groups = shared
    return summary.evaluate(columns, groups)


class KaplanMeier(TableSummary):
    """The Kaplan-Meier estimate of survival at each time, shaped `[time]`. NaN past the last follow-up.

    `ipcw` lists columns on which censoring depends: each event is then weighted by the inverse of its chance of being
    seen. With competing causes, this is the chance of no event of any cause.
    """

    times: AnyArray

    def __init__(self, times: Any, *, ipcw: Any = None):
        self.times, self.ipcw = time_points(times, "times"), covariate_names(ipcw, "ipcw")

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        return table.xp.exp(table.log_survival_at(self.times, table.departed(self.times)))

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


class CumulativeIncidence(TableSummary):
    """The Aalen-Johansen estimate of each cause's risk, shaped `[cause, time]`. `ipcw` is as in `KaplanMeier`.

    The causes are those of the model's `Events`. If other steps write the column "cause", state their number.
    """

    times: AnyArray
    causes: int | None = eqx.field(static=True)

    def __init__(self, times: Any, causes: int | None = None, *, ipcw: Any = None):
        self.times, self.ipcw = time_points(times, "times"), covariate_names(ipcw, "ipcw")
        self.causes = None if causes is None else len(cause_labels(range(1, count(causes, "causes") + 1)))

    def count_causes(self, observed: Trial) -> int:
        if not (labels := self._labels(observed)):
            raise ValueError("CumulativeIncidence needs Events with a dict of hazards, or their number as causes=.")
        if CAUSE in observed and not is_traced(observed[CAUSE]):
            with_causes(observed, CAUSE, tuple(range(1, len(labels) + 1)))
        return len(labels)

    def failures(self, replicate: Trial) -> Failures:
        event = self.basis.events(replicate)
        is_unknown = (replicate["event"] != 0) & ((event < 1) | (event > self.basis.causes))
        return {f"an event has a cause other than 1 to {self.basis.causes}": is_unknown}

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        return table.incidence_at(self.times, table.departed(self.times))

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return Axis("cause", self._labels(observed)), time_axis(self.times)

    def _labels(self, observed: Trial) -> tuple[Any, ...]:
        return observed.design.causes or tuple(range(1, (self.causes or 0) + 1))


class EventQuantiles(TableSummary):
    """Kaplan-Meier quantiles of the event time, shaped `[probability]`. One that is not reached is inf."""

    probabilities: AnyArray

    def __init__(self, probabilities: Any = 0.5):
        self.probabilities = probability_points(probabilities)

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        return table.quantiles(self.probabilities)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("probability", tuple(self.probabilities.tolist())),)


class _Counts(OutcomeSummary):
    def for_host(self, trial: Trial, groups: Groups) -> None:
        return None

    def within(self, trial: Trial, groups: Groups) -> AnyArray:
        return self.evaluate(self.columns(trial), groups)

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        """The times `[event, subject]` of events, and inf for none."""
        time, event = super().columns(trial)
        if ONSETS in trial:
            return (self.guarded(trial[ONSETS]).swapaxes(0, 1),)
        return (namespace(time, event).where(event, time, np.inf)[None],)


class CumulativeCounts(_Counts):
    """The number of events, repeated ones too, up to and including each time, shaped `[time]`."""

    times: AnyArray

    def __init__(self, times: Any):
        self.times = time_points(times, "times")

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        return _events_by(columns, groups, self.times).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


class IntervalCounts(_Counts):
    """The number of events in each interval (a, b], shaped `[interval]`. An event at time 0 counts in the first."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = interval_edges(edges)

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        counts = _events_by(columns, groups, open_at_zero(self.edges))
        return (counts[:, 1:] - counts[:, :-1]).astype(float)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (interval_axis(self.edges),)


class HazardRates(TableSummary):
    """Events over time at risk in each interval (a, b], shaped `[interval]` and labelled by its midpoint."""

    edges: AnyArray

    def __init__(self, edges: Any):
        self.edges = time_points(interval_edges(edges), "edges", finite=True)

    def read(self, table: LifeTable, *totals: AnyArray) -> AnyArray:
        return table.rates(self.edges)

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (Axis("time", tuple(((self.edges[:-1] + self.edges[1:]) / 2).tolist())),)


class MeanAtRisk(OutcomeSummary):
    """The mean of a covariate, or of a history's current value, among those at risk at each time; shaped `[time]`.

    Events remove the subjects at highest risk, so it drifts by an amount that shows the covariate's true effect.
    """

    column: str = eqx.field(static=True)
    times: AnyArray

    def __init__(self, column: str, times: Any):
        self.column, self.times = column, time_points(times, "times", finite=True)

    def for_host(self, trial: Trial, groups: Groups) -> tuple[AnyArray, ...] | None:
        return self.columns(trial) if trial.n_subjects >= LARGE_TRIAL else None

    def columns(self, trial: Trial) -> tuple[AnyArray, ...]:
        time, _ = super().columns(trial)
        if any(history.column == self.column for history in trial.design.histories):
            with float64(not trial.is_traced):
                subjects, times = new_views((trial, self.times))
                values = as_floats(
                    subjects.map_subjects(lambda subject: history_at(subject, self.column, times)), "history"
                )
            remedy = "State how it goes on, with extend= in with_history."
            require_rows(values == values, values, f"History {self.column!r}", "ends too early", remedy)
        else:
            values = trial.finite_numbers(self.column)[:, None]
        return time, values, np.full(trial.n_subjects, -1.0) if trial.entry is None else trial.entry

    def evaluate(self, columns: tuple[AnyArray, ...], groups: Groups) -> AnyArray:
        time, values, entry = columns
        at = align(just_before(self.times)[None], values)
        at_risk = (time[:, None] >= at) & (entry[:, None] < at)
        return divide(sum_within(at_risk * values, groups), sum_within(at_risk, groups))

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return (time_axis(self.times),)


def time_axis(times: np.ndarray, name: str = "time") -> Axis:
    return Axis(name, tuple(times.tolist()))


def interval_axis(edges: np.ndarray) -> Axis:
    return Axis("interval", tuple(f"({a:g}, {b:g}]" for a, b in pairwise(edges.tolist())))


def _events_by(columns: tuple[AnyArray, ...], groups: Groups, times: AnyArray) -> AnyArray:
    onsets, xp = columns[0], namespace(columns, groups, times)
    limits, n = xp.minimum(just_after(times), np.finfo(np.float32).max), onsets.shape[1]

    def count_to(limit: AnyArray) -> AnyArray:
        return sum_within((onsets <= limit).sum(axis=0, dtype=np.int32), groups)

    if xp is np:
        return np.stack([count_to(x) for x in limits], axis=1)
    if platform() != "cpu" or len(onsets) > 1 or len(times) > _MOST_UNROLLED:
        # One time after another, so that memory does not grow with their number. A GPU fuses the unrolled ones.
        return lax.scan(lambda _, x: (None, count_to(x)), None, limits, unroll=1 if platform() == "cpu" else 8)[1].T
    # Each subject adds one to a single bin, however many times and strata there are.
    bins = groups.last_of(n) * (len(times) + 1) + sum((onsets[0] > limit).astype(np.int32) for limit in limits)
    counts = jnp.zeros(len(groups.sizes) * (len(times) + 1), np.int32)
    counts = counts.at[materialised(bins)].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    counts = counts.reshape(len(groups.sizes), -1).cumsum(axis=1)[:, (limits[:, None] > limits).sum(axis=1)]
    return counts.at[0].set(counts.sum(axis=0)) if len(groups.group) > n else counts
