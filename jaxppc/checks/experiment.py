"""A model, a trial and summaries, joined into the work of one replicate."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.comparison.compare import Replicated
from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.outcome import CAUSE, ONSETS, has_onsets
from jaxppc.core.protocols import DROPPED_OUT, Columns, Failures, Summary, Unfinished, has_failed
from jaxppc.core.refinement import TOO_COARSE, TOO_MANY, refined, refined_by
from jaxppc.core.trial import WHOLE_TRIAL, Trial
from jaxppc.engine.failure import ReplicateError
from jaxppc.engine.program import OBSERVED, Job
from jaxppc.simulation.censoring_law import EstimatedCensoring
from jaxppc.simulation.chain import Chain
from jaxppc.simulation.events import Events
from jaxppc.simulation.missing import analysed, with_missing
from jaxppc.summaries.grouping import FunctionSummary, as_summary


class Experiment(Job):
    """Simulate one trial and summarise it. If `is_check`, the observed trial can take the replicate's place."""

    model: Chain
    trial: Trial
    summaries: tuple[Summary, ...]
    names: tuple[str, ...] = eqx.field(static=True)
    incomplete: tuple[str, ...] = eqx.field(static=True)  # The observed columns that may have missing values.
    is_check: bool = eqx.field(static=True)

    @staticmethod
    def of(model: Chain, trial: Trial, summaries: Mapping[str, Any], *, is_check: bool) -> "Experiment":
        """Join a prepared model to a trial, and prepare the summaries."""
        require_summaries(summaries)
        prepared = tuple(as_summary(summary).prepare(trial) for summary in summaries.values())
        modelled = [{*step.covariates} for step in model.steps if isinstance(step, EstimatedCensoring)]
        for ipcw in filter(None, (getattr(summary.statistic, "ipcw", ()) for summary in prepared)):
            if is_check and {*ipcw} not in modelled:
                raise ValueError(
                    "The weights come from a Cox model of the observed censoring, so replicates must be censored by "
                    f"it too. Use ObservedCensoring(covariates={list(ipcw)}), or leave out ipcw."
                )
        incomplete = tuple(name for name in trial if _may_be_missing(trial, name))
        return Experiment(model, trial, prepared, tuple(summaries), incomplete, is_check)

    @property
    def size(self) -> int:
        return self.trial.n_subjects * max(len(self.trial.design.visits), 1)

    @property
    def has_events(self) -> bool:
        """Whether the columns "time" and "event" are a right-censored outcome."""
        simulates_events = any(isinstance(step, Events) for step in self.model.parts())
        reads_outcome = any(summary.statistic.reads_outcome for summary in self.summaries)
        return reads_outcome or (simulates_events and "time" in self.trial and "event" in self.trial)

    def __call__(self, key: PRNGKeyArray, index: AnyArray, on_cpu: bool) -> tuple[list[Any], Failures]:
        columns, failures = self.model.run(key, self.trial, jnp.maximum(index, 0), set())
        if not is_traced(key) and has_failed(failures):
            return [], failures
        trial = self.trial
        if ONSETS in columns and has_onsets(trial):
            onsets = _equally_wide(columns[ONSETS], trial[ONSETS])
            columns, trial = columns | {ONSETS: onsets[0]}, trial.with_columns({ONSETS: onsets[1]})
        self._require_observed_design(columns)
        columns = with_missing(key, columns, self.trial, self.incomplete)
        if self.is_check:
            columns |= {x: jnp.where(index == OBSERVED, trial[x], columns[x]) for x in columns if x in trial}
        replicate = analysed(self.trial.with_columns(columns))
        values = []
        for name, summary in zip(self.names, self.summaries, strict=True):
            failures |= summary.statistic.failures(replicate)
            if is_traced(key):
                reads: set[str] = set()
                value = (summary.begin if on_cpu else summary)(replicate.recording(reads))
                values.append(value if isinstance(value, Unfinished) else jnp.asarray(value, dtype=float))
                self._require_simulated(name, summary, reads, set(columns))
        return values, failures

    def finish(self, position: int, columns: tuple[np.ndarray, ...]) -> np.ndarray:
        return self.summaries[position].finish(columns)

    def name_subject(self, row: int) -> str:
        return self.trial.name_subject(row)

    def refined_by(self, steps: int) -> "Experiment":
        return dataclasses.replace(self, model=refined_by(self.model, steps))

    def finer(self, error: ReplicateError) -> "Experiment":
        """The experiment with which to start again, if more accuracy or room may help. Otherwise it raises."""
        may_help = any(TOO_COARSE in reason or TOO_MANY in reason for reason in error.reasons)
        model = refined(self.model) if may_help else None
        if model is None:
            raise error
        return dataclasses.replace(self, model=model)

    def observe(self) -> dict[str, Replicated]:
        """Each summary of the observed trial, so far without replicates."""
        trial = analysed(self.trial)
        return {name: _observe(name, summary, trial) for name, summary in zip(self.names, self.summaries, strict=True)}

    def _require_observed_design(self, columns: Columns) -> None:
        for name, column in columns.items():
            if name not in self.trial or name == DROPPED_OUT or (name == ONSETS and has_onsets(self.trial)):
                continue
            shape = self.trial[name].shape
            if shape != column.shape and (self.is_check or name in self.incomplete):
                is_from_long = len(shape) != column.ndim and self.trial.design.id is not None
                layout = "repeated" if len(shape) < column.ndim else "constant"
                raise ValueError(
                    f"The model writes column {name!r} with shape {column.shape}, but the observed one has shape "
                    f"{shape}. Replicates must have the observed trial's subjects and visits."
                    + f" If that is its true shape, pass {layout}={name!r} to as_trial."
                    * is_from_long
                )
            if name in self.trial.levels and not self.trial.levels[name].ordered:
                raise ValueError(
                    f"The model writes numbers to column {name!r}, whose labels have no stated order. Make it an "
                    "ordered categorical, with its labels in the order of the model's codes 0, 1, ..., or use numbers."
                )

    def _require_simulated(self, name: str, summary: Summary, reads: set[str], written: set[str]) -> None:
        for column in written.intersection(summary.fixed_columns):
            raise ValueError(
                f"Summary {name!r} is stratified by {column!r}, which the model simulates. "
                "Strata must be fixed by the design."
            )
        outcome = {"time", "event"} | reads & {CAUSE, ONSETS}
        reads = set(self.trial) | written if WHOLE_TRIAL in reads else reads
        is_outcome = summary.statistic.reads_outcome
        unwritten = outcome - written if is_outcome else set() if reads & written else reads
        if unwritten or (self.is_check and not reads):
            raise ValueError(
                f"Summary {name!r} reads {sorted(unwritten) or 'no column'}, but the model simulates only "
                f"{sorted(written)}, so the observed trial would be compared with itself. "
                "Add a step that simulates that outcome, or rename the columns to match."
            )


def require_summaries(summaries: Any) -> None:
    if not isinstance(summaries, Mapping) or not summaries:
        raise ValueError("summaries must be a dict from names to summaries, such as {'km': KaplanMeier(times)}.")


def _equally_wide(*onsets: AnyArray) -> list[AnyArray]:
    width = max(x.shape[1] for x in onsets)
    return [jnp.pad(x, ((0, 0), (0, width - x.shape[1])), constant_values=np.inf) for x in onsets]


def _may_be_missing(trial: Trial, name: str) -> bool:
    if is_traced(trial[name]):
        return name in trial.levels or jnp.issubdtype(trial[name].dtype, jnp.floating)
    return bool(trial.is_missing(name).any())


def _observe(name: str, summary: Summary, trial: Trial) -> Replicated:
    value = np.asarray(summary(trial), dtype=float)
    if isinstance(summary.statistic, FunctionSummary) and np.isnan(value).all():
        raise ValueError(
            f"Summary {name!r} is NaN for the observed trial. Missing values are NaN, so use functions that skip them, "
            "such as jnp.nanmean."
        )
    return Replicated(value, value, np.zeros((0, *value.shape)), summary.axes(trial), summary.sizes(trial))
