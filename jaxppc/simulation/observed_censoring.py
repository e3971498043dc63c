"""Censoring reproduced from the observed follow-up, by the reverse Kaplan-Meier estimate."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.draws import uniform
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import take_rows
from jaxppc.core.outcome import just_after, just_before, with_outcome
from jaxppc.core.protocols import Step
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number
from jaxppc.estimators.table import LifeTable
from jaxppc.simulation.censoring import Censoring, censor, require_within


class ObservedCensoring(Step):
    """Give each replicate the follow-up of the observed trial.

    A censored subject keeps their time. A subject who had an event draws a time from the reverse Kaplan-Meier estimate
    of their stratum, given that follow-up lasted until that event.

    Args:
        by: the strata within which censoring is estimated. In `check_events`, by default its own; `[]` pools them.
        end: the end of study, for whoever the estimate leaves uncensored. By default it is the stratum's longest
            follow-up, or unlimited if nobody in the trial was censored.
        conditional: `False` draws every subject's time afresh, as for a new trial.
    """

    by: Any
    end: AnyArray | None
    conditional: bool

    fixed_fields = ("by", "end")

    def __init__(self, by: By = None, *, end: float | None = None, conditional: bool = True):
        self.by = by
        self.end = None if end is None else number(end, "end", positive=True)
        self.conditional = conditional

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        raise ValueError("ObservedCensoring needs the observed trial first. Call its prepare(trial), or use simulate.")

    def within(self, strata: By) -> "ObservedCensoring":
        """This scheme in these strata, unless it states its own."""
        return self if self.by is not None else ObservedCensoring(strata, end=self.end, conditional=self.conditional)

    def prepare(self, observed: Trial) -> "EstimatedCensoring":
        if is_traced(observed["time"], observed["event"], self.end):
            raise ValueError(
                "ObservedCensoring is estimated on the host, so it cannot take traced data. "
                "Close over the data, or call its prepare(trial) outside the transformation."
            )
        observed, strata = with_outcome(observed), stratify(observed, self.by)
        time, event = observed["time"], observed["event"]
        if self.end is not None:
            require_within(observed, self.end)
        groups = Groups.of(strata)
        table = LifeTable.of(time, event, groups).reversed()
        end = self.end if self.end is not None else np.inf if event.all() else table.last_time[:, 0]
        ends = np.broadcast_to(end, groups.sizes.shape)
        law = _Law(groups, table.time, np.exp(table.log_survival), ends)
        known = time if self.conditional else np.zeros_like(time)
        reach = np.empty_like(time)
        for stratum, slots in enumerate(groups.slices()):
            members = groups.subjects[slots]
            reach[members] = law.followed(stratum, known[members])
        is_drawn = event | (not self.conditional)
        return EstimatedCensoring(law, np.asarray(strata.codes), known, is_drawn, reach, *_lookup(law), strata.columns)


class _Law(eqx.Module):
    """The distribution of C in each stratum."""

    groups: Groups
    time: AnyArray  # [slot], sorted within strata
    uncensored: AnyArray  # [slot], the estimate once that subject has left
    ends: AnyArray  # [stratum]

    def curve(self, stratum: int) -> tuple[np.ndarray, np.ndarray]:
        """The times of one stratum, closed by its end of study, and P(C > time) at each."""
        slots = slice(self.groups.starts[stratum], self.groups.starts[stratum] + self.groups.sizes[stratum])
        return np.append(self.time[slots], self.ends[stratum]), np.append(self.uncensored[slots], 0)

    def followed(self, stratum: int, times: np.ndarray) -> np.ndarray:
        """P(C >= time)."""
        knots, uncensored = self.curve(stratum)
        return np.append(1, uncensored)[np.searchsorted(knots, just_before(times), side="left")]


class EstimatedCensoring(Censoring):
    """`ObservedCensoring`, once it has seen the observed trial."""

    law: _Law
    stratum: AnyArray  # [subject]
    known: AnyArray  # [subject], follow-up lasted at least this long
    is_drawn: AnyArray  # [subject], else C is `known`
    reach: AnyArray  # [subject], P(C >= known)
    splits: AnyArray  # [bucket], see _lookup
    outcomes: AnyArray  # [2 * bucket]
    columns: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        if trial.n_subjects != len(self.stratum):
            raise ValueError(f"The censoring is for {len(self.stratum)} subjects, not {trial.n_subjects}.")
        groups = self.law.groups
        buckets = take_rows(groups.sizes, self.stratum) + 1
        position = uniform(key, trial.n_subjects) * (self.reach * buckets * (1 - 2**-22))
        bucket = position.astype(jnp.int32)
        row = take_rows(groups.starts, self.stratum) + self.stratum + bucket
        drawn = take_rows(self.outcomes, 2 * row + (position - bucket >= take_rows(self.splits, row)))
        return censor(trial, jnp.where(self.is_drawn, jnp.maximum(drawn, self.known), self.known))

    def followed(self, trial: Trial, rows: slice, times: np.ndarray) -> AnyArray:
        present, stratum = np.unique(self.stratum[rows], return_inverse=True)
        marginal = np.stack([self.law.followed(code, times) for code in present])[stratum]
        drawn = np.minimum(marginal / self.reach[rows, None], 1)
        return np.where(self.is_drawn[rows, None], drawn, times <= just_after(self.known[rows, None]))

    def jumps(self, trial: Trial) -> np.ndarray:
        return self.outcomes

    def describe(self) -> str:
        if np.isinf(self.outcomes).all():
            return "none, because nobody in the trial was censored: follow-up is unlimited"
        kind = "conditional" if self.known.any() else "marginal"
        within = f" within strata of {', '.join(self.columns)}" if self.columns else ""
        ends = np.unique(self.law.ends)
        end = f"{ends[0]:g}" if len(ends) == 1 else "each stratum's longest follow-up"
        return f"the observed follow-up, by the {kind} reverse Kaplan-Meier estimate{within}, ending at {end}"


def _lookup(law: _Law) -> tuple[np.ndarray, np.ndarray]:
    """A table that inverts the law in constant time, in place of a binary search for every draw.

    Each step of the estimate is at least 1 / n, so each of n + 1 equal buckets of probability holds at most one.
    A bucket stores where in it that step lies, and the value of C on either side.
    """
    splits, outcomes = [], []
    for stratum, size in enumerate(law.groups.sizes):
        knots, uncensored = law.curve(stratum)
        # C is the first time at which P(C > time) is no more than the uniform draw.
        first = np.searchsorted(-uncensored, -np.arange(size + 2) / (size + 1), side="left")
        first[-1] = np.argmax(uncensored < 1)
        splits.append(uncensored[first[1:]] * (size + 1) - np.arange(size + 1))
        outcomes.append(np.stack([knots[first[:-1]], knots[first[1:]]], axis=1).ravel())
    return np.concatenate(splits), np.concatenate(outcomes)
