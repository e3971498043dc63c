"""Trials drawn from a weighted virtual population."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, as_floats
from jaxppc.core.conversion import as_trial
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_rows
from jaxppc.core.protocols import Columns, Step
from jaxppc.core.search import search
from jaxppc.core.strata import stratify
from jaxppc.core.trial import Trial
from jaxppc.core.validation import require_rows


class VirtualPopulation(Step):
    """Give each subject the columns `[subject, ...]` of a virtual patient, drawn with replacement.

    Args:
        patients: a data frame or a dict of arrays, with a row for each patient: parameters for a later step, or
            outcomes that are already simulated.
        weights: the name of the column of prevalence weights, or the weights. They need not sum to one.
        by: a column that both tables have, such as the arm. Each subject then draws among the patients who match.
    """

    patients: Trial
    weights: AnyArray
    by: str | None = eqx.field(static=True)

    role = "population"
    fixed_fields = ("patients", "weights")

    def __init__(self, patients: Any, weights: Any = None, by: str | None = None):
        table = as_trial(patients)
        weight_column = weights if isinstance(weights, str) else None
        weights = table.finite_numbers(weights) if isinstance(weights, str) else weights
        self.weights = np.ones(table.n_subjects) if weights is None else as_floats(weights, "weights")
        if self.weights.shape != (table.n_subjects,):
            raise ValueError(f"weights must hold one number for each of the {table.n_subjects} patients.")
        valid = (self.weights >= 0) & (self.weights < np.inf)
        require_rows(valid, self.weights, "weights", "has a negative, missing or infinite value", "Correct it.")
        columns = {name: table[name] for name in table if name != weight_column}
        for name in columns.keys() - {by}:
            if name in table.levels:
                raise ValueError(f"Column {name!r} of the patients holds text. Drop it, or make it numbers.")
            finite = abs(table.numbers(name)) < np.inf
            require_rows(finite, table[name], f"Column {name!r}", "has a non-finite value", "Remove that patient.")
        self.patients, self.by = Trial(columns, table.levels), by

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        return self.prepare(trial)(key, trial)

    def prepare(self, observed: Trial) -> Step:
        pools, strata = stratify(self.patients, self.by), stratify(observed, self.by)
        groups, limits = Groups.of(pools), np.empty(len(self.weights), np.uint32)
        totals = np.bincount(pools.codes, self.weights)
        for label in strata.labels:
            if label not in pools.labels or totals[pools.labels.index(label)] == 0:
                raise ValueError(f"The virtual population has no patient with a positive weight for '{label}'.")
        # Integer limits resolve a weight of 1e-9, where a float32 running sum would lose the small ones.
        last = groups.starts + groups.sizes - 1
        for pool, slots in enumerate(groups.slices()):
            cumulative = np.cumsum(self.weights[groups.subjects[slots]])
            limits[slots] = np.round(cumulative / (cumulative[-1] or 1) * (2**32 - 1))
            last[pool] = slots.start + cumulative.argmax()
        pool_of = np.array([pools.labels.index(label) for label in strata.labels])[strata.codes]
        columns = {name: self.patients[name][groups.subjects] for name in self.patients if name != self.by}
        return Sampling(columns, limits, groups.starts[pool_of], last[pool_of], self.weights, groups.depth, self.by)


class Sampling(Step):
    """`VirtualPopulation`, once it has seen the trial."""

    columns: Columns
    limits: AnyArray  # [patient], the running share of the weight in each pool, of 2**32
    first: AnyArray  # [subject], the ends of the pool to draw from
    last: AnyArray
    weights: AnyArray
    depth: int = eqx.field(static=True)
    by: str | None = eqx.field(static=True)

    role = "population"

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        draws = jax.random.bits(key, (trial.n_subjects,), jnp.uint32)
        rows = self.first + search(self.limits, self.first, self.last - self.first, self.depth, draws, inclusive=True)
        return {name: take_rows(column, rows) for name, column in self.columns.items()}

    def describe(self) -> str:
        effective = self.weights.sum() ** 2 / np.sum(self.weights**2)
        matched = "" if self.by is None else f", matched on {self.by}"
        return f"{', '.join(self.columns)} from {len(self.weights):,} patients (effectively {effective:,.0f}){matched}"
