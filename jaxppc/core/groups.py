"""Subjects laid out group after group, so that work by stratum costs one pass however many strata there are."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, is_traced, namespace
from jaxppc.core.module import Module
from jaxppc.core.strata import Strata

LOG_ZERO = -1e30
"""Stands in for -inf where it is multiplied by 0."""


def log_kept(remaining: AnyArray) -> AnyArray:
    """The log of the share that stays when one of so many goes."""
    xp = namespace(remaining)
    return xp.where(remaining == 1, LOG_ZERO, xp.log1p(-1 / xp.maximum(remaining, 2)))


class Groups(Module):
    """A sequence of slots, each filled by a subject. A subject may fill a slot in several groups.

    Attributes:
        subjects: `[slot]`, the subject in each slot.
        group: `[slot]`, the group of each slot, in increasing order.
        starts, sizes: `[group]`, the first slot and the number of slots.
        log_kept: `[slot]`, the log of the share of a group's remaining slots that is left when this one goes.
        depth: no group has more than `2**depth` slots.
    """

    subjects: AnyArray
    group: AnyArray
    starts: AnyArray
    sizes: AnyArray
    log_kept: AnyArray
    depth: int = eqx.field(static=True)

    @staticmethod
    def single(n_subjects: int) -> "Groups":
        """Everyone in one group."""
        return Groups.of_sizes([n_subjects])

    @staticmethod
    def of_sizes(sizes: list[int]) -> "Groups":
        """For subjects who are in order already."""
        return Groups._in_order(np.arange(sum(sizes)), np.repeat(np.arange(len(sizes)), sizes), np.array(sizes))

    @staticmethod
    def of(strata: Strata, *, with_all: bool = False) -> "Groups":
        """A group for each stratum. `with_all` puts a group of everyone before them, unless that is the only one."""
        xp = namespace(strata.codes)
        codes, sizes = xp.asarray(strata.codes), strata.sizes
        subjects = xp.argsort(codes, stable=True)
        if not with_all or not strata.columns:
            return Groups._in_order(subjects, codes[subjects], sizes)
        everyone = xp.arange(len(codes))
        group = xp.append(xp.zeros_like(codes), codes[subjects] + 1)
        return Groups._in_order(xp.append(everyone, subjects), group, xp.append(len(codes), sizes))

    @staticmethod
    def _in_order(subjects: AnyArray, group: AnyArray, sizes: AnyArray) -> "Groups":
        largest = len(subjects) if is_traced(sizes) else int(sizes.max())
        subjects, group, sizes = (array.astype(np.int32) for array in (subjects, group, sizes))
        xp, stops = namespace(sizes), sizes.cumsum(dtype=np.int32)
        remaining = stops[group] - xp.arange(len(group))
        return Groups(subjects, group, stops - sizes, sizes, log_kept(remaining), (largest - 1).bit_length())

    def with_records(self, records: int, n_subjects: int) -> "Groups":
        """With so many records for each subject. Record k of subject i has the number `k * n_subjects + i`."""
        subjects = (self.subjects[:, None] + n_subjects * np.arange(records)).ravel()
        groups = Groups._in_order(subjects, self.group.repeat(records), self.sizes * records)
        return dataclasses.replace(groups, depth=self.depth + (records - 1).bit_length())

    def last_of(self, n_subjects: int) -> AnyArray:
        """`[subject]`, each one's stratum. A group of everyone comes before the strata."""
        if is_traced(self):
            return jnp.zeros(n_subjects, np.int32).at[self.subjects[-n_subjects:]].set(self.group[-n_subjects:])
        last = np.zeros(n_subjects, np.int32)
        last[self.subjects[-n_subjects:]] = self.group[-n_subjects:]
        return last

    def slices(self) -> list[slice]:
        """The slots of each group, on the host."""
        return [
            slice(start, start + size) for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        ]

    @property
    def is_even(self) -> bool:
        """Whether padding every group to `2**depth` slots makes at most eight times as many."""
        return len(self.sizes) * 2**self.depth <= 8 * len(self.group)

    @property
    def position(self) -> AnyArray:
        """`[slot]`, how many slots of the same group come before each slot."""
        return np.arange(len(self.group), dtype=np.int32) - self.starts[self.group]
