"""The panels of a visual predictive check, and of NPDE. Each draws on one Axes."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from jaxppc.checks.tables.discrepancies import NpdeResult
from jaxppc.checks.tables.vpc_result import VpcResult
from jaxppc.comparison.result import show
from jaxppc.core.bins import in_ranges
from jaxppc.reporting import style
from jaxppc.reporting.envelopes import draw_bands, mark_outside

_OUTER = ("#c9c2dd", "#ebe8f3")  # The bands of the outer percentiles, which overlap that of the median.
_CHECKED = np.array([0.05, 0.5, 0.95])


def percentiles(ax: Axes, result: VpcResult, stratum: str) -> None:
    """Each observed percentile in its bands, over the observations."""
    points = result.observations[result.observations["stratum"] == stratum]
    for axis in (
        x for x in "xy" if getattr(ax, f"get_{x}scale")() == "log" and np.mean(points[x].between(-1e300, 0)) > 0.3
    ):
        raise ValueError(
            f"Many values of {axis} are not positive, so a logarithmic axis would hide them. Are they logs?"
        )
    probabilities = np.array(result["quantiles"].axes[1].labels)
    for k, probability in enumerate(probabilities):
        is_outer = probability != 0.5 and len(probabilities) > 1
        _curve(ax, result, "quantiles", stratum, (k,), _OUTER if is_outer else None)
    style.scatter(ax, points["x"], points["y"], style.MUTED, "Observations", faint=True)
    for limit in result.limits:
        ax.axhline(limit, color=style.MUTED, lw=0.8, ls=":", label="Quantification limit")
    _finish(ax, result, stratum, stratum, result.y_name)


def binned(ax: Axes, result: VpcResult, name: str, stratum: str, index: tuple[int, ...] = ()) -> None:
    """A share, mean or SD in each bin."""
    _curve(ax, result, name, stratum, index, None)
    category = [f"{result.y_name} = {show(result[name].axes[1].labels[k])}" for k in index]
    labels = {"below": "Below limit", "above": "Above limit", "shares": "Share", "mean": f"Mean {result.y_name}"}
    if name not in ("mean", "sd"):
        ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    title = ", ".join([stratum] * (result.bins["stratum"].nunique() > 1) + category)
    _finish(ax, result, stratum, title, labels.get(name, f"SD of {result.y_name}"))


def _curve(ax: Axes, result: VpcResult, name: str, stratum: str, index: tuple[int, ...], colours: Any) -> None:
    cells = np.flatnonzero(result.bins["stratum"] == stratum)
    row, x = result[name].select((cells, *index)), result.bins["x"].to_numpy()[cells]
    if len(x) == 1:  # A band needs a width.
        reach = 0.05 * (np.ptp(result.observations["x"]) or 1)
        wide = jax.tree.map(lambda values: np.repeat(values, 2, axis=0) if values.ndim else values, row)
        draw_bands(ax, x + np.array([-reach, reach]), wide, colours=colours)
    else:
        draw_bands(ax, x, row, colours=colours)
    ax.plot(x, row.observed, "o-", ms=3, color=style.OBSERVED, lw=1.0 if colours else 1.5, label="Observed", zorder=3)
    mark_outside(ax, x, row.observed, row, size=5.5)


def _finish(ax: Axes, result: VpcResult, stratum: str, title: str, label: str) -> None:
    bins = result.bins[result.bins["stratum"] == stratum]
    x = result.observations["x"]
    edges = np.clip(np.unique(bins[["low", "high"]]), x.min(), x.max())
    ax.plot(
        edges,
        np.ones(len(edges)),
        marker=3,
        ms=5,
        ls="",
        color=style.MUTED,
        transform=ax.get_xaxis_transform(),
        label="Bin edges",
    )
    style.finish(
        ax, title if title != "all" else "", result.x_name, label[:1].upper() + label[1:] if " " in label else label
    )


def normal_quantiles(ax: Axes, result: NpdeResult, name: str) -> None:
    from scipy.special import betaincinv, ndtri

    values = np.sort(result.rows[name].dropna())
    ranks = np.unique(np.round(len(values) / (1 + np.exp(-np.linspace(-12, 12, 300)))).clip(1, len(values)))
    lower, centre, upper = (ndtri(betaincinv(ranks, len(values) + 1 - ranks, p)) for p in (0.025, 0.5, 0.975))
    ax.fill_between(centre, lower, upper, color=style.POINTWISE, lw=0, label=style.band_labels(0.95)[0])
    ax.plot(centre, centre, color=style.MODEL, lw=1, ls="--", label="Expected")
    ax.plot(centre, values[ranks.astype(int) - 1], "o", ms=2.5, color=style.OBSERVED, label="Observed")
    style.finish(ax, "Normal quantiles", "Standard normal quantile", name.upper())


def histogram(ax: Axes, result: NpdeResult, name: str) -> None:
    edges, grid = np.arange(-4.25, 4.3, 0.5), np.linspace(-4, 4, 161)
    ax.hist(
        result.rows[name].dropna().clip(-4, 4), edges.tolist(), density=True, color=style.MUTED, alpha=0.5, rwidth=0.92
    )
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=style.MODEL, lw=1, ls="--", label="Expected")
    style.finish(ax, "Distribution", name.upper(), "Density")


def trend(ax: Axes, result: NpdeResult, name: str, column: str) -> None:
    """The values, and their 5th, 50th and 95th percentiles in bins, in the range that chance gives each."""
    from scipy.special import betaincinv, ndtri

    rows = result.rows.dropna(subset=name)
    bins = rows.groupby(in_ranges(rows[column].to_numpy(), None, "count").codes)
    x, sizes = bins[column].median(), bins.size().to_numpy()
    for probability in _CHECKED:
        rank = probability * (sizes - 1) + 1
        lower, upper = (ndtri(betaincinv(rank, sizes + 1 - rank, p)) for p in (0.025, 0.975))
        colour, label = (style.POINTWISE, style.band_labels(0.95)[0]) if probability == 0.5 else (_OUTER[0], None)
        ax.fill_between(x, lower, upper, color=colour, lw=0, label=label)
        ax.axhline(ndtri(probability), color=style.MODEL, lw=1, ls="--", label="Expected")
        ax.plot(
            x, bins[name].quantile(probability), "o-", ms=3, lw=1.2, color=style.OBSERVED, label="Observed", zorder=3
        )
    style.scatter(ax, rows[column], rows[name], style.MUTED, None, faint=True)
    label = result.x_name if column == "x" else "mean prediction"
    style.finish(ax, f"By {label}", label, name.upper())
