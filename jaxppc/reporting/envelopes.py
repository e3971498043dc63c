"""Draw one row of any comparison: the observed values in their two bands."""

import dataclasses
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxppc.comparison.result import FEW, Comparison, fewest_replicates, show
from jaxppc.core.protocols import Axis
from jaxppc.reporting import style

_CURVE_POINTS = 8  # With fewer, a connected band would suggest values between them.


def row_of(comparison: Comparison, index: tuple[int | slice, ...]) -> Comparison:
    """The cells at one position of the leading axes, as vectors. Bands are NaN where nothing can be compared."""
    row = jax.tree.map(np.atleast_1d, comparison.select(index))
    # Past the last follow-up, only the replicates whose curve has reached zero are defined: their range would mislead.
    is_over_time = bool(row.axes) and row.axes[-1].name == "time"
    enough = (row.defined >= max(fewest_replicates(row.level), is_over_time * row.replicates / 2)) & ~np.isnan(
        row.observed
    )
    ends = ("median", "lower", "upper", "joint_lower", "joint_upper")
    return dataclasses.replace(row, **{name: np.where(enough, getattr(row, name), np.nan) for name in ends})


def draw_row(ax: Axes, row: Comparison, centre: Any = None, tag: str = "") -> None:
    """A curve in bands if the last axis is visits or a long run of numbers, and otherwise points in envelopes."""
    axis = row.axes[-1] if row.axes else Axis("", ("",))
    is_numeric = not isinstance(axis.labels[0], str)
    is_curve = len(axis.labels) > 1 if axis.is_visits else is_numeric and len(axis.labels) >= _CURVE_POINTS
    x = np.array(axis.labels, dtype=float) if is_curve and is_numeric else np.arange(len(axis.labels))
    if not (is_curve and is_numeric):
        style.name_categories(ax, [show(label) for label in axis.labels])
    if is_curve and np.sum(seen := ~np.isnan(row.observed)) > 1:
        x, row = x[seen], jax.tree.map(lambda values: values[seen] if len(values) == len(seen) else values, row)
        draw_bands(ax, x, row)
        ax.plot(x, row.observed, "o-", ms=3.5 * (len(x) <= 30), color=style.OBSERVED, lw=1.3, label="Observed")
        mark_outside(ax, x, row.observed, row, size=5 if len(x) <= 30 else 3.5)
    else:
        draw_envelopes(ax, x, row, 0.55 * np.diff(x).min(initial=np.ptp(x) or 1), centre)
    if row.sparse.any():
        hollow: Any = {"color": "white", "mec": style.OBSERVED, "mew": 0.5, "label": f"Fewer than {FEW} subjects"}
        ax.plot(x[row.sparse], row.observed[row.sparse], "o", ms=3, **hollow)
    if tag:
        ax.annotate(tag, (x[-1], row.observed[-1]), (5, 0), textcoords="offset points", va="center", size=style.SMALL)


def draw_bands(ax: Axes, x: np.ndarray, row: Comparison, stepped: bool = False, colours: Any = None) -> None:
    """Both bands and the replicates' median, as curves. Bands in other `colours` stay out of the legend."""
    pointwise, simultaneous = (None, None) if colours else style.band_labels(row.level)
    inner, outer = colours or (style.POINTWISE, style.SIMULTANEOUS)
    step: Any = "post" if stepped else None
    ax.fill_between(x, row.joint_lower, row.joint_upper, step=step, color=outer, lw=0, label=simultaneous, zorder=0.9)
    ax.fill_between(
        x, row.lower, row.upper, step=step, color=inner, lw=0, label=pointwise, zorder=0.95 if colours else 1
    )
    drawstyle = "steps-post" if stepped else "default"
    ax.plot(x, row.median, drawstyle=drawstyle, color=style.MODEL, lw=1, ls="--", label="Median of replicates")


def draw_envelopes(ax: Axes, x: np.ndarray, row: Comparison, width: float, expected: Any = None) -> None:
    """Both bands as bars, with the model's centre and the observed points. An infinite value runs to the edge."""
    shown = np.array([row.observed, row.joint_lower, row.lower, row.median, row.upper, row.joint_upper])
    finite = shown[np.isfinite(shown)] if np.isfinite(shown).any() else np.zeros(1)
    margin = 0.15 * (np.ptp(finite) or 1)
    observed, joint_lower, lower, median, upper, joint_upper = np.clip(
        shown, finite.min() - margin, finite.max() + margin
    )
    pointwise, simultaneous = style.band_labels(row.level)
    for bottom, top, colour, label in (
        (joint_lower, joint_upper, style.SIMULTANEOUS, simultaneous),
        (lower, upper, style.POINTWISE, pointwise),
    ):
        for bar in ax.bar(x, top - bottom, width, bottom, color=colour, label=label):
            bar.sticky_edges.y.clear()
    centre, label = (median, "Median of replicates") if expected is None else (expected, "Expected")
    ax.hlines(centre, x - width / 2, x + width / 2, color=style.MODEL, lw=1.3, label=label)
    ax.plot(x, observed, "o", ms=5, color=style.OBSERVED, label="Observed")
    mark_outside(ax, x, observed, row, size=6.5)
    if np.isposinf(shown).any():
        ax.axhline(finite.max() + margin, color=style.MUTED, lw=0.8, ls=":", label="Not reached")
    ax.set_xlim(x[0] - 1.1 * width, x[-1] + 1.1 * width)
    mark_undefined(ax, x[np.isnan(observed)])


def mark_outside(ax: Axes, x: np.ndarray, y: np.ndarray, row: Comparison, size: float) -> None:
    """Highlight the observed values that leave the simultaneous band."""
    if (outside := row.joint_outside).any():
        ax.plot(
            x[outside],
            y[outside],
            "D",
            ms=size,
            color=style.OUTSIDE,
            mew=0,
            label="Outside simultaneous band",
            zorder=4,
        )


def mark_undefined(ax: Axes, positions: np.ndarray) -> None:
    """Say so where there is no observed value, so that a gap is not read as a zero."""
    placement: Any = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "center", "va": "center"}
    for x in positions:
        ax.text(x, 0.5, "undefined", color=style.MUTED, size=style.SMALL, **placement)
