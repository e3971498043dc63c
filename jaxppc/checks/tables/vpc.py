"""The visual predictive check."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxppc.checks.tables import outcomes
from jaxppc.checks.tables.measurements import Correction, Measurements
from jaxppc.checks.tables.shared import collected, few_replicates, strata_of, table_settings
from jaxppc.checks.tables.vpc_result import VpcResult
from jaxppc.comparison.compare import Replicated, compare_all, require_rules
from jaxppc.comparison.joint import JointRule
from jaxppc.comparison.result import Comparison
from jaxppc.core.bins import Binning, by_value, in_ranges, stated_edges
from jaxppc.core.groups import Groups
from jaxppc.core.protocols import Axis
from jaxppc.core.strata import By, Strata, columns_of
from jaxppc.io import records
from jaxppc.io.alignment import Alignment, Name
from jaxppc.summaries.measures import Quantiles

_BIASED = (
    "Bias affects {} of the observed percentiles: a value beyond a limit ranks last or first where correction might "
    "have put it further in. They are shown, but have no simultaneous band and no part in the joint tail."
)
_RULES = {"linear": "type 7", "weibull": "type 6", "psn": "PsN's rule"}


def vpc(
    obs: Any,
    sim: Any,
    x: Name = "TIME",
    y: Name = "DV",
    id: Name = "ID",
    replicate: str | None = None,
    bins: Any = None,
    by: By = None,
    pred: str | None = None,
    lloq: float | str | None = None,
    *,
    uloq: float | str | None = None,
    censored: str | Literal[False] | None = None,
    kind: Literal["continuous", "categorical", "count"] = "continuous",
    quantiles: Any = (0.05, 0.5, 0.95),
    method: str = "linear",
    binning: Binning = "count",
    log: bool = False,
    lower_bound: float = 0.0,
    variability: bool = False,
    where: Any = None,
    level: float = 0.95,
    joint: JointRule = "rank",
) -> VpcResult:
    """Compare observed percentiles, in bins of `x`, with those of replicates that another program has simulated.

    Args:
        obs, sim: data frames or paths. A file is read a block at a time. Dose and MDV rows are left out, and counted.
        x, y, id: columns, in any letter case. Give a pair if the tables name one differently.
        replicate: the column that numbers the replicates. By default REP, IREP or sim.id, or else they are inferred.
        bins: edges; a count; a column of nominal times; or a dict of these by stratum. By default, clusters of `x`.
        binning: for a count of bins: equal "count" (or "ntile", by ranks), equal "width", or optimal "clusters".
        by: the strata, as in `stratify`, from the observed table.
        pred: the column of population predictions. It turns prediction correction on.
        log, lower_bound, variability: whether `y` and `pred` are logs; the bound of a linear correction; and whether to
            correct for variability too.
        lloq, uloq: quantification limits: numbers, or columns of the observed table.
        censored: an observed column that is 1 below the limit, and -1 above it.
        quantiles, method: the probabilities, and NumPy's name of the rule, or "psn".
        where: the values to keep, such as `{"DVID": 1}`.
        level, joint: as in `compare`.

    `result["quantiles"]` is shaped `[bin, quantile]`, with the bins of one stratum after another.

    >>> obs = pd.DataFrame({"ID": [1, 2, 3], "TIME": 1.0, "DV": [1.0, 2, 6]})
    >>> sim = pd.concat([obs.assign(DV=obs["DV"] + k, REP=k) for k in range(41)])
    >>> median = vpc(obs, sim, quantiles=0.5)["quantiles"]
    >>> print(median.observed, median.median)
    [[2.]] [[22.]]
    """
    require_rules(level, joint)
    summary = Quantiles("y", quantiles, method)
    _require_compatible(kind, pred, (lloq, uloq), log, lower_bound, variability)
    if binning != "count" and not isinstance(bins, numbers.Integral | Mapping):
        raise ValueError(f"binning={binning!r} places a number of bins. Give that number with bins=.")
    alignment = Alignment(obs, sim, x, y, id, replicate, where, columns_of(by))
    rows = alignment.observed
    cell, table = _cells(alignment, strata_of(rows.present, len(rows), by), bins, binning)
    names = tuple(table["interval"] if by is None else table["stratum"] + ", " + table["interval"])
    cells = Groups.of(Strata(cell, names, (), {}, ordered=False))

    correction, limits, details = None, {}, {}
    if kind == "continuous":
        measured = Measurements.of(rows, alignment.y, lloq, uloq, censored)
        if pred and pred.lower() == alignment.y.lower():
            raise ValueError(f"pred is {pred!r}, the outcome itself. Name the population predictions, such as PRED.")
        correction = Correction.of(alignment, cells, cell, pred, log, lower_bound, variability) if pred else None
        outcome, limits = outcomes.continuous(measured, cells, summary, correction), measured.limits
        details = {
            "Percentiles": _RULES.get(method, method),
            "Correction": correction.description if correction else "",
        }
        details["Limits"] = ", ".join(f"{name} {x}" for name, x in (("lower", lloq), ("upper", uloq)) if x is not None)
    else:
        outcome = (outcomes.counts if kind == "count" else outcomes.categorical)(rows, alignment.y, cells)
    stream = alignment.map(lambda values: outcome.summarise(values.T), outcome.read)
    parts = collected(stream, lambda part: next(iter(part.values())).shape[-1])
    axis = Axis("bin", names, fields=tuple((name, tuple(table[name])) for name in ("stratum", "bin", "interval", "x")))
    summaries = {
        name: _replicated(observed[..., 0], [part[name] for part in parts], (axis, *outcome.axes.get(name, ())), cells)
        for name, observed in outcome.summarise(outcome.values[:, None]).items()
    }
    comparisons, joint_tail = compare_all(summaries, level, joint)
    biased = np.zeros(0, bool)
    if correction and limits and (biased := _biased(outcome.values, limits, correction, summary, cells)).any():
        comparisons, joint_tail = _set_aside(biased, summaries, comparisons["quantiles"], level, joint)
    replicates = next(iter(comparisons.values())).replicates
    cautions = [*few_replicates(replicates, level), *_hidden(alignment, limits)]
    cautions += [_BIASED.format(biased.sum())] * bool(biased.any())
    observations = table.loc[cell, ["stratum", "bin"]].reset_index(drop=True)
    observations = observations.assign(
        x=rows.numbers(alignment.x), y=correction(outcome.values) if correction else outcome.values
    )
    return VpcResult(
        comparisons,
        float(joint_tail),
        table_settings(alignment, replicates, level, joint, details),
        tuple(cautions),
        None,
        table,
        observations,
        x_name=alignment.x,
        y_name=f"prediction-corrected {alignment.y}" if correction else alignment.y,
        limits=tuple(x[0] for x in limits.values() if correction is None and np.all(x == x[0])),
    )


def _require_compatible(
    kind: str, pred: str | None, limits: tuple, log: bool, lower_bound: float, variability: bool
) -> None:
    if kind not in ("continuous", "categorical", "count"):
        raise ValueError(f"kind must be 'continuous', 'categorical' or 'count', but is {kind!r}.")
    if kind != "continuous" and (pred is not None or any(limit is not None for limit in limits)):
        raise ValueError(f"pred, lloq and uloq are for a continuous outcome, but kind is {kind!r}.")
    if pred is None and (log or lower_bound or variability):
        raise ValueError("log, lower_bound and variability belong to prediction correction. Turn it on with pred=.")
    if log and lower_bound:
        raise ValueError("lower_bound belongs to the linear correction, so it cannot go with log=True.")


def _cells(alignment: Alignment, strata: Strata, bins: Any, binning: Binning) -> tuple[np.ndarray, pd.DataFrame]:
    """Each observation's cell, and a row for each cell."""
    if isinstance(bins, Mapping) and set(bins) != set(strata.labels):
        raise ValueError(f"bins must have an entry for each stratum, {list(strata.labels)}, but has {list(bins)}.")
    groups, cell, tables = Groups.of(strata), np.empty(len(alignment.observed), int), list[pd.DataFrame]()
    for label, slots in zip(strata.labels, groups.slices(), strict=True):
        rows, own = alignment.observed.take(groups.subjects[slots]), bins[label] if isinstance(bins, Mapping) else bins
        x = rows.numbers(alignment.x)
        if (edges := stated_edges(own)) is not None:
            problem = f"lies outside the bin edges, {edges[0]:g} to {edges[-1]:g}"
            rows.require(
                (x >= edges[0]) & (x <= edges[-1]),
                alignment.x,
                problem,
                f"Widen them to cover {x.min():g} to {x.max():g}.",
            )
        found = by_value(x, np.asarray(rows.present(own)), own) if isinstance(own, str) else in_ranges(x, own, binning)
        cell[groups.subjects[slots]] = sum(map(len, tables)) + found.codes
        places = pd.Series(x).groupby(found.codes).agg(x="median", x_mean="mean", n="size")
        labels = pd.DataFrame({"stratum": label, "bin": places.index + 1, "interval": found.labels})
        tables.append(labels.join(places).assign(low=found.low, high=found.high))
    return cell, pd.concat(tables, ignore_index=True)


