"""Checks of concrete arguments. Traced values have nothing to check yet, and pass."""

import numbers
from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced


def require_rows(valid: AnyArray, values: AnyArray, name: str, problem: str, remedy: str) -> None:
    """Raise unless every row is valid, naming the first that is not."""
    if is_traced(valid) or np.all(valid):
        return
    bad = np.argwhere(~np.atleast_1d(valid))
    others = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
    value = np.atleast_1d(values)[tuple(bad[0])]
    raise ValueError(f"{name} {problem}: {value} in row {bad[0][0]} (counting from 0){others}. {remedy}")


def number(value: Any, name: str, *, positive: bool = False) -> AnyArray:
    """One finite number, as an array, so that a new value compiles nothing and has a gradient."""
    array = as_floats(value, name)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}.")
    if not is_traced(array) and not (np.isfinite(array) and (array > 0 or not positive)):
        raise ValueError(f"{name} must be {'positive and ' if positive else ''}finite, but is {value}.")
    return array


def coefficients(coef: Any) -> dict[str, AnyArray]:
    """One number for each column."""
    if not hasattr(coef, "items"):
        raise ValueError(f"coef must map column names to coefficients, as in {{'auc': 0.5}}, but is {coef!r}.")
    return {column: number(beta, f"coef[{column!r}]") for column, beta in coef.items()}


def time_points(values: Any, name: str, *, increasing: bool = False, finite: bool = False) -> AnyArray:
    """A vector of times from 0 up. One number counts as a vector of one."""
    times = as_floats(values, name)
    if times.ndim > 1 or times.size == 0:
        raise ValueError(f"{name} must be a flat list of at least one time, but has shape {times.shape}.")
    times = times.reshape(-1)
    if is_traced(times):
        return times
    if not np.all(times >= 0):
        raise ValueError(f"{name} must not be negative or NaN, but holds {times[~(times >= 0)][0]}.")
    if finite and np.isinf(times).any():
        raise ValueError(f"{name} must be finite, but holds inf.")
    if increasing:
        require_increasing(times, name)
    return times


def interval_edges(values: Any) -> AnyArray:
    """The edges of intervals (a, b]. The last may be infinite."""
    edges = time_points(values, "edges", increasing=True)
    if edges.size < 2:
        raise ValueError("edges needs at least two values, such as [0, 7, 14].")
    return edges


def probability_points(values: Any) -> AnyArray:
    """A vector of probabilities strictly between 0 and 1."""
    probabilities = as_floats(values, "probabilities").reshape(-1)
    if not is_traced(probabilities) and not (probabilities.size and np.all((probabilities > 0) & (probabilities < 1))):
        raise ValueError(f"probabilities must lie between 0 and 1, such as 0.5 for the median, but are {values}.")
    return probabilities


def require_increasing(values: np.ndarray, name: str) -> None:
    """Raise unless the values are sorted and distinct."""
    for position in np.flatnonzero(~(values[1:] > values[:-1]))[:1]:
        raise ValueError(
            f"{name} must be strictly increasing, but {values[position + 1]:g} follows {values[position]:g}. "
            "Sort them and remove repeats."
        )


def count(value: Any, name: str) -> int:
    """A whole number from 1 up."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}.")
    return int(value)


def require_level(level: float) -> None:
    """Raise unless `level` is the coverage of an interval."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
