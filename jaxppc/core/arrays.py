"""Helpers for code that runs on NumPy and on JAX alike.

Concrete data go through NumPy in float64, which is exact and compiles nothing. Traced data go through JAX.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

AnyArray: TypeAlias = Any
"""A NumPy array, a JAX array, or anything that converts to one."""

_CONCRETE = frozenset([np.ndarray, np.float64, float, int, type(None)])  # Common on the host, where calls add up.

NO_GRADIENT = "without_gradient"
"""How `without_gradient` shows in a trace."""


def is_traced(*trees: Any) -> bool:
    """Whether any value is a placeholder of `jit`, `vmap` or `grad`."""
    for tree in trees:
        if type(tree) not in _CONCRETE and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)):
            return True
    return False


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if any value is traced, else `numpy`."""
    return jnp if is_traced(*trees) else np


def as_floats(values: Any, name: str) -> AnyArray:
    """Concrete values as NumPy float64, so that nothing is rounded early; traced values as JAX floats."""
    try:
        floats = namespace(values).asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric: {error}") from None
    if is_traced(floats) or getattr(values, "dtype", None) != np.float32:
        return floats
    # A float32 0.3 is 0.30000001. Widen it to the decimal it stands for, so that it still ties with a horizon of 0.3.
    with np.errstate(all="ignore"):
        scale = 10 ** (6 - np.floor(np.log10(np.abs(floats))))
        decimal = np.round(floats * scale) / scale
        return np.where(decimal.astype(np.float32) == floats, decimal, floats)


def as_parameters(tree: Any) -> Any:
    """A pytree with its Python floats as arrays, so that new values compile nothing and have a gradient."""
    tree = tree.to_dict() if hasattr(tree, "to_dict") and np.ndim(tree) == 1 else tree  # A pandas Series.
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)


def as_tree(function: Any) -> Any:
    """A function as a pytree without leaves, so that a model that holds it can pass through `jit` and `grad`."""
    return jax.tree_util.Partial(function) if callable(function) and jax.tree_util.all_leaves([function]) else function


def function_name(function: Any) -> str:
    while hasattr(function, "func"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def to_jax(tree: Any) -> Any:
    """Every array as a JAX array in the caller's precision."""
    return jax.tree.map(jnp.asarray, tree) if is_traced(tree) else jax.device_put(tree)


def exact_products() -> contextlib.AbstractContextManager:
    """Unless told otherwise, a GPU rounds the factors of a float32 matrix product to ten bits."""
    return jax.default_matmul_precision("highest")


@contextlib.contextmanager
def requiring_jax() -> Iterator[None]:
    """Run a user's code, and explain the error that NumPy gives when it is traced."""
    try:
        with exact_products():
            yield
    except (jax.errors.TracerArrayConversionError, jax.errors.TracerBoolConversionError) as error:
        raise ValueError(
            "Your function is compiled by JAX: use jax.numpy in place of NumPy, and jnp.where in place of if."
        ) from error


def align(values: AnyArray, like: AnyArray) -> AnyArray:
    """Append axes of length one until `values` broadcasts against `like` from the left."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def per_subject(flags: AnyArray) -> AnyArray:
    """`[subject]`, whether any of `flags[subject, ...]` is set."""
    return flags if flags.ndim == 1 else flags.reshape(len(flags), -1).any(axis=1)


def safe_sqrt(values: AnyArray) -> AnyArray:
    """A square root whose gradient at zero is zero, not NaN."""
    xp = namespace(values)
    return xp.where(values == 0, 0, xp.sqrt(xp.where(values == 0, 1, values)))


def divide(numerator: AnyArray, denominator: AnyArray) -> AnyArray:
    """A quotient that is NaN where the denominator is zero, with no warning and no NaN in gradients."""
    xp = namespace(numerator, denominator)
    return xp.where(denominator == 0, xp.nan, numerator / xp.where(denominator == 0, 1, denominator))


def without_gradient(values: AnyArray, message: str) -> AnyArray:
    """The values, but differentiating through them raises: the alternative is a silent zero, or a biased gradient."""
    if not is_traced(values):
        return values

    def refuse(primals: Any, tangents: Any) -> Any:
        raise ValueError(f"{message.rstrip()} ppc.gradient estimates it for any summary, with a standard error.")

    guard = jax.custom_jvp(lambda x: x)
    guard.defjvp(refuse)
    with jax.named_scope(NO_GRADIENT):
        return guard(values)
