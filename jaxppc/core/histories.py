"""A covariate over time, from each subject's own records.

A history called "conc" is held in the columns "conc" and "conc_time", both `[subject, record]`. A subject with fewer
records repeats their last one, whose time is where the history ends.
"""

from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxppc.core.arrays import AnyArray, as_floats, is_traced
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import TIE_TOLERANCE
from jaxppc.core.precision import float64, new_views
from jaxppc.core.trial import MAX_CELLS, History, Trial


def with_history(
    data: Any,
    records: Any,
    column: str,
    *,
    id: str = "id",
    time: str = "time",
    stop: str | None = None,
    interpolation: Literal["step", "linear"] = "step",
    extend: Literal["last", "zero"] | None = None,
) -> Trial:
    """The trial, with each subject's history `[subject, record]` of a covariate. It is zero before the first record.

    Args:
        data: one row per subject.
        records: rows of `id`, `time` and `column`, in order of time within each subject, from time 0 or earlier.
        stop: for start-stop records, the column in which each ends. `time` is then its start.
        interpolation: whether a value holds until the next record, or moves linearly to it.
        extend: what follows a subject's last record: the "last" value, or "zero". By default, later times are an error.
    """
    if interpolation not in ("step", "linear") or (stop is not None and interpolation == "linear"):
        raise ValueError("interpolation must be 'step' or, for records without a stop, 'linear'.")
    if extend not in (None, "last", "zero"):
        raise ValueError(f"extend must be 'last', 'zero' or None, but is {extend!r}.")
    trial, table = as_trial(data), as_trial(records)
    for name in {column, f"{column}_time"}.intersection(trial):
        raise ValueError(f"data already has a column {name!r}. Rename or drop it.")
    trial = trial.with_design(id=id)
    subject = subject_of(trial, table, id)
    for row in np.flatnonzero(np.bincount(subject, minlength=trial.n_subjects) == 0)[:1]:
        raise ValueError(
            f"There is no history for {trial.name_subject(row)}. For placebo, add records with the value 0."
        )
    rows = np.argsort(subject, kind="stable")
    subject, starts, values = subject[rows], table.finite_numbers(time)[rows], table.finite_numbers(column)[rows]
    stops = starts if stop is None else table.finite_numbers(stop)[rows]
    _require_ordered(trial, subject, starts, None if stop is None else stops, interpolation)

    counts = np.bincount(subject)
    if (counts.max() + 1) * len(counts) > MAX_CELLS:
        raise ValueError(
            f"Subjects times the most records of one is above the limit of {MAX_CELLS:,}. Thin the records."
        )
    position, last = np.arange(counts.max() + 1), counts.cumsum()[:, None] - 1
    source = np.minimum(last + 1 - counts[:, None] + position, last)
    times = np.where(position < counts[:, None], starts[source], stops[last])
    if (interpolation, stop, extend) == ("step", None, "zero"):
        for row in np.flatnonzero(values[last[:, 0]])[:1]:
            raise ValueError(
                f"The last record of {trial.name_subject(row)} would last no time. "
                "Add a record of 0 where it ends, or use stop=."
            )
    histories = (*trial.design.histories, History(column, interpolation, extend))
    return trial.with_columns({column: values[source], f"{column}_time": times}).with_design(histories=histories)


def subject_of(trial: Trial, table: Trial, id: str) -> np.ndarray:
    """The row of the trial to which each record belongs."""
    import pandas as pd

    def labels(source: Trial) -> pd.Index:
        if source.is_missing(id).any():
            raise ValueError(f"Column {id!r} has a missing value in row {source.is_missing(id).argmax()}. Fill it in.")
        return pd.Index(source.levels[id].labels)[source[id]] if id in source.levels else pd.Index(source[id])

    subjects = labels(trial)
    if not subjects.is_unique:
        raise ValueError(
            f"data has several rows for {trial.name_subject(int(subjects.duplicated().argmax()))}. It needs one."
        )
    subject = subjects.get_indexer(labels(table))
    for row in np.flatnonzero(subject < 0)[:1]:
        raise ValueError(f"records has subject {table.label(id, row)!r}, who is not in data. Remove those records.")
    return subject


