"""A life table whose events are weighted by the inverse of their chance of being seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxppc.core.arrays import AnyArray, align
from jaxppc.core.groups import LOG_ZERO, Groups
from jaxppc.core.lanes import take_per_lane, take_rows
from jaxppc.core.ordering import order_within
from jaxppc.core.sums import running_sum
from jaxppc.estimators.table import CERTAIN, LifeTable, sort_keys


@dataclass(frozen=True)
class WeightedTable(LifeTable):
    """Each subject's hazard of censoring is `relative` times a baseline, which each group of each lane estimates.

    The baseline is Kalbfleisch and Prentice's, so with equal hazards every estimate is the unweighted one.
    """

    relative: AnyArray = 1.0

    @staticmethod
    def given(time: AnyArray, event: AnyArray, groups: Groups, relative: AnyArray, causes: int = 1) -> "WeightedTable":
        order = order_within(sort_keys(time, event, causes), groups)
        time, event = take_per_lane(time, order), take_per_lane(event, order)
        return WeightedTable(time, event != 0, groups, event, causes, None, take_rows(relative, order))

    @property
    def censoring_steps(self) -> AnyArray:
        xp, groups = self.xp, self.groups
        # Summing from the end keeps the last, small risk sets accurate.
        mirror = (groups.starts + groups.sizes - 1)[groups.group] - groups.position
        share = self.relative / take_rows(running_sum(take_rows(self.relative, mirror), groups), mirror)
        steps = xp.where(share < 1, -xp.log1p(-xp.where(share < 1, share, 0)), CERTAIN)
        return ~self.event * steps / self.relative

    @cached_property
    def weights(self) -> AnyArray:
        """`[slot, ...]`, one over the chance that each event was not hidden by censoring."""
        return self.xp.exp(self.event * self.relative * running_sum(self.censoring_steps, self.groups))

    @property
    def mass(self) -> AnyArray:
        return self.weights / align(self.groups.sizes[self.groups.group], self.time)

    @cached_property
    def log_survival(self) -> AnyArray:
        xp, risk = self.xp, self.accumulate(self.mass)
        is_left = risk < 1 - 64 * np.finfo(self.time.dtype).eps
        return xp.where(is_left, xp.log1p(-xp.where(is_left, risk, 0)), LOG_ZERO)
