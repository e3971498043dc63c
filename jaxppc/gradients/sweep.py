"""The misfit on a grid of parameter values."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxppc.checks.result import CheckResult
from jaxppc.core.arrays import as_floats
from jaxppc.gradients.misfit import REPLICATES, misfit

MAX_POINTS = 10**6
_BATCH_VALUES = 2**17


def sweep(
    result: CheckResult, values: Mapping[str, Any], summaries: Any = None, *, replicates: int = REPLICATES
) -> pd.DataFrame:
    """The loss and each discrepancy at every combination of `values`, a dict from parameter names to lists.

    It has a row for each. All points use the same random numbers.
    `summaries` and `replicates` are as in `misfit`.
    """
    loss = misfit(result, summaries, replicates=replicates)
    if not isinstance(values, Mapping) or not values:
        raise ValueError("values must be a dict from parameter names to lists, such as {'scale': [10, 20, 40]}.")
    axes = {}
    for name, points in values.items():
        if len(found := loss.parameters([name]).names) > 1:
            raise ValueError(f"values names {name!r}, which holds several parameters: {list(found[:30])}. Name one.")
        axes[found[0]] = as_floats(points, f"values[{name!r}]").reshape(-1)
    if not 0 < (size := math.prod(map(len, axes.values()))) <= MAX_POINTS:
        raise ValueError(f"values gives {size:,} combinations. It must give from 1 to {MAX_POINTS:,}.")
    grid = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    with loss.precisely():
        parameters = loss.parameters(list(axes))
        # Whole batches only: a remainder would be compiled a second time.
        batch = min(size, max(_BATCH_VALUES // loss.size, 1))
        points = np.resize(grid[list(parameters.names)].to_numpy(), (-(-size // batch), batch, len(axes)))
        run = loss.compiled(jax.vmap(loss.predictor(parameters)))
        expected = np.concatenate([run(x) for x in points], dtype=float)[:size]
    for row in np.flatnonzero(~np.isfinite(expected).all(axis=1))[:1]:
        raise ValueError(f"The loss is not finite at {grid.iloc[row].to_dict()}. Keep to values that the model allows.")
    losses = pd.Series(loss.loss_of(expected), name="loss")
    return pd.concat([grid, losses, pd.DataFrame(loss.observed - expected, columns=loss.cells)], axis=1)
