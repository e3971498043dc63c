"""Observed minus predicted risk, and its pattern across strata."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, align, as_floats, namespace, to_jax
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import sum_within
from jaxppc.core.outcome import with_outcome
from jaxppc.core.strata import By, stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import time_points
from jaxppc.estimators.table import LifeTable
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.population import for_target
from jaxppc.hazards.predictions import risk


def risk_discrepancy(
    hazard: Hazard,
    data: Any,
    horizons: Any,
    by: By = None,
    *,
    time: str = "time",
    event: str = "event",
    effects: Any = None,
) -> Float[Array, "stratum horizon"]:
    """D, the Kaplan-Meier risk minus the mean predicted risk, shaped `[stratum, horizon]`.

    The rows are those of `stratify(data, by).labels`. D is positive where the model predicts too few events, NaN past
    a stratum's last follow-up, and differentiable in the hazard's parameters.
    """
    trial, horizons = as_trial(data), time_points(horizons, "horizons")
    groups = Groups.of(stratify(trial, by))
    outcome = with_outcome(trial, time, event)
    table = LifeTable.of(outcome["time"], outcome["event"], groups, also=horizons)
    observed = -table.xp.expm1(table.log_survival_at(horizons, table.departed(horizons)))
    predicted = mean_risk(for_target(require_hazard(hazard), effects), trial, horizons, groups)
    # An undefined cell is a constant, so that masking it later leaves no NaN in a gradient.
    return to_jax(namespace(observed, predicted).where(observed == observed, observed - predicted, np.nan))


def mean_risk(hazard: Hazard, trial: Trial, horizons: AnyArray, groups: Groups) -> AnyArray:
    """`[group, horizon]`, the mean of the subjects' risks. The risk of their mean hazard would be too high."""
    risks = as_floats(risk(hazard, trial, horizons), "risk")
    return sum_within(risks, groups) / groups.sizes[:, None]


def contrast(discrepancy: Any) -> AnyArray:
    """Each later stratum minus the first, shaped `[stratum - 1, ...]`, from `discrepancy[stratum, ...]`."""
    discrepancy = _two_or_more(discrepancy)
    return discrepancy[1:] - discrepancy[:1]


def trend(discrepancy: Any, sizes: Any) -> AnyArray:
    """The change per stratum: the least-squares slope of `discrepancy[stratum, ...]`, weighted by `sizes[stratum]`.

    A trend in D does not show that the exposure effect is wrong: a wrong overall level makes one too.
    """
    discrepancy, sizes = _two_or_more(discrepancy), as_floats(sizes, "sizes")
    if sizes.shape != discrepancy.shape[:1]:
        raise ValueError(f"sizes must hold one number for each of the {len(discrepancy)} strata.")
    centred = centred_ranks(sizes)
    weights = sizes * centred / (sizes * centred**2).sum()
    return (align(weights, discrepancy) * discrepancy).sum(axis=0)


def centred_ranks(weights: AnyArray) -> AnyArray:
    """`[stratum, ...]`, each stratum's position minus the weighted mean position."""
    ranks = align(np.arange(len(weights), dtype=float), weights)
    return ranks - (weights * ranks).sum(axis=0) / weights.sum(axis=0)


def _two_or_more(discrepancy: Any) -> AnyArray:
    discrepancy = as_floats(discrepancy, "discrepancy")
    if discrepancy.ndim == 0 or len(discrepancy) < 2:
        raise ValueError(f"discrepancy needs at least two strata on its first axis, but has shape {discrepancy.shape}.")
    return discrepancy
