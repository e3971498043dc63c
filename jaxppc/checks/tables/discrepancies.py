"""Where each observation lies among its own simulations: NPDE, NPD and the numerical predictive check."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.checks.findings import Wording
from jaxppc.checks.result import CheckResult
from jaxppc.checks.settings import versions
from jaxppc.checks.tables.measurements import require_unflagged
from jaxppc.checks.tables.shared import collected, few_replicates, row_notes, strata_of, table_settings
from jaxppc.comparison.compare import Replicated, compare_all, require_rules
from jaxppc.comparison.joint import JointRule
from jaxppc.comparison.result import show
from jaxppc.core.groups import Groups
from jaxppc.core.protocols import Axis
from jaxppc.core.quantile import quantile
from jaxppc.core.readable import Readable, listed
from jaxppc.core.strata import By, columns_of
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.core.validation import probability_points
from jaxppc.io.alignment import Alignment, Name
from jaxppc.io.rows import canonical

_BLOCK_VALUES = 2**18
_SINGULAR = 1e-10  # The smallest eigenvalue of a subject's correlations that can be told from zero.
_SHAPIRO_MOST = 5000


@dataclass(frozen=True, eq=False, repr=False)
class NpdeResult(Readable):
    """Normalised prediction discrepancies (NPD), and the same after decorrelation within each subject (NPDE).

    Attributes:
        rows: one for each observation: `id`, `x`, `y`, the mean of its simulations `predicted`, `pd`, `npd`,
            `decorrelated`, `npde`, and whether its subject is `singular`, and so has no NPDE.
        tests: for "npde" and "npd": their moments, and the p-values of a t test of the mean, a chi-square test of the
            variance and the Shapiro-Wilk test. `p_global` is three times the least.
    """

    rows: pd.DataFrame
    tests: pd.DataFrame
    replicates: int
    x_name: str
    details: dict[str, str]

    def to_frame(self) -> pd.DataFrame:
        return self.rows

    def figures(self) -> dict[str, Any]:
        return {"tests": self.tests.reset_index()}

    def title(self) -> str:
        return f"NPDE of {len(self.rows):,} observations of {self.rows['id'].nunique():,} subjects"

    def findings(self) -> list[str]:
        test = self.tests.loc["npde"]
        return [
            f"The NPDE have mean {show(test['mean'])} and variance {show(test['variance'])}. Under the model they are "
            f"about standard normal. The global p-value is {show(test['p_global'])}."
        ]

    def cautions(self) -> list[str]:
        singular = [str(canonical(x)) for x in self.rows["id"][self.rows["singular"]].unique()]
        cautions = {
            f"These subjects have no NPDE, because their simulated values are constant, repeat each other or outnumber "
            f"the replicates: {listed(singular, ', ')}.": singular,
            f"With {self.replicates} replicates the tests reject too often. Use 1,000 or more.": self.replicates < 1000,
            f"Above {_SHAPIRO_MOST:,} values, the Shapiro-Wilk test is left out.": len(self.rows) > _SHAPIRO_MOST,
            "A subject's NPD are correlated, so their tests reject too often.": self.rows["id"].duplicated().any(),
        }
        return [text for text, applies in cautions.items() if applies]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Tests": self.tests.reset_index().map(show).rename(columns=lambda name: name.replace("_", ", "))}

    def about(self) -> dict[str, str]:
        return self.details | {"Replicates": f"{self.replicates:,}", "Versions": versions()}


class NpcResult(CheckResult):
    def title(self) -> str:
        return f"Numerical predictive check of {self.settings.subjects:,} subjects"

    def wording(self, name: str) -> Wording:
        return Wording(f"Share {name} the prediction interval")


def npde(
    obs: Any,
    sim: Any,
    x: Name = "TIME",
    y: Name = "DV",
    id: Name = "ID",
    replicate: str | None = None,
    *,
    where: Any = None,
) -> NpdeResult:
    """NPDE, by Cholesky decorrelation in order of `x`, and NPD, with their tests. The arguments are those of `vpc`.

    The result has a row for each observation.
    """
    from scipy.special import ndtri

    alignment = Alignment(obs, sim, x, y, id, replicate, where, ())
    parts, times = _pooled(alignment), alignment.observed.numbers(alignment.x)
    replicates, order = sum(map(len, parts)) - 1, np.lexsort((times, alignment.subject))
    _, starts, sizes = np.unique(alignment.subject[order], return_index=True, return_counts=True)
    predicted, plain, decorrelated, independent = np.empty((4, len(times)))

    def share_below(values: np.ndarray) -> np.ndarray:
        shares = np.count_nonzero(values[..., 1:] < values[..., :1], axis=-1) / replicates
        return np.clip(shares, 0.5 / replicates, 1 - 0.5 / replicates)

    def place(rows: np.ndarray) -> None:
        values = _of_rows(parts, rows)
        predicted[rows], plain[rows] = values[..., 1:].mean(axis=-1), share_below(values)
        whitened = _whitened(values, predicted[rows])
        decorrelated[rows] = whitened[..., 0]
        independent[rows] = np.where(np.isnan(whitened[..., 0]), np.nan, share_below(whitened))

    # Subjects with as many observations share one batched factorisation.
    alike = (order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes))
    blocks = [
        x for rows in alike for x in np.array_split(rows, min(1 + rows.size * replicates // _BLOCK_VALUES, len(rows)))
    ]
    list(in_threads(place, blocks, available_cores()))
    table = pd.DataFrame({"id": alignment.observed[alignment.id], "x": times, "y": parts[0][0], "predicted": predicted})
    table = table.assign(
        pd=plain, npd=ndtri(plain), decorrelated=decorrelated, npde=ndtri(independent), singular=np.isnan(independent)
    )
    if table["npde"].count() < 3:
        raise ValueError("Fewer than three observations have an NPDE. Simulate more replicates, with residual error.")
    tests = pd.DataFrame({name: _tests(table[name].dropna().to_numpy()) for name in ("npde", "npd")}).T
    return NpdeResult(table, tests.rename_axis("values"), replicates, alignment.x, row_notes(alignment))


def npc(
    obs: Any,
    sim: Any,
    x: Name = "TIME",
    y: Name = "DV",
    id: Name = "ID",
    replicate: str | None = None,
    by: By = None,
    *,
    intervals: Any = (0.2, 0.4, 0.5, 0.6, 0.8, 0.9, 0.95),
    where: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
) -> CheckResult:
    """The numerical predictive check: the shares "below" and "above" each observation's own prediction intervals.

    Each is shaped `[stratum, interval]`. The other arguments are those of `vpc`.
    """
    require_rules(level, joint)
    coverage = probability_points(intervals)
    alignment = Alignment(obs, sim, x, y, id, replicate, where, columns_of(by))
    strata, parts = strata_of(alignment.observed.present, len(alignment.observed), by), _pooled(alignment)
    size, groups = sum(map(len, parts)), Groups.of(strata)
    counts = np.zeros((2, size, len(strata.labels), len(coverage)))
    for stratum, slots in enumerate(groups.slices()):
        members = groups.subjects[slots]
        for rows in np.array_split(members, min(1 + len(members) * size // _BLOCK_VALUES, len(members))):
            # The observation helps to set its limits, as each replicate does: otherwise it would be outside more often.
            values = _of_rows(parts, rows)
            ordered = np.sort(values, axis=1)
            for side, (sign, is_beyond) in enumerate(((-1, np.less), (1, np.greater))):
                limits = quantile(lambda k, ordered=ordered: ordered[:, k], np.array(size), (1 + sign * coverage) / 2)  # type: ignore[misc]
                counts[side, :, stratum] += np.stack(
                    [is_beyond(values, x[:, None]).sum(axis=0) for x in limits.T], axis=1
                )
    axes = Axis("stratum", strata.labels), Axis("interval", tuple(f"{100 * x:g}%" for x in coverage))
    shares = dict(zip(("below", "above"), counts / groups.sizes[:, None], strict=True))
    comparisons, tail = compare_all(
        {name: Replicated(x[0], x[0], x[1:], axes, groups.sizes) for name, x in shares.items()}, level, joint
    )
    settings = table_settings(alignment, size - 1, level, joint, {})
    return NpcResult(comparisons, float(tail), settings, tuple(few_replicates(size - 1, level)), None)


def _pooled(alignment: Alignment) -> list[np.ndarray]:
    """Blocks `[trial, row]`: the observed values, then the replicates."""
    require_unflagged(alignment.observed, "Only vpc allows for limits. If it marks something else, rename it.")
    observed = alignment.observed.finite(alignment.y)
    return [observed[None], *collected(alignment.map(np.asarray), len)]


def _of_rows(parts: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`[*rows.shape, trial]`."""
    return np.ascontiguousarray(np.moveaxis(np.concatenate([part[:, rows] for part in parts]), 0, -1))


