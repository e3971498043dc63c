"""Replicates that another program has simulated."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxppc.core.arrays import AnyArray, is_traced
from jaxppc.core.protocols import DROPPED_OUT, Columns, Failures, Step
from jaxppc.core.trial import Trial
from jaxppc.simulation.simulator import invalid_values


class ReadyMade(Step):
    """Replicate i is row i of each array that is named like a column of the observed trial."""

    arrays: Columns
    unused: tuple[str, ...] = eqx.field(static=True, default=())

    fixed_fields = ("arrays",)

    @property
    def replicates(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __call__(self, key: PRNGKeyArray, trial: Trial) -> Columns:
        raise ValueError("Ready-made replicates are not drawn with a key. Pass them to check or simulate.")

    def run(self, key: PRNGKeyArray, trial: Trial, index: AnyArray, simulated: set[str]) -> tuple[Columns, Failures]:
        columns = {name: jnp.asarray(array)[index] for name, array in self.arrays.items()}
        # A value that will be missing anyway may be NaN already.
        known = {
            name: jnp.where(self._unused(name, columns, trial), 0, column)
            for name, column in columns.items()
            if name != DROPPED_OUT
        }
        return columns, invalid_values(known, trial, "the ready-made replicate")

    def prepare(self, observed: Trial) -> "ReadyMade":
        names = [name for name in self.arrays if name in observed or name == DROPPED_OUT]
        unused = tuple(name for name in self.arrays if name not in names)
        if not names or {str(name).lower() for name in unused} & {
            name.lower() for name in observed if name not in names
        }:
            raise ValueError(
                f"The replicates hold {list(self.arrays)}, but the observed trial has the columns {list(observed)}. "
                "Name each simulated outcome like its observed column."
            )
        arrays = {name: _like_observed(name, self.arrays[name], observed) for name in names}
        if len(set(counts := [len(array) for array in arrays.values()])) > 1:
            raise ValueError(f"The columns {names} must have the same number of replicates, but have {counts}.")
        return ReadyMade(arrays, unused)

    def describe(self) -> str:
        unused = f"; not used: {', '.join(map(str, self.unused))}" if self.unused else ""
        return f"{', '.join(self.arrays)} from {self.replicates:,} ready-made replicates{unused}"

    @staticmethod
    def _unused(name: str, columns: Columns, observed: Trial) -> AnyArray:
        if DROPPED_OUT in columns and columns[DROPPED_OUT].shape == columns[name].shape:
            return (columns[DROPPED_OUT] != 0) | observed.is_missing(name).all(axis=0)
        return observed.is_missing(name)


def _like_observed(name: str, array: AnyArray, observed: Trial) -> AnyArray:
    array = array if is_traced(array) else np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"The replicates of {name!r} must be numbers. Give a category as its position among the labels."
        )
    if name == DROPPED_OUT:
        return array
    shape, rows = observed[name].shape, observed.source_rows
    if rows is not None and len(shape) == 2 and array.shape[1:] == (np.sum(rows >= 0) + observed.design.dropped_rows,):
        return array[:, rows] * np.where(rows < 0, np.nan, 1).astype(np.float32)
    if array.shape[1:] != shape:
        design = f"{shape[0]} subjects" + (f" and {shape[1]} visits" if len(shape) > 1 else "")
        raise ValueError(
            f"The replicates of {name!r} have shape {array.shape}, but the observed trial has {design}. They must be "
            f"shaped [replicate, {', '.join(map(str, shape))}]: a trial of another size varies by another amount."
        )
    return array
