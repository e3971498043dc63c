"""Rows of subject-visits, laid out as subjects by visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxppc.core.arrays import as_floats
from jaxppc.core.labels import Levels
from jaxppc.core.outcome import TIE_TOLERANCE
from jaxppc.core.trial import MAX_CELLS, Trial
from jaxppc.core.validation import require_increasing

_MOST_UNSTATED_VISITS = 50


def assign_visits(values: np.ndarray, levels: Levels | None, name: str, stated: Any) -> tuple[tuple, np.ndarray]:
    """The visits in order, and each row's position among them: -1 if it belongs to none."""
    if levels is not None:
        if stated is None and not levels.ordered:
            raise ValueError(
                f"Column {name!r} holds text, which does not tell the order of the visits. "
                f"List them in order with visits=[...]: they are {list(levels.labels[:20])}."
            )
        visits = levels.labels if stated is None else tuple(stated)
        if isinstance(stated, Mapping) or len(set(visits)) < len(visits):
            raise ValueError(f"Column {name!r} holds text, so visits must list each label once, without windows.")
        return visits, np.array([visits.index(x) if x in visits else -1 for x in levels.labels])[values]
    values = as_floats(values, name)
    if stated is None:
        times, positions = np.unique(values, return_inverse=True)
        if len(times) > max(_MOST_UNSTATED_VISITS, len(values) / 3):
            raise ValueError(
                f"Column {name!r} has {len(times)} distinct values, so it seems to hold actual times. "
                "State the planned visits and their windows, as in visits={28: (21, 35), 56: (49, 63)}."
            )
        return tuple(times.tolist()), positions
    times = planned_times(stated)
    first, last = _windows(stated, times) if isinstance(stated, Mapping) else (times, times)
    slack = TIE_TOLERANCE * np.abs(values)
    positions = np.searchsorted(first, values + slack, side="right") - 1
    return tuple(times.tolist()), np.where(values - slack <= last[positions], positions, -1)


def planned_times(stated: Any) -> np.ndarray:
    """The times of the stated visits."""
    times = as_floats(list(stated) if np.iterable(stated) else [stated], "visits")
    if times.ndim != 1 or times.size == 0 or not np.isfinite(times).all():
        raise ValueError(f"visits must be a list of times, or a dict from times to windows, but is {stated!r}.")
    require_increasing(times, "visits")
    return times


def _windows(stated: Mapping[float, Any], times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    windows = as_floats(list(stated.values()), "The visit windows")
    if windows.shape != (len(times), 2) or not np.all((windows[:, 0] <= times) & (times <= windows[:, 1])):
        raise ValueError("Each visit needs a window (first, last) that holds it, as in visits={28: (21, 35)}.")
    for k in np.flatnonzero(windows[1:, 0] <= windows[:-1, 1])[:1]:
        raise ValueError(f"The windows of visits {times[k]:g} and {times[k + 1]:g} overlap. Both ends are included.")
    return windows[:, 0], windows[:, 1]


def place_rows(
    long: Trial,
    id: str,
    visit: str,
    subject: np.ndarray,
    position: np.ndarray,
    distance: np.ndarray,
    n_visits: int,
    drop: bool,
) -> np.ndarray:
    """`[subject, visit]`, the row that fills each cell, or -1. `distance` is how far a row lies from its visit."""
    if (cells := (int(subject.max()) + 1) * n_visits) > MAX_CELLS:
        raise ValueError(f"Subjects times visits is {cells:,}, above the limit of {MAX_CELLS:,}. State fewer visits.")

    def named(row: int) -> str:
        return f"subject {long.label(id, row)!r} at {visit} {long.label(visit, row)!r}"

    remedy = "Correct the visits, or pass unscheduled='drop' to keep only one row for each visit."
    if np.all(position < 0) or (np.any(position < 0) and not drop):
        row = int(position.argmin())
        raise ValueError(f"{np.sum(position < 0)} rows belong to no visit, first row {row}: {named(row)}. {remedy}")
    rows, recorded = np.flatnonzero(position >= 0), long[visit]
    rows = rows[np.lexsort((recorded[rows], subject[rows]))]
    cell = subject[rows] * n_visits + position[rows]
    is_repeat = cell[1:] == cell[:-1]
    is_duplicate = is_repeat & (recorded[rows[1:]] == recorded[rows[:-1]])
    for faulty, advice in ((is_duplicate, "Remove or average them."), (is_repeat & (not drop), remedy)):
        for k in np.flatnonzero(faulty)[:1]:
            first, second = sorted(rows[k : k + 2])
            raise ValueError(
                f"Rows {first} and {second} (counting from 0) are duplicates of one visit: {named(first)}. {advice}"
            )
    placed = np.full(cells, -1)
    best_first = np.lexsort((distance[rows], np.sum([long.is_missing(name)[rows] for name in long], 0), cell))
    filled, best = np.unique(cell[best_first], return_index=True)
    placed[filled] = rows[best_first[best]]
    return placed.reshape(-1, n_visits)
