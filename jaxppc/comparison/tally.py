"""Running totals of replicates that are not kept, so that memory does not grow with their number."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxppc.comparison.pool import z_score
from jaxppc.comparison.result import Comparison
from jaxppc.core.arrays import divide


class Tally(NamedTuple):
    """Totals of one summary. Tallies add up, field by field."""

    replicates: np.ndarray
    counts: np.ndarray  # [3, ...] in 64 bits: the values that are defined, at most the observed, and at least.
    sums: np.ndarray  # [2, ...]: of the deviations from `_centre`, and of their squares.

    @staticmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(replicates: np.ndarray, kept: Comparison) -> "Tally":
        """Further replicates `[replicate, ...]`, with ties as in the comparison of those that were kept."""
        is_defined, is_low, is_high = (
            replicates == replicates,
            replicates <= kept.tie_upper,
            replicates >= kept.tie_lower,
        )
        deviations = np.where(is_low & is_high, np.asarray(kept.observed, float), replicates.astype(float)) - _centre(
            kept
        )
        deviations[~is_defined] = 0
        counts = [flags.sum(axis=0, dtype=np.int64) for flags in (is_defined, is_low, is_high)]
        return Tally(
            np.array(len(replicates), np.int64), np.array(counts), np.array([deviations.sum(0), (deviations**2).sum(0)])
        )

    @np.errstate(invalid="ignore", over="ignore")
    def added_to(self, kept: Comparison) -> Comparison:
        """The comparison with its mean, SD, z and tails from every replicate. Its bands stay."""
        before, centre = np.asarray(kept.defined, np.int64), _centre(kept)
        defined = before + self.counts[0]
        shift = divide(self.sums[0] + np.where(before > 0, kept.mean - centre, 0), defined)
        squares = (
            np.where(before > 1, np.asarray(kept.sd, float) ** 2 * (before - 1), 0) + self.sums[1] - defined * shift**2
        )
        mean, sd = centre + shift, np.sqrt(divide(np.maximum(squares, 0), defined - 1))
        lower, upper = (
            np.where(np.isnan(kept.observed), np.nan, divide(np.nan_to_num(np.round(tail * before)) + count, defined))
            for tail, count in zip((kept.lower_tail, kept.upper_tail), self.counts[1:], strict=True)
        )
        cells = {
            "mean": mean,
            "sd": sd,
            "z": z_score(kept.observed, mean, sd),
            "lower_tail": lower,
            "upper_tail": upper,
            "defined": defined,
        }
        return dataclasses.replace(
            kept, replicates=kept.replicates + int(self.replicates), **{name: x[()] for name, x in cells.items()}
        )


def _centre(kept: Comparison) -> np.ndarray:
    return np.where(np.isfinite(kept.mean), kept.mean, 0).astype(float)
