"""Check any model from a table of each subject's predicted survival."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxppc.checks.events.check import check_events
from jaxppc.checks.events.result import EventResult
from jaxppc.checks.tables.shared import strata_of
from jaxppc.comparison.joint import JointRule
from jaxppc.core.outcome import just_after
from jaxppc.core.platform import local_devices
from jaxppc.core.strata import By
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.io.coding import Coding
from jaxppc.io.events import ObservedEvents
from jaxppc.io.records import kept, left_out
from jaxppc.io.rows import Rows, shown
from jaxppc.io.table import as_table
from jaxppc.simulation.observed_censoring import ObservedCensoring

_COLUMN = "predicted cumulative hazard"
_MOST_HORIZONS, _MOST_TIMES = 6, 50
_LEAST_SURVIVAL = 1e-30
_AT_PREDICTED_TIMES = ("risk", "survival", "counts", "cumulative_counts", "contrast", "trend")


class _Tabulated(Hazard):
    """Constant between the `times` at which each subject's H is known. Follow-up must end by the last."""

    times: Any

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return jnp.interp(times, self.times, subject[_COLUMN])

    def inverse(self, targets: Times, subject: Subject) -> Times:
        return jnp.interp(targets, subject[_COLUMN], self.times, right=jnp.inf)

    def describe(self) -> str:
        return f"survival predicted at {len(self.times) - 1} times, with a constant hazard between them"


def check_predictions(
    obs: Any,
    predictions: Any,
    time: str | None = None,
    event: str | None = None,
    id: str | None = None,
    horizons: Any = None,
    by: By = None,
    replicates: int = 1999,
    key: Any = 0,
    *,
    censored: str | None = None,
    where: Any = None,
    summaries: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
) -> EventResult:
    """`check_events` for a table with a row for each subject and time, and the columns `id`, "time" and "survival".

    Only the predicted times are compared, and follow-up is cut at the last. `obs` is as in `first_events`.
    """
    table = as_table(obs, "observed")
    observed = ObservedEvents(table, Coding.of(table, id, time, event, censored), where)
    if observed.coding.id is None:
        raise ValueError("Both tables need a column of subjects, to match them by. Name it with id=.")
    predicted = as_table(predictions, "predicted")
    rows = predicted.read([observed.coding.id, "time", "survival", *observed.columns_to_compare(predicted)])
    rows = observed.chosen(rows.where(kept(rows, left_out(rows, "survival", observed.where))), observed.coding.id)
    known, cumulative = _cumulative_hazards(rows, observed, observed.coding.id)
    horizons = _spread(known[1:], _MOST_HORIZONS) if horizons is None else np.ravel(horizons)
    for horizon in (x for x in horizons if not np.isclose(x, known, rtol=1e-9, atol=0).any()):
        raise ValueError(f"Survival is not predicted at the horizon {horizon}. Choose among {known[1:30].tolist()}.")
    is_later = observed.time > just_after(known[-1])
    trial = {"time": np.minimum(observed.time, known[-1]), "event": observed.event & ~is_later, _COLUMN: cumulative}
    strata = strata_of(observed.covariate, len(cumulative), by)
    available = _AT_PREDICTED_TIMES[: 4 + (len(strata.labels) > 1) + strata.has_trend]
    result = check_events(
        _Tabulated(known),
        trial,
        horizons=horizons,
        by=strata,
        replicates=replicates,
        key=key,
        times=_spread(known[1:], _MOST_TIMES),
        censoring=ObservedCensoring(end=known[-1] if trial["event"].all() else None),
        visits=False,
        summaries=available if summaries is None else summaries,
        level=level,
        joint=joint,
        devices=local_devices(),
    )
    cut = f"; follow-up of {is_later.sum():,} subjects cut at {known[-1]:g}" * bool(is_later.any())
    details = {"Observed": f"{table.source}: {observed.row_counts}{cut}", "Predicted": rows.source}
    return dataclasses.replace(result.with_details(details), source=None).with_time_name(observed.coding.time)


def _cumulative_hazards(rows: Rows, observed: ObservedEvents, id: str) -> tuple[np.ndarray, np.ndarray]:
    """The predicted times, from 0, and H `[subject, time]`."""
    subject, time, survival = observed.subjects_of(rows, id), rows.finite("time"), rows.finite("survival")
    rows.require((survival >= 0) & (survival <= 1), "survival", "is no probability", "Give it from 0 to 1.")
    rows.require(
        (time > 0) | ((time == 0) & (survival == 1)), "time", "must be positive", "Count from the start of risk."
    )
    rows = rows.where(time > 0)
    subject, survival = subject[time > 0], survival[time > 0]
    known, position = np.unique(time[time > 0], return_inverse=True)
    if not len(known):
        raise ValueError(f"Nothing is predicted after time 0 in {rows.source}.")
    cell = subject * len(known) + position
    order = np.argsort(cell, kind="stable")
    rows, cell, survival = rows.take(order), cell[order], survival[order]
    rows.require(np.diff(cell, prepend=-1) > 0, "time", "is repeated for a subject", "Keep one row for each.")
    if len(cell) < len(observed.subjects) * len(known):
        row, column = divmod(int(np.append(cell != np.arange(len(cell)), True).argmax()), len(known))
        raise ValueError(
            f"There is no prediction for subject {shown(observed.subjects.labels[row])} at time {known[column]:g} in "
            f"{rows.source}. Predict every subject at the same times, whatever their own follow-up."
        )
    survival = survival.reshape(-1, len(known))
    rows.require((np.diff(survival, prepend=1) <= 1e-9).ravel(), "survival", "rises with time", "Is it the risk?")
    cumulative = np.maximum.accumulate(-np.log(np.maximum(survival, _LEAST_SURVIVAL)), axis=1)
    return np.append(0, known), np.pad(cumulative, ((0, 0), (1, 0)))


def _spread(times: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the times, with the last."""
    return times[np.unique(np.ceil(np.arange(1, most + 1) * len(times) / most).astype(int) - 1)]
