"""Lay panels out as figures."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jaxppc.checks.result import CheckResult
from jaxppc.checks.tables.vpc_result import VpcResult
from jaxppc.comparison.result import Comparison
from jaxppc.core.readable import Readable
from jaxppc.reporting import style
from jaxppc.reporting.catalogue import Panel, panels_of
from jaxppc.reporting.export import require_axes

MAX_PANELS = 60


def plot(
    result: Readable | Comparison, kind: str | None = None, *, panels: Any = None, ax: Any = None, log_axes: str = ""
) -> Figure:
    """Draw a result, and return the matplotlib figure.

    Args:
        kind: for a whole result, "forest" (the default) or the name of a summary. For `check_events` the default is
            "survival", and there are two more: "calibration" (observed against predicted risk) and "discrepancy"
            (D by stratum and horizon). For one `Comparison`: "bands", "distribution" or "forest". For
            `sensitivity`: "tornado" or "heatmap". For `residuals`: "overview", "time" or any numeric column.
        panels: the title of one panel, or a list of them; horizons for "discrepancy". By default, all.
        ax: an Axes for each panel. A single Axes gets the first panel.
        log_axes: "x", "y" or "xy", for logarithmic axes in the percentiles of a `vpc`.
    """
    require_axes(log_axes)
    chosen = _choose(panels_of(result, kind), panels)
    if ax is None:
        import matplotlib.pyplot as plt

        if len(chosen) > MAX_PANELS:
            raise ValueError(f"This figure would have {len(chosen)} panels. Choose at most {MAX_PANELS} with panels=.")
        return draw_figure(chosen, plt.figure, caption_of(result, kind), log_axes)
    axes = np.ravel(ax)
    if len(axes) < len(chosen) and (panels is not None or len(axes) > 1):
        raise ValueError(
            f"ax holds {len(axes)} Axes for {len(chosen)} panels. Pass more, or choose fewer with panels=."
        )
    for target, panel in zip(axes, chosen, strict=False):
        _draw(panel, target, log_axes)
    above: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 2.4, "borderpad": 0, "ncols": 2}
    axes[0].legend(
        *_legend_entries(axes[: len(chosen)]),
        fontsize=8,
        frameon=False,
        handlelength=1,
        columnspacing=1,
        title=caption_of(result, kind),
        title_fontsize=8,
        alignment="left",
        **above,
    )
    return axes[0].get_figure(root=True)


def caption_of(result: Readable | Comparison, kind: str | None) -> str | None:
    """What a reader must know of a figure: whether it is conditional or for the population, or its percentiles."""
    if isinstance(result, VpcResult) and "quantiles" in result and kind in (None, "quantiles"):
        return f"Percentiles: {', '.join(f'{100 * p:g}' for p in result['quantiles'].axes[1].labels)}"
    target = result.settings.target if isinstance(result, CheckResult) else ""
    return f"Target: {target.split()[0].rstrip(':')}" if target else None


def draw_figure(
    panels: Sequence[Panel], new_figure: Callable[..., Figure], title: str | None, log_axes: str = ""
) -> Figure:
    """A grid of panels under one legend."""
    sizes = [panel.size for panel in panels if panel.size]
    columns = 1 if sizes else len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    size = (6.2, 4.4) if len(panels) == 1 else (3.6 * columns, 3.1 * rows + 0.5)
    strips = max(len(panel.strips) for panel in panels)
    size = (size[0], size[1] + 1.1 * strips * rows)
    size = (sizes[0][0], sum(height for _, height in sizes)) if sizes else size
    figure = new_figure(figsize=size, layout=ConstrainedLayoutEngine(hspace=0.08 / rows, h_pad=0.08))
    grid = figure.add_gridspec(rows, columns, height_ratios=[height for _, height in sizes] or None)
    axes = [_add_panel(figure, grid[position], panel, log_axes) for position, panel in enumerate(panels)]
    labelled = ""
    for position, ax in enumerate(axes):
        if position % columns and ax.get_ylabel() == labelled:
            ax.set_ylabel("")
        labelled = ax.get_ylabel() or labelled
    for scale in {panel.scale for panel in panels} - {None}:
        sharing = [ax for ax, panel in zip(axes, panels, strict=True) if panel.scale == scale]
        limits = [ax.get_ylim() for ax in sharing]
        for ax in sharing:
            ax.set_ylim(np.min(limits), np.max(limits))
    handles, labels = _legend_entries(axes)
    if not labels:
        return figure
    across = math.ceil(len(labels) / math.ceil(len(labels) / int(size[0] / 2.0)))
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=across,
        title=title,
        title_fontsize=style.SMALL,
        fontsize=style.SMALL,
        frameon=False,
    )
    return figure


def _add_panel(figure: Figure, place: Any, panel: Panel, log_axes: str) -> Axes:
    if not panel.strips:
        return _draw(panel, figure.add_subplot(place), log_axes)
    main, *lower = place.subgridspec(
        1 + len(panel.strips), 1, height_ratios=[3, *[1] * len(panel.strips)], hspace=0
    ).subplots(sharex=True)
    _draw(panel, main, log_axes)
    for ax, draw in zip(lower, panel.strips, strict=True):
        draw(ax)
        ax.set_title("", loc="left")
    for ax in (main, *lower[:-1]):
        ax.set_xlabel("")
    return main


def _draw(panel: Panel, ax: Axes, log_axes: str) -> Axes:
    for axis in log_axes if panel.allows_log else "":
        getattr(ax, f"set_{axis}scale")("log")
    panel.draw(ax)
    return ax


def _choose(available: list[Panel], wanted: Any) -> list[Panel]:
    if wanted is None:
        return available
    by_label = {panel.label: panel for panel in available}
    labels = [wanted] if np.ndim(wanted) == 0 else list(wanted)
    if not labels or not all(label in by_label for label in labels):
        raise ValueError(f"panels must be among {list(by_label)}, but is {wanted!r}.")
    return [by_label[label] for label in labels]


def _legend_entries(axes: Any) -> tuple[list[Any], list[str]]:
    entries = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    labels = sorted(entries, key=lambda label: label != "Observed")
    return [entries[label] for label in labels], labels
