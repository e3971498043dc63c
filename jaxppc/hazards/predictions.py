"""What a hazard predicts for each subject."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.conversion import as_trial
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.numerics import risk_from

PerSubject = Float[Array, "subject time"]


def cumulative_hazard(hazard: Hazard, data: Any, times: Any) -> PerSubject:
    """H, shaped `[subject, time]`."""
    trial, times = as_trial(data), time_points(times, "times")
    require_hazard(hazard).validate(trial)
    cumulative = shared_times(hazard, trial, jnp.asarray(times))
    if not is_traced(cumulative, times):
        require_cumulative(np.asarray(cumulative), times)
    return cumulative


def survival(hazard: Hazard, data: Any, times: Any) -> PerSubject:
    """The probability of no event by each time, shaped `[subject, time]`."""
    return jnp.exp(-cumulative_hazard(hazard, data, times))


def risk(hazard: Hazard, data: Any, times: Any) -> PerSubject:
    """The probability of an event by each time, shaped `[subject, time]`.

    >>> import jaxppc as ppc
    >>> print(ppc.risk(ppc.Exponential(0.2), {"id": [1]}, [2, 5]).round(4))
    [[0.3297 0.6321]]
    """
    return risk_from(cumulative_hazard(hazard, data, times))


def interval_probabilities(hazard: Hazard, data: Any, edges: Any) -> Float[Array, "subject interval"]:
    """The probability of the event in each interval (a, b], shaped `[subject, interval]`.

    This ignores censoring; `expected_counts` respects it. The last edge may be infinite.
    """
    return between(cumulative_hazard(hazard, data, interval_edges(edges)))


def hazard_rate(hazard: Hazard, data: Any, times: Any) -> PerSubject:
    """The instantaneous hazard at positive times, shaped `[subject, time]`."""
    trial, times = as_trial(data), time_points(times, "times", finite=True)
    if not is_traced(times) and np.any(times == 0):
        raise ValueError("times must be positive: many hazards are infinite at 0. Use a small time instead.")
    cumulative_hazard(hazard, trial, times)
    times = jnp.asarray(times)
    return jax.jvp(lambda t: shared_times(hazard, trial, t), (times,), (jnp.ones_like(times),))[1]


def between(cumulative: PerSubject) -> Float[Array, "subject interval"]:
    """S(a) - S(b) from H at the edges, without the cancellation of that difference."""
    start, end = cumulative[:, :-1], cumulative[:, 1:]
    return jnp.exp(-start) * risk_from(end - jnp.where(start == jnp.inf, 0, start))


@eqx.filter_jit
def shared_times(hazard: Hazard, trial: Trial, times: AnyArray) -> PerSubject:
    """H at the same times for every subject, unchecked."""
    cumulative = trial.map_subjects(lambda subject: hazard.cumulative(times, subject))
    if cumulative.shape != (trial.n_subjects, len(times)):
        raise ValueError(f"{type(hazard).__name__}.cumulative must return one value per time.")
    return cumulative


def own_values(method: Callable[..., Array], trial: Trial, values: Float[Array, " subject"]) -> Array:
    """A hazard's `cumulative` or `inverse` at one value for each subject, unchecked."""
    return trial.map_subjects(lambda subject, value: method(value[None], subject)[0], values)


def require_cumulative(cumulative: np.ndarray, times: np.ndarray, first_row: int = 0) -> None:
    """Raise unless each row is a cumulative hazard at these times."""
    if np.any(times[1:] < times[:-1]):
        order = np.argsort(times)
        cumulative, times = cumulative[:, order], times[order]
    if times[0] == 0 and np.any(np.abs(cumulative[:, 0]) > 1e-6):
        raise ValueError(
            "The cumulative hazard is not zero at time 0. Return the integral of the hazard, not the hazard."
        )
    valid = cumulative >= 0
    valid[:, 1:] &= cumulative[:, 1:] >= cumulative[:, :-1] * (1 - np.sqrt(np.finfo(cumulative.dtype).eps))
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        if np.isnan(cumulative[row, column]):
            fault, remedy = "NaN", "Check its parameters, and centre or rescale large covariates."
        else:
            fault, remedy = "negative", "A cumulative hazard starts at zero and never decreases."
        raise ValueError(
            f"The hazard is {fault} by time {times[column]:g} for the subject in row {first_row + row}. {remedy}"
        )
