"""The likelihood of right-censored event times."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, is_traced, namespace
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import around_visit, just_before, require_single, visits_of, with_outcome
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.evaluation import evaluate, settled
from jaxppc.hazards.numerics import risk_from
from jaxppc.hazards.targets import for_target


def log_likelihood(
    hazard: Hazard, data: Any, time: str = "time", event: str = "event", *, visits: Any = None, effects: Any = None
) -> Float[Array, " subject"]:
    """Each subject's log-likelihood: log h(t) - H(t) for an event, and -H(t) if censored.

    With `visits`, an event lies somewhere since the visit before. `effects` are integrated over.

    >>> import jaxppc as ppc
    >>> print(ppc.log_likelihood(ppc.Exponential(1.0), {"time": [2, 3], "event": [1, 0]}))
    [-2. -3.]
    """
    hazard, trial, visits = prepared(for_target(require_hazard(hazard), effects), as_trial(data), time, event, visits)
    terms = contributions(hazard, trial, visits)[0]
    remedy = "The hazard must not be negative at their event."
    require_rows(terms == terms, terms, "The log-likelihood", "is undefined for a subject", remedy)
    return terms


def prepared(hazard: Hazard, trial: Trial, time: str, event: str, visits: Any) -> tuple[Hazard, Trial, Any]:
    """The arguments of `contributions`, validated, with the hazard refined as far as it needs."""
    require_single(trial, "The likelihood", "interval")
    hazard.validate(trial)
    trial = with_outcome(trial, time, event)
    times, is_censored = trial["time"], ~trial["event"]
    remedy = "No hazard can produce one. Give it a small positive time, such as half a day."
    require_rows((times > 0) | is_censored, times, f"Column {time!r}", "has an event at time 0", remedy)
    if (visits := visits_of(trial, visits)) is not None and visits.ndim > 1:
        visits = None  # Each subject's own stay with the trial.
    if visits is not None:
        on_visit = around_visit(times, visits)[:, 1] >= just_before(times)
        remedy = "Record each event at its scheduled visit, and list every visit."
        require_rows(on_visit | is_censored, times, f"Column {time!r}", "has an event between visits", remedy)
    return hazard if is_traced(hazard, times) else settled(hazard, trial, times[:, None])[0], trial, visits


@eqx.filter_jit
def contributions(hazard: Hazard, trial: Trial, visits: AnyArray | None) -> tuple[Array, Array]:
    """`[subject]`, the log-likelihood, and H at the subject's own time."""
    time, event = jnp.asarray(trial["time"], float), trial["event"] != 0
    if (visits := visits_of(trial, visits)) is None:
        cumulative, rate = _with_rate(hazard, trial, time)
        return jnp.log(jnp.where(event, rate, 1)) - cumulative, cumulative
    before, last = evaluate(hazard, trial, around_visit(time, visits)).T
    return jnp.where(event, jnp.log(risk_from(jnp.where(event, last - before, 1))) - before, -last), last


def _with_rate(hazard: Hazard, trial: Trial, time: Array) -> tuple[Array, Array]:
    if not hazard.may_call_solver:
        return jax.jvp(lambda t: evaluate(hazard, trial, t[:, None])[:, 0], (time,), (jnp.ones_like(time),))
    # A solver allows no forward mode, and no derivative of a derivative. Differences must not span a jump.
    knots = lax.stop_gradient(trial.map_subjects(hazard.jumps))
    is_before = knots < time[:, None] * (1 - 1e-6)
    start, stop = jnp.where(is_before, knots, 0).max(axis=1), jnp.where(is_before, jnp.inf, knots).min(axis=1)
    step = jnp.minimum(jnp.finfo(time.dtype).eps ** (1 / 3) * time, (stop - start) / 4)
    step = jnp.where(time - 2 * step >= start, -step, step)
    now, near, far = evaluate(hazard, trial, time[:, None] + step[:, None] * jnp.arange(3)).T
    return now, (3 * (near - now) - (far - near)) / (2 * jnp.where(step == 0, 1, step))


def deviance(cumulative: AnyArray, event: AnyArray) -> AnyArray:
    """Deviance residuals, from H at each subject's own time."""
    xp, martingale = namespace(cumulative, event), event - cumulative
    with np.errstate(divide="ignore"):
        return xp.sign(martingale) * xp.sqrt(xp.maximum(-2 * (martingale + xp.log(xp.where(event, cumulative, 1))), 0))
