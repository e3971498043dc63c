"""Lay panels out as figures."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jaxppc.checks.event_result import EventResult
from jaxppc.checks.findings import cell_name
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import Comparison
from jaxppc.reporting import event_panels, style
from jaxppc.reporting.distributions import draw_distribution, draw_forest, forest_rows
from jaxppc.reporting.envelopes import draw_row, row_of

MAX_PANELS = 60
_FOREST_ROWS = 40


class Panel(NamedTuple):
    label: Any
    draw: Callable[[Axes], None]
    scale: Any = None  # Panels with the same one, other than None, share a y axis.
    size: tuple[float, float] | None = None  # In inches, for a panel that needs the figure's whole width.


def plot(result: CheckResult | Comparison, kind: str | None = None, *, panels: Any = None, ax: Any = None) -> Figure:
    """Draw a result, and return the matplotlib figure.

    Args:
        kind: for a whole result, "forest" (the default) or the name of a summary. For `check_events` the default is
            "survival", and there are two more: "calibration" (observed against predicted risk) and "discrepancy"
            (D by stratum and horizon). For one `Comparison`: "bands", "distribution" or "forest".
        panels: the title of one panel, or a list of them; horizons for "discrepancy". By default, all.
        ax: an Axes for each panel. A single Axes gets the first panel.
    """
    chosen = _choose(panels_of(result, kind), panels)
    if ax is None:
        import matplotlib.pyplot as plt

        if len(chosen) > MAX_PANELS:
            raise ValueError(f"This figure would have {len(chosen)} panels. Choose at most {MAX_PANELS} with panels=.")
        return draw_figure(chosen, plt.figure, target_of(result))
    axes = np.ravel(ax)
    if len(axes) < len(chosen) and (panels is not None or len(axes) > 1):
        raise ValueError(
            f"ax holds {len(axes)} Axes for {len(chosen)} panels. Pass more, or choose fewer with panels=."
        )
    for target, panel in zip(axes, chosen, strict=False):
        panel.draw(target)
    above: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 2.4, "borderpad": 0, "ncols": 2}
    axes[0].legend(
        *_legend_entries(axes[: len(chosen)]),
        fontsize=8,
        frameon=False,
        handlelength=1,
        columnspacing=1,
        title=target_of(result),
        title_fontsize=8,
        alignment="left",
        **above,
    )
    return axes[0].get_figure(root=True)


def target_of(result: CheckResult | Comparison) -> str | None:
    """Whether the check is conditional or for the population, in a few words."""
    return f"Target: {result.settings.target.split()[0].rstrip(':')}" if isinstance(result, CheckResult) else None


def panels_of(result: CheckResult | Comparison, kind: str | None) -> list[Panel]:
    """Every panel of one kind of figure."""
    if isinstance(result, Comparison):
        kinds = {
            "bands": partial(_band_panels, result, result.name),
            "distribution": partial(_distribution_panels, result),
            "forest": partial(_forest_panels, {"": result}, result.name),
        }
        kind = kind or ("distribution" if np.size(result.observed) == 1 else "bands")
    elif isinstance(result, CheckResult):
        kinds = {"forest": partial(_forest_panels, result, None)}
        for name, comparison in result.items():
            is_single = np.size(comparison.observed) == 1
            kinds[name] = (
                partial(_distribution_panels, comparison)
                if is_single
                else partial(_band_panels, comparison, result.wording(name).title)
            )
        if isinstance(result, EventResult):
            kinds |= {
                name: partial(_event_panels, result, name)
                for name in ("survival", "calibration", "discrepancy", "counts")
            }
        kind = kind or ("survival" if isinstance(result, EventResult) else "forest")
    else:
        raise ValueError(f"Pass the result of check, check_events or compare, not {type(result).__name__}.")
    if kind not in kinds:
        raise ValueError(f"kind must be one of {list(kinds)}, but is {kind!r}.")
    return kinds[kind]()


def draw_figure(panels: Sequence[Panel], new_figure: Callable[..., Figure], title: str | None) -> Figure:
    """A grid of panels under one legend."""
    sizes = [panel.size for panel in panels if panel.size]
    columns = 1 if sizes else len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    size = (6.2, 4.4) if len(panels) == 1 else (3.6 * columns, 3.1 * rows + 0.5)
    size = (sizes[0][0], sum(height for _, height in sizes)) if sizes else size
    figure = new_figure(figsize=size, layout=ConstrainedLayoutEngine(hspace=0.08 / rows, h_pad=0.08))
    grid = figure.add_gridspec(rows, columns, height_ratios=[height for _, height in sizes] or None)
    axes = [figure.add_subplot(grid[position]) for position in range(len(panels))]
    for position, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        panel.draw(ax)
        if position % columns:
            ax.set_ylabel("")
    for scale in {panel.scale for panel in panels} - {None}:
        sharing = [ax for ax, panel in zip(axes, panels, strict=True) if panel.scale == scale]
        limits = [ax.get_ylim() for ax in sharing]
        for ax in sharing:
            ax.set_ylim(np.min(limits), np.max(limits))
    handles, labels = _legend_entries(axes)
    across = math.ceil(len(labels) / math.ceil(len(labels) / int(size[0] / 1.75)))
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


def _event_panels(result: EventResult, kind: str) -> list[Panel]:
    labels = {"calibration": result.labels[:1], "discrepancy": result.horizons.tolist()}.get(kind, result.labels)
    scale = None if kind == "counts" else kind  # Probabilities are compared across panels; counts are not.
    size = (6.2, 5.4) if kind == "calibration" else None
    draw = getattr(event_panels, kind)
    return [Panel(label, partial(_call, draw, result, k), scale, size) for k, label in enumerate(labels)]


def _call(draw: Callable[..., None], result: Any, position: Any, ax: Axes) -> None:
    draw(ax, result, position)


def _band_panels(comparison: Comparison, name: str) -> list[Panel]:
    # The quantiles of one trajectory belong in one panel.
    overlaid = [axis.name for axis in comparison.axes[-2:-1]] == ["quantile"] and comparison.axes[-1].is_visits

    def draw(index: tuple[int, ...], ax: Axes) -> None:
        for inner in [(k,) for k in range(len(comparison.axes[-2].labels))] if overlaid else [()]:
            row = row_of(comparison, (*index, *inner))
            draw_row(ax, row, tag=f"{100 * comparison.axes[-2].labels[inner[0]]:g}%" if inner else "")
        style.finish(ax, cell_name(comparison, index), comparison.axes[-1].name if comparison.axes else "", name)

    indices = np.ndindex(np.shape(comparison.observed)[: -2 if overlaid else -1])
    has_strata = bool(comparison.axes) and comparison.axes[0].name == "stratum" and "counts" not in comparison.name
    return [
        Panel(cell_name(comparison, index), partial(draw, index), index[1:] if has_strata else None)
        for index in indices
    ]


def _distribution_panels(comparison: Comparison) -> list[Panel]:
    indices = np.ndindex(np.shape(comparison.observed))
    return [
        Panel(cell_name(comparison, index), partial(_call, draw_distribution, comparison, index)) for index in indices
    ]


def _forest_panels(comparisons: Mapping[str, Comparison], unit: str | None) -> list[Panel]:
    rows = forest_rows(comparisons, _FOREST_ROWS)
    pages = [rows[start : start + _FOREST_ROWS] for start in range(0, len(rows), _FOREST_ROWS)]
    return [
        Panel(number, partial(_call, draw_forest, page, unit), size=(10.0, 1.5 + 0.22 * len(page)))
        for number, page in enumerate(pages, 1)
    ]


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
