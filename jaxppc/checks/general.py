"""Replicate and check any model with any summaries."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxtyping import Array

from jaxppc.checks.experiment import Experiment
from jaxppc.checks.mismatches import design_cautions
from jaxppc.checks.result import CheckResult
from jaxppc.checks.settings import Settings
from jaxppc.checks.source import ModelSource
from jaxppc.comparison.compare import compare_all, require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.core.arrays import to_jax
from jaxppc.core.conversion import as_trial
from jaxppc.core.draws import key_words
from jaxppc.core.outcome import with_outcome
from jaxppc.core.validation import count
from jaxppc.simulation.chain import Chain, chain
from jaxppc.simulation.missing import MissingRule, under_rule
from jaxppc.simulation.ready_made import ReadyMade

REPLICATES = 1999


def simulate(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int | None = None,
    key: Any = 0,
    *,
    missing: MissingRule = "observed",
    chunk_size: int | None = None,
) -> dict[str, Array]:
    """Each summary of each replicated trial, as floats shaped `[replicate, ...]`. The arguments are those of `check`.

    A failed replicate raises, or under `jit`, `vmap` or `grad` has NaN summaries.
    """
    trial = under_rule(as_trial(data), missing)
    experiment = Experiment.of(chain(model).prepare(trial), trial, summaries, is_check=False)
    results = experiment.run(key_words(key), range(_how_many(replicates, experiment.model)), chunk_size)
    return dict(zip(summaries, to_jax(results), strict=True))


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
        chunk_size: how many replicates are computed together. It affects speed and memory only.
    """
    trial = under_rule(as_trial(data), missing)
    experiment = Experiment.of(chain(model).prepare(trial), trial, summaries, is_check=True)
    replicates = _how_many(replicates, experiment.model)
    require_settings(replicates, level, joint)
    if experiment.has_events:
        experiment = dataclasses.replace(experiment, trial=with_outcome(trial))
    comparisons, joint_tail = compare_all(experiment.replicate(key, replicates, chunk_size), level, joint)
    settings = Settings.of(experiment, key, replicates, level, joint)
    source = ModelSource(chain(model), experiment.trial, dict(summaries), key_words(key))
    return CheckResult(comparisons, float(joint_tail), settings, design_cautions(experiment), source)


def _how_many(replicates: int | None, model: Chain) -> int:
    available = min((step.replicates for step in model.steps if isinstance(step, ReadyMade)), default=None)
    if replicates is None:
        return REPLICATES if available is None else count(available, "The number of ready-made replicates")
    if available is not None and count(replicates, "replicates") > available:
        raise ValueError(
            f"replicates is {replicates}, but only {available} are ready-made. Leave it out to use them all."
        )
    return count(replicates, "replicates")
