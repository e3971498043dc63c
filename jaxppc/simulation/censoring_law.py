"""An estimated distribution of censoring times, and draws from it."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray
from jaxppc.core.draws import exponential, uniform
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.module import Module
from jaxppc.core.outcome import just_after, just_before
from jaxppc.core.search import search
from jaxppc.core.trial import Trial
from jaxppc.estimators.table import CERTAIN
from jaxppc.simulation.censoring import Censoring, censor


class CensoringLaw(Module):
    """The distribution of C in each stratum."""

    groups: Groups
    time: AnyArray  # [slot], sorted within strata
    cumulative: AnyArray  # [slot], the hazard of censoring once that subject has left
    ends: AnyArray  # [stratum]

    def curve(self, stratum: int) -> tuple[np.ndarray, np.ndarray]:
        """The times of one stratum, closed by its end of study, and the cumulative hazard at each."""
        slots = slice(self.groups.starts[stratum], self.groups.starts[stratum] + self.groups.sizes[stratum])
        return np.append(self.time[slots], self.ends[stratum]), np.append(self.cumulative[slots], np.inf)

    def before(self, stratum: int, times: np.ndarray) -> np.ndarray:
        """The cumulative hazard just before each time."""
        knots, cumulative = self.curve(stratum)
        return np.append(0, cumulative)[np.searchsorted(knots, just_before(times), side="left")]


class EstimatedCensoring(Censoring):
    """`ObservedCensoring`, once it has seen the observed trial."""

    law: CensoringLaw
    stratum: AnyArray  # [subject]
    known: AnyArray  # [subject], follow-up lasted at least this long
    is_drawn: AnyArray  # [subject], else C is `known`
    spent: AnyArray  # [subject], the law's hazard before `known`
    relative: AnyArray | None  # [subject], by which that hazard is multiplied
    origin: AnyArray | None  # [subject], from which the law's time runs
    end: AnyArray
    lookup: tuple[AnyArray, AnyArray] | None
    covariates: tuple[str, ...] = eqx.field(static=True)
    scheme: str = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        if trial.n_subjects != len(self.stratum):
            raise ValueError(f"The censoring is for {len(self.stratum)} subjects, not {trial.n_subjects}.")
        starts, sizes = (take_rows(x, self.stratum) for x in (self.law.groups.starts, self.law.groups.sizes))
        if self.lookup is None:
            targets = self.spent + exponential(key, len(sizes)) / (1 if self.relative is None else self.relative)
            passed = search(self.law.cumulative, starts, sizes, self.law.groups.depth, targets, inclusive=True)
            time = take_rows(self.law.time, starts + jnp.minimum(passed, sizes - 1))
            drawn = jnp.where(passed < sizes, time, take_rows(self.law.ends, self.stratum))
        else:
            splits, outcomes = self.lookup
            position = uniform(key, len(sizes)) * (jnp.exp(-self.spent) * (sizes + 1) * (1 - 2**-22))
            bucket = position.astype(jnp.int32)
            row = starts + self.stratum + bucket
            drawn = take_rows(outcomes, 2 * row + (position - bucket >= take_rows(splits, row)))
        drawn = drawn if self.origin is None else jnp.minimum(drawn + self.origin, self.end)
        return censor(trial, jnp.where(self.is_drawn, jnp.maximum(drawn, self.known), self.known))

    def followed(self, trial: Trial, rows: slice, times: np.ndarray) -> AnyArray:
        stratum, spent = self.stratum[rows], self.spent[rows]
        chances = (times <= just_after(self.known[rows, None])).astype(float)
        for code in np.unique(stratum[self.is_drawn[rows]]):
            own = np.flatnonzero(self.is_drawn[rows] & (stratum == code))
            before = self.law.before(code, times if self.origin is None else times - self.origin[rows][own, None])
            if self.lookup is None or self.origin is not None:
                relative = 1 if self.relative is None else self.relative[rows][own, None]
                chances[own] = np.exp(relative * np.minimum(spent[own, None] - before, 0)) * (
                    times <= just_after(self.end)
                )
            else:
                chances[own] = np.minimum(np.exp(spent[own, None]) * np.exp(-before), 1)
        return chances

    def jumps(self, trial: Trial) -> np.ndarray | None:
        if self.origin is not None:
            return None
        return np.append(
            self.law.time[np.diff(self.law.cumulative, prepend=0) != 0], [*self.law.ends, *self.known[~self.is_drawn]]
        )

    def latest(self, observed: Trial) -> AnyArray:
        if not self.is_drawn.any():
            return self.known.max()
        return min(self.end, np.max(self.law.ends[self.stratum] + (0 if self.origin is None else self.origin)))

    def describe(self) -> str:
        ends = np.unique(self.law.ends if self.end == np.inf else self.end)
        if np.isinf(ends).all():
            return "none, because nobody in the trial was censored: follow-up is unlimited"
        end = f"{ends[0]:g}" if len(ends) == 1 else "each stratum's longest follow-up"
        is_relative = self.origin is not None and self.end == np.inf
        return f"the observed follow-up, by the {self.scheme}, ending at {end}{' after entry' if is_relative else ''}"


def lookup_table(law: CensoringLaw) -> tuple[np.ndarray, np.ndarray]:
    """A table that inverts the law in constant time, in place of a binary search for every draw.

    Each step of the estimate is at least 1 / n, so each of n + 1 equal buckets of probability holds at most one.
    A bucket stores where in it that step lies, and the value of C on either side.
    """
    splits, outcomes = [], []
    for stratum, size in enumerate(law.groups.sizes):
        knots, cumulative = law.curve(stratum)
        uncensored = np.exp(-cumulative) * (cumulative < CERTAIN)
        # C is the first time at which P(C > time) is no more than the uniform draw.
        first = np.searchsorted(-uncensored, -np.arange(size + 2) / (size + 1), side="left")
        first[-1] = np.argmax(uncensored < 1)
        splits.append(uncensored[first[1:]] * (size + 1) - np.arange(size + 1))
        outcomes.append(np.stack([knots[first[:-1]], knots[first[1:]]], axis=1).ravel())
    return np.concatenate(splits), np.concatenate(outcomes)
