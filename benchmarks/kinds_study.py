"""How often `check_events` raises an alarm for each kind of event data, in simulated studies whose truth is known.

The trials are drawn with NumPy, apart from jaxppc's own simulation. Run `make study`.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import jaxppc as ppc

SHAPE, SCALE, SLOPE, FRAILTY = 1.3, 25.0, 0.4, 0.5
ARMS = np.repeat([0, 1, 2], 100)
N = ARMS.size
MODEL = ppc.Proportional(ppc.Weibull(SHAPE, SCALE), {"auc": SLOPE})
Study = tuple[Any, Any, dict[str, Any]]  # The model, the data and further arguments.


class Subjects:
    def __init__(self, seed: int):
        self.rng = np.random.default_rng(seed)
        self.auc = 0.8 * ARMS * self.rng.lognormal(0, 0.4, N)
        self.end = np.minimum(self.rng.exponential(60, N), 28)
        self.columns = {"id": np.arange(N), "arm": ARMS, "auc": self.auc}

    def onset(self, spent: Any = 0.0, shape: float = SHAPE, factor: Any = 1.0) -> np.ndarray:
        """The next event after the time `spent`."""
        rise = self.rng.exponential(size=N) / (factor * np.exp(SLOPE * self.auc))
        return SCALE * ((spent / SCALE) ** shape + rise) ** (1 / shape)

    def censored(self, onset: np.ndarray, end: np.ndarray) -> dict[str, np.ndarray]:
        return self.columns | {"time": np.minimum(onset, end), "event": onset <= end}


def competing(subjects: Subjects, is_true: bool) -> Study:
    """The error: deaths are twice as frequent, and relapses rarer."""
    times = [
        subjects.end,
        subjects.onset(factor=1 if is_true else 0.8),
        subjects.rng.exponential(60 if is_true else 30, N),
    ]
    data = subjects.columns | {"time": np.min(times, axis=0), "cause": np.argmin(times, axis=0)}
    return {1: MODEL, 2: ppc.Exponential(1 / 60)}, data, {}


def repeated(clock: str, subjects: Subjects, is_true: bool) -> Study:
    """The error: subjects differ far more, with the same mean hazard."""
    sd = FRAILTY if is_true else 1.0
    factor = np.exp(np.minimum(subjects.rng.normal((FRAILTY**2 - sd**2) / 2, sd, N), np.inf if is_true else 1.5))
    onsets = [subjects.onset(factor=factor)]
    while np.any(onsets[-1] <= subjects.end):
        last = onsets[-1]
        onsets.append(
            subjects.onset(last, factor=factor) if clock == "calendar" else last + subjects.onset(factor=factor)
        )
    event, subject = np.nonzero(np.array(onsets) <= subjects.end)
    rows = {"id": np.r_[subject, :N], "time": np.r_[np.array(onsets)[event, subject], subjects.end]}
    records = pd.DataFrame(rows | {"event": np.arange(len(subject) + N) < len(subject)})
    trial = ppc.repeated_events(records.merge(pd.DataFrame(subjects.columns)))
    # With one width, the studies share one compiled program.
    onsets = np.pad(trial["onsets"], ((0, 0), (0, 63 - trial["onsets"].shape[1])), constant_values=np.inf)
    options = {"clock": clock, "most": 63, "effects": ppc.RandomEffects({"eta": FRAILTY})}
    return ppc.Proportional(MODEL, {"eta": 1}), trial.with_columns({"onsets": onsets}), options


def intervals(is_planned: bool, subjects: Subjects, is_true: bool) -> Study:
    """A visit every four days, of which a tenth are missed. They stop at the event. The error: events come later."""
    planned, onset = np.arange(4.0, 29, 4), subjects.onset(shape=SHAPE if is_true else 2.2)
    visits = planned + (0 if is_planned else subjects.rng.integers(-1, 2, (N, len(planned))))
    visits = np.where(
        (planned <= subjects.end[:, None]) & (subjects.rng.random((N, len(planned))) > 0.1), visits, np.nan
    )
    left = np.where(visits < onset[:, None], visits, 0).max(axis=1)
    right = np.where(visits >= onset[:, None], visits, np.inf).min(axis=1)
    data = subjects.columns | {"left": left, "right": right, "own": np.where(visits <= right[:, None], visits, np.nan)}
    trial = ppc.interval_events(
        {x: data[x] for x in data if x != "own"} if is_planned else data, planned if is_planned else "own"
    )
    return MODEL, trial, {}


def delayed(follow_up: str, subjects: Subjects, is_true: bool) -> Study:
    """Two thirds enter late. The error: every hazard is 60% higher."""
    entry = subjects.rng.uniform(0, 12, N) * (subjects.rng.random(N) < 2 / 3)
    stay = subjects.rng.exponential(60, N)
    end = np.minimum(entry + stay, 28) if follow_up == "common" else entry + np.minimum(stay, 16)
    data = subjects.censored(subjects.onset(entry, factor=1 if is_true else 1.6), end)
    return MODEL, data | {"entry": entry}, {"entry": "entry"}


def dependent(ipcw: Any, subjects: Subjects, is_true: bool) -> Study:
    """Dropout rises with exposure, as risk does, and there are no strata. The error: every hazard is 60% higher."""
    end = np.minimum(subjects.rng.exponential(120, N) / np.exp(1.2 * subjects.auc), 28)
    return MODEL, subjects.censored(subjects.onset(factor=1 if is_true else 1.6), end), {"ipcw": ipcw, "by": None}


KINDS: dict[str, Callable[[Subjects, bool], Study]] = {
    "Competing risks": competing,
    "Repeated, calendar time": partial(repeated, "calendar"),
    "Repeated, gap time": partial(repeated, "gap"),
    "Intervals, own visits": partial(intervals, False),
    "Intervals, planned visits": partial(intervals, True),
    "Delayed entry, common end": partial(delayed, "common"),
    "Delayed entry, fixed stay": partial(delayed, "own"),
    "Dependent censoring, weighted": partial(dependent, "auc"),
    "Dependent censoring, ignored": partial(dependent, None),
}


def run_studies(kind: str, is_true: bool, studies: int, replicates: int = 499) -> pd.DataFrame:
    """One row for each study."""
    rows = []
    for seed in range(studies):
        model, data, options = KINDS[kind](Subjects(seed), is_true)
        times = {"horizons": [8, 16, 24], "times": np.arange(2, 25, 2)}
        result = ppc.check_events(model, data, replicates=replicates, key=seed, **times, **{"by": "arm"} | options)
        total = result["cumulative_counts"]
        rows.append(
            {
                "alarm": result.joint_tail <= 0.05,
                "D": (result.estimate.observed - result.predicted_risk)[0, ..., 1].flat[0],
                "excess events per 100": 100 * np.sum((total.mean - total.observed)[0, ..., -1]) / N,
            }
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print("| Kind | Studies | False alarms | Mean D | Excess events per 100 | Error found |\n" + "|---" * 6 + "|")
    for kind in sys.argv[1:] or KINDS:
        studies = {"Repeated, calendar time": 500, "Repeated, gap time": 200}.get(kind, 1000)  # These are slow.
        alarms, discrepancy, excess = run_studies(kind, True, studies).mean()
        power = run_studies(kind, False, studies // 10)["alarm"].mean()
        print(f"| {kind} | {studies} | {alarms:.3f} | {discrepancy:.3f} | {excess:.2f} | {power:.2f} |", flush=True)
