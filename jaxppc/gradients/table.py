"""A labelled table of the derivatives of simulated summaries."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
import pandas as pd

from jaxppc.checks.experiment import Experiment, require_summaries
from jaxppc.checks.general import as_seen_by
from jaxppc.checks.source import ModelSource
from jaxppc.comparison.result import cell_labels
from jaxppc.core.draws import key_words, replicate_key
from jaxppc.core.parameters import Parameters
from jaxppc.gradients.routes import Method, Routes, require_finite
from jaxppc.gradients.simulated import Simulation
from jaxppc.simulation.chain import chain
from jaxppc.simulation.missing import MissingRule


def gradient(
    model: Any,
    data: Any,
    summaries: Mapping[str, Any],
    replicates: int = 1999,
    key: Any = 0,
    *,
    free: Any = None,
    method: Method = "auto",
    step: float = 0.05,
    missing: MissingRule = "observed",
) -> pd.DataFrame:
    """The derivative of each summary's expected value in each parameter, with its Monte Carlo error and its method.

    It has a row for each cell and parameter.

    Args:
        free: the names of the parameters. By default, all.
        method: "pathwise" differentiates along the draws, and raises if a summary jumps. "score" weights a summary by
            the gradient of the events' log-likelihood. Both are unbiased. "differences" are central, with common
            random numbers. "auto" takes the first of these that applies.
        step: for differences, the change in each parameter as a share of its value; for a value of 0, the change.
    """
    require_summaries(summaries)
    trial, parameters = as_seen_by(model, data, missing), Parameters.of(chain(model), free)
    simulation = Simulation(ModelSource(parameters.model, trial, dict(summaries), key_words(key)), replicates)
    mean, derivatives = Routes(simulation, parameters, method, step).at(parameters)
    cells = _cells(simulation)
    texts = [", ".join(map(str, row.dropna())) for _, row in cells.iterrows()]
    require_finite(np.where(np.isnan(mean)[:, None], 0, derivatives.values), texts, parameters.names)
    columns = dict(zip(("derivative", "se", "method"), (part.ravel() for part in derivatives), strict=True))
    return cells.assign(mean=mean).merge(pd.Series(parameters.names, name="parameter"), how="cross").assign(**columns)


def _cells(simulation: Simulation) -> pd.DataFrame:
    """The labels of each cell. The outcome need not be in the data, so they come from one replicate."""
    model, trial, summaries, key = simulation.source
    experiment = Experiment.of(model.prepare(trial), trial, summaries, is_check=False)
    shapes = eqx.filter_eval_shape(lambda: experiment.model.run(replicate_key(key, 0), trial, 0, set())[0])
    blank = trial.with_columns({name: np.ones(x.shape, x.dtype) for name, x in shapes.items()})
    values = eqx.filter_eval_shape(lambda: simulation.replicate(model, summaries, 0)[0])
    frames = [
        pd.DataFrame({"summary": [name] * value.size} | cell_labels(summary.axes(blank), value.shape))
        for name, summary, value in zip(summaries, experiment.summaries, values, strict=True)
    ]
    return pd.concat(frames, ignore_index=True)
