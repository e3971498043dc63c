"""What all checks of simulated tables do alike."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from jaxppc.checks.settings import Settings
from jaxppc.comparison.result import fewest_replicates
from jaxppc.core.strata import By, Strata, columns_of, stratify
from jaxppc.engine.progress import progress_bar
from jaxppc.io.alignment import Alignment

Part = TypeVar("Part")


def strata_of(read: Callable[[str], Any], size: int, by: By) -> Strata:
    return stratify({name: read(name) for name in columns_of(by)} or {"row": np.zeros(size)}, by)


def collected(parts: Iterable[Part], replicates_in: Callable[[Part], int]) -> list[Part]:
    """Every part, with a count of the replicates on a terminal."""
    results = []
    with progress_bar(None, "Reading replicates") as advance:
        for part in parts:
            results.append(part)
            advance(replicates_in(part))
    if sum(map(replicates_in, results)) < 2:
        raise ValueError(
            "The simulated table has only one replicate, and a check needs many. Is it the right table? "
            "If it has a column that numbers the replicates, name that with replicate=."
        )
    return results


def row_notes(alignment: Alignment) -> dict[str, str]:
    dropped = f"; left out: {alignment.dropped_rows:,} dose, MDV or filtered rows" * bool(alignment.dropped_rows)
    return {
        "Observed": f"{alignment.observed.source}: {alignment.row_counts}",
        "Simulated": f"{alignment.simulated.source}: {alignment.simulated_rows:,} rows{dropped}",
    }


def table_settings(
    alignment: Alignment, replicates: int, level: float, joint: str, details: dict[str, str]
) -> Settings:
    return Settings.of_table(
        len(np.unique(alignment.subject)), replicates, level, joint, row_notes(alignment) | details
    )


def few_replicates(replicates: int, level: float) -> list[str]:
    text = (
        f"{replicates} replicates are too few for {100 * level:g}% bands, which are little more than their range. "
        f"Nothing is marked as outside a pointwise one. Use at least {fewest_replicates(level)}, and better 1,000."
    )
    return [text] * (replicates < fewest_replicates(level))
