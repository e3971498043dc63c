"""The result of `check_events`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.checks.findings import Wording, undefined_cells
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import FEW, show, show_notes, show_range
from jaxppc.core.arrays import divide
from jaxppc.core.readable import listed
from jaxppc.core.strata import Strata
from jaxppc.estimators.curves import greenwood
from jaxppc.estimators.table import LifeTable

_MORE, _FEWER = "more events than predicted", "fewer events than predicted"
_WORDING = {
    "risk": Wording("Risk"),
    "survival": Wording("Survival curve", _FEWER, _MORE),
    "counts": Wording("Events per interval", "more than predicted", "fewer than predicted"),
    "cumulative_counts": Wording("Cumulative events", "more than predicted", "fewer than predicted"),
    "hazard": Wording("Hazard"),
    "median": Wording("Median event time", "later than predicted", "earlier than predicted"),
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

    Attributes:
        strata: their labels, order, cut points and sizes.
        predicted_risk: `[stratum, horizon]`, the mean of the subjects' risks.
        expected_counts: `[stratum, interval]`, the events expected under the censoring scheme.
    """

    strata: Strata
    life_table: LifeTable
    predicted_risk: np.ndarray
    expected_counts: np.ndarray
    hazard_at_risk: np.ndarray
    edges: np.ndarray
    time_name: str
    at_risk_column: str | None
    has_visits: bool

    @property
    def labels(self) -> tuple[str, ...]:
        """The rows of each summary: "all", then the strata."""
        return self["risk"].axes[0].labels

    @property
    def horizons(self) -> np.ndarray:
        return np.array(self["risk"].axes[1].labels)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """Observed against predicted risk, for each stratum and horizon.

        `discrepancy` is D, observed minus predicted. `lower` and `upper` bound the simulated observed risk, pointwise.
        `se` is Greenwood's error, `defined` the replicates behind the bounds, and `thin` marks a small risk set.
        """
        log_survival, log_se, at_risk = greenwood(self.life_table, self.horizons)
        frame = self["risk"].to_frame()
        frame = frame.assign(
            n=np.repeat(self.life_table.groups.sizes, len(self.horizons)),
            at_risk=at_risk.ravel(),
            predicted=self.predicted_risk.ravel(),
            discrepancy=frame["observed"] - self.predicted_risk.ravel(),
            se=(np.exp(log_survival) * log_se).ravel(),
            thin=at_risk.ravel() < FEW,
        )
        leading = ["stratum", "horizon", "n", "at_risk", "observed", "predicted", "discrepancy", "lower", "upper"]
        return frame[[*leading, "se", "defined", "thin", "outside", "joint_outside"]]

    @cached_property
    def counts(self) -> pd.DataFrame:
        """Observed against expected events, for each stratum and interval. `at_risk` is at the interval's start."""
        at_risk = self.life_table.at_risk(self.edges[:-1]).ravel()
        frame = self["counts"].to_frame()
        frame = frame.assign(at_risk=at_risk, expected=self.expected_counts.ravel(), thin=at_risk < FEW)
        leading = ["stratum", "interval", "at_risk", "observed", "expected", "lower", "upper"]
        return frame[[*leading, "thin", "outside", "joint_outside"]]

    @cached_property
    def totals(self) -> pd.DataFrame:
        """Each stratum over the whole follow-up. `expected` sums each subject's cumulative hazard at their own time."""
        groups, median = self.life_table.groups, self.get("median")
        events = np.add.reduceat(self.life_table.event.astype(int), groups.starts)
        return pd.DataFrame(
            {
                "stratum": self.labels,
                "n": groups.sizes,
                "events": events,
                "censored": groups.sizes - events,
                "expected": self.hazard_at_risk,
                "ratio": divide(events, self.hazard_at_risk),
            }
            | (
                {}
                if median is None
                else {"median": median.observed, "median_lower": median.lower, "median_upper": median.upper}
            )
        )

    def figures(self) -> dict[str, Any]:
        return super().figures() | {"calibration": self.calibration, "totals": self.totals}

    def title(self) -> str:
        everyone = self.totals.iloc[0]
        return (
            f"Time-to-event check: {everyone.n:,} subjects, {everyone.events:,} events, {everyone.censored:,} censored"
        )

    def wording(self, name: str) -> Wording:
        return Wording(f"Mean {self.at_risk_column} of those at risk") if name == "at_risk" else _WORDING[name]

    def findings(self) -> list[str]:
        return super().findings() + self._reading_of_trends()

    def cautions(self) -> list[str]:
        cautions = list(self.design_cautions)
        thin = self.calibration.query("thin").groupby("stratum", sort=False).first()
        if len(thin):
            places = [f"“{row.Index}” from time {show(row.horizon)} ({row.at_risk})" for row in thin.itertuples()]
            cautions.append(f"Thin risk sets, of fewer than {FEW} subjects, resolve little: {listed(places)}.")
        if undefined := undefined_cells("Risk", self["risk"]):
            cautions.append(f"{undefined} Nothing is estimated past the last follow-up.")
        cautions += self._censoring_cautions()
        event_times = self.life_table.time[: self.settings.subjects][self.life_table.event[: self.settings.subjects]]
        if len(event_times) == 0:
            cautions.append("The trial has no events, so it can show only that the model predicts too many.")
        elif not self.has_visits and len(event_times) >= 5 * (distinct := len(np.unique(event_times))) >= 5:
            cautions.append(
                f"The {len(event_times):,} events fall on only {distinct} distinct times. If they are found at "
                "scheduled visits, pass visits=: replicates otherwise have events in between, and the curves differ."
            )
        if len(self.strata.labels) > 2 and not self.strata.ordered:
            cautions.append(
                "The strata have no stated order, so no trend is shown. For one, divide by a single numeric or "
                "ordered categorical column."
            )
        return cautions

    def tables(self) -> dict[str, pd.DataFrame]:
        band = f"{100 * self.settings.level:g}% pointwise"
        risk, totals = self.calibration, self.totals
        risk_table = (
            risk[["stratum", "horizon", "at_risk"]]
            .map(show)
            .assign(
                **{name: risk[name].map(_risk) for name in ("observed", "se", "predicted")},
                D=risk["discrepancy"].map(lambda value: _risk(value, "+")),
                **{
                    band: show_range(
                        *(risk[end].where(risk["observed"].notna()).map(_risk) for end in ("lower", "upper"))
                    )
                },
                note=show_notes(risk, "thin"),
            )
        )
        tables = {"Risk at each horizon": risk_table}
        if "counts" in self:
            counts = self.counts
            ranges = {band: show_range(counts["lower"].map(show), counts["upper"].map(show))}
            shown = counts[["stratum", "interval", "at_risk", "observed", "expected"]].map(show)
            tables["Events per interval"] = shown.assign(**ranges, note=show_notes(counts, "thin"))
        whole = totals[["stratum", "n", "events", *["expected", "ratio"] * ("counts" in self)]].map(show)
        if "median" in self:
            medians = totals.filter(like="median").map(lambda time: "not reached" if time == np.inf else show(time))
            ranges = {band: show_range(medians["median_lower"], medians["median_upper"])}
            whole = whole.assign(median=medians["median"], **ranges)
        tables["Whole follow-up"] = whole
        return {name: table.rename(columns={"at_risk": "at risk"}) for name, table in tables.items()}

    def _censoring_cautions(self) -> list[str]:
        cautions, table, risk = [], self.life_table, self["risk"]
        ends_in_event = table.event[table.groups.starts + table.groups.sizes - 1]
        is_cut_short = (
            ends_in_event & (table.last_time[:, 0] < self.horizons[-1]) & (risk.defined[:, -1] < risk.replicates)
        )
        if is_cut_short.any():
            cautions.append(
                f"Follow-up in {listed([f'“{self.labels[k]}”' for k in np.flatnonzero(is_cut_short)])} ends with an "
                "event, before the last horizon. If the study ran longer, say so with ObservedCensoring(end=...)."
            )
        # Under independent censoring the replicates' estimate is centred on the prediction.
        bias = np.abs(risk.mean - self.predicted_risk)
        noise = np.maximum(risk.sd * (0.5 + 4 / np.sqrt(risk.replicates)), 0.01)
        is_biased = ((bias > noise) & (risk.defined == risk.replicates)).any(axis=1)
        if is_biased.any() and not self.settings.refits:
            cautions.append(
                f"In {listed([f'“{self.labels[k]}”' for k in np.flatnonzero(is_biased)])}, D is not centred on zero "
                "even under the model, as happens when censoring is related to risk. Judge D by its band."
            )
        return cautions

    def _reading_of_trends(self) -> list[str]:
        if "ratio_trend" not in self:
            return []
        ratio = self["ratio_trend"]
        if ratio.outside:
            direction = "rise" if ratio.observed > ratio.median else "fall"
            return [
                f"A wrong overall level would not make observed/expected {direction} from “{self.labels[1]}” to "
                f"“{self.labels[-1]}”. Examine the exposure effect, missing covariates and the time course."
            ]
        if "trend" in self and np.any(self["trend"].joint_outside):
            return [
                "D has a trend across strata but observed over expected events do not. A wrong overall level or time "
                "course can do that, so it does not show that the exposure effect is wrong."
            ]
        return []


def _risk(value: float, sign: str = "") -> str:
    if np.isnan(value):
        return show(value)
    return f"{value:{sign}.3f}" if value == 0 or abs(value) >= 5e-4 else f"{value:{sign}.0e}"
