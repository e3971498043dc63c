"""Lay panels out as figures."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from jaxppc.checks.event_result import EventResult
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import Comparison, show
from jaxppc.reporting import event_panels, style
from jaxppc.reporting.envelopes import draw_row, row_of

MAX_PANELS = 60


class Panel(NamedTuple):
    label: Any
    draw: Callable[[Axes], None]


def plot(result: CheckResult | Comparison, kind: str | None = None, *, panels: Any = None, ax: Any = None) -> Figure:
    """Draw a result, and return the matplotlib figure.

    Args:
        kind: the name of a summary; by default the first. For `check_events` the default is "survival", and there are
            two more: "calibration" (observed against predicted risk) and "discrepancy" (D by stratum and horizon).
        panels: the label of one panel, or a list of them: strata, or horizons for "discrepancy". By default, all.
        ax: an Axes for each panel. A single Axes gets the first panel.
    """
    chosen = _choose(panels_of(result, kind), panels)
    if ax is None:
        import matplotlib.pyplot as plt

        if len(chosen) > MAX_PANELS:
            raise ValueError(f"This figure would have {len(chosen)} panels. Choose at most {MAX_PANELS} with panels=.")
        return draw_figure(chosen, plt.figure, kind)
    axes = np.ravel(ax)
    if len(axes) < len(chosen) and (panels is not None or len(axes) > 1):
        raise ValueError(
            f"ax holds {len(axes)} Axes for {len(chosen)} panels. Pass more, or choose fewer with panels=."
        )
    for target, panel in zip(axes, chosen, strict=False):
        panel.draw(target)
    axes[0].legend(*_legend_entries(axes[: len(chosen)]), fontsize=style.SMALL, frameon=False)
    return axes[0].get_figure(root=True)


def panels_of(result: CheckResult | Comparison, kind: str | None) -> list[Panel]:
    """Every panel of one kind of figure."""
    if isinstance(result, Comparison):
        return _comparison_panels(result, kind or "")
    if not isinstance(result, CheckResult):
        raise ValueError(f"Pass the result of check, check_events or compare, not {type(result).__name__}.")
    special: dict[str, tuple[Callable[..., None], Sequence[Any]]] = {}
    if isinstance(result, EventResult):
        special = {
            "survival": (event_panels.survival, result.labels),
            "calibration": (event_panels.calibration, result.labels[:1]),
            "discrepancy": (event_panels.discrepancy, result.horizons.tolist()),
            "counts": (event_panels.counts, result.labels),
        }
    kinds = list(dict.fromkeys([*special, *result]))
    kind = kinds[0] if kind is None else kind
    if kind not in kinds:
        raise ValueError(f"kind must be one of {kinds}, but is {kind!r}.")
    if kind not in special:
        return _comparison_panels(result[kind], result.wording(kind).title)
    draw, labels = special[kind]
    return [Panel(label, partial(_call, draw, result, position)) for position, label in enumerate(labels)]


def draw_figure(panels: Sequence[Panel], new_figure: Callable[..., Figure], kind: str | None) -> Figure:
    """A grid of panels under one legend."""
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    rows = math.ceil(len(panels) / columns)
    size = (6.2, 5.4 if kind == "calibration" else 4.4) if len(panels) == 1 else (3.6 * columns, 3.1 * rows + 0.5)
    figure = new_figure(figsize=size, layout=ConstrainedLayoutEngine(hspace=0.08, h_pad=0.08))
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(len(panels))]
    for position, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        panel.draw(ax)
        if position % columns:
            ax.set_ylabel("")
    if kind in (None, "survival", "risk", "discrepancy"):  # Probabilities are compared across panels; counts are not.
        limits = [ax.get_ylim() for ax in axes]
        for ax in axes:
            ax.set_ylim(np.min(limits), np.max(limits))
    handles, labels = _legend_entries(axes)
    across = math.ceil(len(labels) / math.ceil(len(labels) / max(2 * columns, 3)))
    figure.legend(handles, labels, loc="outside lower center", ncols=across, fontsize=style.SMALL, frameon=False)
    return figure


def _call(draw: Callable[..., None], result: Any, position: Any, ax: Axes) -> None:
    draw(ax, result, position)


def _comparison_panels(comparison: Comparison, name: str) -> list[Panel]:
    def draw(index: tuple[int, ...], title: str, ax: Axes) -> None:
        draw_row(ax, row_of(comparison, index))
        style.finish(ax, title, comparison.axes[-1].name if comparison.axes else "", name)

    leading = comparison.axes[:-1]
    indices = itertools.product(*(range(len(axis.labels)) for axis in leading))
    titles = (", ".join(map(show, labels)) for labels in itertools.product(*(axis.labels for axis in leading)))
    return [Panel(title, partial(draw, index, title)) for index, title in zip(indices, titles, strict=True)]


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
