"""What a result keeps of the observed trial."""

from dataclasses import dataclass

import numpy as np

from jaxppc.checks.events.design import EventDesign
from jaxppc.checks.events.kinds import Single
from jaxppc.core.strata import Strata
from jaxppc.core.sums import sum_within
from jaxppc.estimators.table import LifeTable


@dataclass(frozen=True)
class ObservedSide:
    kind: Single
    strata: Strata
    life_table: LifeTable  # For repeated events, of the ends of follow-up. For intervals, of the visits on record.
    events: np.ndarray  # [group]
    se: np.ndarray | None
    edges: np.ndarray
    time_name: str
    at_risk_column: str | None
    has_visits: bool

    @staticmethod
    def of(design: EventDesign, time_name: str, at_risk_column: str | None = None) -> "ObservedSide":
        kind, table = design.kind, design.life_table()
        events, has_visits = sum_within(kind.events(design.trial), design.groups), design.visits is not None
        return ObservedSide(
            kind,
            design.strata,
            table,
            events,
            kind.se(design, table),
            design.schedule.edges,
            time_name,
            at_risk_column,
            has_visits,
        )
