"""Censoring reproduced from the observed follow-up, by the reverse Kaplan-Meier estimate."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.draws import exponential, uniform
from jaxppc.core.groups import Groups
from jaxppc.core.module import Module
from jaxppc.core.ordering import running_sum, search, sort_within, take_rows
from jaxppc.core.outcome import as_outcome, just_after, just_before, with_outcome
from jaxppc.core.protocols import Step
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.cox import CensoringLikelihood, covariate_names, relative_censoring
from jaxppc.estimators.table import CERTAIN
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
        covariates: columns on which censoring depends. A Cox model then scales each subject's hazard of it.
    """

    by: Any
    end: AnyArray | None
    conditional: bool
    covariates: tuple[str, ...] = eqx.field(static=True)

    fixed_fields = ("by", "end")

    def __init__(self, by: By = None, *, end: float | None = None, conditional: bool = True, covariates: Any = None):
        self.by = by
        self.end = None if end is None else number(end, "end", positive=True)
        self.conditional, self.covariates = conditional, covariate_names(covariates, "covariates")

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> dict[str, AnyArray]:
        raise ValueError("ObservedCensoring needs the observed trial first. Call its prepare(trial), or use simulate.")

    def within(self, strata: By) -> "ObservedCensoring":
        """This scheme in these strata, unless it states its own."""
        return (
            self
            if self.by is not None
            else ObservedCensoring(strata, end=self.end, conditional=self.conditional, covariates=self.covariates)
        )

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
        if self.covariates and observed.entry is not None:
            raise ValueError("covariates cannot be combined with delayed entry. State a Dropout hazard, or use by=.")
        groups, stratum, entry = Groups.of(strata), np.asarray(strata.codes), observed.entry
        known = time if self.conditional else np.zeros_like(time) if entry is None else just_after(just_after(entry))
        origin = entry if entry is not None and _runs_from_entry(time, event, entry, stratum) else None
        if origin is not None:
            time, entry = as_outcome(time - origin, event)[0], None
            known = time if self.conditional else 0 * time
        relative = relative_censoring(observed, self.covariates, time, stratum) if self.covariates else None
        table = Basis(None if entry is None else sort_within(entry, groups), relative).table(time, event, groups)
        stated = np.inf if self.end is None or origin is not None else self.end
        ends = stated if self.end is not None or event.all() else table.last_time[:, 0]
        law = _Law(
            groups, table.time, running_sum(table.censoring_steps, groups), np.broadcast_to(ends, groups.sizes.shape)
        )
        spent = np.empty_like(time)
        for code, slots in enumerate(groups.slices()):
            spent[groups.subjects[slots]] = law.before(code, known[groups.subjects[slots]])
        is_plain = entry is None and relative is None
        return EstimatedCensoring(
            law,
            stratum,
            observed["time"] if self.conditional else known + (0 if origin is None else origin),
            event | (not self.conditional),
            spent,
            relative,
            origin,
            np.asarray(np.inf if self.end is None else self.end),
            _lookup(law) if is_plain else None,
            self._scheme(strata.columns, origin is not None),
        )

    def _scheme(self, columns: tuple[str, ...], is_from_entry: bool) -> str:
        method = f"Cox model on {', '.join(self.covariates)}" if self.covariates else "reverse Kaplan-Meier estimate"
        within = f" within strata of {', '.join(columns)}" if columns else ""
        kind = "conditional" if self.conditional else "marginal"
        return f"{kind} {method}{' of the time since entry' * is_from_entry}{within}"


def covariates_of_censoring(censoring: Any) -> tuple[str, ...]:
    """Those that any `ObservedCensoring` among these steps states."""
    steps = censoring if isinstance(censoring, list | tuple) else getattr(censoring, "steps", [censoring])
    return tuple(name for step in steps if isinstance(step, ObservedCensoring) for name in step.covariates)


def _runs_from_entry(time: np.ndarray, event: np.ndarray, entry: np.ndarray, stratum: np.ndarray) -> bool:
    """Follow-up may end on the common time scale, or some time after entry. Take whichever entry bears on less."""
    scales = (time, entry), (as_outcome(time - entry, event)[0], None)
    common, own = (CensoringLikelihood(x, event, entry[:, None], stratum, y).step(np.zeros(1))[1] for x, y in scales)
    return own < common


class _Law(Module):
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

    law: _Law
    stratum: AnyArray  # [subject]
    known: AnyArray  # [subject], follow-up lasted at least this long
    is_drawn: AnyArray  # [subject], else C is `known`
    spent: AnyArray  # [subject], the law's hazard before `known`
    relative: AnyArray | None  # [subject], by which that hazard is multiplied
    origin: AnyArray | None  # [subject], from which the law's time runs
    end: AnyArray
    lookup: tuple[AnyArray, AnyArray] | None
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
        return f"the observed follow-up, by the {self.scheme}, ending at {end}"


def _lookup(law: _Law) -> tuple[np.ndarray, np.ndarray]:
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
