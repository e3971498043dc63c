"""Draw times from a hazard, for events or for dropout."""

import contextlib
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.draws import exponential
from jaxppc.core.module import Module, replaced
from jaxppc.core.protocols import FAILED, Columns
from jaxppc.core.refinement import TOO_COARSE
from jaxppc.core.trial import MissingColumnError, Trial
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.evaluation import require_known, time_to_exhaust
from jaxppc.hazards.predictions import own_values
from jaxppc.hazards.tables import INACCURATE


class Reach(Module):
    """How far a numerical hazard is tabulated. If `is_exhaustive`, no time may lie beyond."""

    end: AnyArray
    is_exhaustive: bool = eqx.field(static=True)

    @staticmethod
    def of(hazard: Hazard, trial: Trial, end: AnyArray) -> "Reach | None":
        """What the hazard needs for a follow-up that ends at `end`: nothing, if it has a closed form."""
        if not hazard.has_numerical_part:
            return None
        with contextlib.suppress(MissingColumnError):  # An earlier step may write that column.
            require_known(hazard, trial, end)
        if is_traced(end) or end < np.inf:
            return Reach(end if is_traced(end) else np.asarray(end, float), is_exhaustive=False)
        try:
            end, has_cure = time_to_exhaust(hazard, trial, 1.0)
        except MissingColumnError as error:
            raise ValueError(f"{error} If a step simulates it, the hazard needs a last time: add FollowUp.") from None
        return Reach(np.asarray(end), is_exhaustive=not has_cure)


def with_reach(step: Any, end: AnyArray, trial: Trial) -> Any:
    """A step that has a `hazard` and a `reach`, for a follow-up that ends at `end`."""
    reach = Reach.of(step.hazard, trial, end)
    return step if reach is None else replaced(step, reach=reach)


def draw_times(hazard: Hazard, reach: Reach | None, key: PRNGKeyArray, trial: Trial) -> tuple[AnyArray, Columns]:
    """For each subject, a time after their entry (inf for never), and the columns that report failures."""
    hazard.validate(trial)
    targets = exponential(key, trial.n_subjects)
    if (entry := trial.entry) is None:
        return times_at(hazard, reach, targets, trial)
    spent = own_values(hazard.cumulative, trial, jnp.asarray(entry, float))
    times, failures = times_at(hazard, reach, targets + spent, trial)
    failures[FAILED] |= ~((spent >= 0) & (spent < np.inf))
    failures[TOO_COARSE] = failures.get(TOO_COARSE, False) | (spent == INACCURATE)
    return jnp.maximum(times, entry * (1 + 2e-6) + 1e-30), failures  # Rounding must not put it back on the entry.


def times_at(hazard: Hazard, reach: Reach | None, targets: AnyArray, trial: Trial) -> tuple[AnyArray, Columns]:
    """The times at which H reaches `targets[subject]`, and the columns that report failures."""
    if hazard.has_numerical_part:
        reach = reach or Reach.of(hazard, trial, np.inf)
        assert reach is not None
        # Compiling as one piece is quicker for a single replicate, but would hide what no draw feeds.
        times = (_tabulated if is_traced(targets) else _compiled)(hazard, trial, targets, reach.end)
        failed = ~(times >= 0) | (reach.is_exhaustive & (times == np.inf))
        return _guarded(times, hazard, trial, reach.end), {
            TOO_COARSE: times == INACCURATE,
            FAILED: failed,
        }
    times = own_values(hazard.inverse, trial, targets)
    # A test that does not read the draws is made once per run, and lets XLA keep the simulation in one loop.
    tested = own_values(hazard.cumulative, trial, jnp.ones(trial.n_subjects)) if hazard.is_built_in else times
    return _guarded(times, hazard, trial, np.inf), {FAILED: ~(tested >= 0)}


def _guarded(times: AnyArray, hazard: Hazard, trial: Trial, end: AnyArray) -> AnyArray:
    """The times, but their gradient raises if the hazard pauses: a time then jumps across the pause."""
    if not is_traced(times) or jax.eval_shape(lambda: trial.map_subjects(hazard.jumps)).shape[1] < 2:
        return times
    return _unless_paused(times, (hazard, trial.with_columns({}), jnp.asarray(end, float)))


@eqx.filter_custom_jvp
def _unless_paused(times: AnyArray, model: tuple) -> AnyArray:
    return times


@_unless_paused.def_jvp
def _unless_paused_jvp(primals: tuple, tangents: tuple) -> tuple[AnyArray, AnyArray]:
    times, (hazard, trial, end) = primals

    def pauses(subject: Trial) -> AnyArray:
        knots = jnp.sort(jnp.clip(jnp.nan_to_num(jnp.append(hazard.jumps(subject), end), nan=end), 0, end))
        cumulative = hazard.cumulative(knots, subject)
        is_flat = (jnp.diff(knots) > 1e-3 * knots[1:]) & (jnp.diff(cumulative) <= 1e-6 * cumulative[1:])
        return jnp.any(is_flat & (cumulative[1:] > 0) & (cumulative[1:] < 0.999 * cumulative[-1]))

    message = "The hazard is zero for a time, so event times jump, and their gradient is biased. Use ppc.gradient."
    weight = eqx.error_if(jnp.ones_like(times), trial.map_subjects(pauses), message)
    return times, jnp.zeros_like(times) if tangents[0] is None else weight * tangents[0]


def _tabulated(hazard: Hazard, trial: Trial, targets: AnyArray, end: AnyArray) -> AnyArray:
    return own_values(hazard.inverse_until, trial, targets, jnp.asarray(end, float))


_compiled = eqx.filter_jit(_tabulated)
