"""Survival and cumulative hazard curves."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float, Int

from jaxppc.core.arrays import AnyArray, as_floats, namespace, to_jax
from jaxppc.core.conversion import as_trial
from jaxppc.core.lanes import lanes_last
from jaxppc.core.outcome import as_outcome, require_entry_first
from jaxppc.core.validation import time_points
from jaxppc.estimators.estimate import Estimate
from jaxppc.estimators.intervals import Transform, confidence_limits
from jaxppc.estimators.table import LifeTable


class SurvivalEstimate(Estimate):
    """A Kaplan-Meier estimate, with Greenwood's standard error, confidence limits and the risk set. Each is `[time]`.

    All but `at_risk` are NaN past the last follow-up. Once `survival` is zero it stays so, with NaN error and limits.
    """

    survival: Float[Array, " time"]
    se: Float[Array, " time"]
    lower: Float[Array, " time"]
    upper: Float[Array, " time"]
    at_risk: Int[Array, " time"]


class CumulativeHazardEstimate(Estimate):
    """A Nelson-Aalen estimate with its standard error and the risk set. Each is `[time]`."""

    cumulative_hazard: Float[Array, " time"]
    se: Float[Array, " time"]
    at_risk: Int[Array, " time"]


def kaplan_meier(
    time: Any, event: Any, at: Any, entry: Any = None, *, level: float = 0.95, transform: Transform = "log-log"
) -> SurvivalEstimate:
    """The Kaplan-Meier estimate at the times `at`, from `time[subject]` and `event[subject]`.

    With `entry[subject]`, a subject is at risk only after that time. `transform` is the scale of the confidence limits:
    "log-log", "log" or "plain".

    >>> print(kaplan_meier([1, 3], [1, 1], at=[0.5, 1, 2, 3]).survival)
    [1.  0.5 0.5 0. ]
    """
    return _survival_estimate(with_entries(time, event, entry), at, level, transform, "events")


def reverse_kaplan_meier(
    time: Any, event: Any, at: Any, entry: Any = None, *, level: float = 0.95, transform: Transform = "log-log"
) -> SurvivalEstimate:
    """The probability of remaining uncensored past each time, in fields `[time]`. At a tie, events leave first."""
    return _survival_estimate(with_entries(time, event, entry), at, level, transform, "censorings")


def nelson_aalen(time: Any, event: Any, at: Any, entry: Any = None) -> CumulativeHazardEstimate:
    """The Nelson-Aalen estimate at the times `at`, in fields `[time]`: the sum of events over subjects at risk."""
    at = time_points(at, "at")
    table = life_table(time, event, entry, at)
    xp = table.xp
    # Tied events share one risk set here, unlike in the product of the Kaplan-Meier estimate.
    share = 1 / table.at_risk(table.time)[0].astype(float)
    departed = table.departed(at)
    undefined = xp.isnan(table.log_survival_at(at, departed))
    total, variance = (
        xp.where(undefined, np.nan, table.read(table.accumulate(x), departed)) for x in (share, share**2)
    )
    return to_jax(CumulativeHazardEstimate(total[0], xp.sqrt(variance[0]), table.at_risk(at)[0]))


def with_entries(time: Any, event: Any, entry: Any) -> tuple[AnyArray, AnyArray, AnyArray | None]:
    """A validated outcome, and any times of entry in increasing order."""
    time, event = as_outcome(time, event)
    if entry is None:
        return time, event, None
    trial = as_trial({"time": time, "entry": as_floats(entry, "entry")}, entry="entry")
    require_entry_first(trial, trial["entry"], time)
    xp = namespace(time, trial)
    return xp.where((trial["entry"] >= 0) & (trial["entry"] < time), time, np.nan), event, xp.sort(trial["entry"])


def life_table(time: Any, event: Any, entry: Any, at: AnyArray) -> LifeTable:
    """From a user's arguments."""
    time, event, entries = with_entries(time, event, entry)
    return LifeTable.of(time, event, also=at, entries=entries)


def greenwood(table: LifeTable, at: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """log S, its standard error and the risk set, each `[group, time, ...]`."""
    departed = table.departed(at)
    log_survival = table.log_survival_at(at, departed)
    log_se = table.xp.sqrt(table.read(table.accumulate(table.greenwood_terms), departed))
    return log_survival, table.xp.where(table.xp.isfinite(log_survival), log_se, np.nan), table.at_risk(at)


def _survival_estimate(
    outcome: tuple[AnyArray, ...], at: Any, level: float, transform: Transform, of: Literal["events", "censorings"]
) -> SurvivalEstimate:
    @lanes_last
    def estimate(outcome: tuple[AnyArray, AnyArray], shared: tuple[AnyArray, AnyArray]) -> tuple[AnyArray, ...]:
        at, entries = shared
        table = LifeTable.of(*outcome, entries=entries)
        return tuple(array[0] for array in greenwood(table if of == "events" else table.reversed(), at))

    log_survival, log_se, at_risk = estimate(outcome[:2], (time_points(at, "at"), outcome[2]))
    survival = namespace(log_survival).exp(log_survival)
    lower, upper = confidence_limits(log_survival, log_se, level, transform)
    return to_jax(SurvivalEstimate(survival, survival * log_se, lower, upper, at_risk))
