"""The life table behind every estimate: subjects in order of time, within groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, align, divide, namespace
from jaxppc.core.groups import LOG_ZERO, Groups
from jaxppc.core.ordering import count_below, running_sum, sort_within, take_per_lane, take_rows
from jaxppc.core.outcome import TIE_TOLERANCE, just_after, just_before, open_at_zero


@dataclass(frozen=True)
class LifeTable:
    """Outcomes `[slot, ...]`, sorted within groups, events before censorings at a tie.

    Subjects leave the risk set one at a time, also at a tie: d steps of 1 - 1/r multiply to 1 - d/r, so ties need
    no handling of their own. Methods return `[group, time, ...]`.
    """

    time: AnyArray
    event: AnyArray
    groups: Groups

    @staticmethod
    def of(time: AnyArray, event: AnyArray, groups: Groups | None = None, also: Any = None) -> "LifeTable":
        """Sort outcomes `[subject, ...]`, whose trailing axes are lanes. Pass as `also` what it will be read at."""
        groups = Groups.single(len(time)) if groups is None else groups
        xp = namespace(time, event, groups, also)
        time, censored = xp.asarray(time), xp.asarray(event) == 0
        time = time if xp.issubdtype(time.dtype, xp.floating) else time.astype(float)
        if xp is jnp and time.ndim == 1:  # This keeps the gradient of the times.
            time, censored = take_rows(time, groups.subjects), take_rows(censored, groups.subjects)
            order = xp.lexsort((censored, time, groups.group))
            return LifeTable(time[order], ~censored[order], groups)
        # Non-negative floats sort like their bits, and the spare sign bit makes room for the censoring flag.
        keys = sort_within(time.view(f"uint{8 * time.dtype.itemsize}") << 1 | censored, groups)
        return LifeTable((keys >> 1).view(time.dtype), keys & 1 == 0, groups)

    def reversed(self) -> "LifeTable":
        """The table in which censoring is the event. The order stays, so real events still leave first."""
        return LifeTable(self.time, ~self.event, self.groups)

    @property
    def xp(self) -> Any:
        return jnp if isinstance(self.time, jax.Array) else np

    @cached_property
    def remaining(self) -> AnyArray:
        """`[slot, 1...]`, the size of the risk set as each subject leaves it."""
        return align((self.groups.sizes[self.groups.group] - self.groups.position).astype(float), self.time)

    @cached_property
    def last_time(self) -> AnyArray:
        """`[group, 1, ...]`, the longest follow-up. NaN sorts last, so one invalid time shows here."""
        return take_rows(self.time, self.groups.starts + self.groups.sizes - 1)[:, None]

    @cached_property
    def log_survival(self) -> AnyArray:
        """`[slot, ...]`, the log of the Kaplan-Meier estimate once each subject has left."""
        # A running product drifts by 5e-3 at ten million subjects in float32; a sum of logs does not.
        return self.accumulate(align(self.groups.log_kept, self.time))

    @property
    def greenwood_terms(self) -> AnyArray:
        """`[slot, 1...]`, what an event in each slot adds to the variance of log S, while S stays above zero."""
        return self.xp.where(self.remaining > 1, 1 / self.remaining / self.xp.maximum(self.remaining - 1, 1), 0)

    def accumulate(self, per_event: AnyArray) -> AnyArray:
        """`[slot, ...]`, the running sum of a quantity over the events."""
        return running_sum(self.event * per_event, self.groups)

    def departed(self, at: AnyArray) -> AnyArray:
        """How many subjects have left by each time, inclusive."""
        return count_below(self.time, self.groups, just_after(at), inclusive=True)

    def at_risk(self, at: AnyArray) -> AnyArray:
        """How many subjects are followed to each time or beyond."""
        before = count_below(self.time, self.groups, just_before(at), inclusive=False)
        return align(self.groups.sizes, before) - before

    def read(self, running: AnyArray, departed: AnyArray) -> AnyArray:
        """The value of a running sum once that many subjects have left."""
        slot = align(self.groups.starts, departed) + self.xp.maximum(departed - 1, 0)
        return self.xp.where(departed > 0, take_per_lane(running, slot), 0)

    def log_survival_at(self, at: AnyArray, departed: AnyArray) -> AnyArray:
        """Undefined (NaN) past the last follow-up, unless the estimate has reached zero."""
        value = self.read(self.log_survival, departed)
        value = self.xp.where(value < LOG_ZERO / 2, -np.inf, value)
        followed = align(at[None], value) <= just_after(self.last_time)
        return self.xp.where(followed | ((value == -np.inf) & (self.last_time >= 0)), value, np.nan)

    def rates(self, edges: AnyArray) -> AnyArray:
        """Events over time at risk, in each interval (a, b]. NaN where nobody is at risk."""
        xp, departed = self.xp, self.departed(open_at_zero(edges))
        remaining = align(self.groups.sizes, departed) - departed
        events = xp.diff(self.read(self.accumulate(np.int32(1)), departed), axis=1)
        # Time after the last edge is not needed, and may be infinite.
        left = self.read(running_sum(xp.minimum(self.time, edges[-1]), self.groups), departed)
        at_risk = xp.diff(left + remaining * align(edges[None], departed), axis=1)
        return xp.where(remaining[:, :-1] > 0, divide(events, at_risk), np.nan)

    def quantiles(self, probabilities: AnyArray) -> AnyArray:
        """The time at which the risk reaches each probability: inf if never, the midpoint of a flat stretch."""
        xp = self.xp
        target = -xp.log1p(-probabilities)
        slack = max(TIE_TOLERANCE, 16 * np.finfo(self.time.dtype).eps)
        targets = xp.concatenate([target * (1 - slack), target * (1 + slack)])
        before = count_below(-self.log_survival, self.groups, targets, inclusive=False)
        sizes = align(self.groups.sizes, before)
        reaches, passes = xp.split(self.read(self.time, xp.minimum(before + 1, sizes)), 2, axis=1)
        quantiles = xp.where(before[:, : len(target)] < sizes, (reaches + passes) / 2, np.inf)
        return xp.where(self.last_time >= 0, quantiles, np.nan)
