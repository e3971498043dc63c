"""The panels of a time-to-event check. Each draws on one Axes."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxppc.checks.events.result import EventResult
from jaxppc.comparison.result import FEW, show
from jaxppc.reporting import style
from jaxppc.reporting.envelopes import draw_bands, draw_envelopes, draw_row, mark_outside, row_of

_MOST_CENSORING_TICKS = 500


def survival(ax: Axes, result: EventResult, stratum: int) -> None:
    """The Kaplan-Meier curve in both bands, over a table of the subjects at risk."""
    row, table = row_of(result["survival"], (stratum,)), result.trial.life_table
    times = np.array(row.axes[-1].labels)
    time, event, curve = (
        x[table.groups.slices()[stratum]] for x in (table.time, table.event, np.exp(table.log_survival))
    )
    draw_bands(ax, times, row, stepped=result.trial.has_visits)
    ax.step(np.append(0, time), np.append(1, curve), where="post", color=style.OBSERVED, lw=1.3, label="Observed")
    if 0 < np.sum(~event) <= _MOST_CENSORING_TICKS:
        ax.plot(time[~event], curve[~event], "|", ms=4, mew=0.6, color=style.OBSERVED, label="Censored")
    mark_outside(ax, times, row.observed, row, size=3.5)
    start, end = 0 if table.entries is None else table.entries.min(), times[-1] or 1
    if (thin_from := time[-FEW] if len(time) >= FEW else 0) < end:
        ax.axvspan(thin_from, end, color="black", alpha=0.06, lw=0, label=f"Fewer than {FEW} at risk")
    ax.set_xlim(start, end)
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(start, end))
    ticks = ticks[(ticks >= start) & (ticks <= end * (1 + 1e-9))]
    ax.set_xticks(ticks)
    style.finish(
        ax, result.labels[stratum], result.trial.time_name, "Free of every cause" if result.causes else "Survival"
    )
    _risk_table(ax, ticks, table.at_risk(ticks)[stratum])


def _risk_table(ax: Axes, times: np.ndarray, at_risk: np.ndarray) -> None:
    def write(text: str, time: float, right: float, alignment: str, colour: str) -> None:
        ax.annotate(
            text, (time, 0), (right, -44), xycoords=ax.get_xaxis_transform(), textcoords="offset points",
            ha=alignment, size=style.SMALL, color=colour, annotation_clip=False,
        )  # fmt: skip

    write("At risk", ax.get_xlim()[0], -6 - 3 * len(str(at_risk[0])), "right", style.MUTED)
    for time, number in zip(times, at_risk, strict=True):
        write(str(number), time, 0, "center", style.OBSERVED)


def counts(ax: Axes, result: EventResult, stratum: int, *cause: int) -> None:
    """Events per interval in their envelopes."""
    draw_row(ax, row_of(result["counts"], (stratum, *cause)), result.expected_counts[stratum, *cause])
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    style.finish(ax, of_cause(result, result.labels[stratum], *cause), result.trial.time_name, "Events")


def of_cause(result: EventResult, title: Any, *cause: int) -> Any:
    return f"{title}, cause {result.causes[cause[0]]}" if cause else title


def _noun(result: EventResult) -> str:
    return result.wording(result.trial.kind.estimate).title.lower()


def discrepancy(ax: Axes, result: EventResult, horizon: int, *cause: int) -> None:
    """D across the strata at one horizon, in the range that the replicates give it."""
    cells: Any = (slice(None), *cause, horizon)
    row, predicted = row_of(result.estimate, cells), result.predicted_risk[cells]
    shifted = ("observed", "median", "lower", "upper", "joint_lower", "joint_upper")
    row = dataclasses.replace(row, **{name: getattr(row, name) - predicted for name in shifted})
    x = np.arange(len(result.labels))
    draw_envelopes(ax, x, row, 0.55, expected=np.zeros(len(x)))
    thin = result.calibration["thin"].to_numpy().reshape(result.predicted_risk.shape)[cells]
    if thin.any():
        ax.plot(
            x[thin],
            row.observed[thin],
            "o",
            ms=3,
            color="white",
            mec=style.OBSERVED,
            label=f"Fewer than {FEW} at risk",
        )
    style.name_categories(ax, result.labels)
    title = f"{result.trial.time_name} = {show(result.horizons[horizon])}"
    style.finish(ax, of_cause(result, title, *cause), "", f"D: observed - predicted {_noun(result)}")


def calibration(ax: Axes, result: EventResult, _: int, *cause: int) -> None:
    """Observed against predicted risk, with a line through each stratum's horizons."""
    cells: Any = (slice(None), *cause)
    table, noun = result.calibration, _noun(result)
    table = table[table["cause"] == result.causes[cause[0]]] if cause else table
    top = 1.06 * np.nanmax(table[["observed", "predicted", "upper"]].to_numpy()) or 1
    top = min(top, 1.02) if noun == "risk" else top
    ax.plot([0, top], [0, top], color=style.MUTED, lw=0.8, ls="--")
    ax.vlines(
        table["predicted"], table["lower"], table["upper"], color=style.POINTWISE, lw=3, alpha=0.7,
        label=style.band_labels(result.settings.level)[0],
    )  # fmt: skip
    for label, colour in zip(result.labels, style.stratum_colours(result.labels), strict=True):
        rows = table[table["stratum"] == label]
        # A legend skips labels that start with an underscore; a zero-width space in front keeps them.
        name = f"\u200b{style.plain(label)}" if len(result.labels) <= 12 else None
        ax.plot(rows["predicted"], rows["observed"], "o-", ms=5.5, lw=0.9, color=colour, label=name)
    outside = row_of(result.estimate, cells)
    mark_outside(ax, result.predicted_risk[cells], outside.observed, outside, size=4)
    if len(thin := table[table["thin"]]):
        ax.plot(
            thin["predicted"], thin["observed"], "o", ms=3.5, color="white", mec=style.OBSERVED, mew=0.5,
            label=f"Fewer than {FEW} at risk",
        )  # fmt: skip
    ax.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    horizons = ", ".join(map(show, result.horizons[:6])) + ", …" * (len(result.horizons) > 6)
    when = f"{result.trial.time_name} = {horizons}"
    title = f"Cause {result.causes[cause[0]]}\n{when}" if cause else f"{noun.capitalize()} at {when}"
    style.finish(ax, title, f"Predicted {noun}", f"Observed {noun}")
