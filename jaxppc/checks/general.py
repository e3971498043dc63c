"""Replicate and check any model with any summaries."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxppc.checks.checkpoint import joined
from jaxppc.checks.experiment import Experiment
from jaxppc.checks.mismatches import design_cautions
from jaxppc.checks.result import CheckResult
from jaxppc.checks.running import Execution, how_many, run_check
from jaxppc.checks.settings import Settings
from jaxppc.checks.source import ModelSource
from jaxppc.comparison.compare import require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.core.arrays import is_traced, to_jax
from jaxppc.core.causes import with_causes
from jaxppc.core.conversion import as_trial
from jaxppc.core.draws import key_words
from jaxppc.core.outcome import CAUSE, with_outcome
from jaxppc.core.trial import Trial
from jaxppc.core.validation import count
from jaxppc.engine.driver import Runner
from jaxppc.engine.failure import ReplicateError
from jaxppc.engine.hosts import Hosts
from jaxppc.engine.progress import progress_bar
from jaxppc.engine.traced import run_traced
from jaxppc.hazards.targets import causes_of
from jaxppc.simulation.chain import Chain, chain
from jaxppc.simulation.events import Events
from jaxppc.simulation.missing import MissingRule, under_rule
from jaxppc.simulation.ready_made import ReadyMade
from jaxppc.simulation.repeated import RepeatedEvents


def simulate(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int | None = None,
    key: Any = 0,
    *,
    missing: MissingRule = "observed",
    devices: Any = None,
    chunk_size: int | None = None,
) -> dict[str, Array]:
    """Each summary of each replicated trial, as floats shaped `[replicate, ...]`. The arguments are those of `check`.

    A failed replicate raises, or under `jit`, `vmap` or `grad` has NaN summaries.

    >>> import jaxppc as ppc
    >>> simulate(ppc.Events(ppc.Exponential(0.1)), {"id": range(9)}, {"km": ppc.KaplanMeier([5, 10])}, 20)["km"].shape
    (20, 2)
    """
    trial = as_seen_by(model, data, missing)
    experiment = Experiment.of(chain(model).prepare(trial), trial, summaries, is_check=False)
    words, indices = key_words(key), range(_how_many(replicates, None, experiment.model))
    if is_traced(experiment, words, jnp.zeros(())):  # Inside a caller's jit, even a constant is traced.
        return dict(zip(summaries, run_traced(experiment, words, indices, chunk_size), strict=True))
    return dict(zip(summaries, to_jax(_collect(experiment, words, indices, chunk_size, devices)), strict=True))


def _collect(
    experiment: Experiment, words: Any, indices: range, chunk_size: int | None, devices: Any
) -> list[np.ndarray]:
    hosts = Hosts(devices is None)
    runner = hosts.together(lambda: Runner(experiment, words, len(indices), chunk_size, devices))
    hosts.together(lambda: runner.require_storable(len(indices), 2, "check, whose memory does not grow with them"))
    hosts.require_agreement(lambda: f"{runner.fingerprint} {len(indices)}")
    try:
        with progress_bar(len(indices) // hosts.count) as advance:
            parts, _ = hosts.share(indices, lambda own: runner.collect(own, advance))
        return [np.moveaxis(values, -1, 0) for values in joined(parts)]
    except ReplicateError as error:
        finer = experiment.finer(error)
    return _collect(finer, words, indices, chunk_size, devices)


def check(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int | None = None,
    key: Any = 0,
    *,
    missing: MissingRule = "observed",
    level: float = 0.95,
    joint: JointRule = "rank",
    precision: float | None = None,
    checkpoint: Any = None,
    devices: Any = None,
    chunk_size: int | None = None,
) -> CheckResult:
    """Compare each summary of the observed trial with the same summary of replicated trials.

    Args:
        model: a step or a `chain` of steps, or a dict of ready-made replicates `{column: [replicate, subject, ...]}`.
            A model of event times must simulate censoring too, if the observed trial has any.
        data: the observed trial, with one row per subject. Pass long-format data through `as_trial` first.
        summaries: a dict from names to summaries. `result[name]` is that summary's `Comparison`.
        replicates: by default 1,999, or all that are ready-made.
        key: an integer or a JAX key. Replicate i depends on it and i alone.
        missing: how both sides treat missing outcomes: "observed" cases, "non-responder" imputation, or "locf", the
            last observation carried forward. Replicates miss what the trial does, unless they simulate dropout.
        level, joint: as in `compare`.
        precision: stop once every tail has at most this Monte Carlo error. `replicates` is then the most to use.
        checkpoint: a file in which the run keeps its state, and from which the same call resumes it.
        devices: the local devices to use. By default all, on every host of `jax.distributed`.
        chunk_size: how many replicates are computed together. It affects speed and memory only.

    >>> import jaxppc as ppc
    >>> model = ppc.RandomEffects({"y": 1.0})
    >>> print(check(model, {"y": [2.5, 1.5, 2.0, 3.0]}, {"mean": ppc.Mean("y")})["mean"].outside)
    True
    """
    trial = as_seen_by(model, data, missing)
    experiment = Experiment.of(chain(model).prepare(trial), trial, summaries, is_check=True)
    execution = Execution(
        key, _how_many(replicates, precision, experiment.model), precision, checkpoint, devices, chunk_size
    )
    require_settings(execution.replicates, level, joint)
    if experiment.has_events:
        experiment = dataclasses.replace(experiment, trial=with_outcome(trial))
    outcome = run_check(experiment, execution, level, joint)
    return CheckResult(
        outcome.comparisons,
        outcome.joint_tail,
        Settings.of(experiment, execution, outcome),
        design_cautions(experiment) + outcome.cautions,
        ModelSource(chain(model), experiment.trial, dict(summaries), key_words(key)),
    )


def as_seen_by(model: Any, data: Any, missing: MissingRule) -> Trial:
    """The trial under its rule for missing values, and with the kind of events that the model has."""
    trial = under_rule(as_trial(data), missing)
    for step in chain(model).steps if is_traced(model) else chain(model).parts():
        if isinstance(step, Events) and (causes := causes_of(step.hazard)):
            trial = with_causes(trial, CAUSE, causes)
        elif isinstance(step, RepeatedEvents):
            trial = trial.with_design(events="repeated")
    return trial


def _how_many(replicates: int | None, precision: float | None, model: Chain) -> int:
    available = min((step.replicates for step in model.steps if isinstance(step, ReadyMade)), default=None)
    if available is None:
        return how_many(replicates, precision)
    if replicates is not None and how_many(replicates) > available:
        raise ValueError(
            f"replicates is {replicates}, but only {available} are ready-made. Leave it out to use them all."
        )
    return how_many(replicates or count(available, "The number of ready-made replicates"), precision)
