"""Float64 for observed and analytic figures, where that is safe.

JAX remembers how it converted a NumPy array for as long as a trace holds it, whatever the precision, and then fails on
that array in the other precision. So code that may hold arrays of its own runs only in the caller's precision, and
arrays go into the other as new views.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jaxppc.core.arrays import is_traced, to_jax


def float64(is_safe: bool) -> contextlib.AbstractContextManager:
    """Double precision if it is safe. It never is inside a caller's transformation."""
    return jax.enable_x64(True) if is_safe and not is_traced(jnp.zeros(())) else contextlib.nullcontext()


def new_views(tree: Any) -> Any:
    """The same values, in NumPy arrays that JAX has not seen."""
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def call_precisely(function: Callable[..., Any], *arguments: Any) -> Any:
    """A user's function of JAX arrays: in float64 if they are concrete and it holds no array of its own."""
    if is_traced(arguments, jnp.zeros(())):
        return function(*to_jax(arguments))
    with float64(not _holds_arrays(function, new_views(arguments))):
        result = function(*to_jax(new_views(arguments)))
    return jax.tree.map(lambda leaf: np.asarray(leaf) if eqx.is_array(leaf) else leaf, result)


@eqx.filter_jit
def _holds_arrays(function: Callable[..., Any], arguments: tuple) -> bool:
    """Compiled only so that it is traced once."""

    def holds(jaxpr: Any) -> bool:
        literals = (getattr(x, "val", 0) for step in jaxpr.eqns for x in step.invars)
        inner = (inner for step in jaxpr.eqns for inner in jaxprs_in_params(step.params))
        return bool(jaxpr.constvars) or any(map(np.ndim, literals)) or any(map(holds, inner))

    return holds(jax.make_jaxpr(lambda *arguments: eqx.filter(function(*arguments), eqx.is_array))(*arguments).jaxpr)
