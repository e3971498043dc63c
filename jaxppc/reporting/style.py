"""The look that all figures share. It changes no matplotlib setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

OBSERVED = "#1a1a1a"
MODEL = "#1f5f9e"
POINTWISE = "#9dc3e6"
SIMULTANEOUS = "#dce9f5"
OUTSIDE = "#d1491c"
MUTED = "#6b6b6b"
SMALL = 8.5


def plain(label: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return str(label).replace("$", r"\$")


def band_labels(level: float) -> tuple[str, str]:
    """Legend text for the pointwise and the simultaneous band."""
    return f"{100 * level:g}% pointwise (marginal)", f"{100 * level:g}% simultaneous"


def stratum_colours(labels: Sequence[str]) -> list[Any]:
    """Black for all subjects, then an ordered scale that survives greyscale and colour blindness."""
    return [OBSERVED, *colormaps["viridis"](np.linspace(0.15, 0.85, len(labels) - 1))]


def finish(ax: Axes, title: str, xlabel: str, ylabel: str) -> None:
    """Titles, and a frame that stays out of the way."""
    ax.set_title(plain(title), loc="left", fontsize=10, fontweight="bold")
    ax.set_xlabel(plain(xlabel), fontsize=9.5)
    ax.set_ylabel(plain(ylabel), fontsize=9.5)
    ax.tick_params(labelsize=SMALL)
    ax.spines[["top", "right"]].set_visible(False)


def scatter(ax: Axes, x: Any, y: Any, colour: str, label: str | None, faint: bool = False) -> None:
    """Many points are drawn as pixels, which keeps a report small, and fainter."""
    alpha = min(0.35, 12 / np.sqrt(len(x) + 1)) if faint else 0.7
    ax.plot(
        x,
        y,
        "o",
        ms=2.5,
        mew=0,
        alpha=max(alpha, 0.03),
        color=colour,
        label=label,
        rasterized=len(x) > 1000,
        zorder=1.5,
    )


def name_categories(ax: Axes, labels: Sequence[Any]) -> None:
    """Label the positions 0, 1, ... along x, slanted if they would collide."""
    text = [plain(label) for label in labels]
    shown = slice(None, None, len(text) // 30 + 1)
    crowded = len(text) * max(map(len, text)) > 7 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi * 1.5
    slant: Any = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(text))[shown], text[shown], **slant)
    ax.set_xlim(-0.6, len(text) - 0.4)
