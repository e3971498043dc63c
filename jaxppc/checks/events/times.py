"""The times at which `check_events` looks, unless told otherwise."""

import math

import numpy as np

from jaxppc.core.outcome import TIE_TOLERANCE

_FEWEST_DISTINCT_TIMES = 10
_MOST_UNITS = 1000
EVENTS_PER_VISIT = 5


def recording_times(time: np.ndarray, event: np.ndarray, stated: list[np.ndarray]) -> np.ndarray | None:
    """Every whole day, say, if times are so coarse that many events tie. Replicates must then be rounded too.

    `stated` are the times that the user chose. If one falls between two units, nothing is assumed.
    """
    distinct = np.unique(time)
    if len(distinct) < _FEWEST_DISTINCT_TIMES or distinct[0] == 0 or event.sum() < 1.5 * len(np.unique(time[event])):
        return None
    units = round(distinct[-1] / np.diff(distinct).min())
    points = np.concatenate([distinct, *stated]) * (units / distinct[-1])
    if units > _MOST_UNITS or not np.allclose(points, np.round(points), rtol=TIE_TOLERANCE / 2, atol=0):
        return None
    return distinct[-1] * np.arange(1, units + 1) / units


def evident_visits(time: np.ndarray, event: np.ndarray, stated: list[np.ndarray]) -> np.ndarray | None:
    """The few times on which all events fall, and the last. Nothing is assumed if the user chose a time in between."""
    visits = np.unique(time[event])
    if len(visits) < 2 or visits[0] == 0 or event.sum() < EVENTS_PER_VISIT * len(visits):
        return None
    visits = np.union1d(visits, time.max())
    return visits if np.isin(np.concatenate([[0], *stated]), [0, *visits, np.inf]).all() else None


def curve_times(last: float, visits: np.ndarray | None, points: int = 50, start: float = 0.0) -> np.ndarray:
    """Evenly spaced up to the last follow-up, but on visits if there are any."""
    times = np.linspace(start, last, points + 1)[1:]
    return times if visits is None else on_visits(times, visits)


def round_times(last: float, visits: np.ndarray | None, start: float = 0.0) -> np.ndarray:
    """Two to five round times, short of the last follow-up, where few are at risk."""
    reach = 0.8 * (last - start)
    magnitude = 10.0 ** math.floor(math.log10(reach / 4))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if reach / (factor * magnitude) < 5)
    times = np.array(
        [float(f"{step * k:.9g}") for k in range(int(start / step + 1.5), int((start + reach) / step + 1e-9) + 1)]
    )
    return times if visits is None else on_visits(times, visits)


def on_visits(times: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """The visits nearest to these times."""
    return np.unique(visits[np.abs(visits - times[:, None]).argmin(axis=1)])
