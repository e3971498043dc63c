"""Expected event counts under censoring, without simulation."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace, to_jax
from jaxppc.core.causes import with_causes
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.outcome import CAUSE, around_visit, just_after, require_single, visits_of
from jaxppc.core.strata import By, Strata, stratify
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.core.validation import interval_edges
from jaxppc.hazards.base import Hazard
from jaxppc.hazards.competing import Incidence
from jaxppc.hazards.evaluation import settled, time_to_exhaust
from jaxppc.hazards.population import Mixture
from jaxppc.hazards.predictions import Hazards, between, for_each_cause
from jaxppc.hazards.targets import causes_of, for_target
from jaxppc.simulation.censoring import Censoring
from jaxppc.simulation.chain import chain
from jaxppc.simulation.observed_censoring import ObservedCensoring

MAX_EXACT_JUMPS = 2048
_MOST_SUBJECTS_IN_DETAIL = 10_000
_BLOCK_VALUES = 2**21


def expected_counts(
    hazard: Hazards,
    data: Any,
    edges: Any,
    by: By = None,
    *,
    censoring: Any = None,
    visits: Any = None,
    effects: Any = None,
) -> Float[Array, "stratum interval"]:
    """The expected number of events seen in each interval (a, b], shaped `[stratum, interval]`.

    The keywords are as in `check_events`. The result is differentiable in the hazard's parameters. Competing causes add
    an axis after the stratum.
    """
    trial, target, edges = as_trial(data), for_target(hazard, effects), interval_edges(edges)
    require_single(trial, "expected_counts", "interval")
    target.validate(trial)
    strata, visits = stratify(trial, by), visits_of(trial, visits)
    if causes_of(target):
        trial = with_causes(trial, CAUSE, causes_of(target))
    laws = censoring_steps(censoring, trial, strata)
    seen = for_each_cause(target, lambda own: seen_probabilities(own, laws, visits, trial, edges))
    return to_jax(sum_within(seen, Groups.of(strata)))


def censoring_steps(
    censoring: Any, trial: Trial, strata: Strata, covariates: tuple[str, ...] = ()
) -> tuple[Censoring, ...]:
    """Censoring of a known law, prepared for this trial."""
    if trial.design.events == "interval":
        if censoring is not None:
            raise ValueError("Each subject's visits already say how long they are followed. Leave out censoring=.")
        return ()
    steps = (
        censoring if isinstance(censoring, list | tuple) else [ObservedCensoring() if censoring is None else censoring]
    )
    if all(map(callable, steps)):
        steps = [
            step.within(strata, covariates) if isinstance(step, ObservedCensoring) else step
            for step in chain(*steps).steps
        ]
        laws = tuple(step for step in chain(*steps).prepare(trial).steps if isinstance(step, Censoring))
        if len(laws) == len(steps):
            return laws
    raise ValueError(
        "censoring must be ObservedCensoring(...), FollowUp(...), Dropout(...) or a chain of these. "
        "For any other step, build the model with chain and use check."
    )


def seen_probabilities(
    hazard: Hazard, laws: Sequence[Censoring], visits: AnyArray | None, trial: Trial, edges: np.ndarray
) -> AnyArray:
    """`[subject, interval]`, the probability of an event on record in each interval.

    Time is cut into panels in which the chance of still being followed is constant, or nearly so. Each panel adds the
    probability of an event in it, times that chance.
    """
    if is_traced(edges, visits, [law.jumps(trial) for law in laws]):
        raise ValueError("Expected counts need concrete edges, visits and follow-up. Only hazards may be traced.")
    if visits is not None and visits.ndim > 1:
        last_visits = [around_visit(np.full(len(visits), min(edge, 1e30)), visits)[:, 1] for edge in edges]
        return as_floats(between(settled(hazard, trial, np.stack(last_visits, axis=1))[1]), "H")
    is_costly = isinstance(hazard, Mixture | Incidence) or trial.n_subjects > _MOST_SUBJECTS_IN_DETAIL
    detail = MAX_EXACT_JUMPS // (8 if is_costly else 1)
    nodes = _nodes(laws, trial, edges, detail) if visits is None else np.append(0, visits)
    end = min([nodes[-1], *(law.latest(trial) for law in laws)])
    if end == np.inf and hazard.has_numerical_part:
        end = time_to_exhaust(hazard, trial, edges[-2])[0]
    nodes = np.minimum(nodes, end)
    # Repeating the last node adds empty panels, and lets one compiled program serve many data sets.
    nodes = np.pad(nodes, (0, -len(nodes) % (detail // 8)), mode="edge")
    recorded_at = (nodes[:-1] + nodes[1:]) / 2 if visits is None else nodes[1:]
    interval = np.searchsorted(just_after(edges), recorded_at, side="left") - 1
    in_interval = interval[:, None] == np.arange(len(edges) - 1)
    blocks = []
    size = max(_BLOCK_VALUES // len(nodes), 1)
    for start in range(0, trial.n_subjects, size):
        rows = slice(start, start + size)
        followed: AnyArray = np.ones(1)
        for law in laws:
            followed = followed * law.followed(trial, rows, recorded_at)
        hazard, cumulative = settled(hazard, trial.take(rows), nodes)
        blocks.append(_by_interval(cumulative, followed, in_interval))
    return namespace(blocks).concatenate(blocks)


@eqx.filter_jit
def _by_interval(cumulative: Array, followed: Array, in_interval: Array) -> Array:
    seen = between(cumulative) * followed
    return jnp.matmul(seen, in_interval.astype(seen.dtype), precision="highest")


def _nodes(laws: Sequence[Censoring], trial: Trial, edges: np.ndarray, detail: int) -> np.ndarray:
    supports = [law.jumps(trial) for law in laws]
    jumps = np.unique(np.concatenate([[], *(support for support in supports if support is not None)]))
    jumps = jumps[jumps < edges[-1]]
    nodes = [edges, jumps]
    is_continuous = any(support is None for support in supports)
    if len(jumps) > detail:
        # Keep the work linear in subjects: as many nodes as the limit, and among them every large jump.
        everyone = np.concatenate([support[support < edges[-1]] for support in supports if support is not None])
        nodes[1] = np.quantile(everyone, np.linspace(0, 1, detail), method="nearest")
    if is_continuous:
        span = np.max(np.append(edges[edges < np.inf], jumps), initial=0) or 1.0
        nodes += [span * np.linspace(0, 1, detail // 2) ** 2, span * np.geomspace(1e-9, 1e-3, detail // 8)]
        if edges[-1] == np.inf:
            nodes.append(span * np.geomspace(1, 1e9, 2 * detail))
    return np.unique(np.concatenate(nodes))