def _replicated(observed: np.ndarray, parts: list[np.ndarray], axes: tuple[Axis, ...], cells: Groups) -> Replicated:
    simulated = np.concatenate(parts, axis=-1)
    if axes[-1].labels[-1] == outcomes.OTHER and axes[-1].name == "category" and not simulated[:, -1].any():
        observed, simulated = observed[:, :-1], simulated[:, :-1]
        axes = (axes[0], axes[1]._replace(labels=axes[1].labels[:-1]))
    return Replicated(observed, observed, np.moveaxis(simulated, -1, 0), axes, cells.sizes)


def _biased(
    values: np.ndarray, limits: dict[str, np.ndarray], correction: Correction, summary: Quantiles, cells: Groups
) -> np.ndarray:
    """`[cell, quantile]`, whether an observed percentile would change if values beyond a limit lay on it."""
    on_limit = np.clip(values, limits.get("below"), limits.get("above"))
    ranked, nearest = (summary.evaluate((correction(x),), cells) for x in (values, on_limit))
    return np.isfinite(ranked) & (ranked != nearest)


def _set_aside(
    biased: np.ndarray, summaries: dict[str, Replicated], whole: Comparison, level: float, joint: JointRule
) -> tuple[dict[str, Comparison], Any]:
    """The comparisons without these percentiles, which keep only their own values and pointwise bands."""
    observed, _, replicates, axes, sizes = summaries["quantiles"]
    observed, replicates = np.where(biased, np.nan, observed), np.where(biased, np.nan, replicates)
    comparisons, tail = compare_all(
        summaries | {"quantiles": Replicated(observed, observed, replicates, axes, sizes)}, level, joint
    )
    shown = {name: getattr(whole, name) for name in ("observed", "mean", "sd", "median", "lower", "upper", "sample")}
    return comparisons | {"quantiles": replace(comparisons["quantiles"], **shown)}, tail


def _hidden(alignment: Alignment, limits: dict[str, np.ndarray]) -> list[str]:
    """Values below a limit are often set aside with MDV 1, or left empty."""
    reasons = alignment.reasons
    unmeasured = reasons[records.MISSING] | (reasons.get(records.MDV, False) & (records.DOSE in reasons))
    count = np.sum(unmeasured & ~reasons.get(records.DOSE, np.False_) & ~reasons.get(records.EXCLUDED, np.False_))
    text = (
        f"{count:,} rows with MDV 1 or no value are left out. If they were below the limit, the observed share below "
        "it is too low: give them MDV 0 and a value below the limit, and simulate them too."
    )
    return [text] * bool(count and "below" in limits)
