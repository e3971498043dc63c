"""Censoring reproduced from the observed follow-up, by the reverse Kaplan-Meier estimate."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.groups import Groups
from jaxppc.core.module import replaced
from jaxppc.core.ordering import sort_within
from jaxppc.core.outcome import as_outcome, just_after, with_outcome
from jaxppc.core.protocols import Step
from jaxppc.core.strata import By, stratify
from jaxppc.core.sums import running_sum
from jaxppc.core.trial import Trial
from jaxppc.core.validation import number
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.cox import CensoringLikelihood, covariate_names, relative_censoring
from jaxppc.simulation.censoring import require_within
from jaxppc.simulation.censoring_law import CensoringLaw, EstimatedCensoring, lookup_table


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

    def within(self, strata: By, covariates: tuple[str, ...]) -> "ObservedCensoring":
        """This scheme with these strata and covariates, unless it states its own."""
        return replaced(self, by=strata if self.by is None else self.by, covariates=self.covariates or covariates)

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
        law = CensoringLaw(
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
            lookup_table(law) if is_plain else None,
            self.covariates,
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
