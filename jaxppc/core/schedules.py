"""Events that are known only to lie between two visits, and each subject's schedule of visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, namespace
from jaxppc.core.conversion import as_trial
from jaxppc.core.histories import subject_of
from jaxppc.core.outcome import VISITS, just_after, just_before, padded
from jaxppc.core.trial import Trial
from jaxppc.core.validation import time_points


def interval_events(
    data: Any, visits: Any, left: str = "left", right: str = "right", *, id: str = "id", time: str = "time"
) -> Trial:
    """A trial whose events lie in (left, right]. Its replicates are assessed at each subject's own visits.

    It gets "time", the visit that found the event or else the last; "event"; and "visits" `[subject, visit]`.
    Visits that stop at an event are continued like those of other subjects, since a replicate's event may come later.

    Args:
        data: one row per subject. `right` is empty or inf for one who had no event by `left`.
        visits: the times that were planned for everyone; a table with `id` and `time` for each visit that took place;
            or the name of a column `[subject, visit]`, padded with NaN.

    >>> interval_events({"left": [0, 8], "right": [4, np.nan]}, visits=[4, 8])["visits"]
    array([[4., 8.],
           [4., 8.]])
    """
    trial = as_trial(data)
    trial = trial.with_design(id=id) if (id := _named(trial, id)) in trial else trial
    start, stop = intervals_of(trial, left, right)
    trial.require(
        start < stop, lambda row: f"both ends are {start[row]:g}", "Give the last visit before the event too."
    )
    is_planned = not (isinstance(visits, str | Mapping) or hasattr(visits, "columns"))
    schedule = _schedule(trial, visits, id, time, is_planned)
    for ends in (start, stop):
        is_visit = (schedule >= just_before(ends)[:, None]) & (schedule <= just_after(ends)[:, None])
        trial.require(
            is_visit.any(axis=1) | (ends == 0) | (ends == np.inf),
            lambda row, ends=ends: f"{ends[row]:g} is not among the visits",  # type: ignore[misc]
            "If visits stray from their planned times, pass a table of each subject's own as visits=.",
        )
    has_event, is_later = stop < np.inf, (schedule > just_after(start)[:, None]) & (schedule < np.inf)
    is_inside = is_later & (schedule < just_before(stop)[:, None])
    if is_planned:  # Visits that were missed around an event tell how often earlier ones were.
        missed, attended = is_inside[has_event].sum(), has_event.sum() + np.sum(has_event & (start > 0))
        is_missed = np.random.default_rng(1).random(schedule.shape) * (missed + attended) < missed
        is_inside |= is_missed & ((schedule < just_before(start)[:, None]) | (schedule > just_after(stop)[:, None]))
    else:
        trial.require(
            ~(is_inside.any(axis=1) & has_event),
            lambda row: f"a visit lies between {start[row]:g} and {stop[row]:g}",
            "List only the visits at which the event could have been found.",
        )
    outcome = {"time": np.where(has_event, stop, start), "event": has_event}
    goes_on = ((schedule > just_after(outcome["time"])[:, None]) & (schedule < np.inf)).any(axis=1)
    is_whole = goes_on.any() and not goes_on[~has_event].any()
    trial = with_visits(trial.with_numbers(outcome), np.sort(np.where(is_inside, np.inf, schedule), axis=1))
    return trial if is_whole else continued(trial.with_design(continues_visits=True), np.zeros(trial.n_subjects, int))


def with_visits(trial: Trial, visits: np.ndarray) -> Trial:
    if trial.entry is not None:
        raise ValueError("Delayed entry cannot be combined with interval events. Count time from each one's entry.")
    return trial.with_numbers({VISITS: visits}).with_design(events="interval")


def _named(table: Trial, name: str) -> str:
    """The column of this name, in any letter case."""
    return name if name in table else next((x for x in table if x.lower() == name.lower()), name)


def _schedule(trial: Trial, visits: Any, id: str, time: str, is_planned: bool) -> np.ndarray:
    if is_planned:
        return np.tile(time_points(visits, "visits", increasing=True, finite=True), (trial.n_subjects, 1))
    if isinstance(visits, str):
        times = as_floats(trial.numbers(visits), visits).reshape(trial.n_subjects, -1)
        subject, times = np.nonzero(times < np.inf)[0], times[times < np.inf]
    else:
        subject, times = (
            subject_of(trial.with_design(id=id), table := as_trial(visits), id),
            table.finite_numbers(_named(table, time)),
        )
    return padded(subject[times > 0], times[times > 0], trial.n_subjects)


def continued(trial: Trial, stratum: np.ndarray) -> Trial:
    """After an event, each next visit, or the lack of one, is that of someone free of it at about the same time."""
    if not trial.design.continues_visits:
        return trial
    generator, time, event = np.random.default_rng(0), trial["time"].copy(), trial["event"]
    own = np.where(trial[VISITS] <= just_after(time)[:, None], trial[VISITS], np.inf)
    following = np.pad(own[:, 1:], ((0, 0), (0, 1)), constant_values=np.inf)
    is_free = np.where(event[:, None], following, own) < np.inf
    subjects, times = [np.nonzero(own < np.inf)[0]], [own[own < np.inf]]
    waiting = event.copy()
    # Once nobody in a stratum is still free of the event, all strata lend their visits.
    for pool in [*(stratum == code for code in np.unique(stratum)), None]:
        is_donor = is_free if pool is None else is_free & pool[:, None]
        rows, order = np.flatnonzero(waiting if pool is None else waiting & pool), np.argsort(own[is_donor])
        starts, nexts = own[is_donor][order], following[is_donor][order]
        while len(starts) and len(rows := rows[(just_before(time[rows]) <= starts[-1]) | (pool is None)]):
            now = time[rows]
            low, high = starts.searchsorted(just_before(now)), starts.searchsorted(just_after(now), side="right")
            low, high = np.maximum(low - (low == high), 0), np.minimum(high + (low == high), len(starts))
            drawn = nexts[generator.integers(low, high)]
            goes_on = (drawn > just_after(now)) & (drawn < np.inf)
            waiting[rows], rows = goes_on, rows[goes_on]
            time[rows] = drawn[goes_on]
            subjects, times = [*subjects, rows], [*times, drawn[goes_on]]
    return with_visits(trial, padded(np.concatenate(subjects), np.concatenate(times), trial.n_subjects))


def intervals_of(trial: Trial, left_name: str, right_name: str) -> tuple[AnyArray, AnyArray]:
    """Validated ends. The right one is inf if there was no event."""
    left, right = trial.finite_numbers(left_name), as_floats(trial.numbers(right_name), right_name)
    right = namespace(right).where(right == right, right, np.inf)
    trial.require(left >= 0, lambda row: f"the left end is {left[row]:g}", "Use 0 for an event by the first visit.")
    trial.require(
        left <= right,
        lambda row: f"the left end, {left[row]:g}, is above the right end, {right[row]:g}",
        "Left is the last visit without the event, and right the first with it, or empty if there was none.",
    )
    return left, right
