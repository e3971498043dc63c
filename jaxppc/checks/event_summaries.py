"""The summaries of a time-to-event check, from the profiles of its trials."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxppc.calibration.discrepancy import contrast, trend
from jaxppc.calibration.ratio import ratio_trend
from jaxppc.checks.event_design import EventDesign
from jaxppc.checks.event_profile import Profile
from jaxppc.comparison.compare import Replicated
from jaxppc.core.protocols import Axis
from jaxppc.summaries.events import HazardRates, IntervalCounts

Derivations = dict[str, tuple[Callable[[Profile], np.ndarray], tuple[Axis, ...]]]


def event_summaries(
    design: EventDesign, predicted: np.ndarray, profiles: tuple[Profile, ...], resolution: float = 0.0
) -> dict[str, Replicated]:
    """Each summary of the observed profile, its twin and the replicates. A ratio trend below `resolution` is 0."""
    horizons, times, edges, coarse = design.schedule
    rows, at_horizons = Axis("stratum", design.rows), Axis("horizon", tuple(horizons.tolist()))
    derivations: Derivations = {
        "risk": (lambda p: p.risk, (rows, at_horizons)),
        "survival": (lambda p: p.survival, (rows, Axis("time", tuple(times.tolist())))),
        "counts": (lambda p: np.diff(p.events_by_edge), (rows, *IntervalCounts(edges).axes(design.trial))),
        "cumulative_counts": (lambda p: p.events_by_edge[..., 1:], (rows, Axis("time", tuple(edges[1:].tolist())))),
        "hazard": (lambda p: p.hazard, (rows, *HazardRates(coarse).axes(design.trial))),
        "median": (lambda p: p.median[..., 0], (rows,)),
    }
    strata = design.strata

    def discrepancy(p: Profile) -> np.ndarray:
        return _by_stratum(p.risk - predicted)

    def score(p: Profile) -> np.ndarray:
        z = ratio_trend(_by_stratum(p.events), _by_stratum(p.expected))[..., 0]
        return np.where(abs(z) < resolution, 0, z)

    if len(strata.labels) > 1:
        pairs = Axis("contrast", tuple(f"{label} vs {strata.labels[0]}" for label in strata.labels[1:]))
        derivations["contrast"] = (lambda p: np.moveaxis(contrast(discrepancy(p)), 0, -2), (pairs, at_horizons))
    if strata.has_trend:
        derivations["trend"] = (lambda p: trend(discrepancy(p), strata.sizes), (at_horizons,))
        if not np.isnan(profiles[0].expected).any():
            derivations["ratio_trend"] = (score, ())
    summaries = {}
    for name, (derive, axes) in derivations.items():
        observed, twin, replicates = (np.asarray(derive(p), p.risk.dtype) for p in profiles)
        summaries[name] = Replicated(observed, twin, replicates, axes)
    return summaries


def chosen_summaries(summaries: dict[str, Replicated], names: Any) -> dict[str, Replicated]:
    """Those that the user names. Only they count towards the joint tail."""
    if names is None:
        return summaries
    names = [names] if isinstance(names, str) else list(names)
    if "risk" not in names or not all(isinstance(name, str) and name in summaries for name in names):
        raise ValueError(f"summaries must hold 'risk', and may hold any of {list(summaries)}, but is {names}.")
    return {name: summary for name, summary in summaries.items() if name in names}


def _by_stratum(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values[..., 1:, :], -2, 0).astype(float)
