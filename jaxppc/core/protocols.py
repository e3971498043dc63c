"""What the engine asks of a step and of a summary. Plain functions with the same signatures work too."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray
from jaxppc.core.trial import Trial

FAILED = "failed"
"""A step may return this column, true for each subject whom it could not simulate. Any such subject is an error."""

LARGE_TRIAL = 2**15
"""With this many values, enough replicates to fill a CPU's vectors no longer fit in its cache."""


class Axis(NamedTuple):
    """The name of one axis of a summary, and the label of each position along it."""

    name: str
    labels: tuple[Any, ...]


class Unfinished(NamedTuple):
    """Columns `[subject, ...]` that leave the compiled program, so that NumPy can summarise them."""

    columns: tuple[AnyArray, ...]


class Step(eqx.Module):
    """One part of a model: `(key, trial) -> new columns`, for all subjects of one replicate."""

    failure: ClassVar[str] = "a step reported a failure"
    """What it means when this step marks a subject as failed."""

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]: ...

    @property
    def updates(self) -> tuple[str, ...]:
        """The columns that this step alters, which an earlier step must have simulated."""
        return ()

    def prepare(self, observed: Trial) -> "Step":
        """Do, once and on the host, the work that depends only on the observed trial."""
        return self

    def describe(self) -> str:
        """A phrase for the report."""
        return type(self).__name__


class Summary(eqx.Module):
    """A statistic of one trial: `trial -> array`. It takes NumPy columns as well as traced ones."""

    @abc.abstractmethod
    def __call__(self, trial: Trial) -> AnyArray: ...

    def begin(self, trial: Trial) -> AnyArray | Unfinished:
        """On a CPU: the summary, or the columns for `finish` if NumPy is faster, as it is at long sorts."""
        return self(trial)

    def finish(self, columns: tuple[AnyArray, ...]) -> AnyArray:
        """The summary `[..., lane]` of many replicates, from their unfinished columns `[subject, ..., lane]`."""
        raise NotImplementedError

    @property
    def reads_outcome(self) -> bool:
        """Whether the columns "time" and "event" must be a valid right-censored outcome."""
        return False

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        """The columns that `prepare` took to be the same in every replicate."""
        return ()

    def axes(self) -> tuple[Axis, ...]:
        """Labels for the leading axes of the result."""
        return ()

    def prepare(self, observed: Trial) -> "Summary":
        """Do, once and on the host, the work that depends only on the design of the trial."""
        return self
