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
from jaxppc.checks.events.design import EventDesign, Schedule, last_time
from jaxppc.checks.events.profile import EventProfile, Profile
from jaxppc.comparison.compare import Replicated
from jaxppc.core.arrays import AnyArray
from jaxppc.core.protocols import Summary
from jaxppc.core.sums import sum_within
from jaxppc.core.trial import Trial
from jaxppc.hazards.evaluation import evaluate
from jaxppc.simulation.events import seen_by


class Refit(Summary):
    """`[stratum, k]`: at each node, how a refit changes the subjects who reach it, those who go on from it and the
    events expected; the sum of H at each subject's own time under it; and whether it was found."""

    maximum: Maximum
    visits: AnyArray | None
    nodes: AnyArray  # From 0. The last may be infinite.
    times: AnyArray  # Where H is needed for each finite node.
    survival: AnyArray  # [subject, node], under the fit
    seen: AnyArray  # [subject, node], the chance that an event since the node before is on record
    has_entered: AnyArray  # [subject, node]
    stratum: AnyArray
    strata: int = eqx.field(static=True)

    reads_outcome = True

    @staticmethod
    def of(maximum: Maximum, design: EventDesign) -> "Refit":
        hazard, trial = maximum.likelihood.parameters.model, design.trial
        nodes = np.unique(np.concatenate(design.schedule))
        end = max(last_time(trial), design.schedule.horizons[-1]) if hazard.has_numerical_part else np.inf
        times = seen_by(np.minimum(nodes[nodes < np.inf], end), design.visits)
        survival = np.exp(-np.asarray(evaluate(hazard, trial, times), float))
        survival = np.pad(survival, ((0, 0), (0, len(nodes) - len(times))))
        seen = np.clip(design.seen(hazard, nodes) / np.maximum(-np.diff(survival), 1e-30), 0, 1)
        seen, strata = np.pad(seen, ((0, 0), (1, 0))), design.strata
        has_entered = np.broadcast_to(True if trial.entry is None else trial.entry[:, None] <= nodes, survival.shape)
        return Refit(
            maximum, design.visits, nodes, times, survival, seen, has_entered, strata.codes, len(strata.labels)
        )

    def __call__(self, trial: Trial) -> AnyArray:
        if not trial.is_traced:  # The observed trial has been fitted.
            return np.zeros((self.strata, 3 * len(self.nodes) + 2))
        coordinates, is_found = self.maximum.refit(trial)
        hazard = self.maximum.likelihood.hazard_at(coordinates)
        survival = jnp.exp(-evaluate(hazard, trial, self.times))
        change = jnp.pad(survival, ((0, 0), (0, len(self.nodes) - len(self.times)))) - self.survival
        events = self.seen * -jnp.diff(change, prepend=0)
        parts = *self._risk_sets(change), events, hazard_at_risk(hazard, trial, self.visits)[:, None]
        sums = [jax.ops.segment_sum(part, self.stratum, self.strata) for part in parts]
        return jnp.concatenate([*sums, jnp.full((self.strata, 1), is_found)], axis=1)

    def _risk_sets(self, survival: AnyArray) -> tuple[AnyArray, AnyArray]:
        """They differ by those who entered since the node before."""
        return survival * self.has_entered[
            :, np.maximum(np.arange(len(self.nodes)) - 1, 0)
        ], survival * self.has_entered

    def found(self, refits: np.ndarray) -> np.ndarray:
        """`[replicate]`, whether each refit converged, and gave predictions."""
        return (refits[:, 0, -1] == 1) & np.isfinite(refits).all(axis=(1, 2))

    def recentred(self, computed: dict[str, Replicated], design: EventDesign) -> dict[str, Replicated]:
        """Without the replicates whose refit failed, and with the others each against its own fit."""
        found = self.found(computed["refits"].replicates)
        computed = {name: x._replace(replicates=x.replicates[found]) for name, x in computed.items()}
        profile = EventProfile(None, None, *design.schedule).split(computed["events"].replicates)
        moved = self._moved(profile, computed.pop("refits").replicates, design)
        return computed | {"events": computed["events"]._replace(replicates=moved)}

    def _moved(self, profile: Profile, refits: np.ndarray, design: EventDesign) -> np.ndarray:
        fitted = [sum_within(x, design.groups) for x in self._risk_sets(self.survival)]
        refits = np.concatenate([refits.sum(axis=1, keepdims=True)] * bool(design.strata.columns) + [refits], axis=1)
        reach, go_on, events, expected = np.split(refits[..., :-1], len(self.nodes) * np.arange(1, 4), axis=-1)
        at = Schedule(*map(self.nodes.searchsorted, design.schedule))
        curve, own = _product_limit(*fitted), _product_limit(fitted[0] + reach, fitted[1] + go_on)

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
        return np.concatenate(moved, axis=-1).astype(profile.risk.dtype)


def _product_limit(reach: np.ndarray, go_on: np.ndarray) -> np.ndarray:
    """Survival `[..., node]`. Without delayed entry, it is the share of subjects who reach each node."""
    is_open = go_on[..., :-1] > 0
    shares = np.where(is_open, reach[..., 1:] / np.where(is_open, go_on[..., :-1], 1), 1)
    return np.cumprod(np.insert(shares, 0, 1, axis=-1), axis=-1)
