"""Draw event times from a hazard."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.outcome import around_visit, just_after, just_before
from jaxppc.core.protocols import Step
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows, time_points
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.simulation.times import Reach, draw_times, with_reach


class Events(Step):
    """Write the columns "time" and "event". A subject who never has the event gets time inf and no event.

    If events are found only at scheduled `visits`, each is recorded at the next visit, and follow-up ends at the last.
    """

    hazard: Hazard
    visits: AnyArray | None
    reach: Reach | None

    fixed_fields = ("visits", "reach")
    failure = "the hazard is NaN or negative, or its integral decreases"

    def __init__(self, hazard: Hazard, visits: Any = None):
        self.hazard, self.reach = require_hazard(hazard), None
        self.visits = None if visits is None else time_points(visits, "visits", increasing=True, finite=True)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        time, failures = draw_times(self.hazard, self.reach, key, trial)
        if self.visits is None:
            return {"time": time, "event": time < jnp.inf} | failures
        visits = jnp.asarray(self.visits)
        following = jnp.searchsorted(visits, time, method="compare_all" if len(visits) <= 32 else "scan")
        return {"time": visits.at[following].get(mode="clip"), "event": time <= visits[-1]} | failures

    def until(self, end: AnyArray, observed: Trial) -> "Events":
        end = end if self.visits is None else namespace(end, self.visits).minimum(end, self.visits[-1])
        return with_reach(self, end, observed)

    def seen_by(self, times: np.ndarray) -> np.ndarray:
        """The latest true event time that is on record by each time: the last visit up to it, if there are visits."""
        return times if self.visits is None else around_visit(times, self.visits)[:, 1]

    def require_consistent(self, observed: Trial) -> None:
        """Raise if this step could not have produced the observed outcome."""
        if self.visits is not None:
            time = observed["time"]
            visit = self.seen_by(time)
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
