"""Event data: what is valid, and when two times are tied.

Every kind has the columns "time" and "event". Competing risks add `CAUSE`. Repeated events add `ONSETS`, and "time" is
then the end of follow-up. Interval censoring adds `VISITS`, and "time" is the visit that found the event, or the last.
"""

from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, namespace
from jaxppc.core.trial import MAX_CELLS, Trial
from jaxppc.core.validation import require_rows, time_points

TIE_TOLERANCE = 1.5e-8
"""Times this close, relatively, are the same time: they differ only by how they were calculated."""

CAUSE, ONSETS, VISITS = "cause", "onsets", "visits"
"""`[subject]` codes from 1, or 0 if censored; and `[subject, k]` increasing times, padded with inf."""

_EVENT_CODES = "Use 1 or True for an event, 0 or False if censored. Competing causes need a dict of hazards."


def just_after(times: AnyArray) -> AnyArray:
    """The latest time that is tied with each time."""
    return times * (1 + TIE_TOLERANCE)


def just_before(times: AnyArray) -> AnyArray:
    """The earliest time that is tied with each time."""
    return times * (1 - TIE_TOLERANCE)


def open_at_zero(edges: AnyArray) -> AnyArray:
    """Edges whose first interval holds an event at time 0, if it starts there."""
    return namespace(edges).where(edges == 0, -1, edges)


def around_visit(time: AnyArray, visits: AnyArray) -> AnyArray:
    """`[subject, 2]`: the last of `visits[visit]` or `visits[subject, visit]` up to each time, after the one before it.

    Time 0 counts as one.
    """
    xp = namespace(time, visits)
    if visits.ndim > 1:
        last = xp.where(visits <= just_after(time)[:, None], visits, 0).max(axis=1)
        return xp.stack([xp.where(visits < last[:, None], visits, 0).max(axis=1), last], axis=1)
    passed = xp.searchsorted(visits, just_after(time), side="right")
    return xp.append(0, visits)[xp.maximum(passed[:, None] + np.array([-1, 0]), 0)]


def visits_of(trial: Trial, stated: Any) -> AnyArray | None:
    """When events are found: at each subject's own visits, at the stated ones, or else as they happen."""
    if trial.design.events != "interval":
        return None if stated is None else time_points(stated, "visits", increasing=True, finite=True)
    if stated is not None:
        raise ValueError("This trial has each subject's own visits, from interval_events. Leave out visits=.")
    return trial[VISITS]


def has_onsets(trial: Trial) -> bool:
    """Whether the column `ONSETS` holds repeated events, and is not just named so."""
    return trial.design.events == "repeated" and ONSETS in trial


def padded(rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """`[size, k]`: the values of each row in increasing order, then inf."""
    order, counts = np.lexsort((values, rows)), np.bincount(rows, minlength=size)
    if size * counts.max() > MAX_CELLS:
        raise ValueError(f"Subjects times the most records of one is above the limit of {MAX_CELLS:,}.")
    table = np.full((size, max(counts.max(), 1)), np.inf)
    table[rows[order], np.arange(len(rows)) - (counts.cumsum() - counts)[rows[order]]] = values[order]
    return table


def as_outcome(time: Any, event: Any, names: tuple[str, str] = ("time", "event")) -> tuple[AnyArray, AnyArray]:
    """Validated float times with ties made exact, and boolean events. Bad traced values become NaN times."""
    time, event = as_floats(time, names[0]), as_floats(event, names[1])
    if time.ndim != 1 or time.shape != event.shape or time.size == 0:
        raise ValueError(
            f"{names[0]} and {names[1]} must each hold one value per subject, "
            f"but their shapes are {time.shape} and {event.shape}."
        )
    xp = namespace(time, event)
    coded = (event == 0) | (event == 1)
    require_rows(~xp.isnan(time), time, names[0], "has a missing time", "Fill it in, or remove the subject.")
    require_rows(time >= 0, time, names[0], "has a negative time", "Count time from each subject's start of risk.")
    require_rows(time < np.inf, time, names[0], "has an infinite time", "Censor the subject at their last follow-up.")
    require_rows(coded, event, names[1], "has a bad event code", _EVENT_CODES)
    return xp.where(coded & (time >= 0), _merge_ties(time), np.nan), event == 1


def with_outcome(trial: Trial, time: str = "time", event: str = "event") -> Trial:
    """The trial with its validated outcome in the columns "time" and "event"."""
    outcome = as_outcome(trial.numbers(time), trial.numbers(event), (f"Column {time!r}", f"Column {event!r}"))
    if trial.entry is not None:
        require_entry_first(trial, trial.entry, outcome[0])
    return trial.with_numbers(dict(zip(("time", "event"), outcome, strict=True)))


def with_event_flag(trial: Trial, event: str | None, censored: str | None) -> tuple[Trial, str]:
    """The trial and its column that is 1 for an event, from that or from one that is 0 for an event."""
    if censored is None:
        if str(event).upper() == "CNSR":
            raise ValueError(f"Column {event!r} is 0 for an event, by CDISC's rule. Pass it as censored=, not event=.")
        return trial, "event" if event is None else event
    if event is not None:
        raise ValueError("Pass event= or censored=, not both.")
    codes = trial.finite_numbers(censored)
    require_rows(
        codes >= 0, codes, f"Column {censored!r}", "has a bad censoring code", "Use 0 for an event, else 1 or more."
    )
    return trial.with_columns({censored: codes == 0}), censored


def require_entry_first(trial: Trial, entry: AnyArray, time: AnyArray) -> None:
    trial.require(
        entry < just_before(time),
        lambda row: f"entry at {entry[row]:g} is not before exit at {time[row]:g}",
        "Both must be on one time scale. Remove subjects who were never at risk.",
    )


def require_single(trial: Trial, what: str, *others: str) -> None:
    """Raise unless the trial has one right-censored outcome per subject, or is of one of these other kinds."""
    if trial.design.events not in ("single", *others):
        raise ValueError(
            f"{what} does not take {trial.design.events} events. Use check_events, and misfit for gradients."
        )


def _merge_ties(time: AnyArray) -> AnyArray:
    if time.dtype != np.float64:
        return time  # Distinct float32 values are never within the tolerance.
    xp = namespace(time)
    order = xp.argsort(time)
    ordered = time[order]
    is_new = xp.append(True, ordered[1:] > just_after(ordered[:-1]))
    first_of_tie = xp.maximum.accumulate(xp.where(is_new, xp.arange(time.size), 0))
    return ordered[first_of_tie][xp.argsort(order)]
