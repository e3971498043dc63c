"""The result of a check, and how it reads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxppc.checks.findings import Wording, overall, weak_cells, where_outside
from jaxppc.checks.settings import Settings
from jaxppc.checks.source import Source
from jaxppc.comparison.result import Comparison, monte_carlo_error, show
from jaxppc.core.readable import Readable


@dataclass(frozen=True, eq=False, repr=False)
class CheckResult(Readable, Mapping[str, Comparison]):
    """A mapping from each summary's name to its `Comparison`.

    Attributes:
        joint_tail: the share of trials at least as extreme as the observed, over all summaries together.
        settings: the model, target, censoring scheme, seed and versions.
    """

    comparisons: dict[str, Comparison]
    joint_tail: float
    settings: Settings
    design_cautions: tuple[str, ...]
    source: Source | None

    def __getitem__(self, name: str) -> Comparison:
        if name not in self.comparisons:
            raise KeyError(f"There is no summary {name!r}. The summaries are: {', '.join(map(str, self))}.")
        return self.comparisons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.comparisons)

    def __len__(self) -> int:
        return len(self.comparisons)

    @property
    def joint_tail_se(self) -> float:
        """The Monte Carlo error of `joint_tail`."""
        return float(monte_carlo_error(self.joint_tail, self.settings.band_replicates))

    def to_frame(self) -> pd.DataFrame:
        """One row per cell of every summary, with its labels first."""
        frame = pd.concat([self[name].to_frame().assign(summary=name) for name in self], ignore_index=True)
        labels = dict.fromkeys(
            ["summary", *(column for name in self for axis in self[name].axes for column in axis.columns)]
        )
        return frame[[*labels, *(column for column in frame if column not in labels)]]

    def title(self) -> str:
        return f"Predictive check of {self.settings.subjects:,} subjects"

    def findings(self) -> list[str]:
        """Where the observed data fall outside the replicates, in plain words."""
        outside = [where_outside(self.wording(name), self[name]) for name in self]
        return [overall(self.joint_tail, self.settings), *filter(None, outside)]

    def cautions(self) -> list[str]:
        weak = (text for name in self for text in weak_cells(self.wording(name).title, self[name]) if text)
        return [*self.design_cautions, *weak]

    def wording(self, name: str) -> Wording:
        """How to speak of a summary to a reader."""
        return Wording(str(name))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {self.wording(name).title: comparison.table() for name, comparison in self.items()}

    def overview(self) -> pd.DataFrame:
        """A row of text for each summary."""
        rows = [
            {
                "summary": self.wording(name).title,
                "joint tail": f"{show(comparison.joint_tail)} ± {comparison.joint_tail_se:.1g}",
                "max |z|": show(comparison.max_abs_z) if np.any(~np.isnan(comparison.z)) else "undefined",
                "cells": comparison.observed.size,
                "outside pointwise": comparison.outside.sum(),
                "outside simultaneous": comparison.joint_outside.sum(),
            }
            for name, comparison in self.items()
        ]
        return pd.DataFrame(rows)

    def about(self) -> dict[str, str]:
        return self.settings.rows()

    def figures(self) -> dict[str, Any]:
        return {"joint_tail": self.joint_tail, "joint_tails": {name: self[name].joint_tail for name in self}}

    def with_details(self, details: dict[str, str]) -> Self:
        """This result with more on record, such as the files that it came from."""
        return replace(self, settings=replace(self.settings, details=self.settings.details | details))

    def _all_tables(self) -> list[tuple[str, pd.DataFrame]]:
        return [*self.tables().items(), ("Summaries", self.overview())]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None}  # The model and summaries may hold functions that cannot be pickled.
