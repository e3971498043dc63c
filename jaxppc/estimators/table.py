"""The life table behind every estimate: subjects in order of time, within groups."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, align, divide, namespace
from jaxppc.core.groups import LOG_ZERO, Groups, log_kept
from jaxppc.core.lanes import take_per_lane, take_rows
from jaxppc.core.ordering import order_within, sort_within
from jaxppc.core.outcome import TIE_TOLERANCE, just_after, just_before, open_at_zero
from jaxppc.core.search import count_below, rank_within
from jaxppc.core.sums import running_sum

CERTAIN = 40.0
"""A cumulative hazard that nobody survives, yet after which others can still be added."""


@dataclass(frozen=True)
class LifeTable:
    """Outcomes `[slot, ...]`, sorted within groups, events before censorings at a tie.

    Subjects leave the risk set one at a time, also at a tie: d steps of 1 - 1/r multiply to 1 - d/r, so ties need
    no handling of their own. Methods return `[group, time, ...]`.
    """

    time: AnyArray
    event: AnyArray
    groups: Groups
    cause: AnyArray = 1  # Of each event, from 1.
    causes: int = 1
    entries: AnyArray | None = None  # `[slot]`, sorted within groups on their own.

    @staticmethod
    def of(
        time: AnyArray,
        event: AnyArray,
        groups: Groups | None = None,
        also: Any = None,
        *,
        causes: int = 1,
        entries: AnyArray | None = None,
    ) -> "LifeTable":
        """Sort outcomes `[subject, ...]`, whose trailing axes are lanes. Pass as `also` what it will be read at.

        With several `causes`, `event` holds their codes.
        """
        groups = Groups.single(len(time)) if groups is None else groups
        xp = namespace(time, event, groups, also, entries)
        time, event = xp.asarray(time), xp.asarray(event)
        time = time if xp.issubdtype(time.dtype, xp.floating) else time.astype(float)
        keys = sort_keys(time, event, causes)
        if xp is jnp and time.ndim == 1:  # This keeps the gradient of the times.
            order = order_within(keys, groups)
            return LifeTable(time[order], event[order] != 0, groups, event[order], causes, entries)
        return LifeTable.of_keys(sort_within(keys, groups), groups, causes, entries)

    @staticmethod
    def of_keys(keys: AnyArray, groups: Groups, causes: int, entries: AnyArray | None) -> "LifeTable":
        """From `sort_keys`, once they are sorted."""
        bits = causes.bit_length()
        time, flags = (keys >> bits << bits - 1).view(f"float{8 * keys.dtype.itemsize}"), keys & 2**bits - 1
        return LifeTable(time, flags < causes, groups, flags + 1 if causes > 1 else 1, causes, entries)

    def reversed(self) -> "LifeTable":
        """The table in which censoring is the event. The order stays, so real events still leave first."""
        return LifeTable(self.time, ~self.event, self.groups, entries=self.entries)

    @property
    def xp(self) -> Any:
        return jnp if isinstance(self.time, jax.Array) else np

    @cached_property
    def remaining(self) -> AnyArray:
        """`[slot, ...]`, the size of the risk set as each subject leaves it."""
        if self.entries is None:
            return align((self.groups.sizes[self.groups.group] - self.groups.position).astype(float), self.time)
        entered = rank_within(self.entries, self.groups, just_before(self.time))
        return self.xp.maximum(entered - align(self.groups.position, entered), 1).astype(self.time.dtype)

    @property
    def log_kept(self) -> AnyArray:
        """`[slot, ...]`, the log of the share of the risk set that stays as each subject leaves it."""
        return align(self.groups.log_kept, self.time) if self.entries is None else log_kept(self.remaining)

    @property
    def censoring_steps(self) -> AnyArray:
        """`[slot, ...]`, what each subject adds to the cumulative hazard of censoring."""
        return ~self.event * self.xp.minimum(-self.log_kept, CERTAIN)

    @cached_property
    def last_time(self) -> AnyArray:
        """`[group, 1, ...]`, the longest follow-up. NaN sorts last, so one invalid time shows here."""
        return take_rows(self.time, self.groups.starts + self.groups.sizes - 1)[:, None]

    @cached_property
    def log_survival(self) -> AnyArray:
        """`[slot, ...]`, the log of the Kaplan-Meier estimate once each subject has left."""
        # A running product drifts by 5e-3 at ten million subjects in float32; a sum of logs does not.
        return self.accumulate(self.log_kept)

    @property
    def mass(self) -> AnyArray:
        """`[slot, ...]`, the probability that the estimate gives to an event in each slot."""
        return self.xp.exp(self.before(self.log_survival)) / self.remaining

    def before(self, running: AnyArray) -> AnyArray:
        """`[slot, ...]`, a running sum just before each slot."""
        previous = take_rows(running, np.maximum(np.arange(len(running), dtype=np.int32) - 1, 0))
        return self.xp.where(align(self.groups.position > 0, running), previous, 0)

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
        """How many subjects have entered before each time, and are followed to it or beyond."""
        left = count_below(self.time, self.groups, just_before(at), inclusive=False)
        if self.entries is None:
            return align(self.groups.sizes, left) - left
        return align(count_below(self.entries, self.groups, just_before(at), inclusive=False), left) - left

    def read(self, running: AnyArray, departed: AnyArray) -> AnyArray:
        """The value of a running sum once that many subjects have left."""
        slot = align(self.groups.starts, departed) + self.xp.maximum(departed - 1, 0)
        return self.xp.where(departed > 0, take_per_lane(running, slot), 0)

    def log_survival_at(self, at: AnyArray, departed: AnyArray) -> AnyArray:
        """Undefined (NaN) past the last follow-up, unless the estimate has reached zero."""
        value = self.read(self.log_survival, departed)
        value = self.xp.where(value < LOG_ZERO / 2, -np.inf, value)
        followed = align(at[None], value) <= just_after(self.last_time) * (1 + self._lost)
        return self.xp.where(followed | ((value == -np.inf) & (self.last_time >= 0)), value, np.nan)

    def risk_at(self, at: AnyArray, departed: AnyArray | None = None) -> AnyArray:
        """`[group, time, ...]`, one minus survival; but with several causes, the incidence of each."""
        departed = self.departed(at) if departed is None else departed
        if self.causes > 1:
            return self.incidence_at(at, departed)
        return 0 - self.xp.expm1(self.log_survival_at(at, departed))

    def incidence_at(self, at: AnyArray, departed: AnyArray) -> AnyArray:
        """`[group, cause, time, ...]`, the Aalen-Johansen estimate. It is undefined where survival is."""
        mass, is_defined = self.mass, ~self.xp.isnan(self.log_survival_at(at, departed))
        sums = (self.read(self.accumulate(mass * (self.cause == k + 1)), departed) for k in range(self.causes))
        return self.xp.stack([self.xp.where(is_defined, total, np.nan) for total in sums], axis=1)

    @property
    def _lost(self) -> float:
        """The share of a time that its sort key may have lost."""
        return (2 ** (self.causes.bit_length() - 1) - 1) * 2 * float(np.finfo(self.time.dtype).eps)

    def rates(self, edges: AnyArray) -> AnyArray:
        """Events over time at risk, in each interval (a, b]. NaN where nobody is at risk."""
        xp, departed = self.xp, self.departed(open_at_zero(edges))
        events = xp.diff(self.read(self.accumulate(np.int32(1)), departed), axis=1)
        at_risk = self._time_before(self.time, edges, departed)
        if self.entries is None:
            return xp.where(departed[:, :-1] < align(self.groups.sizes, departed), divide(events, at_risk), np.nan)
        entered = count_below(self.entries, self.groups, edges, inclusive=False)
        at_risk -= align(self._time_before(self.entries, edges, entered), at_risk)
        return xp.where(departed[:, :-1] < align(entered[:, 1:], departed), divide(events, at_risk), np.nan)

    def _time_before(self, times: AnyArray, edges: AnyArray, passed: AnyArray) -> AnyArray:
        """The total time in each interval before subjects reach their own. `passed` of those are by each edge."""
        # Time after the last edge is not needed, and may be infinite.
        spent = self.read(running_sum(self.xp.minimum(times, edges[-1]), self.groups), passed)
        return self.xp.diff(spent + (align(self.groups.sizes, passed) - passed) * align(edges[None], passed), axis=1)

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


def sort_keys(time: AnyArray, event: AnyArray, causes: int) -> AnyArray:
    """Non-negative floats sort like their bits, and the spare sign bit makes room for the censoring flag.

    Codes of causes take up to three more bits, from the end of the time.
    """
    bits, keys = causes.bit_length(), time.view(f"uint{8 * time.dtype.itemsize}")
    if causes == 1:
        return keys << 1 | (event == 0)
    return keys >> bits - 1 << bits | namespace(event).where(event == 0, causes, event - 1).astype(keys.dtype)
