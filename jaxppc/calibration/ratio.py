"""Observed over expected events, whose trend across strata points at the exposure effect."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxppc.calibration.discrepancy import centred_ranks
from jaxppc.core.arrays import AnyArray, as_floats, divide, is_traced, namespace, safe_sqrt, to_jax
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import around_visit, require_single, visits_of, with_outcome
from jaxppc.core.precision import float64, new_views
from jaxppc.core.strata import By, stratify
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.estimators.estimate import Estimate
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.evaluation import evaluate
from jaxppc.hazards.numerics import exp_remainder
from jaxppc.hazards.targets import for_target


class EventRatio(Estimate):
    """Observed and expected events.

    Attributes:
        observed: `[stratum]`, the number of events.
        expected: `[stratum]`, the sum of each subject's cumulative hazard at their own time.
        ratio: `[stratum]`, observed over expected.
        trend: a z score, positive if the ratio rises across strata. Multiplying every hazard leaves it unchanged.
    """

    observed: Float[Array, " stratum"]
    expected: Float[Array, " stratum"]
    ratio: Float[Array, " stratum"]
    trend: Float[Array, ""]


def observed_over_expected(
    hazard: Hazard,
    data: Any,
    by: By = None,
    *,
    time: str = "time",
    event: str = "event",
    visits: Any = None,
    effects: Any = None,
) -> EventRatio:
    """Events against the cumulative hazard that was at risk, as `[stratum]`, and their trend across strata."""
    trial = as_trial(data)
    hazard = for_target(require_hazard(hazard), effects)
    require_single(trial, "observed_over_expected", "interval")
    hazard.validate(trial)
    outcome, groups = with_outcome(trial, time, event), Groups.of(stratify(trial, by))
    visits = visits_of(trial, visits)
    observed = sum_within(outcome["event"].astype(float), groups)
    expected = sum_within(hazard_at_risk(hazard, outcome, visits), groups)
    return to_jax(EventRatio(observed, expected, divide(observed, expected), ratio_trend(observed, expected)))


def hazard_at_risk(hazard: Hazard, trial: Trial, visits: AnyArray | None) -> AnyArray:
    """`[subject]`, H at each subject's own time. For an event found at a visit, its mean since the visit before."""
    with float64(not hazard.runs_user_code and not is_traced(hazard, trial["time"])):
        return _hazard_at_risk(new_views(hazard), new_views(trial), visits)


def _hazard_at_risk(hazard: Hazard, trial: Trial, visits: AnyArray | None) -> AnyArray:
    time = trial["time"]
    if visits is None:
        return as_floats(evaluate(hazard, trial, time[:, None]), "H")[:, 0]
    return as_floats(_until_exit(evaluate(hazard, trial, around_visit(time, visits)), trial["event"]), "H")


@jax.jit
def _until_exit(around: Array, event: Array) -> Array:
    before, last = around.T
    rise = jnp.minimum(last - before, 40)
    # The mean of a standard exponential value, given that it is below `rise`.
    return jnp.where(event, before + rise * exp_remainder(rise, 2) / exp_remainder(rise, 1), last)


def ratio_trend(observed: AnyArray, expected: AnyArray) -> AnyArray:
    """The score test for trend, given the total number of events, from counts `[stratum, ...]`. NaN without events."""
    xp = namespace(observed, expected)
    shares = divide(expected, expected.sum(axis=0))
    centred = centred_ranks(xp.where(xp.isnan(shares), 1, shares))
    variance = observed.sum(axis=0) * (shares * centred**2).sum(axis=0)
    return divide((observed * centred).sum(axis=0), safe_sqrt(variance))
