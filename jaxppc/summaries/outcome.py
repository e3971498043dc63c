"""What summaries of event data share, and where a CPU computes them."""

import abc
import functools
from itertools import pairwise

import equinox as eqx
import jax
import numpy as np

from jaxppc.core.arrays import AnyArray, without_gradient
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import lanes_last
from jaxppc.core.layout import materialised
from jaxppc.core.module import replaced
from jaxppc.core.ordering import sort_within
from jaxppc.core.outcome import require_single
from jaxppc.core.platform import COMPILER_OPTIONS
from jaxppc.core.protocols import LARGE_TRIAL, Axis
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.table import LifeTable, sort_keys
from jaxppc.summaries.grouping import GroupedSummary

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


def time_axis(times: np.ndarray, name: str = "time") -> Axis:
    return Axis(name, tuple(times.tolist()))


def interval_axis(edges: np.ndarray) -> Axis:
    return Axis("interval", tuple(f"({a:g}, {b:g}]" for a, b in pairwise(edges.tolist())))
