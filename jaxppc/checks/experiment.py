"""A model, a trial and summaries, joined into the work of one replicate."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxppc.comparison.compare import Replicated
from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.draws import key_words
from jaxppc.core.protocols import Summary, Unfinished
from jaxppc.core.trial import Trial
from jaxppc.engine.driver import run
from jaxppc.engine.program import OBSERVED, Job
from jaxppc.simulation.chain import Chain, chain
from jaxppc.summaries.grouping import as_summary


class Experiment(Job):
    """Simulate one trial and summarise it. If `is_check`, the observed trial can take the replicate's place."""

    model: Chain
    trial: Trial
    summaries: tuple[Summary, ...]
    names: tuple[str, ...] = eqx.field(static=True)
    is_check: bool = eqx.field(static=True)

    @staticmethod
    def of(model: Any, trial: Trial, summaries: Mapping[str, Any], *, is_check: bool) -> "Experiment":
        if not isinstance(summaries, Mapping) or not summaries:
            raise ValueError("summaries must be a dict from names to summaries, such as {'km': KaplanMeier(times)}.")
        prepared = tuple(as_summary(summary).prepare(trial) for summary in summaries.values())
        return Experiment(chain(model).prepare(trial), trial, prepared, tuple(summaries), is_check)

    @property
    def size(self) -> int:
        return max(column.size for column in self.trial.values())

    def __call__(self, key: PRNGKeyArray, is_observed: AnyArray, on_cpu: bool) -> tuple[list[Any], dict[str, Array]]:
        columns, failures = self.model.run(key, self.trial)
        if self.is_check:
            columns = {name: self._or_observed(name, column, is_observed) for name, column in columns.items()}
        replicate = self.trial.with_columns(columns)
        values = []
        for name, summary in zip(self.names, self.summaries, strict=True):
            reads: set[str] = set()
            value = (summary.begin if on_cpu else summary)(replicate.recording(reads))
            values.append(value if isinstance(value, Unfinished) else jnp.asarray(value, dtype=float))
            self._require_simulated(name, summary, reads, set(columns))
        return values, failures

    def finish(self, position: int, columns: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.summaries[position].finish(columns)

    def replicate(self, key: Any, replicates: int, chunk_size: int | None) -> dict[str, Replicated]:
        """Each summary of the observed trial and of the replicates."""
        words = key_words(key)
        if is_traced(self, words, jnp.zeros(())):
            raise ValueError("A check cannot run under jit, vmap or grad. Use simulate and compare there.")
        with jax.enable_x64(True):
            observed = [np.asarray(summary(self.trial), dtype=float) for summary in self.summaries]
        results = run(self, words, range(OBSERVED, replicates), chunk_size)
        return {
            name: Replicated(value, np.asarray(result[0]), result[1:], summary.axes())
            for name, summary, value, result in zip(self.names, self.summaries, observed, results, strict=True)
        }

    def _or_observed(self, name: str, column: Array, is_observed: AnyArray) -> Array:
        if name not in self.trial:
            return column
        if self.trial[name].shape != column.shape:
            raise ValueError(
                f"The model writes column {name!r} with shape {column.shape}, but the observed one has shape "
                f"{self.trial[name].shape}. Replicates must have the observed trial's design."
            )
        return jnp.where(is_observed, self.trial[name], column)

    def _require_simulated(self, name: str, summary: Summary, reads: set[str], written: set[str]) -> None:
        for column in written.intersection(summary.fixed_columns):
            raise ValueError(
                f"Summary {name!r} is stratified by {column!r}, which the model simulates. "
                "Strata must be fixed by the design."
            )
        unwritten = {"time", "event"} - written if summary.reads_outcome else set() if reads & written else reads
        if unwritten or (self.is_check and not reads):
            raise ValueError(
                f"Summary {name!r} reads {sorted(unwritten) or 'no column'}, but the model writes only "
                f"{sorted(written)}, so the observed trial would be compared with itself. "
                "Add a step that simulates that outcome, or rename the columns to match."
            )
