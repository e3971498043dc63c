"""What the engine asks of a step and of a summary. Plain functions with the same signatures work too."""

import abc
import math
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.module import Module
from jaxppc.core.refinement import TOO_COARSE, TOO_MANY
from jaxppc.core.trial import Trial

FAILED = "failed"
"""A step may return this column, true for each subject whom it could not simulate. Any such subject is an error."""

DROPPED_OUT = "dropped_out"
"""Simulated dropout, true at each visit after a subject has left. It replaces the observed dropout."""

LARGE_TRIAL = 2**15
"""With this many values, enough replicates to fill a CPU's vectors no longer fit in its cache."""

Columns: TypeAlias = dict[str, AnyArray]
Failures: TypeAlias = dict[str, AnyArray]
"""For each kind of failure, which subjects it struck."""
Role: TypeAlias = Literal["model", "effects", "population", "residual", "parameters", "censoring", "dropout"]


def has_failed(failures: Failures) -> bool:
    """Whether a failure is known to have struck, which it can be only on concrete values."""
    return any(not is_traced(struck) and struck.any() for struck in failures.values())


class Axis(NamedTuple):
    """The name of one axis of a summary, and the label of each position along it."""

    name: str
    labels: tuple[Any, ...]
    is_visits: bool = False
    fields: tuple[tuple[str, tuple[Any, ...]], ...] = ()  # Named parts of the labels, which stand for them in tables.

    @property
    def columns(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.fields) or {self.name: self.labels}

    @property
    def is_sequence(self) -> bool:
        """Whether neighbouring positions form ranges."""
        return self.is_visits or self.name in ("time", "horizon", "interval", "index")


class Unfinished(NamedTuple):
    """Columns `[subject, ...]` that leave the compiled program, so that NumPy can summarise them."""

    columns: tuple[AnyArray, ...]


class Step(Module):
    """One part of a model: `(key, trial) -> new columns`, for all subjects of one replicate."""

    role: ClassVar[Role] = "model"
    failure: ClassVar[str] = "a step reported a failure"
    """What it means when this step marks a subject as failed."""
    positive_fields: ClassVar[tuple[str, ...]] = ()
    fixed_fields: ClassVar[tuple[str, ...]] = ()
    """As for a hazard: the parameters that stay above zero, and the numbers that are not parameters."""

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns: ...

    def run(self, key: PRNGKeyArray, trial: Trial, index: AnyArray, simulated: set[str]) -> tuple[Columns, Failures]:
        """The step within replicate `index`, after other steps have written the columns `simulated`."""
        for name in sorted(set(self.updates) - simulated):
            raise ValueError(
                f"A step alters column {name!r}, which no earlier step simulates. "
                "Put a step that does before it, such as Events(hazard) or a Simulator."
            )
        columns = dict(self(key, trial))
        reasons = {TOO_COARSE: TOO_COARSE, TOO_MANY: TOO_MANY, FAILED: self.failure}
        return columns, {reason: columns.pop(name) for name, reason in reasons.items() if name in columns}

    @property
    def updates(self) -> tuple[str, ...]:
        """The columns that this step alters, which an earlier step must have simulated."""
        return ()

    def prepare(self, observed: Trial) -> "Step":
        """Do, once and on the host, the work that depends only on the observed trial."""
        return self

    def latest(self, observed: Trial) -> AnyArray:
        """For a censoring step, a time by which everyone's follow-up has ended."""
        return math.inf

    def until(self, end: AnyArray, observed: Trial) -> "Step":
        """This prepared step, given that the next ones censor every time past `end`."""
        return self

    def parts(self) -> list["Step"]:
        """The steps that this one consists of, for the report."""
        return [self]

    def describe(self) -> str:
        """A phrase for the report."""
        return type(self).__name__


class Summary(Module):
    """A statistic of one trial: `trial -> array`. It takes NumPy columns as well as traced ones."""

    reads_outcome: ClassVar[bool] = False
    """Whether the columns "time" and "event" must be a valid right-censored outcome."""

    @abc.abstractmethod
    def __call__(self, trial: Trial) -> AnyArray: ...

    def begin(self, trial: Trial) -> AnyArray | Unfinished:
        """On a CPU: the summary, or the columns for `finish` if NumPy is faster, as it is at long sorts."""
        return self(trial)

    def finish(self, columns: tuple[AnyArray, ...]) -> AnyArray:
        """The summary `[..., lane]` of many replicates, from their unfinished columns `[subject, ..., lane]`."""
        raise NotImplementedError

    def prepare(self, observed: Trial) -> "Summary":
        """Do, once and on the host, the work that depends only on the design of the trial."""
        return self

    @property
    def statistic(self) -> "Summary":
        """This summary without any strata or contrasts around it."""
        return self

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        """The columns that `prepare` took to be the same in every replicate."""
        return ()

    def failures(self, replicate: Trial) -> Failures:
        """Simulated values that this summary cannot use."""
        return {}

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        """Labels for the leading axes of the result."""
        return ()

    def sizes(self, observed: Trial) -> AnyArray | None:
        """The number of subjects behind each cell, if known, in a shape that broadcasts from the left."""
        return None
