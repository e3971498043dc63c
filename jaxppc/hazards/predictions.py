"""What a hazard predicts for each subject.

Each function is conditional on the subject's columns. With `effects=RandomEffects(...)` it integrates over those.
With delayed entry it is conditional on no event by then. A dict of competing hazards stands for an event of any cause,
except where a result has an axis for the cause.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.conversion import as_trial
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges, time_points
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.evaluation import evaluate, settled
from jaxppc.hazards.numerics import risk_from
from jaxppc.hazards.renewal import THINNING, Clock, MeanCount, require_clock
from jaxppc.hazards.targets import by_cause, causes_of, derived, for_target

Hazards: TypeAlias = Hazard | Mapping[Any, Hazard]
PerSubject = Float[Array, "subject time"]


def cumulative_hazard(hazard: Hazards, data: Any, times: Any, *, effects: Any = None) -> PerSubject:
    """H, shaped `[subject, time]`. With `effects`, minus the log of the population's survival."""
    hazard, trial = for_target(hazard, effects), as_trial(data)
    hazard.validate(trial)
    return evaluate(hazard, trial, time_points(times, "times"))


def survival(hazard: Hazards, data: Any, times: Any, *, effects: Any = None) -> PerSubject:
    """The probability of no event by each time, shaped `[subject, time]`."""
    return jnp.exp(-cumulative_hazard(hazard, data, times, effects=effects))


def risk(hazard: Hazards, data: Any, times: Any, *, effects: Any = None) -> PerSubject:
    """The probability of an event by each time, shaped `[subject, time]`. `effects` are integrated over.

    For a dict of competing hazards, it is each one's cumulative incidence `[subject, cause, time]`, in sorted order.

    >>> import jaxppc as ppc
    >>> print(ppc.risk(ppc.Exponential(0.2), {"id": [1]}, [2, 5]).round(4))
    [[0.3297 0.6321]]
    """
    return for_each_cause(for_target(hazard, effects), lambda own: risk_from(cumulative_hazard(own, data, times)))


def expected_events(
    hazard: Hazard, data: Any, times: Any, clock: Clock = "calendar", *, effects: Any = None
) -> PerSubject:
    """The expected number of repeated events by each time, shaped `[subject, time]`. `clock` is as in `RepeatedEvents`.

    >>> import jaxppc as ppc
    >>> print(ppc.expected_events(ppc.Exponential(0.25), {"id": [1]}, [2, 8]))
    [[0.5 2. ]]
    """
    target, trial = for_target(require_hazard(hazard), effects), as_trial(data)
    require_clock(clock, target, trial)
    return (
        cumulative_hazard(derived(target, MeanCount, clock), trial, time_points(times, "times", finite=True)) / THINNING
    )


def interval_probabilities(
    hazard: Hazards, data: Any, edges: Any, *, effects: Any = None
) -> Float[Array, "subject interval"]:
    """The probability of the event in each interval (a, b], shaped `[subject, interval]`.

    This ignores censoring; `expected_counts` respects it. The last edge may be infinite. Competing causes add an axis.
    """
    edges = interval_edges(edges)
    return for_each_cause(for_target(hazard, effects), lambda own: between(cumulative_hazard(own, data, edges)))


def hazard_rate(hazard: Hazards, data: Any, times: Any, *, effects: Any = None) -> PerSubject:
    """The instantaneous hazard at positive times, shaped `[subject, time]`."""
    trial, times = as_trial(data), time_points(times, "times", finite=True)
    if not is_traced(times) and np.any(times == 0):
        raise ValueError("times must be positive: many hazards are infinite at 0. Use a small time instead.")
    hazard = for_target(hazard, effects)
    hazard.validate(trial)
    hazard = settled(hazard, trial, times)[0]
    # Reverse mode, because an ODE solver has no other. Each H depends on its own time alone.
    own_times = jnp.broadcast_to(times, (trial.n_subjects, len(times)))
    return jax.grad(lambda times: evaluate(hazard, trial, times).sum())(own_times)


def for_each_cause(target: Hazard, predict: Callable[[Hazard], AnyArray]) -> AnyArray:
    """`[row, cause, k]`, or `[row, k]` if no causes compete."""
    predictions = [predict(hazard) for hazard in by_cause(target)]
    if not causes_of(target):
        return predictions[0]
    return (np if isinstance(predictions[0], np.ndarray) else jnp).stack(predictions, axis=1)


@jax.jit
def between(cumulative: PerSubject) -> Float[Array, "subject interval"]:
    """S(a) - S(b) from H at the edges, without the cancellation of that difference."""
    start, end = cumulative[:, :-1], cumulative[:, 1:]
    return jnp.exp(-start) * risk_from(end - jnp.where(start == jnp.inf, 0, start))


def own_values(method: Callable[..., Array], trial: Trial, values: AnyArray, *shared: Any) -> Array:
    """A hazard's method at one value for each subject, unchecked."""
    return trial.map_subjects(lambda subject, value: method(value[None], subject, *shared)[0], values)
