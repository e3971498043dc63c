"""Draw event times from a hazard."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.draws import subject_keys
from jaxppc.core.outcome import CAUSE, around_visit, just_after, just_before, visits_of
from jaxppc.core.protocols import Columns, Step
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows, time_points
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.competing import Competing, as_hazard
from jaxppc.hazards.predictions import Hazards
from jaxppc.simulation.times import Reach, draw_times, with_reach


class Events(Step):
    """Write the columns "time" and "event", each `[subject]`. Whoever never has the event gets time inf and no event.

    Args:
        hazard: one, or a dict from competing causes to theirs. Then the column "cause" has the position of each
            subject's among the sorted labels, from 1.
        visits: if events are found only at these times, each is recorded at the next, and follow-up ends at the last.
            A trial from `interval_events` has each subject's own.
    """

    hazard: Hazard
    visits: AnyArray | None
    reach: Reach | None

    fixed_fields = ("visits", "reach")
    failure = "the hazard is NaN or negative, or its integral decreases"

    def __init__(self, hazard: Hazards, visits: Any = None):
        self.hazard, self.reach = as_hazard(hazard), None
        self.visits = None if visits is None else time_points(visits, "visits", increasing=True, finite=True)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        if trial.design.events == "repeated":
            raise ValueError("This trial has repeated events. Simulate them with RepeatedEvents(hazard).")
        if isinstance(self.hazard, Competing):
            time, cause, failures = self._first_cause(self.hazard, key, trial)
        else:
            time, failures = draw_times(self.hazard, self.reach, key, trial)
        time, event = recorded(time, visits_of(trial, self.visits))
        causes = {CAUSE: cause * event} if isinstance(self.hazard, Competing) else {}
        return {"time": time, "event": event} | causes | failures

    def _first_cause(self, hazard: Competing, key: PRNGKeyArray, trial: Trial) -> tuple[AnyArray, AnyArray, Columns]:
        reach = self.reach or Reach.of(hazard, trial, np.inf)
        reach = reach and Reach(reach.end, is_exhaustive=False)  # A single cause may never strike.
        first, cause, failures = jnp.full(trial.n_subjects, jnp.inf), jnp.zeros(trial.n_subjects, jnp.int32), Columns()
        for code, (own, own_key) in enumerate(
            zip(hazard.hazards, subject_keys(key, len(hazard.hazards)), strict=True), 1
        ):
            time, failed = draw_times(own, reach, own_key, trial)
            first, cause = jnp.minimum(first, time), jnp.where(time < first, code, cause)
            failures |= {name: struck | failures.get(name, False) for name, struck in failed.items()}
        return first, cause, failures

    def until(self, end: AnyArray, observed: Trial) -> "Events":
        if (visits := visits_of(observed, self.visits)) is not None:
            xp = namespace(end, visits)
            end = xp.minimum(end, xp.where(visits < np.inf, visits, 0).max())
        return with_reach(self, end, observed)

    def require_consistent(self, observed: Trial) -> None:
        """Raise if this step could not have produced the observed outcome."""
        if self.visits is not None:
            time = observed["time"]
            visit = seen_by(time, self.visits)
            require_rows(
                np.where(observed["event"], visit >= just_before(time), time <= just_after(self.visits[-1])),
                time,
                "The observed data",
                "have an event between visits, or follow-up past the last visit",
                "Record each event at its scheduled visit, and list every visit.",
            )

    def describe(self) -> str:
        found = "" if self.visits is None else f", rounded up to {len(self.visits)} visits or recording times"
        return f"events from {self.hazard.describe()}{found}"


def recorded(time: AnyArray, visits: AnyArray | None) -> tuple[AnyArray, AnyArray]:
    """The time on record, and whether the event is: it is found at the next visit, if any is left."""
    if visits is None:
        return time, time < jnp.inf
    visits = jnp.asarray(visits)
    if visits.ndim > 1:
        found = jnp.where(time <= visits.T, visits.T, jnp.inf).min(axis=0)
        return jnp.minimum(found, jnp.where(visits < jnp.inf, visits, 0).max(axis=1)), found < jnp.inf
    following = jnp.searchsorted(visits, time, method="compare_all" if len(visits) <= 32 else "scan")
    return visits.at[following].get(mode="clip"), time <= visits[-1]


def seen_by(times: np.ndarray, visits: AnyArray | None) -> np.ndarray:
    """The latest true event time that is on record by each time: the last visit up to it, if there are visits."""
    return times if visits is None else around_visit(times, visits)[:, 1]
