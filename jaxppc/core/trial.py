"""The one form that observed and simulated trials share."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, namespace
from jaxppc.core.validation import require_rows


class MissingColumnError(ValueError, KeyError):
    """A ValueError like all bad input, and a KeyError so that a Trial behaves as a mapping."""

    __str__ = ValueError.__str__


@dataclass(frozen=True)
class Levels:
    """The labels behind the codes of a column. Code -1 is a missing label."""

    labels: tuple[Any, ...]
    ordered: bool


@jax.tree_util.register_pytree_node_class
class Trial(Mapping[str, AnyArray]):
    """Columns of arrays, subjects first. Build one with `as_trial`.

    A column of text, categories or very large integers holds codes, and `levels[name]` holds their labels.
    """

    def __init__(self, columns: Mapping[str, AnyArray], levels: Mapping[str, Levels]):
        self._columns = dict(columns)
        self.levels = dict(levels)
        self._reads: set[str] | None = None

    def __getitem__(self, name: str) -> AnyArray:
        if name not in self._columns:
            raise MissingColumnError(f"There is no column {name!r}. The columns are: {', '.join(self) or 'none'}.")
        if self._reads is not None:
            self._reads.add(name)
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Trial({self.n_subjects} subjects; columns: {', '.join(self)})"

    @property
    def n_subjects(self) -> int:
        return len(next(iter(self._columns.values())))

    @property
    def is_traced(self) -> bool:
        return is_traced(self._columns)

    def code(self, name: str, label: Any) -> int:
        """The code of a label, as in `trial["arm"] == trial.code("arm", "placebo")`."""
        labels = self.levels[name].labels if name in self.levels else ()
        if label not in labels:
            raise ValueError(f"Column {name!r} has no label {label!r}. Its labels are {list(labels[:20])}.")
        return labels.index(label)

    def numbers(self, name: str) -> AnyArray:
        """A column that must hold numbers, never the codes of labels."""
        if name in self.levels:
            examples = ", ".join(repr(label) for label in self.levels[name].labels[:3])
            raise ValueError(
                f"Column {name!r} holds labels ({examples}) where numbers are needed. "
                "Convert it to float, or make a 0/1 column for each category."
            )
        return self[name]

    def finite_numbers(self, name: str) -> AnyArray:
        """One finite number per subject, as floats."""
        column = self.numbers(name)
        if column.ndim != 1:
            raise ValueError(f"Column {name!r} must hold one value per subject, but has shape {column.shape}.")
        column = as_floats(column, name)
        remedy = "Fill it in, or remove the subject."
        require_rows(abs(column) < np.inf, column, f"Column {name!r}", "has a missing or infinite value", remedy)
        return column

    def with_columns(self, columns: Mapping[str, AnyArray]) -> "Trial":
        """A copy in which these numeric columns are added or replaced."""
        levels = {name: levels for name, levels in self.levels.items() if name not in columns}
        return Trial({**self._columns, **columns}, levels)

    def take(self, rows: AnyArray) -> "Trial":
        """The subjects in these rows."""
        taken = copy.copy(self)
        taken._columns = {name: namespace(c, rows).asarray(c)[rows] for name, c in self._columns.items()}
        return taken

    def map_subjects(self, function: Callable[..., Any], *arrays: AnyArray) -> Any:
        """`function(subject, *rows)` for every subject, vectorised. `subject` maps column names to values."""

        def one_subject(values: dict[str, AnyArray], *rows: AnyArray) -> Any:
            subject = copy.copy(self)
            subject._columns = values
            return function(subject, *rows)

        return jax.vmap(one_subject)(self._columns, *arrays)

    def recording(self, reads: set[str]) -> "Trial":
        """A view that adds the name of each column read to `reads`."""
        view = copy.copy(self)
        view._reads = reads
        return view

    def tree_flatten(self) -> tuple[list[AnyArray], tuple[Any, ...]]:
        # Flattening hands every column to a transformation, which may read any of them unseen.
        return [self[name] for name in self], (tuple(self), tuple(self.levels.items()))

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], columns: list[AnyArray]) -> "Trial":
        names, levels = static
        return cls(dict(zip(names, columns, strict=True)), dict(levels))


def as_trial(data: Any) -> Trial:
    """Convert a pandas or polars data frame, or a dict of arrays, with one row per subject.

    Floats keep their precision. Text, categories and integers beyond 32 bits become codes.

    >>> trial = as_trial({"arm": ["placebo", "active", "active"], "auc": [0.0, 1.2, 3.4]})
    >>> trial["arm"], trial.levels["arm"].labels
    (array([1, 0, 0], dtype=int32), ('active', 'placebo'))
    """
    if isinstance(data, Trial):
        return data
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        raise ValueError(f"data must be a data frame or a dict of arrays, not {type(data).__name__}.")
    names = list(data if isinstance(data, Mapping) else data.columns)
    columns: dict[str, AnyArray] = {}
    levels = {}
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"data has several columns called {name!r}. Rename or drop all but one.")
        columns[str(name)], column_levels = _encode(data[name])
        if column_levels:
            levels[str(name)] = column_levels
    lengths = {name: len(column) if column.ndim else "a single value" for name, column in columns.items()}
    if len(set(lengths.values())) > 1 or "a single value" in lengths.values():
        raise ValueError(f"Every column needs one row per subject, but the lengths are {lengths}.")
    if not any(lengths.values()):
        raise ValueError("data has no subjects. It needs at least one column and one row.")
    return Trial(columns, levels)


def _encode(column: Any) -> tuple[AnyArray, Levels | None]:
    if is_traced(column):
        return column, None
    # pandas categoricals and polars enums state their order. A polars categorical states none.
    stated = getattr(getattr(column, "dtype", None), "categories", None)
    if hasattr(stated, "to_list"):
        order = column.dtype.categories.to_list()
        ordered = getattr(column.dtype, "ordered", True) or order != sorted(order, key=str)
        return _encode_labels(np.asarray(column, dtype=object), order, bool(ordered))
    values = np.asarray(column)
    # JAX would wrap integers beyond 32 bits around without a word.
    if values.dtype.kind in "bf" or (values.dtype.kind in "iu" and np.all(values.astype(np.int32) == values)):
        return values, None
    # NumPy turns the NaN in a list of text into "nan"; as an object it stays missing.
    return _encode_labels(np.asarray(column, dtype=object) if values.dtype.kind == "U" else values, None, False)


def _encode_labels(values: np.ndarray, order: list[Any] | None, ordered: bool) -> tuple[np.ndarray, Levels | None]:
    import pandas as pd

    codes, found = pd.factorize(values.ravel() if order is None else pd.Categorical(values, order), sort=True)
    labels = tuple(pd.Index(found).tolist())
    if order is None and all(isinstance(x, float) or (isinstance(x, int) and abs(x) < 2**31) for x in labels):
        # Numbers with gaps, such as [1, None], arrive as objects.
        return np.array([*labels, np.nan], dtype=float)[codes].reshape(values.shape), None
    return codes.astype(np.int32).reshape(values.shape), Levels(labels, ordered)
