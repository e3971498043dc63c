"""Divide a simulated table into whole replicates, without holding all of it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxppc.io.rows import Rows, canonical, changes, shown
from jaxppc.io.table import Table

_USUAL_NAMES = ("REP", "IREP", "replicate", "sim.id")
_BATCH_ROWS = 2**17  # They stay in cache.

NAME_THE_COLUMN = "If the table has a column that numbers the replicates, name it with replicate=."


class Batch(NamedTuple):
    """Whole replicates. Replicate k has the rows from `bounds[k]` to `bounds[k + 1]`."""

    rows: Rows
    bounds: np.ndarray
    labels: Sequence[Any]
    is_last: bool = False

    def replicate(self, k: int) -> Rows:
        return self.rows.take(slice(self.bounds[k], self.bounds[k + 1]))

    def name(self, k: int) -> str:
        return f"Replicate {shown(self.labels[k])} of {self.rows.source}"


class Subjects:
    """The observed IDs, however each table writes them."""

    def __init__(self, ids: Any):
        self.codes, self.labels = pd.factorize(np.asarray(ids))
        self._codes = {canonical(label): code for code, label in enumerate(self.labels)}
        self._index = pd.Index(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def codes_of(self, ids: Any) -> np.ndarray:
        """The position of each among the observed, or -1."""
        starts = changes(ids)[: len(ids)]
        heads = np.asarray(ids[starts])
        codes = self._index.get_indexer(pd.Index(heads))
        if (is_unknown := codes < 0).any():
            positions, labels = pd.factorize(heads[is_unknown], use_na_sentinel=False)
            codes[is_unknown] = np.array([self._codes.get(canonical(label), -1) for label in labels])[positions]
        return np.repeat(codes, np.diff(starts, append=len(ids)))


def replicate_column(simulated: Table, observed: Rows, stated: str | None) -> str | None:
    """The stated column, or one with a usual name that is no part of the observed design."""
    if stated is not None:
        return simulated.column(stated)
    return simulated.find(*(x for x in _USUAL_NAMES if x not in observed or len(pd.unique(observed[x])) == 1))


def batches(
    blocks: Iterator[Rows], column: str | None, infer: Callable[[Rows], np.ndarray], id: str | None = None
) -> Iterator[Batch]:
    """Replicates, by their column or else from the starts that `infer` finds in rows that begin with one.

    Pass `id` if nothing later would notice two replicates with one number.
    """
    blocks = filter(len, blocks)
    if (held := next(blocks, None)) is None:
        raise ValueError("The simulated table has no observation rows. Check its EVID and MDV columns, and where=.")
    starts = None if column is None else changes(held.present(column))
    if column is not None and starts is not None and len(pd.unique(held[column][starts])) < len(starts):
        held = Rows.joined([held, *blocks])  # The replicates are interleaved, so all of them are needed.
        if id is not None:
            runs = np.union1d(changes(held[column]), changes(held.present(id)))
            is_new = ~pd.MultiIndex.from_arrays([held[column][runs], held[id][runs]]).duplicated()
            remedy = "Give each replicate a number of its own, and sort the rows by replicate."
            held.take(runs).require(is_new, column, "appears again for a subject", remedy)
        held, starts = held.take(np.argsort(pd.factorize(held.present(column))[0], kind="stable")), None
    seen: set[Any] = set()
    for following in itertools.chain(blocks, [None]):
        if starts is None:
            starts = infer(held) if column is None else changes(held.present(column))
        bounds = np.append(starts, len(held)) if following is None else starts
        first = len(seen) + 1
        labels = range(first, first + len(bounds) - 1) if column is None else list(held[column][bounds[:-1]])
        for start, label in zip(bounds, map(canonical, labels), strict=False):
            if label in seen:
                raise ValueError(
                    f"Replicate {label!r} appears again in {held.place(start)}. Give each replicate a number of its "
                    "own, and keep its rows together."
                )
            seen.add(label)
        cuts = [*changes(bounds[:-1] // _BATCH_ROWS), len(labels)] if len(labels) else []
        for low, high in itertools.pairwise(cuts):
            rows, is_last = held.take(slice(bounds[low], bounds[high])), following is None and high == len(labels)
            yield Batch(rows, bounds[low : high + 1] - bounds[low], labels[low:high], is_last)
        if following is not None:
            held, starts = Rows.joined([held.take(slice(bounds[-1], None)), following]), None
