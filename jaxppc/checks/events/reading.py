"""What a reader should keep in mind about a check of events."""

from typing import TYPE_CHECKING

import numpy as np

from jaxppc.checks.events.kinds import Intervals
from jaxppc.checks.events.times import EVENTS_PER_VISIT
from jaxppc.checks.findings import undefined_cells
from jaxppc.comparison.result import FEW, show
from jaxppc.core.arrays import per_subject
from jaxppc.core.readable import listed
from jaxppc.estimators.weighted import WeightedTable

if TYPE_CHECKING:
    from jaxppc.checks.events.result import EventResult

_LARGE_WEIGHT = 20


def event_cautions(result: "EventResult") -> list[str]:
    cautions = list(result.design_cautions)
    thin = result.calibration.query("thin").groupby("stratum", sort=False).first()
    if len(thin):
        places = [f"“{row.Index}” from time {show(row.horizon)} ({row.at_risk})" for row in thin.itertuples()]
        cautions.append(f"Thin risk sets, of fewer than {FEW} subjects, resolve little: {listed(places)}.")
    if undefined := undefined_cells(result.wording(result.trial.kind.estimate).title, result.estimate):
        cautions.append(f"{undefined} Nothing is estimated past the last follow-up.")
    cautions += _censoring_cautions(result) + _cautions_of_basis(result)
    table, is_exact = result.trial.life_table, not (result.trial.has_visits or isinstance(result.trial.kind, Intervals))
    event_times = table.time[: result.settings.subjects][table.event[: result.settings.subjects]]
    if result.trial.events[0] == 0:
        cautions.append("The trial has no events, so it can show only that the model predicts too many.")
    elif is_exact and len(event_times) >= EVENTS_PER_VISIT * (distinct := len(np.unique(event_times))) > 0:
        cautions.append(
            f"The {len(event_times):,} events fall on only {distinct} distinct times. If they are found at "
            "scheduled visits, pass visits=: replicates otherwise have events in between, and the curves differ."
        )
    if len(result.strata.labels) > 2 and not result.strata.ordered:
        cautions.append(
            "The strata have no stated order, so no trend is shown. For one, divide by a single numeric or "
            "ordered categorical column."
        )
    return cautions


def _censoring_cautions(result: "EventResult") -> list[str]:
    cautions, table, risk = [], result.trial.life_table, result.estimate
    ends_in_event = table.event[table.groups.starts + table.groups.sizes - 1]
    is_cut_short = (
        ends_in_event
        & (table.last_time[:, 0] < result.horizons[-1])
        & per_subject(risk.defined[..., -1] < risk.replicates)
    )
    if is_cut_short.any() and not isinstance(result.trial.kind, Intervals):
        cautions.append(
            f"Follow-up in {_named(result, np.flatnonzero(is_cut_short))} ends with an "
            "event, before the last horizon. If the study ran longer, say so with ObservedCensoring(end=...)."
        )
    # Under independent censoring the replicates' estimate is centred on the prediction.
    bias = np.abs(risk.mean - result.predicted_risk)
    noise = np.maximum(risk.sd * (0.5 + 4 / np.sqrt(risk.replicates)), 0.01)
    is_biased = per_subject((bias > noise) & (risk.defined == risk.replicates))
    if is_biased.any() and not result.settings.refits:
        cautions.append(
            f"In {_named(result, np.flatnonzero(is_biased))}, D is not centred on zero "
            "even under the model, as happens when censoring is related to risk or few are at risk. "
            "Judge D by its band, and name what censoring depends on with ipcw=."
        )
    return cautions


def _cautions_of_basis(result: "EventResult") -> list[str]:
    table, cautions = result.trial.life_table, []
    if isinstance(table, WeightedTable) and table.weights.max() > _LARGE_WEIGHT:
        cautions.append(
            f"One event stands for {table.weights.max():.0f} subjects, since others like that one were censored. "
            "Late estimates rest on few such events."
        )
    if table.entries is not None:
        is_early = table.groups.position < table.groups.sizes[table.groups.group] / 2
        if len(thin := np.unique(table.groups.group[is_early & (table.remaining < FEW)])):
            cautions.append(
                f"In {_named(result, thin)}, fewer than {FEW} subjects had entered at some "
                "early times. One event then moves the whole later curve, so read the counts too."
            )
    return cautions


def reading_of_trends(result: "EventResult") -> list[str]:
    if "ratio_trend" not in result:
        text = "A wrong overall level can give D a trend, so it does not show that the exposure effect is wrong."
        return [text] * bool("trend" in result and np.any(result["trend"].joint_outside))
    ratio = result["ratio_trend"]
    if ratio.outside:
        direction = "rise" if ratio.observed > ratio.median else "fall"
        return [
            f"A wrong overall level would not make observed/expected {direction} from “{result.labels[1]}” to "
            f"“{result.labels[-1]}”. Examine the exposure effect, missing covariates and the time course."
        ]
    if "trend" in result and np.any(result["trend"].joint_outside):
        return [
            "D has a trend across strata but observed over expected events do not. A wrong overall level or time "
            "course can do that, so it does not show that the exposure effect is wrong."
        ]
    return []


def _named(result: "EventResult", rows: np.ndarray) -> str:
    return listed([f"“{result.labels[k]}”" for k in rows])
