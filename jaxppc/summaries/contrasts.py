"""Differences and ratios between arms."""

import numbers
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray, namespace
from jaxppc.core.protocols import Axis, Summary, Unfinished
from jaxppc.core.strata import By, Strata, nest, stratify
from jaxppc.core.trial import Trial
from jaxppc.summaries.grouping import Divisible, as_divisible


class _Contrast(Divisible):
    summary: Divisible
    arms: Any
    reference: Any = eqx.field(static=True)

    operation: ClassVar[str]
    sign: ClassVar[str]

    def __init__(self, summary: Any, arms: By, reference: Any = None):
        self.summary, self.arms, self.reference = as_divisible(summary), arms, reference

    def __call__(self, trial: Trial) -> AnyArray:
        return self.prepare(trial)(trial)

    def prepare(self, observed: Trial) -> Summary:
        arms = stratify(observed, self.arms)
        return self._between(self.summary.divide(observed, arms), arms, ())

    def divide(self, observed: Trial, strata: Strata) -> Summary:
        arms = stratify(observed, self.arms)
        return self._between(self.summary.divide(observed, nest(strata, arms)), arms, (Axis("stratum", strata.labels),))

    def _between(self, divided: Summary, arms: Strata, outer: tuple[Axis, ...]) -> Summary:
        reference = self._reference_position(arms)
        others = (label for label in arms.labels if label != arms.labels[reference])
        contrasts = Axis("contrast", tuple(f"{label} {self.sign} {arms.labels[reference]}" for label in others))
        return _BetweenArms(divided, (*outer, contrasts), reference, self.operation)

    def _reference_position(self, arms: Strata) -> int:
        if len(arms.labels) < 2:
            raise ValueError(f"{type(self).__name__} needs at least two arms, but there is only {arms.labels[0]!r}.")
        if self.reference is None and arms.ordered:
            return 0
        value = f"{float(self.reference):.7g}" if isinstance(self.reference, numbers.Real) else self.reference
        for label in (self.reference, f"{arms.columns[0]}={value}"):
            if label in arms.labels:
                return arms.labels.index(label)
        raise ValueError(f"reference must name one of the arms {list(arms.labels)}, but is {self.reference!r}.")


class Difference(_Contrast):
    """A summary in each arm minus that in the `reference` arm, shaped `[arm - 1, ...]`.

    `arms` is anything that `stratify` takes. If they have an order, `reference` is the first by default.
    """

    operation, sign = "subtract", "\N{MINUS SIGN}"


class Ratio(_Contrast):
    """A summary in each arm over that in the `reference` arm, shaped `[arm - 1, ...]`. Otherwise as `Difference`."""

    operation, sign = "divide", "/"


class _BetweenArms(Summary):
    """A contrast, once it has seen the design. The first axis of `divided` runs over strata, and within them arms."""

    divided: Summary
    leading: tuple[Axis, ...] = eqx.field(static=True)
    reference: int = eqx.field(static=True)
    operation: str = eqx.field(static=True)

    def __call__(self, trial: Trial) -> AnyArray:
        return self._combine(self.divided(trial), self.operation)

    def begin(self, trial: Trial) -> AnyArray | Unfinished:
        values = self.divided.begin(trial)
        return values if isinstance(values, Unfinished) else self._combine(values, self.operation)

    def finish(self, columns: tuple[AnyArray, ...]) -> AnyArray:
        return self._combine(self.divided.finish(columns), self.operation)

    @property
    def statistic(self) -> Summary:
        return self.divided.statistic

    @property
    def fixed_columns(self) -> tuple[str, ...]:
        return self.divided.fixed_columns

    def axes(self, observed: Trial) -> tuple[Axis, ...]:
        return self.leading + self.divided.axes(observed)[1:]

    def sizes(self, observed: Trial) -> AnyArray:
        return self._combine(self.divided.sizes(observed), "minimum")  # The smaller arm limits the precision.

    @np.errstate(divide="ignore", invalid="ignore")
    def _combine(self, values: AnyArray, operation: str) -> AnyArray:
        shape = tuple(len(axis.labels) for axis in self.leading)
        arms = values.reshape(-1, shape[-1] + 1, *values.shape[1:])
        others = np.delete(np.arange(shape[-1] + 1), self.reference)
        combined = getattr(namespace(values), operation)(arms[:, others], arms[:, self.reference, None])
        return combined.reshape(*shape, *values.shape[1:])
