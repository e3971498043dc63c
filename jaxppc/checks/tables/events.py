"""A time-to-event check of any model, from its simulations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxppc.checks.events.design import EventDesign, Schedule, last_time, with_outcome_columns
from jaxppc.checks.events.kinds import Arrays, kind_of
from jaxppc.checks.events.observed import ObservedSide
from jaxppc.checks.events.result import EventResult
from jaxppc.checks.events.summaries import event_summaries
from jaxppc.checks.settings import Settings
from jaxppc.checks.tables.shared import collected, few_replicates, strata_of
from jaxppc.comparison.compare import Replicated, compare_all, require_rules
from jaxppc.comparison.joint import JointRule
from jaxppc.core.arrays import divide
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import VISITS, just_before
from jaxppc.core.protocols import Columns
from jaxppc.core.strata import By, columns_of
from jaxppc.estimators.cox import covariate_names, relative_censoring
from jaxppc.io.alignment import Name, both_names
from jaxppc.io.coding import Coding
from jaxppc.io.events import ObservedEvents
from jaxppc.io.replicates import replicate_column
from jaxppc.io.table import Table, as_table
from jaxppc.summaries.grouping import InGroups

_REPLICATES_FOR_WEIGHTS = 50
_COUNTS = ("counts", "cumulative_counts", "count_shares")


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
    causes: Any = None,
    repeated: bool = False,
    interval: tuple[Name, Name] | None = None,
    entry: str | None = None,
    ipcw: Any = None,
    where: Any = None,
    edges: Any = None,
    times: Any = None,
    summaries: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
) -> EventResult:
    """`check_events` with replicates that another program has simulated.

    The tables and their columns are as in `first_events` and `vpc`, and the rest as in `check_events`. Predicted risks
    and expected counts are the means of the replicates. By default it checks the time to the first event.

    Args:
        causes: the values of `event` that mark competing events.
        repeated: check every event, from rows as in `repeated_events`.
        interval: in place of `time` and `event`, the columns (left, right) between which each event lies.
        entry, ipcw: columns of the observed table. With `entry`, replicates must be simulated given no event by then.
    """
    require_rules(level, joint)
    tables, stated = (as_table(obs, "observed"), as_table(sim, "simulated")), Schedule.stated(horizons, times, edges)
    codings = [
        _coding(table, side, (id, time, event, censored), causes, repeated, interval)
        for side, table in enumerate(tables)
    ]
    observed = ObservedEvents(tables[0], codings[0], where)
    strata = strata_of(observed.covariate, len(observed.subjects), by)
    covariates = {name: observed.covariate(name) for name in (*covariate_names(ipcw, "ipcw"), *filter(None, [entry]))}
    trial = with_outcome_columns(None, as_trial(observed.trial(covariates), entry=entry), "time", "event", strata)
    kind, last = kind_of(trial, ipcw), last_time(trial)
    design = EventDesign.of(trial, strata, stated, kind, summaries, kind.recording_times(trial, []))
    column = replicate_column(tables[1], observed.rows, replicate)

    def replicates(function: Callable[[Columns], Any]) -> Iterator[Any]:
        return observed.map(function, tables[1], codings[1], column, columns_of(by))

    for_trial = for_table = design.in_groups(kind.summaries(design, None))
    if kind.ipcw:
        for_table = {"events": _reweighted(for_trial["events"], design, next(replicates(dict)))}
    elif interval is not None:  # The observed intervals need not end at every visit.
        visits = np.c_[trial[VISITS], next(replicates(dict))[VISITS].reshape(trial.n_subjects, -1)]
        for_trial = for_table = design._replace(trial=trial.with_columns({VISITS: visits})).in_groups(
            kind.summaries(design, None)
        )

    def summarise(chosen: dict[str, InGroups], outcome: Columns) -> tuple[Arrays, np.ndarray]:
        """The summaries `[replicate, group, ...]`, and how many are censored before the trial's follow-up ends."""
        if trial.entry is not None:
            trial.require(
                (outcome["time"] > trial.entry[:, None]).all(axis=1),
                lambda _: f"a replicate of {tables[1].source} ends at or before entry",
                "Simulate each subject given no event by their entry.",
            )
        trials = trial.with_columns(outcome)
        values = {
            name: np.moveaxis(x.summary.evaluate(x.summary.columns(trials), design.groups), -1, 0)
            for name, x in chosen.items()
        }
        return values, np.sum(~outcome["event"] & (outcome["time"] < just_before(last)), axis=0)

    parts = collected(replicates(partial(summarise, for_table)), lambda part: len(part[1]))
    simulated, early = jax.tree.map(lambda *blocks: np.concatenate(blocks), *parts)
    own, own_early = summarise(for_trial, {name: trial[name][..., None] for name in observed.outcome})
    views = kind.views(design, simulated)
    estimates, events = views[kind.estimate].values, views.get("_events")
    predicted = divide(np.nansum(estimates, axis=0), np.sum(~np.isnan(estimates), axis=0))
    compared = event_summaries(design, predicted, {x: Replicated(own[x][0], own[x][0], simulated[x]) for x in own})
    cautions = few_replicates(len(early), level)
    if own_early[0] > early.max():
        compared = {name: summary for name, summary in compared.items() if name not in _COUNTS}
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
        Settings.of_table(trial.n_subjects, len(early), level, joint, details | {"Censoring": "as simulated"}),
        tuple(cautions),
        None,
        ObservedSide.of(design, codings[0].time if interval is None else "time"),
        predicted_risk=predicted,
        expected_counts=views["counts"].values.mean(axis=0),
        hazard_at_risk=None if events is None else events.values[..., 0].mean(axis=0),
    )


def _reweighted(summary: InGroups, design: EventDesign, outcome: Columns) -> InGroups:
    """With the coefficients of the replicates' own censoring, which need not be the trial's, from some of them."""
    n, count = design.trial.n_subjects, min(outcome["time"].shape[1], _REPLICATES_FOR_WEIGHTS)
    time, event = (outcome[name][:, :count].ravel("F") for name in ("time", "event"))
    stacked = design.trial.take(np.tile(np.arange(n), count)).with_columns({"event": event})
    relative = relative_censoring(stacked, design.kind.ipcw, time, np.tile(design.strata.codes, count))[:n]
    return eqx.tree_at(lambda x: x.summary.basis.relative, summary, relative)


def _coding(
    table: Table, side: int, names: tuple[Name | None, ...], causes: Any, repeated: bool, interval: Any
) -> Coding:
    """Of the observed table, which is side 0, or of the simulated one."""
    id, time, event, censored = (None if x is None else both_names(x)[side] for x in names)
    ends = interval if isinstance(interval, str | None) else [both_names(x)[side] for x in interval]
    return Coding.of(table, id, time, event, censored, causes=causes, repeated=repeated, interval=ends)
