"""The panels of a sensitivity analysis, a recalibration and residuals. Each draws on one Axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from jaxppc.checks.residuals import Residuals
from jaxppc.comparison.result import show
from jaxppc.core.outcome import with_outcome
from jaxppc.core.strata import ExposureQuantiles, stratify
from jaxppc.estimators.table import LifeTable
from jaxppc.gradients.recalibration import Recalibration
from jaxppc.gradients.sensitivity import Sensitivity
from jaxppc.reporting import style

MOST_PARAMETERS = 25
_MOST_CELLS = 60


def tornado(ax: Axes, result: Sensitivity) -> None:
    """The share of the loss that each parameter can remove alone, to the side to which it must move."""
    table = result.parameters.head(MOST_PARAMETERS)
    shares, rows = table["explained"] * np.sign(table["shift"]), np.arange(len(table))
    for side, colour, label in ((-1, style.MODEL, "Must fall"), (1, style.OUTSIDE, "Must rise")):
        if (chosen := np.sign(shares) == side).any():
            ax.barh(rows[chosen], shares[chosen], 0.7, color=colour, label=label)
    for row, share, old, new in zip(rows, shares, table["value"], table["best"], strict=True):
        placement: Any = {"xytext": (-5 if share > 0 else 5, 0), "ha": "right" if share > 0 else "left", "va": "center"}
        text = f"{show(old)} → {show(new)}" if share else show(old)
        ax.annotate(text, (0, row), textcoords="offset points", size=style.SMALL, color=style.MUTED, **placement)
    ax.axvline(0, color=style.OBSERVED, lw=0.8)
    ax.set_yticks(rows, map(style.plain, table.index))
    ax.set(xlim=(-1, 1), ylim=(len(rows) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{abs(share):.0%}"))
    style.finish(
        ax, _first(len(table), len(result.parameters), "Each parameter alone"), "Share of the misfit explained", ""
    )


def heat_map(ax: Axes, result: Sensitivity) -> None:
    """Elasticities, parameter by cell. Rows that look alike are parameters that the cells cannot tell apart."""
    z = result.discrepancies["z"]
    cells = np.sort(np.argsort(-z.abs().to_numpy())[:_MOST_CELLS])
    table = result.elasticities.iloc[:MOST_PARAMETERS, cells]
    limit = np.nanquantile(np.append(table.abs(), 1e-9), 0.97) or 1
    mesh = ax.pcolormesh(table.to_numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit, edgecolor="white", lw=0.5)
    bar = ax.figure.colorbar(mesh, ax=ax, extend="both", pad=0.02)
    bar.set_label("Elasticity of D", size=9.5)
    bar.ax.tick_params(labelsize=style.SMALL)
    labels = [style.plain(f"{cell}  (z = {value:+.1f})") for cell, value in z.iloc[cells].items()]
    ax.set_xticks(np.arange(len(cells)) + 0.5, labels, rotation=90)
    ax.set_yticks(np.arange(len(table)) + 0.5, map(style.plain, table.index))
    ax.invert_yaxis()
    title = _first(len(table), len(result.parameters), "Elasticities")
    style.finish(ax, title + f", in the {len(cells)} worst cells" * (len(cells) < len(z)), "", "")


def _first(shown: int, total: int, title: str) -> str:
    return title if shown == total else f"{title}: the best {shown} of {total}"


def history(ax: Axes, result: Recalibration) -> None:
    ax.semilogy(result.history["loss"], "o-", ms=3 * (len(result.history) < 50), color=style.MODEL, lw=1.3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    style.finish(ax, result.title(), "Step", "Loss")


def cox_snell(ax: Axes, result: Residuals) -> None:
    """Under the model, the residuals have a cumulative hazard equal to themselves."""
    outcome = with_outcome(result.trial.with_columns({"time": result.cox_snell}))
    table = LifeTable.of(outcome["time"], outcome["event"])
    estimate = table.accumulate(1 / table.remaining)
    ax.axline((0, 0), slope=1, color=style.MODEL, lw=1, ls="--", label="Expected")
    ax.step(table.time, estimate, where="post", color=style.OBSERVED, lw=1.3, label="Observed")
    style.finish(ax, "Cox-Snell residuals", "Residual", "Its cumulative hazard")


def deviance(ax: Axes, result: Residuals, column: str) -> None:
    """Each subject's residual against their time or a covariate."""
    x, event = result.trial.finite_numbers(column), result.trial["event"]
    for chosen, colour, label in ((event, style.OBSERVED, "Event"), (~event, style.POINTWISE, "Censored")):
        style.scatter(ax, x[chosen], result.deviance[chosen], colour, label)
    ax.axhline(0, color=style.MODEL, lw=1, ls="--")
    name = result.time_name if column == "time" else column
    style.finish(ax, f"Deviance by {name}", name, "Deviance residual")


def martingale(ax: Axes, result: Residuals, column: str) -> None:
    """Mean residuals in groups of a covariate. Their error comes from the events that the model expects."""
    x = result.trial.finite_numbers(column)
    is_few = len(np.unique(x)) <= 8
    codes = (
        np.unique(x, return_inverse=True)[1]
        if is_few
        else stratify(result.trial, ExposureQuantiles(column, 8, None)).codes
    )
    sizes, centre, total, expected = (
        np.bincount(codes, values) for values in (None, x, result.martingale, result.cox_snell)
    )
    ax.axhline(0, color=style.MODEL, lw=1, ls="--", label="Expected")
    ax.errorbar(
        centre / sizes,
        total / sizes,
        2 * np.sqrt(expected) / sizes,
        fmt="o",
        ms=4,
        color=style.OUTSIDE,
        label="Mean ± 2 SE",
    )
    style.finish(ax, f"Martingale by {column}", column, "Martingale residual")


def over_time(ax: Axes, result: Residuals) -> None:
    """The sum of the martingale residuals as it builds up: it rises where there are more events than predicted."""
    times, expected = result.expected_by_time
    observed = np.sort(result.trial["time"][result.trial["event"]]).searchsorted(times, side="right")
    if not result.is_fitted:  # A fit pins the curve down, so these limits would be far too wide.
        margin = 2 * np.sqrt(expected)
        ax.fill_between(times, -margin, margin, color=style.SIMULTANEOUS, lw=0, label="± 2 SE, pointwise")
    ax.axhline(0, color=style.MODEL, lw=1, ls="--", label="Expected")
    ax.plot(times, observed - expected, color=style.OBSERVED, lw=1.3, label="Observed")
    style.finish(ax, f"Martingale by {result.time_name}", result.time_name, "Events minus expected, so far")