def _whitened(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """`[subject, observation, trial]`, with the replicates' covariance made the identity. NaN if it is singular."""
    deviations = values - mean[..., None]
    covariance = deviations[..., 1:] @ deviations[..., 1:].swapaxes(1, 2) / (values.shape[-1] - 2)
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    scale = 1 / np.where(sd > 1e-13 * abs(mean), sd, np.inf)  # The rest is the rounding of a constant's mean.
    correlation = covariance * scale[:, None] * scale[..., None]
    is_singular = (np.linalg.eigvalsh(correlation)[:, 0] < _SINGULAR)[:, None, None]
    factor = np.linalg.cholesky(np.where(is_singular, np.eye(values.shape[1]), correlation))
    return np.where(is_singular, np.nan, np.linalg.inv(factor) * scale[:, None]) @ deviations


def _tests(values: np.ndarray) -> dict[str, float]:
    from scipy import stats

    n, variance = len(values), values.var(ddof=1)
    below = stats.chi2.cdf((n - 1) * variance, n - 1)
    p = {
        "p_mean": stats.ttest_1samp(values, 0).pvalue,
        "p_variance": 2 * min(below, stats.chi2.sf((n - 1) * variance, n - 1)),
        "p_normality": stats.shapiro(values).pvalue if n <= _SHAPIRO_MOST else np.nan,
    }
    moments = {
        "mean": values.mean(),
        "variance": variance,
        "skewness": stats.skew(values),
        "kurtosis": stats.kurtosis(values),
    }
    return moments | p | {"p_global": min(3 * np.nanmin(list(p.values())), 1)}
