"""Survival and cumulative hazard curves."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float, Int

from jaxppc.core.arrays import AnyArray, namespace, to_jax
from jaxppc.core.ordering import lanes_last
from jaxppc.core.outcome import as_outcome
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
    time: Any, event: Any, at: Any, *, level: float = 0.95, transform: Transform = "log-log"
) -> SurvivalEstimate:
    """The Kaplan-Meier estimate at the times `at`, from `time[subject]` and `event[subject]`.

    `transform` is the scale of the confidence limits: "log-log", "log" or "plain".

    >>> print(kaplan_meier([1, 3], [1, 1], at=[0.5, 1, 2, 3]).survival)
    [1.  0.5 0.5 0. ]
    """
    return _survival_estimate(as_outcome(time, event), at, level, transform, "events")


def reverse_kaplan_meier(
    time: Any, event: Any, at: Any, *, level: float = 0.95, transform: Transform = "log-log"
) -> SurvivalEstimate:
    """The probability of remaining uncensored past each time. At a tie, events leave the risk set first."""
    return _survival_estimate(as_outcome(time, event), at, level, transform, "censorings")


def nelson_aalen(time: Any, event: Any, at: Any) -> CumulativeHazardEstimate:
    """The Nelson-Aalen estimate at the times `at`: the sum of events over subjects at risk."""
    at = time_points(at, "at")
    table = LifeTable.of(*as_outcome(time, event), also=at)
    xp = table.xp
    # Tied events share one risk set here, unlike in the product of the Kaplan-Meier estimate.
    share = 1 / table.at_risk(table.time)[0].astype(float)
    departed = table.departed(at)
    undefined = xp.isnan(table.log_survival_at(at, departed))
    total, variance = (
        xp.where(undefined, np.nan, table.read(table.accumulate(x), departed)) for x in (share, share**2)
    )
    return to_jax(CumulativeHazardEstimate(total[0], xp.sqrt(variance[0]), table.at_risk(at)[0]))


def greenwood(table: LifeTable, at: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """log S, its standard error and the risk set, each `[group, time, ...]`."""
    departed = table.departed(at)
    log_survival = table.log_survival_at(at, departed)
    log_se = table.xp.sqrt(table.read(table.accumulate(table.greenwood_terms), departed))
    return log_survival, table.xp.where(table.xp.isfinite(log_survival), log_se, np.nan), table.at_risk(at)


def _survival_estimate(
    outcome: tuple[AnyArray, AnyArray], at: Any, level: float, transform: Transform, of: Literal["events", "censorings"]
) -> SurvivalEstimate:
    @lanes_last
    def estimate(outcome: tuple[AnyArray, AnyArray], at: AnyArray) -> tuple[AnyArray, ...]:
        table = LifeTable.of(*outcome)
        return tuple(array[0] for array in greenwood(table if of == "events" else table.reversed(), at))

    log_survival, log_se, at_risk = estimate(outcome, time_points(at, "at"))
    survival = namespace(log_survival).exp(log_survival)
    lower, upper = confidence_limits(log_survival, log_se, level, transform)
    return to_jax(SurvivalEstimate(survival, survival * log_se, lower, upper, at_risk))
