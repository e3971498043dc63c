"""Right-censored outcomes: what is valid, and when two times are tied."""

from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, namespace
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows

TIE_TOLERANCE = 1.5e-8
"""Times this close, relatively, are the same time: they differ only by how they were calculated."""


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
    """`[subject, 2]`: the last visit up to each time, after the visit before it. Time 0 counts as one."""
    xp = namespace(time, visits)
    passed = xp.searchsorted(visits, just_after(time), side="right")
    return xp.append(0, visits)[xp.maximum(passed[:, None] + np.array([-1, 0]), 0)]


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
    require_rows(coded, event, names[1], "has a bad event code", "Use 1 or True for an event, 0 or False if censored.")
    return xp.where(coded & (time >= 0), _merge_ties(time), np.nan), event == 1


def with_outcome(trial: Trial, time: str = "time", event: str = "event") -> Trial:
    """The trial with its validated outcome in the columns "time" and "event"."""
    outcome = as_outcome(trial.numbers(time), trial.numbers(event), (f"Column {time!r}", f"Column {event!r}"))
    trial = trial.with_columns(dict(zip(("time", "event"), outcome, strict=True)))
    trial.levels = {name: levels for name, levels in trial.levels.items() if name not in ("time", "event")}
    return trial


def _merge_ties(time: AnyArray) -> AnyArray:
    if time.dtype != np.float64:
        return time  # Distinct float32 values are never within the tolerance.
    xp = namespace(time)
    order = xp.argsort(time)
    ordered = time[order]
    is_new = xp.append(True, ordered[1:] > just_after(ordered[:-1]))
    first_of_tie = xp.maximum.accumulate(xp.where(is_new, xp.arange(time.size), 0))
    return ordered[first_of_tie][xp.argsort(order)]
