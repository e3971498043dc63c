"""Typical event times, read off the Kaplan-Meier curve."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, safe_sqrt, to_jax
from jaxppc.core.validation import probability_points, time_points
from jaxppc.estimators.curves import greenwood, life_table
from jaxppc.estimators.estimate import Estimate
from jaxppc.estimators.intervals import Transform, confidence_limits


class QuantileEstimate(Estimate):
    """Event-time quantiles and their confidence limits, each `[probability]`. One that is not reached is inf."""

    time: Float[Array, " probability"]
    lower: Float[Array, " probability"]
    upper: Float[Array, " probability"]


class RestrictedMeanEstimate(Estimate):
    """The restricted mean survival time and its standard error, each `[horizon]`."""

    mean: Float[Array, " horizon"]
    se: Float[Array, " horizon"]


def event_quantiles(
    time: Any,
    event: Any,
    probabilities: Any = 0.5,
    entry: Any = None,
    *,
    level: float = 0.95,
    transform: Transform = "log-log",
) -> QuantileEstimate:
    """The times by which the Kaplan-Meier risk reaches each probability; on a flat stretch, its midpoint.

    The limits are where the curve's confidence limits reach that probability.

    >>> print(event_quantiles([1, 2, 4, 7], [1, 1, 1, 1], [0.25, 0.5]).time)
    [1.5 3. ]
    """
    probabilities = probability_points(probabilities)
    table = life_table(time, event, entry, probabilities)
    log_survival, log_se, _ = greenwood(table, table.time)

    def crossing(limit: AnyArray) -> AnyArray:
        # A limit can rise again as the risk set thins. As in R, the value nearest to the target then counts.
        reached = table.xp.where(limit <= 1 - probabilities[:, None], limit, -1)
        return table.xp.where(reached.max(axis=1) < 0, np.inf, table.time[reached.argmax(axis=1)])

    lower, upper = map(crossing, confidence_limits(log_survival, log_se, level, transform))
    return to_jax(QuantileEstimate(table.quantiles(probabilities)[0], lower, upper))


def restricted_mean(time: Any, event: Any, horizons: Any, entry: Any = None) -> RestrictedMeanEstimate:
    """The area under the Kaplan-Meier curve up to each horizon, as `[horizon]`. NaN where that is undefined."""
    horizons = time_points(horizons, "horizons", finite=True)
    table = life_table(time, event, entry, horizons)
    xp, limit = table.xp, horizons[:, None]
    starts = xp.where(table.time < limit, table.time, limit)
    areas = xp.exp(table.log_survival) * xp.diff(starts, axis=1, append=limit)
    area_after = xp.cumsum(areas[:, ::-1], axis=1)[:, ::-1]
    variance = xp.sum(xp.where(table.event, table.greenwood_terms, 0) * area_after**2, axis=1)
    undefined = xp.isnan(table.log_survival_at(horizons, table.departed(horizons))[0])
    mean, se = (xp.where(undefined, np.nan, x) for x in (starts[:, 0] + area_after[:, 0], safe_sqrt(variance)))
    return to_jax(RestrictedMeanEstimate(mean, se))
