"""Replicate and check any model with any summaries."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxtyping import Array

from jaxppc.checks.experiment import Experiment
from jaxppc.checks.result import CheckResult
from jaxppc.checks.settings import Settings
from jaxppc.comparison.compare import compare_all, require_settings
from jaxppc.comparison.joint import JointRule
from jaxppc.core.arrays import to_jax
from jaxppc.core.draws import key_words
from jaxppc.core.outcome import with_outcome
from jaxppc.core.trial import as_trial
from jaxppc.core.validation import count
from jaxppc.engine.driver import run
from jaxppc.simulation.events import Events


def simulate(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int = 1999,
    key: Any = 0,
    *,
    chunk_size: int | None = None,
) -> dict[str, Array]:
    """Each summary of each replicated trial, as floats shaped `[replicate, ...]`.

    Replicate i depends on `key` and i alone. `chunk_size` is how many replicates are computed together; it affects
    speed and memory only. A failed replicate raises, or under `jit`, `vmap` or `grad` has NaN summaries.
    """
    experiment = Experiment.of(model, as_trial(data), summaries, is_check=False)
    results = run(experiment, key_words(key), range(count(replicates, "replicates")), chunk_size)
    return dict(zip(summaries, to_jax(results), strict=True))


def check(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int = 1999,
    key: Any = 0,
    *,
    level: float = 0.95,
    joint: JointRule = "rank",
    chunk_size: int | None = None,
) -> CheckResult:
    """Compare each summary of the observed trial with the same summary of replicated trials.

    Args:
        model: a step, or a `chain` of steps. It must simulate censoring too, if the observed trial has any.
        data: the observed trial, with one row per subject.
        summaries: a dict from names to summaries. `result[name]` is that summary's `Comparison`.
        replicates, key, chunk_size: as in `simulate`.
        level, joint: as in `compare`.
    """
    require_settings(replicates, level, joint)
    trial = as_trial(data)
    experiment = Experiment.of(model, trial, summaries, is_check=True)
    simulates_events = any(isinstance(step, Events) for step in experiment.model.steps)
    if any(summary.reads_outcome for summary in experiment.summaries) or (
        simulates_events and "time" in trial and "event" in trial
    ):
        experiment = dataclasses.replace(experiment, trial=with_outcome(trial))
    comparisons, joint_tail = compare_all(experiment.replicate(key, replicates, chunk_size), level, joint)
    return CheckResult(comparisons, float(joint_tail), Settings.of(experiment, key, replicates, level, joint))
