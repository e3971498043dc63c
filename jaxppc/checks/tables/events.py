"""A time-to-event check of any model, from its simulations."""

from typing import Any

import numpy as np

from jaxppc.checks.event_design import EventDesign, Schedule, last_time, with_outcome_columns
from jaxppc.checks.event_profile import EventProfile
from jaxppc.checks.event_result import EventResult
from jaxppc.checks.event_summaries import chosen_summaries, event_summaries
from jaxppc.checks.event_times import recording_times
from jaxppc.checks.settings import Settings
from jaxppc.checks.tables.shared import collected, few_replicates, strata_of
from jaxppc.comparison.compare import compare_all, require_rules
from jaxppc.comparison.joint import JointRule
from jaxppc.core.arrays import divide
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import just_before
from jaxppc.core.strata import By, columns_of
from jaxppc.estimators.table import LifeTable
from jaxppc.io.alignment import Name, both_names
from jaxppc.io.events import Coding, ObservedEvents
from jaxppc.io.replicates import replicate_column
from jaxppc.io.table import as_table


def vpc_events(
    obs: Any,
    sim: Any,
    time: Name | None = None,
    event: Name | None = None,
    id: Name | None = None,
    replicate: str | None = None,
    horizons: Any = None,
    by: By = None,
    *,
    censored: Name | None = None,
    where: Any = None,
    edges: Any = None,
    times: Any = None,
    summaries: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
) -> EventResult:
    """`check_events` for the time to the first event, with replicates that another program has simulated.

    The tables and their columns are as in `first_events` and `vpc`, and the rest as in `check_events`. Predicted risks
    and expected counts are the means of the replicates.
    """
    require_rules(level, joint)
    tables, stated = (as_table(obs, "observed"), as_table(sim, "simulated")), Schedule.stated(horizons, times, edges)
    names = zip(*((None, None) if x is None else both_names(x) for x in (id, time, event, censored)), strict=True)
    codings = [Coding.of(table, *own) for table, own in zip(tables, names, strict=True)]
    observed = ObservedEvents(tables[0], codings[0], where)
    strata = strata_of(observed.covariate, len(observed.subjects), by)
    trial = with_outcome_columns(
        None, as_trial({"time": observed.time, "event": observed.event}), "time", "event", strata
    )
    last, groups = last_time(trial), Groups.of(strata, with_all=True)
    grid = recording_times(trial["time"], trial["event"], [])
    design = EventDesign(trial, strata, groups, stated.completed(last, grid), grid, ())
    profile = EventProfile(None, None, *design.schedule)

    def summarise(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The profiles `[replicate, group, k]`, and how many are censored before the trial's follow-up ends."""
        values = profile.evaluate((time.T, event.T, np.full(time.shape, np.nan).T), groups)
        return np.moveaxis(values, -1, 0), np.sum(~event & (time < just_before(last)), axis=1)

    column = replicate_column(tables[1], observed.rows, replicate)
    parts = collected(observed.map(summarise, tables[1], codings[1], column, columns_of(by)), lambda part: len(part[0]))
    values, early = map(np.concatenate, zip(*parts, strict=True))
    own, own_early = summarise(trial["time"][None], trial["event"][None])
    profiles = profile.split(own[0]), profile.split(own[0]), profile.split(values)
    risks = profiles[2].risk
    predicted = divide(np.nansum(risks, axis=0), np.sum(~np.isnan(risks), axis=0))
    compared = chosen_summaries(event_summaries(design, predicted, profiles), summaries)
    cautions = few_replicates(len(values), level)
    if own_early[0] > early.max():
        compared = {name: summary for name, summary in compared.items() if "counts" not in name}
        cautions.append(
            f"{own_early[0]:,} subjects were censored early, but at most {early.max():,} in any replicate. So event "
            "counts are not compared, and the other bands are somewhat too narrow. Simulate the dropout too."
        )
    comparisons, joint_tail = compare_all(compared, level, joint)
    details = {
        "Observed": f"{tables[0].source}: {observed.row_counts}",
        "Simulated": f"{tables[1].source}: {codings[1].describe()}",
    }
    return EventResult(
        comparisons,
        float(joint_tail),
        Settings.of_table(trial.n_subjects, len(values), level, joint, details | {"Censoring": "as simulated"}),
        tuple(cautions),
        None,
        strata=strata,
        life_table=LifeTable.of(trial["time"], trial["event"], groups),
        predicted_risk=predicted,
        expected_counts=np.diff(profiles[2].events_by_edge).mean(axis=0),
        hazard_at_risk=profiles[2].events[..., 0].mean(axis=0),
        edges=design.schedule.edges,
        time_name=codings[0].time,
        at_risk_column=None,
        has_visits=grid is not None,
    )
