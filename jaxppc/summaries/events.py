"""Curves of the time to one event, and of those still at risk."""

from typing import Any

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, align, as_floats, divide, is_traced
from jaxppc.core.causes import cause_labels, with_causes
from jaxppc.core.groups import Groups
from jaxppc.core.histories import history_at
from jaxppc.core.outcome import CAUSE, just_before
from jaxppc.core.precision import float64, new_views
from jaxppc.core.protocols import LARGE_TRIAL, Axis, Failures
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count, interval_edges, probability_points, require_rows, time_points
from jaxppc.estimators.cox import covariate_names
from jaxppc.estimators.table import LifeTable
from jaxppc.summaries.outcome import OutcomeSummary, TableSummary, time_axis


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
