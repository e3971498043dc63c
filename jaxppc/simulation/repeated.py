"""Draw any number of events for each subject."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.draws import exponential, subject_keys
from jaxppc.core.module import replaced
from jaxppc.core.outcome import ONSETS, has_onsets, just_after, just_before
from jaxppc.core.protocols import Columns
from jaxppc.core.refinement import TOO_MANY, Refinable
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.renewal import Clock, require_clock
from jaxppc.simulation.events import Events, recorded, seen_by
from jaxppc.simulation.times import Reach, times_at

MAX_EVENTS = 4096


class RepeatedEvents(Events, Refinable):
    """Write "onsets" `[subject, event]`, the times of each subject's events padded with inf.

    The censoring steps that follow set "time", the end of follow-up, and remove later events.

    Args:
        clock: "calendar" if the hazard runs from the start of the study, or "gap" if each event restarts it.
        most: the events that one subject has room for. By default it follows from the observed trial. If a subject has
            more, the run starts again with twice the room, up to three times, and then raises.
        visits: as in `Events`.
    """

    clock: Clock = eqx.field(static=True)
    most: int | None = eqx.field(static=True)

    def __init__(self, hazard: Hazard, clock: Clock = "calendar", *, most: int | None = None, visits: Any = None):
        require_clock(clock)
        if most is not None and count(most, "most") > MAX_EVENTS:
            raise ValueError(f"most is {most:,}, above the limit of {MAX_EVENTS:,} events for one subject.")
        Events.__init__(self, require_hazard(hazard), visits)
        self.clock, self.most, self.refinement = clock, most, 0

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        if self.reach is None:
            raise ValueError("Repeated events need an end of follow-up. Add FollowUp, or ObservedCensoring.")
        require_clock(self.clock, self.hazard, trial)
        self.hazard.validate(trial)
        keys = subject_keys(key, ((self.most or 16) + 1) * 2**self.refinement)
        # Events run along the first axis, so that a CPU's vectors run along the subjects.
        draw = functools.partial(exponential, n=trial.n_subjects)
        targets = jax.vmap(draw)(keys) if self.clock == "gap" else _running(keys, draw)
        times, failures = jax.vmap(lambda row: times_at(self.hazard, self.reach, row, trial))(targets)
        times, failures = (
            (_running(times) if self.clock == "gap" else times),
            {x: y.any(axis=0) for x, y in failures.items()},
        )
        overflows = times[-1] <= self.reach.end
        if self.visits is not None:
            times = jnp.where(times <= self.visits[-1], recorded(times, self.visits)[0], jnp.inf)
        end = jnp.full(trial.n_subjects, jnp.inf if self.visits is None else self.visits[-1])
        outcome = {ONSETS: times[:-1].T, "time": end, "event": jnp.zeros(trial.n_subjects, bool)}
        return outcome | failures | {TOO_MANY: overflows}

    def prepare(self, observed: Trial) -> "RepeatedEvents":
        if self.most is not None or not has_onsets(observed):
            return self
        # Among millions of simulated subjects, some have far more events than any in the trial.
        most = min(8 * (observed[ONSETS].shape[1] // 4 + 2) - 1, MAX_EVENTS)
        return replaced(self, most=most)

    def until(self, end: AnyArray, observed: Trial) -> "RepeatedEvents":
        end = (
            end
            if self.visits is None
            else jnp.minimum(end, self.visits[-1])
            if is_traced(end)
            else min(end, self.visits[-1])
        )
        if not is_traced(end) and end == np.inf:
            return self
        reach = Reach.of(self.hazard, observed, end) or Reach(end if is_traced(end) else np.asarray(end, float), False)
        return replaced(self, reach=reach)

    def require_consistent(self, observed: Trial) -> None:
        super().require_consistent(observed)
        if self.visits is not None:
            onsets = observed[ONSETS]
            is_between = (
                seen_by(just_after(onsets).ravel(), self.visits).reshape(onsets.shape) < just_before(onsets)
            ) & (onsets < np.inf)
            observed.require(~is_between.any(axis=1), lambda _: "an event lies between visits", "List every visit.")

    def describe(self) -> str:
        return f"repeated {super().describe()}, on the {self.clock} clock"


def _running(rows: AnyArray, value_of: Callable[[AnyArray], AnyArray] = lambda row: row) -> AnyArray:
    """Running sums along the first axis. On a CPU, `cumsum` is many times slower."""
    first = jax.eval_shape(value_of, rows[0])
    return lax.scan(lambda total, row: (total + value_of(row),) * 2, jnp.zeros(first.shape, first.dtype), rows)[1]
