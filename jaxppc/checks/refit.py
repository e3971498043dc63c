"""Check a hazard on the data that it was fitted to: each replicate is judged against its own fit.

A replicate's summary is moved by the change in its prediction that its refit brings. So every trial stands as far
from the fitted model's prediction as it does from its own, and the observed one stays as it is.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxppc.calibration.estimation import Maximum
from jaxppc.calibration.ratio import hazard_at_risk
from jaxppc.checks.event_design import EventDesign, Schedule, last_time
from jaxppc.checks.event_profile import Profile
from jaxppc.core.arrays import AnyArray
from jaxppc.core.protocols import Summary
from jaxppc.core.trial import Trial
from jaxppc.hazards.evaluation import evaluate
from jaxppc.simulation.events import Events


class Refit(Summary):
    """`[stratum, k]`: how a refit changes the survivors and the events expected at each node, the sum of H at each
    subject's own time under it, and whether it was found."""

    maximum: Maximum
    visits: AnyArray | None
    nodes: AnyArray  # From 0. The last may be infinite.
    times: AnyArray  # Where H is needed for each finite node.
    survival: AnyArray  # [subject, node], under the fit
    seen: AnyArray  # [subject, node], the chance that an event since the node before is on record
    stratum: AnyArray
    strata: int = eqx.field(static=True)

    reads_outcome = True

    @staticmethod
    def of(maximum: Maximum, design: EventDesign) -> "Refit":
        hazard, trial = maximum.likelihood.parameters.model, design.trial
        nodes = np.unique(np.concatenate(design.schedule))
        end = max(last_time(trial), design.schedule.horizons[-1]) if hazard.has_numerical_part else np.inf
        times = Events(hazard, design.visits).seen_by(np.minimum(nodes[nodes < np.inf], end))
        survival = np.exp(-np.asarray(evaluate(hazard, trial, times), float))
        survival = np.pad(survival, ((0, 0), (0, len(nodes) - len(times))))
        seen = np.clip(design.seen(hazard, nodes) / np.maximum(-np.diff(survival), 1e-30), 0, 1)
        seen, strata = np.pad(seen, ((0, 0), (1, 0))), design.strata
        return Refit(maximum, design.visits, nodes, times, survival, seen, strata.codes, len(strata.labels))

    def __call__(self, trial: Trial) -> AnyArray:
        if not trial.is_traced:  # The observed trial has been fitted.
            return np.zeros((self.strata, 2 * len(self.nodes) + 2))
        coordinates, is_found = self.maximum.refit(trial)
        hazard = self.maximum.likelihood.hazard_at(coordinates)
        survival = jnp.exp(-evaluate(hazard, trial, self.times))
        change = jnp.pad(survival, ((0, 0), (0, len(self.nodes) - len(self.times)))) - self.survival
        events = self.seen * -jnp.diff(change, prepend=0)
        parts = change, events, hazard_at_risk(hazard, trial, self.visits)[:, None]
        sums = [jax.ops.segment_sum(part, self.stratum, self.strata) for part in parts]
        return jnp.concatenate([*sums, jnp.full((self.strata, 1), is_found)], axis=1)

    def found(self, refits: np.ndarray) -> np.ndarray:
        """`[replicate]`, whether each refit converged, and gave predictions."""
        return (refits[:, 0, -1] == 1) & np.isfinite(refits).all(axis=(1, 2))

    def recentre(self, profile: Profile, refits: np.ndarray, design: EventDesign) -> Profile:
        """The replicates' profiles `[replicate, group, k]`, each against its own fit."""
        fitted = np.add.reduceat(self.survival[design.groups.subjects], design.groups.starts)
        refits = np.concatenate([refits.sum(axis=1, keepdims=True)] * bool(design.strata.columns) + [refits], axis=1)
        survivors, events, expected = np.split(refits[..., :-1], [len(self.nodes), 2 * len(self.nodes)], axis=-1)
        sizes, at = design.groups.sizes[:, None], Schedule(*map(self.nodes.searchsorted, design.schedule))
        curve, own = fitted / sizes, (fitted + survivors) / sizes

        def rates(curve: np.ndarray) -> np.ndarray:
            return -np.diff(np.log(np.maximum(curve[..., at.coarse], 1e-6))) / np.diff(design.schedule.coarse)

        def median(curve: np.ndarray) -> np.ndarray:
            """Where the curve passes one half, or the last node."""
            before, after = curve[..., : len(self.times) - 1], curve[..., 1 : len(self.times)]
            shares = np.clip((before - 0.5) / np.maximum(before - after, 1e-30), 0, 1)
            return (shares * np.diff(self.nodes[: len(self.times)])).sum(axis=-1, keepdims=True)

        moved = Profile(
            risk=np.clip(profile.risk + (own - curve)[..., at.horizons], 0, 1),
            survival=np.clip(profile.survival - (own - curve)[..., at.times], 0, 1),
            events_by_edge=profile.events_by_edge - events.cumsum(axis=-1)[..., at.edges],
            events=profile.events,
            median=profile.median - median(own) + median(curve),
            expected=expected,
            hazard=np.maximum(profile.hazard - rates(own) + rates(curve), 0),
        )
        return Profile(*(part.astype(profile.risk.dtype) for part in moved))
