"""One cell's replicates in full, and many cells side by side."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxppc.checks.findings import cell_name
from jaxppc.comparison.result import FEW, Comparison, show, show_tail
from jaxppc.reporting import style

_MOST_BARS = 40
_FURTHEST_SD = 8.0


def draw_distribution(ax: Axes, comparison: Comparison, index: tuple[int, ...]) -> None:
    """A histogram of the replicates of one cell, with its pointwise interval and the observed value."""
    cell, sample = comparison.select(index), np.asarray(comparison.sample)[index]
    finite = sample[np.isfinite(sample)].astype(float)
    if finite.size:
        shares = np.full(finite.size, 1 / sample.size)
        ax.hist(
            finite,
            _bar_edges(finite).tolist(),
            weights=shares,
            color=style.POINTWISE,
            ec="white",
            lw=0.4,
            label="Replicates",
        )
    label = style.band_labels(cell.level)[0]
    for end in filter(np.isfinite, (cell.lower, cell.upper)):
        ax.axvline(end, color=style.MODEL, lw=1, ls="--", label=label)
    if np.isfinite(cell.observed):
        ax.axvline(cell.observed, color=style.OBSERVED, lw=1.8, label="Observed")
    side = "upper" if cell.upper_tail < cell.lower_tail else "lower"
    notes = [f"observed {show(cell.observed)}", f"{side} tail {show_tail(getattr(cell, f'{side}_tail'), cell.defined)}"]
    notes += [] if cell.n is None else [f"n = {cell.n}"]
    if np.isinf(sample).any():
        notes[-1] += f"\n{np.isinf(sample).mean():.0%} of replicates are infinite"
    ax.margins(y=0.25)
    box = {"fc": "white", "ec": "none", "pad": 1.5}
    ax.text(0.5, 0.985, ", ".join(notes), transform=ax.transAxes, ha="center", va="top", size=style.SMALL, bbox=box)
    style.finish(ax, cell_name(comparison, index), comparison.name, "Share of replicates")


def _bar_edges(values: np.ndarray) -> np.ndarray:
    """Bars that hold equally many of the possible values of a rate or a count, which would otherwise show stripes."""
    low, span = values.min(), np.ptp(values)
    gaps = np.diff(np.unique(values))
    unit = gaps[gaps > 1e-4 * span].min() if span else abs(low) / 100 or 1
    width = unit * np.ceil(span / unit / _MOST_BARS + 1e-3)
    return low - unit / 2 + width * np.arange((span + unit / 2) // width + 2)


class ForestRow(NamedTuple):
    label: str
    cell: Comparison


def forest_rows(comparisons: Mapping[str, Comparison], most: int) -> list[ForestRow]:
    """A row for every cell or, if they are more than `most`, for the furthest cell of each trajectory."""
    is_crowded = sum(np.size(comparison.observed) for comparison in comparisons.values()) > most
    rows = []
    for name, comparison in comparisons.items():
        shape, remark = np.shape(comparison.observed), ""
        indices = list(np.ndindex(shape))
        if is_crowded and shape and shape[-1] > 1 and comparison.axes[-1].is_sequence:
            furthest = np.nan_to_num(np.abs(comparison.z), nan=-1).argmax(axis=-1)
            indices = [(*index, int(furthest[index])) for index in np.ndindex(shape[:-1])]
            remark = f" (furthest of {shape[-1]})"
        for index in indices:
            label = ": ".join(filter(None, (str(name), cell_name(comparison, index))))
            rows.append(ForestRow(label + remark, comparison.select(index)))
    return rows


def draw_forest(ax: Axes, rows: list[ForestRow], unit: str | None) -> None:
    """Each row's observed value in its bands. Without a common `unit`, each is scaled by the SD of its replicates."""
    y = np.arange(len(rows))

    def field(name: str) -> np.ndarray:
        return np.array([getattr(row.cell, name) for row in rows])

    def placed(name: str) -> np.ndarray:
        if unit is not None:
            return np.where(np.isfinite(field(name)), field(name), np.nan)
        with np.errstate(all="ignore"):
            gap = field(name) - field("median")
            sd = np.where(np.isnan(field("sd")), (field("median") - field("lower")) / 2, field("sd"))
            return np.clip(np.where(field(name) == field("median"), 0, gap / sd), -_FURTHEST_SD, _FURTHEST_SD)

    pointwise, simultaneous = style.band_labels(rows[0].cell.level)
    for prefix, colour, label in (("joint_", style.SIMULTANEOUS, simultaneous), ("", style.POINTWISE, pointwise)):
        ax.hlines(y, placed(f"{prefix}lower"), placed(f"{prefix}upper"), color=colour, lw=8, label=label)
    ax.plot(placed("median"), y, "|", ms=8, color=style.MODEL, label="Median of replicates")
    observed, outside, sparse = placed("observed"), field("joint_outside"), field("sparse")
    ax.plot(observed, y, "o", ms=5, color=style.OBSERVED, label="Observed")
    if outside.any():
        ax.plot(
            observed[outside], y[outside], "D", ms=6.5, color=style.OUTSIDE, mew=0, label="Outside simultaneous band"
        )
    if sparse.any():
        ax.plot(
            observed[sparse],
            y[sparse],
            "o",
            ms=3.5,
            color="white",
            mec=style.OBSERVED,
            mew=0.5,
            label=f"Fewer than {FEW} subjects",
        )
    ax.set_yticks(y, [style.plain(row.label) for row in rows])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    beside: Any = {"xycoords": ("axes fraction", "data"), "va": "center", "size": style.SMALL, "annotation_clip": False}
    for position, (_, cell) in enumerate(rows):
        size = "" if cell.n is None else f", n = {cell.n}"
        ax.annotate(
            f"{show(cell.observed)} ({show(cell.lower)} to {show(cell.upper)}){size}", (1.02, position), **beside
        )
    ax.text(
        1.02,
        1.0,
        "Observed (pointwise interval)",
        transform=ax.transAxes,
        va="bottom",
        size=style.SMALL,
        color=style.MUTED,
    )
    style.finish(ax, "", f"SDs from the replicates' median (cut at ±{_FURTHEST_SD:g})" if unit is None else unit, "")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
