"""The result of `check_events`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.checks.events.kinds import Repeats
from jaxppc.checks.events.observed import ObservedSide
from jaxppc.checks.events.reading import event_cautions, reading_of_trends
from jaxppc.checks.findings import Wording
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import FEW, Comparison, show, show_notes, show_range
from jaxppc.core.arrays import divide
from jaxppc.core.strata import Strata

_MORE, _FEWER = "more events than predicted", "fewer events than predicted"
_LATER, _EARLIER = "later than predicted", "earlier than predicted"
_NOT_YET = "Share without it yet"
_WORDING = {
    "risk": Wording("Risk"),
    "survival": Wording("Survival curve", _FEWER, _MORE, "Survival"),
    "incidence": Wording("Cumulative incidence"),
    "mean_count": Wording("Mean count"),
    "mean_curve": Wording("Mean cumulative count"),
    "total_time": Wording("Time to each event", _LATER, _EARLIER, _NOT_YET),
    "gap_time": Wording("Time since the previous event", _LATER, _EARLIER, _NOT_YET),
    "conditional_time": Wording("Time to each event, given the previous", _LATER, _EARLIER, _NOT_YET),
    "count_shares": Wording(
        "Events per subject", "more subjects than predicted", "fewer subjects than predicted", "Share"
    ),
    "counts": Wording("Events per interval", "more than predicted", "fewer than predicted"),
    "cumulative_counts": Wording("Cumulative events", "more than predicted", "fewer than predicted"),
    "hazard": Wording("Hazard"),
    "median": Wording("Median event time", _LATER, _EARLIER),
    "contrast": Wording("Contrast in D", "positive", "negative"),
    "trend": Wording("Trend in D", "rising across the strata", "falling across the strata"),
    "ratio_trend": Wording("Trend in observed/expected", "rising across the strata", "falling across the strata"),
}


@dataclass(frozen=True, eq=False, repr=False)
class EventResult(CheckResult):
    """A `CheckResult` with the tables of a time-to-event check.

    "risk", "survival", "counts", "cumulative_counts", "hazard" and, if asked for, "at_risk" are shaped
    `[stratum, time]`, and "median" `[stratum]`, with all subjects first.
    With several strata, "contrast" compares D in each with D in the first. If they are two, or
    have an order, "trend" is the slope of D across them and "ratio_trend" the trend in observed over expected events.

    Competing causes add an axis after the stratum, and the curve "incidence". Repeated events have "mean_count" and
    "mean_curve" in place of "risk" and "survival".

    Attributes:
        predicted_risk: shaped like "risk" or "mean_count", what that estimate tends to under the model.
        expected_counts: shaped like "counts", the events expected under the censoring scheme.
    """

    trial: ObservedSide
    predicted_risk: np.ndarray
    expected_counts: np.ndarray
    hazard_at_risk: np.ndarray | None

    @property
    def strata(self) -> Strata:
        """Their labels, order, cut points and sizes."""
        return self.trial.strata

    @property
    def estimate(self) -> Comparison:
        """The summary at the horizons: "risk", or "mean_count"."""
        return self[self.trial.kind.estimate]

    @property
    def labels(self) -> tuple[str, ...]:
        """The rows of each summary: "all", then the strata."""
        return self.estimate.axes[0].labels

    @property
    def causes(self) -> tuple[Any, ...]:
        return self.estimate.axes[1].labels if len(self.estimate.axes) > 2 else ()

    @property
    def horizons(self) -> np.ndarray:
        return np.array(self.estimate.axes[-1].labels)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Observed against predicted risk or mean count, for each stratum, cause and horizon.

        `discrepancy` is D, observed minus predicted. `lower` and `upper` bound the simulated estimate, pointwise. `se`
        is its standard error if it has a formula, `defined` the replicates behind the bounds, and `thin` marks a small
        risk set.
        """
        table, frame = self.trial.life_table, self.estimate.to_frame()
        at_risk = self._for_each_cause(table.at_risk(self.horizons))
        frame = frame.assign(
            n=np.repeat(table.groups.sizes, len(frame) // len(self.labels)),
            at_risk=at_risk,
            predicted=self.predicted_risk.ravel(),
            discrepancy=frame["observed"] - self.predicted_risk.ravel(),
            se=np.nan if self.trial.se is None else self.trial.se.ravel(),
            thin=at_risk < FEW,
        )
        leading = [*self._rows, "horizon", "n", "at_risk", "observed", "predicted", "discrepancy", "lower", "upper"]
        return frame[[*leading, "se", "defined", "thin", "outside", "joint_outside"]]

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Observed against expected events, for each stratum, cause and interval. `at_risk` is at its start."""
        table, starts = self.trial.life_table, self.trial.edges[:-1]
        at_risk = self._for_each_cause(
            table.at_risk(starts if table.entries is None else np.append(starts[0] * (1 + 1e-7) + 1e-30, starts[1:]))
        )
        frame = self["counts"].to_frame()
        frame = frame.assign(at_risk=at_risk, expected=self.expected_counts.ravel(), thin=at_risk < FEW)
        leading = [*self._rows, "interval", "at_risk", "observed", "expected", "lower", "upper"]
        return frame[[*leading, "thin", "outside", "joint_outside"]]

    @cached_property
    def totals(self) -> pd.DataFrame:
        """Each stratum over the whole follow-up. `expected` sums each subject's cumulative hazard at their own time."""
        sizes, events = self.trial.life_table.groups.sizes, self.trial.events
        columns = {"stratum": self.labels, "n": sizes, "events": events}
        if not isinstance(self.trial.kind, Repeats):
            columns["censored"] = sizes - events
        if self.hazard_at_risk is not None:
            columns |= {"expected": self.hazard_at_risk, "ratio": divide(events, self.hazard_at_risk)}
        if (median := self.get("median")) is not None:
            columns |= {"median": median.observed, "median_lower": median.lower, "median_upper": median.upper}
        return pd.DataFrame(columns)

    @property
    def _rows(self) -> list[str]:
        return [axis.name for axis in self.estimate.axes[:-1]]

    def _for_each_cause(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, len(self.causes) or 1, axis=0).ravel()

    def with_time_name(self, name: str) -> "EventResult":
        return replace(self, trial=replace(self.trial, time_name=name))

    def figures(self) -> dict[str, Any]:
        return super().figures() | {"calibration": self.calibration, "totals": self.totals}

    def title(self) -> str:
        everyone = self.totals.iloc[0]
        censored = f", {everyone.censored:,} censored" if "censored" in everyone else ""
        return f"{self.trial.kind.name} check: {everyone.n:,} subjects, {everyone.events:,} events{censored}"

    def wording(self, name: str) -> Wording:
        if name == "survival" and self.causes:
            return Wording("Survival free of every cause", _FEWER, _MORE)
        return Wording(f"Mean {self.trial.at_risk_column} of those at risk") if name == "at_risk" else _WORDING[name]

    def about(self) -> dict[str, str]:
        weights = ", ".join(self.trial.kind.ipcw)
        text = f"inverse probability of not being censored, by a Cox model on {weights}"
        return super().about() | ({"Weights": text} if weights else {})

    def findings(self) -> list[str]:
        return super().findings() + reading_of_trends(self)

    def cautions(self) -> list[str]:
        return event_cautions(self)

    def tables(self) -> dict[str, pd.DataFrame]:
        band = f"{100 * self.settings.level:g}% pointwise"
        risk, totals = self.calibration, self.totals
        risk_table = (
            risk[[*self._rows, "horizon", "at_risk"]]
            .map(show)
            .assign(
                **{
                    name: risk[name].map(_risk)
                    for name in ("observed", *["se"] * (self.trial.se is not None), "predicted")
                },
                D=risk["discrepancy"].map(lambda value: _risk(value, "+")),
                **{
                    band: show_range(
                        *(risk[end].where(risk["observed"].notna()).map(_risk) for end in ("lower", "upper"))
                    )
                },
                note=show_notes(risk, "thin"),
            )
        )
        tables = {f"{self.wording(self.trial.kind.estimate).title} at each horizon": risk_table}
        if "counts" in self:
            counts = self.counts
            ranges = {band: show_range(counts["lower"].map(show), counts["upper"].map(show))}
            shown = counts[[*self._rows, "interval", "at_risk", "observed", "expected"]].map(show)
            tables["Events per interval"] = shown.assign(**ranges, note=show_notes(counts, "thin"))
        whole = totals[
            ["stratum", "n", "events", *["expected", "ratio"] * ("counts" in self and "ratio" in totals)]
        ].map(show)
        if "median" in self:
            medians = totals.filter(like="median").map(lambda time: "not reached" if time == np.inf else show(time))
            ranges = {band: show_range(medians["median_lower"], medians["median_upper"])}
            whole = whole.assign(median=medians["median"], **ranges)
        tables["Whole follow-up"] = whole.rename(columns={"expected": "expected, given time at risk"})
        if "count_shares" in self:
            tables["Events per subject"] = self["count_shares"].table().drop(columns=["lower tail", "upper tail"])
        return {name: table.rename(columns={"at_risk": "at risk"}) for name, table in tables.items()}


def _risk(value: float, sign: str = "") -> str:
    if np.isnan(value):
        return show(value)
    return f"{value:{sign}.3f}" if value == 0 or abs(value) >= 5e-4 else f"{value:{sign}.0e}"
