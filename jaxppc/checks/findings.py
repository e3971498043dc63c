"""Say in plain words where the observed data lie. These sentences describe; they give no verdict and name no cause."""

from typing import NamedTuple

import numpy as np

from jaxppc.checks.settings import Settings
from jaxppc.comparison.result import FEW, Comparison, fewest_replicates, show
from jaxppc.core.protocols import Axis
from jaxppc.core.readable import listed

_MOST_SPANS = 6


class Wording(NamedTuple):
    """What to call a summary, and what a high or a low observed value of it means."""

    title: str
    high: str = "higher than predicted"
    low: str = "lower than predicted"
    measure: str = ""  # For an axis, if the title would not do.


def overall(joint_tail: float, settings: Settings) -> str:
    """One sentence on all summaries together."""
    as_extreme = round(joint_tail * (settings.band_replicates + 1)) - 1
    standing = "unusual" if joint_tail <= 1 - settings.level + 1e-12 else "not unusual"
    return (
        f"Over all summaries together, {as_extreme:,} of {settings.band_replicates:,} replicates are at least as "
        f"extreme as the observed trial (joint tail {joint_tail:.2g}). That is {standing} at the "
        f"{100 * settings.level:g}% level."
    )


def where_outside(wording: Wording, comparison: Comparison) -> str | None:
    """Where a summary leaves its simultaneous band or, failing that, its pointwise intervals."""
    if np.any(comparison.joint_outside):
        outside, remark = comparison.joint_outside, "That is outside the simultaneous band."
    elif np.any(comparison.outside):
        outside, remark = comparison.outside, "That is outside pointwise intervals only, as can happen by chance."
    else:
        return None
    is_high = comparison.observed > comparison.median
    clauses = [
        f"{side}{_places(comparison, outside & cells)}"
        for side, cells in ((wording.high, is_high), (wording.low, ~is_high))
        if np.any(outside & cells)
    ]
    return f"{wording.title}: {'; '.join(clauses)}. {remark}"


def undefined_cells(title: str, comparison: Comparison) -> str | None:
    """Which cells could not be compared."""
    cells = np.isnan(comparison.observed) | (comparison.defined < fewest_replicates(comparison.level))
    if not np.any(cells):
        return None
    return f"{title} is undefined in the observed trial or in nearly all replicates{_places(comparison, cells)}."


def weak_cells(title: str, comparison: Comparison) -> list[str | None]:
    """What limits the reading of one summary."""
    cautions = [undefined_cells(title, comparison)]
    if np.any(sparse := comparison.sparse & ~np.isnan(comparison.observed)):
        fewest = np.min(np.asarray(comparison.n)[sparse])
        cautions.append(
            f"{title} rests on fewer than {FEW} subjects (as few as {fewest}){_places(comparison, sparse)}."
        )
    if np.any(partial := (comparison.defined < comparison.replicates) & ~np.isnan(comparison.observed)):
        cautions.append(
            f"{title} is defined in as few as {np.min(np.asarray(comparison.defined)[partial]):,} of "
            f"{comparison.replicates:,} replicates{_places(comparison, partial)}. The others take no part there."
        )
    if np.all((comparison.sd == 0) | np.isnan(comparison.observed)):
        cautions.append(f"{title} is the same in every replicate: nothing that it depends on varies in the model.")
    return cautions


def cell_name(comparison: Comparison, index: tuple[int, ...]) -> str:
    """The labels at a position of the leading axes."""
    return ", ".join(map(_named, comparison.axes, index))


def _named(axis: Axis, position: int) -> str:
    label = axis.labels[position]
    return label if isinstance(label, str) else f"{axis.name} {show(label)}"


def _places(comparison: Comparison, cells: np.ndarray) -> str:
    """Name the marked cells, joining neighbours along the last axis into ranges."""
    if not comparison.axes:
        return ""
    *leading, last = comparison.axes
    places = []
    for index in np.ndindex(cells.shape[:-1]):
        marked = np.flatnonzero(cells[index])
        if marked.size == 0:
            continue
        breaks = np.flatnonzero(np.diff(marked) > (1 if last.is_sequence else 0)) + 1
        runs = [[_quoted(last.labels[k], last) for k in run] for run in np.split(marked, breaks)]
        spans = [", ".join(run) if len(run) <= 2 else f"{run[0]} to {run[-1]}" for run in runs]
        row = ", ".join(f"“{_named(axis, k)}”" for axis, k in zip(leading, index, strict=True))
        where = f"{last.name} {', '.join(spans[:_MOST_SPANS])}{', …' if len(spans) > _MOST_SPANS else ''}"
        places.append(f"in {row} at {where}" if row else f"at {where}")
    return f" {listed(places)}"


def _quoted(label: object, axis: Axis) -> str:
    return show(label) if axis.is_sequence or not isinstance(label, str) else f"“{label}”"
