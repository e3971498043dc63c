"""Text, categories and large IDs, which arrays hold as codes."""

import dis
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, is_traced


@dataclass(frozen=True)
class Levels:
    """The labels behind the codes of a column. Code -1 is a missing label."""

    labels: tuple[Any, ...]
    ordered: bool


def encode(column: Any) -> tuple[AnyArray, Levels | None]:
    """A column as numbers, or as codes with their labels."""
    if is_traced(column):
        return column, None
    # pandas categoricals and polars enums state their order. A polars categorical states none.
    stated = getattr(getattr(column, "dtype", None), "categories", None)
    # Categories that are numbers stay numbers: a model that reads a dose must not get its code.
    if hasattr(stated, "to_list") and not _are_numbers(column.dtype.categories.to_list()):
        order = column.dtype.categories.to_list()
        ordered = getattr(column.dtype, "ordered", True) or order != sorted(order, key=str)
        code_of = {label: code for code, label in enumerate(order)}
        codes, found = _factorize(np.asarray(column, dtype=object))
        return np.array([*map(code_of.get, found), -1], np.int32)[codes], Levels(tuple(order), bool(ordered))
    values = np.asarray(column)
    # JAX would wrap integers beyond 32 bits around without a word.
    if values.dtype.kind in "bf" or (values.dtype.kind in "iu" and np.all(values.astype(np.int32) == values)):
        return values, None
    # NumPy turns the NaN in a list of text into "nan"; as an object it stays missing.
    codes, labels = _factorize(np.asarray(column, dtype=object) if values.dtype.kind == "U" else values)
    if _are_numbers(labels):
        # Numbers with gaps, such as [1, None], arrive as objects.
        return np.array([*labels, np.nan], dtype=float)[codes], None
    return codes, Levels(labels, ordered=False)


def _are_numbers(labels: Any) -> bool:
    return all(isinstance(x, float) or (isinstance(x, int) and abs(x) < 2**31) for x in labels)


def _factorize(values: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
    import pandas as pd

    found: Any
    try:
        codes, found = pd.factorize(values.ravel(), sort=True)
    except TypeError:  # Lists, or mixed types. Most such columns are never used.
        codes, found = pd.factorize(pd.Series(values.ravel()).map(str, na_action="ignore"), sort=True)
    return codes.astype(np.int32).reshape(values.shape), tuple(pd.Index(found).tolist())


def refuse_label_comparison(function: Any, levels: Mapping[str, Levels]) -> None:
    """Raise if a function says `trial["arm"] == "placebo"`, which JAX would quietly take as false for everyone."""
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None)
    named = [] if code is None else [name for name in levels if name in code.co_consts]
    for first, second in pairwise(dis.get_instructions(function) if named else ()):
        if first.opname == "LOAD_CONST" and second.opname == "COMPARE_OP" and isinstance(first.argval, str):
            for name in (name for name in named if first.argval in levels[name].labels):
                raise ValueError(
                    f"{function.__name__} compares column {name!r} with the text {first.argval!r}, but it holds codes. "
                    f"Write subject[{name!r}] == subject.code({name!r}, {first.argval!r}), or use a 0/1 column."
                )