def _require_ordered(
    trial: Trial, subject: np.ndarray, starts: np.ndarray, stops: np.ndarray | None, interpolation: str
) -> None:
    follows = np.append(False, subject[1:] == subject[:-1])
    # Two values at one time are a jump in a linear history.
    is_early = starts < np.roll(starts, 1) if interpolation == "linear" else starts <= np.roll(starts, 1)
    faults = {
        "are unsorted or repeat a time. Sort them, and keep one for each time": follows & is_early,
        "start after time 0. Add a record at 0": ~follows & (starts > 0),
    }
    if stops is not None:
        gap, slack = starts - np.roll(stops, 1), TIE_TOLERANCE * np.abs(starts)
        faults["stop before they start. Correct them"] = stops <= starts
        faults["overlap. Each must start where the one before stops"] = follows & (gap < -slack)
        faults["have a gap. Add a record for it, with the value 0 if there was no exposure"] = follows & (gap > slack)
    for fault, faulty in faults.items():
        for row in np.flatnonzero(faulty)[:1]:
            raise ValueError(f"At time {starts[row]:g}, the records of {trial.name_subject(subject[row])} {fault}.")


def history_of(trial: Any, column: str) -> History:
    """How a history is to be read."""
    for history in trial.design.histories:
        if history.column == column:
            return history
    raise ValueError(
        f"The trial has no history {column!r}. Add one with with_history(data, records, {column!r}), "
        "or for a fixed covariate use Proportional."
    )


def history_at(subject: Any, column: str, times: AnyArray) -> Array:
    """One subject's history, shaped like `times`. NaN past its end, if it has no rule for that."""
    history = history_of(subject, column)
    knots, values, times = (jnp.asarray(x, float) for x in (subject[f"{column}_time"], subject[column], times))
    method = "compare_all" if len(knots) <= 16 else "scan_unrolled"
    record = jnp.searchsorted(knots[1:-1], times, side="right", method=method)
    value = values[record]
    if history.interpolation == "linear":
        width = knots[record + 1] - knots[record]
        value += (values[record + 1] - value) * (times - knots[record]) / jnp.where(width > 0, width, 1)
    after: Any = {"last": values[-1], "zero": 0, None: jnp.nan}[history.extend]
    has_ended = times > knots[-1] + 1e-6 * jnp.abs(knots[-1]) * (history.extend is None)
    return jnp.where(times < knots[0], 0, jnp.where(has_ended, after, value))


@eqx.filter_jit
def _histories_at(trial: Trial, column: str, times: Array) -> Array:
    return trial.map_subjects(lambda subject, own: history_at(subject, column, own), times)


def exposure_summary(data: Trial, column: str, kind: Literal["average", "peak", "area"], window: Any) -> np.ndarray:
    """`[subject]`, a summary of a history over one `window = (start, end)` that is the same for everyone.

    A window that ends at each subject's own event, or histories that do, would give early events other exposures than
    late ones, and so manufacture a relation. Both are refused.
    """
    trial = as_trial(data)
    history = history_of(trial, column)
    if kind not in ("average", "peak", "area"):
        raise ValueError(f"kind must be 'average', 'peak' or 'area', but is {kind!r}.")
    bias = "That would manufacture an exposure-response relation."
    is_pair = isinstance(window, tuple | list | np.ndarray) and len(window) == 2
    if not is_pair or not all(np.ndim(x) == 0 and not isinstance(x, str | None) for x in window) or is_traced(trial):
        raise ValueError(f"window must be two numbers. It cannot depend on the subject's own event time. {bias}")
    start, end = as_floats(window, "window")
    if not -np.inf < start < end < np.inf:
        raise ValueError(f"window must be a finite start and a later end, but is {window}.")
    knots = trial[f"{column}_time"]
    ends = np.minimum(knots[:, -1], end)
    if ends.min() < end - TIE_TOLERANCE * abs(end) and (history.extend is None or np.ptp(ends) > 0):
        row = int(ends.argmin())
        raise ValueError(
            f"The history of {trial.name_subject(row)} ends at {ends[row]:g}, inside the window, so the summary could "
            f"depend on the subject's own event time. {bias} Use an earlier window or histories of the planned doses. "
            "If the history is complete, add a closing record at the end of the window."
        )
    # Between these points the history is a straight line, which two inner values fix.
    points = np.clip(np.pad(knots, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)), start, end)
    width = np.diff(points)
    with float64(True):
        inner = points[:, :-1] + width * np.array([0.25, 0.75])[:, None, None]
        early, late = (np.asarray(_histories_at(new_views(trial), column, x)) for x in inner)
    if kind == "peak":
        return np.where(width > 0, (early + late) / 2 + np.abs(late - early), -np.inf).max(axis=1)
    return np.sum(width * (early + late) / 2, axis=1) / (end - start if kind == "average" else 1)
