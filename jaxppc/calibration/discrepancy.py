"""Observed minus predicted risk, and its pattern across strata."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, align, as_floats, is_traced, namespace, to_jax
from jaxppc.core.causes import with_causes
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import require_single, with_outcome
from jaxppc.core.strata import By, stratify
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.core.validation import time_points
from jaxppc.estimators.basis import Basis
from jaxppc.estimators.cox import covariate_names
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.predictions import Hazards, risk
from jaxppc.hazards.targets import causes_of, for_target

_ENTRY_NODES = 100
_BLOCK_VALUES = 2**21


def risk_discrepancy(
    hazard: Hazards,
    data: Any,
    horizons: Any,
    by: By = None,
    *,
    time: str = "time",
    event: str = "event",
    ipcw: Any = None,
    effects: Any = None,
) -> Float[Array, "stratum horizon"]:
    """D, the Kaplan-Meier risk minus the mean predicted risk, shaped `[stratum, horizon]`.

    The rows are those of `stratify(data, by).labels`. D is positive where the model predicts too few events, NaN past
    a stratum's last follow-up, and differentiable in the hazard's parameters. For a dict of competing hazards, `event`
    holds the causes, and D is `[stratum, cause, horizon]`, from the Aalen-Johansen estimate. `ipcw` is as in
    `check_events`.
    """
    trial, horizons = as_trial(data), time_points(horizons, "horizons")
    groups = Groups.of(stratify(trial, by))
    target = for_target(hazard, effects)
    require_single(trial, "risk_discrepancy")
    outcome = (
        with_outcome(with_causes(trial, event, causes), time)
        if (causes := causes_of(target))
        else with_outcome(trial, time, event)
    )
    basis = Basis.of(outcome, groups, covariate_names(ipcw, "ipcw"), len(causes) or 1)
    observed = basis.table(outcome["time"], basis.events(outcome), groups, horizons).risk_at(horizons)
    predicted = mean_risk(target, trial, horizons, groups)
    # An undefined cell is a constant, so that masking it later leaves no NaN in a gradient.
    return to_jax(namespace(observed, predicted).where(observed == observed, observed - predicted, np.nan))


def mean_risk(target: Hazard, trial: Trial, horizons: AnyArray, groups: Groups) -> AnyArray:
    """`[group, horizon]`, or by cause: the mean of the subjects' risks. The risk of their mean hazard is too high."""
    if trial.entry is not None:
        return _risk_of_entrants(target, trial, horizons, groups)
    sums = sum_within(as_floats(risk(target, trial, horizons), "risk"), groups)
    return sums / align(groups.sizes, sums)


def _risk_of_entrants(target: Hazard, trial: Trial, horizons: np.ndarray, groups: Groups) -> AnyArray:
    """What the estimate tends to under delayed entry: the product-limit form, with expected events and risk sets.

    A subject counts from the first node at or after their entry, with their chance of still being at risk.
    """
    if is_traced(entry := trial.entry, horizons, groups):
        raise ValueError("With delayed entry, only the hazard may be traced. Close over the data and the horizons.")
    entries = np.unique(entry)
    if len(entries) > _ENTRY_NODES:
        firsts = np.minimum.reduceat(entry[groups.subjects], groups.starts)
        entries = np.append(firsts, np.quantile(entry, np.linspace(0, 1, _ENTRY_NODES), method="nearest"))
    nodes = np.unique(np.append(np.minimum(entries, horizons.max()), horizons))
    nodes = np.pad(nodes, (0, -len(nodes) % 32), mode="edge")  # Few distinct sizes compile few programs.
    everyone = len(groups.group) > trial.n_subjects
    stratum, totals = groups.last_of(trial.n_subjects), np.zeros(())
    for start in range(0, trial.n_subjects, size := _BLOCK_VALUES // len(nodes)):
        rows = slice(start, start + size)
        risks = risk(target, trial.take(rows), nodes)
        membership = stratum[rows] == np.arange(len(groups.sizes))[:, None]
        membership[0] |= everyone
        totals = totals + as_floats(
            _flows(risks.reshape(len(risks), -1, len(nodes)), entry[rows, None] <= nodes[:-1], membership), "risk"
        )
    xp, (events, present) = namespace(totals), (totals[:, :-1], totals[:, -1:])
    rates = events / xp.where(present > 0, present, 1)
    before = xp.cumprod(1 - xp.pad(rates.sum(axis=1, keepdims=True)[..., :-1], ((0, 0), (0, 0), (1, 0))), axis=2)
    curves = xp.pad(xp.cumsum(before * rates, axis=2), ((0, 0), (0, 0), (1, 0)))[..., nodes.searchsorted(horizons)]
    return curves if causes_of(target) else curves[:, 0]


@jax.jit
def _flows(risks: Array, has_entered: Array, membership: Array) -> Array:
    """`[group, cause + 1, cell]`: the expected events of each cause in each cell, then the subjects at its start."""
    flows = jnp.concatenate([jnp.diff(risks), 1 - risks.sum(axis=1, keepdims=True)[..., :-1]], axis=1)
    return jnp.tensordot(membership.astype(flows.dtype), flows * has_entered[:, None], 1, precision="highest")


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
