"""Random effects of subjects who entered late. Having had no event by then, they tend to be the less frail."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import without_gradient
from jaxppc.core.draws import uniform
from jaxppc.core.lanes import take_rows
from jaxppc.core.protocols import FAILED, Columns, Step
from jaxppc.core.search import search
from jaxppc.core.trial import Trial
from jaxppc.hazards.population import OverEffects
from jaxppc.simulation.events import Events
from jaxppc.simulation.variation import RandomEffects


class SurvivorEffects(Step):
    """Draw among the points over which predictions integrate, each weighted by the chance of surviving to entry."""

    target: OverEffects

    role = "effects"
    failure = "the hazard up to entry is NaN or negative, or nobody would survive it"

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        (values, weights), hazard, n = self.target.rule(), self.target.hazard, trial.n_subjects

        def reached(subject: Trial) -> jax.Array:
            entry = jnp.asarray([subject.entry], float)
            spent = jax.vmap(lambda own: hazard.cumulative(entry, subject.with_columns(own))[0])(values)
            return jnp.cumsum(jax.nn.softmax(jnp.where(spent >= 0, np.log(weights[0]) - spent, jnp.nan)))

        message = "Effects of subjects who entered late are drawn in jumps. Differentiate misfit of check_events."
        limits, nodes = without_gradient(trial.map_subjects(reached), message), len(weights[0])
        starts, sizes = np.arange(n, dtype=np.int32) * nodes, np.full(n, nodes - 1, np.int32)
        rows = search(
            limits.ravel(), starts, sizes, nodes.bit_length(), uniform(key, n) * limits[:, -1], inclusive=False
        )
        return {name: take_rows(own, rows) for name, own in values.items()} | {FAILED: jnp.isnan(limits[:, -1])}

    def describe(self) -> str:
        return f"{self.target.effects.describe()}, given no event by entry"


def among_survivors(steps: Sequence[Step]) -> list[Step]:
    """For a trial with delayed entry: the steps, with the effects behind its events drawn given survival to then."""
    steps = list(steps)
    for k in (k for k, step in enumerate(steps) if isinstance(step, RandomEffects)):
        later = [part for step in steps[k + 1 :] for part in step.parts() if isinstance(part, Events)]
        if later and later[0] is not steps[k + 1]:
            raise ValueError(
                "With delayed entry, effects are drawn given no event by then. So one RandomEffects must come right "
                "before Events, and any ParameterUncertainty must hold both."
            )
        if later:
            steps[k] = SurvivorEffects(OverEffects(later[0].hazard, steps[k]))
    return steps
