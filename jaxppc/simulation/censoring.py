"""Censoring by a stated design: known follow-up, an end of study, or a dropout hazard."""

import abc
import contextlib

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.outcome import CAUSE, ONSETS, has_onsets, just_after
from jaxppc.core.protocols import FAILED, Step
from jaxppc.core.trial import MissingColumnError, Trial
from jaxppc.core.validation import number, require_rows
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.predictions import survival
from jaxppc.simulation.times import Reach, draw_times, with_reach

_OWN_TIME = (
    "Censoring each subject at their own observed time hides every later event, and undercounts events by about "
    "a third. Give the planned follow-up, or use ObservedCensoring."
)


class Censoring(Step):
    """A step that ends follow-up at a time C, with a law that is known, so that expected counts are too."""

    role = "censoring"
    fixed_fields = ("end", "reach")

    @abc.abstractmethod
    def followed(self, trial: Trial, rows: slice, times: np.ndarray) -> AnyArray:
        """P(C >= time) for the subjects in `rows`, in a shape that broadcasts to `[subject, time]`."""

    @abc.abstractmethod
    def jumps(self, trial: Trial) -> np.ndarray | None:
        """Every value that C can take, or None if it is continuous."""

    def latest(self, observed: Trial) -> AnyArray:
        with contextlib.suppress(MissingColumnError):  # An earlier step may write the planned follow-up.
            if (jumps := self.jumps(observed)) is not None:
                return jumps.max()
        return np.inf

    @property
    def updates(self) -> tuple[str, ...]:
        return ("time", "event")

    def require_consistent(self, observed: Trial) -> None:
        """Raise if this step could not have produced the observed outcome."""


def censor(trial: Trial, limit: AnyArray) -> dict[str, AnyArray]:
    """The outcome when follow-up ends at `limit`. An event exactly at the limit is seen."""
    time = trial["time"]
    outcome = {"time": jnp.minimum(time, limit), "event": (trial["event"] != 0) & (time <= just_after(limit))}
    if trial.design.causes and CAUSE in trial:
        outcome[CAUSE] = trial[CAUSE] * outcome["event"]
    if has_onsets(trial):
        outcome[ONSETS] = jnp.where(trial[ONSETS] <= just_after(outcome["time"])[:, None], trial[ONSETS], jnp.inf)
    return outcome


class FollowUp(Censoring):
    """End follow-up at one time for everyone, or at each subject's planned time, in a column `[subject]`."""

    end: AnyArray | str

    def __init__(self, end: ArrayLike | str):
        self.end = end if isinstance(end, str) else number(end, "The end of follow-up", positive=True)

    failure = "the planned follow-up is negative or NaN, or ends before entry"

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        limits = self._limits(trial)
        return censor(trial, limits) | {FAILED: ~(limits >= (0 if trial.entry is None else trial.entry))}

    def prepare(self, observed: Trial) -> "FollowUp":
        if not isinstance(self.end, str):
            return self
        if self.end == "time":
            raise ValueError(f"FollowUp('time') is refused. {_OWN_TIME}")
        if all(name in observed and not is_traced(observed[name]) for name in (self.end, "time", "event")):
            had_event = observed["event"] == 1
            own = observed[self.end][had_event] == observed["time"][had_event]
            # A few events can fall on the last planned visit; all of them, at different times, cannot.
            if own.all() and len(np.unique(observed["time"][had_event])) > 1:
                raise ValueError(f"Column {self.end!r} repeats the observed event times. {_OWN_TIME}")
        return self

    def followed(self, trial: Trial, rows: slice, times: np.ndarray) -> AnyArray:
        return times <= just_after(self._limits(trial)[rows, None])

    def jumps(self, trial: Trial) -> np.ndarray:
        return self._limits(trial)

    def require_consistent(self, observed: Trial) -> None:
        require_within(observed, self._limits(observed))

    def describe(self) -> str:
        end = f"each subject's planned time, in column {self.end!r}" if isinstance(self.end, str) else f"{self.end:g}"
        return f"follow-up ends at {end}"

    def _limits(self, trial: Trial) -> AnyArray:
        if not isinstance(self.end, str):
            return self.end + np.zeros(trial.n_subjects)
        limits = trial.finite_numbers(self.end)
        require_rows(limits >= 0, limits, f"Column {self.end!r}", "has a negative follow-up", "Correct it.")
        return limits


class Dropout(Censoring):
    """End follow-up at a time drawn from a hazard of its own, which may depend on covariates `[subject]`."""

    hazard: Hazard
    reach: Reach | None

    failure = "the dropout hazard is NaN or negative"

    def __init__(self, hazard: Hazard):
        self.hazard, self.reach = require_hazard(hazard), None

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        limits, failures = draw_times(self.hazard, self.reach, key, trial)
        return censor(trial, limits) | failures

    def until(self, end: AnyArray, observed: Trial) -> "Dropout":
        return with_reach(self, end, observed)

    def followed(self, trial: Trial, rows: slice, times: np.ndarray) -> AnyArray:
        return survival(self.hazard, trial.take(rows), times)

    def jumps(self, trial: Trial) -> None:
        return None

    def require_consistent(self, observed: Trial) -> None:
        self.hazard.validate(observed)

    def describe(self) -> str:
        return f"dropout from {self.hazard.describe()}"


def require_within(observed: Trial, limits: AnyArray) -> None:
    """Raise if anyone was observed past the end of follow-up that the replicates will have."""
    time = observed["time"]
    remedy = "State the real end of follow-up, or censor the observed data at the same time."
    observed.require(
        time <= just_after(limits), lambda row: f"the data run past the end of follow-up, to {time[row]:g}", remedy
    )
