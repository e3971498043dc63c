"""What a life table needs beyond the outcomes, and what every replicate shares: causes, entries and weights."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import AnyArray
from jaxppc.core.groups import Groups
from jaxppc.core.module import Module
from jaxppc.core.ordering import sort_within
from jaxppc.core.outcome import CAUSE, require_single, with_outcome
from jaxppc.core.trial import Trial
from jaxppc.estimators.cox import relative_censoring
from jaxppc.estimators.table import LifeTable
from jaxppc.estimators.weighted import WeightedTable


class Basis(Module):
    """For one trial in its groups."""

    entries: AnyArray | None = None  # [slot], sorted within groups
    relative: AnyArray | None = None  # [subject], the relative hazard of censoring
    causes: int = eqx.field(static=True, default=1)

    @staticmethod
    def of(observed: Trial, groups: Groups, ipcw: Sequence[str] = (), causes: int = 1) -> "Basis":
        if not ipcw:
            return Basis(None if observed.entry is None else sort_within(observed.entry, groups), None, causes)
        require_single(observed, "ipcw")
        if observed.entry is not None or observed.is_traced:
            raise ValueError("ipcw needs concrete data without delayed entry. Stratify by what censoring depends on.")
        observed, stratum = with_outcome(observed), groups.last_of(observed.n_subjects)
        return Basis(None, relative_censoring(observed, ipcw, observed["time"], stratum), causes)

    def events(self, trial: Trial) -> AnyArray:
        """Whether each subject has an event or, with several causes, its code."""
        event = trial.numbers("event") != 0
        return event if self.causes == 1 else event * trial.numbers(CAUSE).astype(np.int32)

    def table(self, time: AnyArray, event: AnyArray, groups: Groups, also: AnyArray = None) -> LifeTable:
        if self.relative is None:
            return LifeTable.of(time, event, groups, also, causes=self.causes, entries=self.entries)
        return WeightedTable.given(time, event, groups, self.relative, self.causes)
