"""Compose steps into a model."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxppc.core.arrays import AnyArray
from jaxppc.core.draws import default_key, step_key
from jaxppc.core.protocols import FAILED, Step
from jaxppc.core.trial import Trial


class Chain(Step):
    """Steps in order. Each sees the columns written by those before it."""

    steps: tuple[Step, ...]

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        columns, failures = self.run(key, trial)
        return columns | ({FAILED: jnp.stack(list(failures.values())).any(axis=0)} if failures else {})

    def run(self, key: PRNGKeyArray, trial: Trial) -> tuple[dict[str, Array], dict[str, Array]]:
        """The columns written, and for each kind of failure, which subjects it struck."""
        columns: dict[str, Array] = {}
        failures = {}
        for position, step in enumerate(self.steps):
            for name in sorted(set(step.updates) - columns.keys()):
                raise ValueError(
                    f"Step {position + 1} alters column {name!r}, which no earlier step simulates. "
                    "Put a step that does before it, such as Events(hazard)."
                )
            written = dict(step(step_key(key, position), trial.with_columns(columns)))
            if FAILED in written:
                failures[f"{step.failure} (step {position + 1})"] = written.pop(FAILED)
            columns |= written
        return columns, failures

    def prepare(self, observed: Trial) -> "Chain":
        return Chain(tuple(step.prepare(observed) for step in self.steps))

    def describe(self) -> str:
        return "; ".join(step.describe() for step in self.steps)


class _FunctionStep(Step):
    """A user's function, whose result is checked."""

    function: Callable[[PRNGKeyArray, Trial], Mapping[str, AnyArray]]

    failure = "a step reported a failure, or wrote a negative or NaN time or an event code other than 0 or 1"

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        try:
            written = self.function(key, trial)
        except NotImplementedError:  # jax.random.poisson refuses every generator but the default.
            written = self.function(default_key(key), trial)
        if not isinstance(written, Mapping):
            raise ValueError(f"The step {self.describe()} must return a dict of columns, not {type(written).__name__}.")
        columns = {name: jnp.asarray(column) for name, column in written.items()}
        for name, column in columns.items():
            if column.shape[:1] != (trial.n_subjects,):
                raise ValueError(
                    f"The step {self.describe()} wrote column {name!r} with shape {column.shape}. "
                    f"Its first axis must be the {trial.n_subjects} subjects."
                )
        updated = trial.with_columns(columns)
        if columns.keys() & {"time", "event"} and all(name in updated for name in ("time", "event")):
            time, event = updated["time"], updated["event"]
            if time.ndim == event.ndim == 1:
                columns[FAILED] = columns.get(FAILED, False) | ~(time >= 0) | ((event != 0) & (event != 1))
        return columns

    def describe(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def chain(*steps: Any) -> Chain:
    """A model that runs these steps in order. A step is any function `(key, trial) -> dict of new columns`.

    >>> import jaxppc as ppc
    >>> chain(ppc.Events(ppc.Exponential(0.1)), ppc.FollowUp(28)).describe()
    'events from Exponential(rate=0.1); follow-up ends at 28'
    """
    flat: list[Step] = []
    for step in steps:
        if not callable(step):
            raise ValueError(
                f"A model is a step or a chain of steps, not {type(step).__name__}. "
                "To simulate from a hazard, use Events(hazard)."
            )
        flat += step.steps if isinstance(step, Chain) else [step if isinstance(step, Step) else _FunctionStep(step)]
    return Chain(tuple(flat))
