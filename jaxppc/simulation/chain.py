"""Compose steps into a model."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced, namespace
from jaxppc.core.draws import step_key
from jaxppc.core.protocols import DROPPED_OUT, FAILED, Columns, Failures, Step, has_failed
from jaxppc.core.trial import Trial
from jaxppc.simulation.ready_made import ReadyMade
from jaxppc.simulation.simulator import FunctionStep
from jaxppc.simulation.survivors import among_survivors


class CompoundStep(Step):
    """A step that runs others, and keeps their failures apart."""

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        columns, failures = self.run(key, trial, 0, set(trial))
        return columns | ({FAILED: functools.reduce(operator.or_, failures.values())} if failures else {})


class Chain(CompoundStep):
    """Steps in order. Each sees the columns written by those before it."""

    steps: tuple[Step, ...]

    def run(self, key: PRNGKeyArray, trial: Trial, index: AnyArray, simulated: set[str]) -> tuple[Columns, Failures]:
        columns: Columns = {}
        failures: Failures = {}
        for position, step in enumerate(self.steps):
            written, failed = step.run(
                step_key(key, position), trial.with_columns(columns), index, {*simulated, *columns}
            )
            if DROPPED_OUT in columns and DROPPED_OUT in written:
                written[DROPPED_OUT] |= columns[DROPPED_OUT] != 0
            columns |= written
            failures |= {f"{reason} (step {position + 1})": struck for reason, struck in failed.items()}
            if not is_traced(key) and has_failed(failed):  # It may have written nothing for the next step.
                break
        return columns, failures

    def prepare(self, observed: Trial, end: AnyArray = math.inf) -> "Chain":
        steps = self.steps if observed.design.entry is None else among_survivors(self.steps)
        return Chain(tuple(step.prepare(observed) for step in steps)).until(end, observed)

    def until(self, end: AnyArray, observed: Trial) -> "Chain":
        steps: list[Step] = []
        for step in reversed(self.steps):
            steps.insert(0, step.until(end, observed))
            if step.role == "censoring":
                end = namespace(end, latest := step.latest(observed)).minimum(end, latest)
            elif step.role != "dropout":
                end = math.inf
        return Chain(tuple(steps))

    def parts(self) -> list[Step]:
        return [part for step in self.steps for part in step.parts()]

    def describe(self) -> str:
        return "; ".join(step.describe() for step in self.steps)


def chain(*steps: Any) -> Chain:
    """A model that runs these steps in order.

    A step is any function `(key, trial) -> dict of new columns`, or a dict of ready-made replicates.

    >>> import jaxppc as ppc
    >>> chain(ppc.Events(ppc.Exponential(0.1)), ppc.FollowUp(28)).describe()
    'events from Exponential(rate=0.1); follow-up ends at 28'
    """
    return Chain(tuple(part for step in steps for part in _as_steps(step)))


def _as_steps(step: Any) -> tuple[Step, ...]:
    if isinstance(step, Step):
        return step.steps if isinstance(step, Chain) else (step,)
    if isinstance(step, Mapping):
        return (ReadyMade(dict(step)),)
    if not callable(step) or isinstance(step, type):
        raise ValueError(
            f"A model is a step, a chain of steps or a dict of replicates, not {type(step).__name__}. "
            "To simulate from a hazard, use Events(hazard)."
        )
    return (FunctionStep(step),)
