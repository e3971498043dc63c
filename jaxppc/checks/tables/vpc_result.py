"""The result of a visual predictive check."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxppc.checks.findings import Wording
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import FEW, show_notes
from jaxppc.core.readable import listed

_TITLES = {
    "quantiles": "Percentiles", "below": "Share below the limit", "above": "Share above the limit",
    "shares": "Share in each category", "mean": "Mean", "sd": "SD",
}  # fmt: skip


@dataclass(frozen=True, eq=False, repr=False)
class VpcResult(CheckResult):
    """A `CheckResult` whose summaries have a first axis of cells: the bins of one stratum after another.

    A continuous outcome has "quantiles" and, with limits, "below" and "above". A categorical one has "shares", and a
    count "mean", "sd" and "shares".

    Attributes:
        bins: a row for each cell: `stratum`, `bin` (from 1), `interval`, the median `x`, `x_mean`, `low`, `high`, `n`.
        observations: a row for each, with its `stratum`, `bin`, `x` and `y`, which is after any correction. Beyond a
            limit, `y` is infinite.
    """

    bins: pd.DataFrame
    observations: pd.DataFrame
    x_name: str
    y_name: str
    limits: tuple[float, ...]  # Those that can be drawn as one line.

    def title(self) -> str:
        sizes = f"{len(self.observations):,} observations of {self.settings.subjects:,} subjects"
        return f"Visual predictive check of {self.y_name}: {sizes}"

    def wording(self, name: str) -> Wording:
        return Wording(_TITLES[name])

    def tables(self) -> dict[str, pd.DataFrame]:
        hidden = ["bin", "lower tail", "upper tail", *["stratum"] * (self.bins["stratum"].nunique() == 1)]
        return {
            _TITLES[name]: x.table().drop(columns=hidden).assign(note=show_notes(x.to_frame(), "sparse"))
            for name, x in self.items()
        }

    def cautions(self) -> list[str]:
        cautions, cells = list(self.design_cautions), np.array(next(iter(self.values())).axes[0].labels)
        if not any(np.any(comparison.sd > 0) for comparison in self.values()):
            cautions.append(
                "Every replicate is the same, so nothing was checked. If the simulated outcome has another name, give "
                "both, as in y=('DV', 'sim')."
            )
        if (is_sparse := self.bins["n"] < FEW).any():
            cautions.append(f"Bins of fewer than {FEW} observations resolve little: {listed(list(cells[is_sparse]))}.")
        if "quantiles" in self and (undefined := np.isnan(self["quantiles"].observed).sum()):
            cautions.append(f"{undefined} observed percentiles touch a value beyond a limit, and so are undefined.")
        return cautions
