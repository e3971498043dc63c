"""From users' tables to trials."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced
from jaxppc.core.labels import Levels, encode
from jaxppc.core.trial import Design, Trial
from jaxppc.core.validation import require_rows
from jaxppc.core.visits import assign_visits, place_rows, planned_times


def as_trial(
    data: Any,
    id: str | None = None,
    visit: str | None = None,
    *,
    visits: Any = None,
    repeated: Any = (),
    constant: Any = (),
    unscheduled: Literal["error", "drop"] = "error",
    entry: str | None = None,
) -> Trial:
    """Convert a pandas or polars data frame, or a dict of arrays. By default it has one row per subject.

    Floats keep their precision. Text, categories and integers beyond 32 bits become codes.

    Args:
        id, visit: the columns that identify a row of long-format data. Subjects come out sorted by `id`. A column that
            varies within some subject becomes `[subject, visit]`, NaN where missing; the others become `[subject]`.
        visits: the planned visits in order, or a dict from each to its window `(first, last)`. By default, the values
            found. Without `id`, they label the second axis of columns that are already `[subject, visit]`.
        repeated: columns to lay out by visit even if they never vary within a subject.
        constant: columns with one value per subject, which only some of their rows record.
        unscheduled: "drop" keeps the fullest, then nearest, row of each visit. Results count the rest.
        entry: for delayed entry, the column of times at which subjects come under observation. Risk sets, predictions,
            fits and simulations are then all conditional on no event by that time.

    >>> as_trial({"id": ["a", "a", "b"], "week": [0, 4, 0], "y": [1.0, 2.0, 3.0]}, id="id", visit="week")["y"]
    array([[ 1.,  2.],
           [ 3., nan]])
    """
    if entry is not None:
        trial = as_trial(data, id, visit, visits=visits, repeated=repeated, constant=constant, unscheduled=unscheduled)
        return _with_entry(trial, entry)
    trial = data if isinstance(data, Trial) else _from_table(data)
    if id is None and visit is None and visits is None:
        return trial
    if unscheduled not in ("error", "drop"):
        raise ValueError(f"unscheduled must be 'error' or 'drop', but is {unscheduled!r}.")
    if id is None and visits is not None:
        return _label_visits(trial, visit or "visit", planned_times(visits))
    if id is None or visit is None:
        raise ValueError("Long-format data need both id= and visit=. Columns that are already wide need visits=.")
    for name in [constant] if isinstance(constant, str) else constant:
        trial = trial.with_columns({name: _filled_within_subjects(trial, id, name)})
    return _pivot(
        trial, id, visit, visits, [repeated] if isinstance(repeated, str) else repeated, unscheduled == "drop"
    )


def _from_table(data: Any) -> Trial:
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        remedy = (
            "Open a file with read_table." if isinstance(data, str | os.PathLike) else "Check the arguments' order."
        )
        raise ValueError(f"data must be a data frame or a dict of arrays, not {type(data).__name__}. {remedy}")
    names = list(data if isinstance(data, Mapping) else data.columns)
    columns: dict[str, AnyArray] = {}
    levels = {}
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"data has several columns called {name!r}. Rename or drop all but one.")
        columns[str(name)], column_levels = encode(data[name])
        if column_levels:
            levels[str(name)] = column_levels
    lengths = {name: len(column) if column.ndim else "a single value" for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or "a single value" in lengths.values():
        raise ValueError(f"Every column needs one row per subject, but the lengths are {lengths}.")
    if not any(lengths.values()):
        raise ValueError("data has no subjects. It needs at least one column and one row.")
    return Trial(columns, levels)


def _with_entry(trial: Trial, name: str) -> Trial:
    if trial.design.events != "single":
        raise ValueError(f"Delayed entry cannot be combined with {trial.design.events} events. Leave out entry=.")
    entry = trial.finite_numbers(name)
    trial.require(entry >= 0, lambda row: f"entry is at the negative time {entry[row]:g}", "Use 0 for the start.")
    return trial.with_columns({name: entry}).with_design(entry=name)


def _label_visits(trial: Trial, name: str, times: np.ndarray) -> Trial:
    if not any(column.shape[1:2] == times.shape for column in trial.values()):
        raise ValueError(f"No column is shaped [subject, {len(times)} visits]. For long-format data, pass id= too.")
    columns = {name: np.tile(times, (trial.n_subjects, 1))}
    return trial.with_columns(columns).with_design(visit=name, visits=tuple(times.tolist()))


def _filled_within_subjects(long: Trial, id: str, name: str) -> np.ndarray:
    subject, recorded = np.unique(long[id], return_inverse=True)[1], ~long.is_missing(name)
    source = np.empty(subject.max() + 1, int)
    source[subject] = np.arange(len(subject))
    source[subject[recorded]] = np.flatnonzero(recorded)
    filled = long[name][source[subject]]
    for row in np.flatnonzero(recorded & (filled != long[name]))[:1]:
        raise ValueError(f"Column {name!r} is not constant: subject {long.label(id, row)!r} has several values.")
    return filled


def _pivot(long: Trial, id: str, visit: str, stated: Any, repeated: Any, drop: bool) -> Trial:
    if is_traced(long) or any(column.ndim != 1 for column in long.values()):
        raise ValueError("Long-format data must be concrete, with one value per row in each column.")
    for name in (id, visit):
        require_rows(
            ~long.is_missing(name), long.floats(name), f"Column {name!r}", "has a missing value", "Fill it in."
        )
    _, first_rows, subject = np.unique(long[id], return_index=True, return_inverse=True)
    visits, position = assign_visits(long[visit], long.levels.get(visit), visit, stated)
    is_text = visit in long.levels
    planned = np.arange(len(visits), dtype=np.int32) if is_text else np.array(visits)
    distance = np.zeros(len(position)) if is_text else np.abs(as_floats(long[visit], visit) - planned[position])
    rows = place_rows(long, id, visit, subject, position, distance, len(visits), drop)

    columns = {}
    by_visit = {name: long[name] for name in repeated}
    for name, column in long.items():
        if name not in by_visit and np.array_equal(column, column[first_rows][subject], equal_nan=True):
            columns[name] = column[first_rows]
        elif name in long.levels:
            columns[name] = np.where(rows < 0, -1, column[rows])
        else:
            columns[name] = np.where(rows < 0, np.nan, as_floats(column, name)[rows])
    columns[visit] = np.tile(planned, (len(rows), 1))
    if isinstance(stated, Mapping):
        columns[f"actual_{visit}"] = np.where(rows < 0, planned, as_floats(long[visit], visit)[rows])
    levels = long.levels | ({visit: Levels(visits, ordered=True)} if is_text else {})
    design = Design(visit, visits, id, dropped_rows=len(subject) - int(np.sum(rows >= 0)))
    return Trial(columns, levels, design, source_rows=rows)
