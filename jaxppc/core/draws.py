"""Keys and random draws."""

import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxppc.core.arrays import AnyArray
from jaxppc.core.layout import materialised

# On a CPU, Philox draws about five times faster than JAX's default generator.
_GENERATOR = "philox4x32"


def key_words(key: Any) -> AnyArray:
    """The two 32-bit words that identify a seed or a JAX key. `7` and `jax.random.key(7)` give the same."""
    if isinstance(key, numbers.Integral) and 0 <= int(key) < 2**64:
        return np.array(divmod(int(key), 2**32), dtype=np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            if key.shape == ():
                words = jax.random.key_data(key)
                return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
        elif key.shape == (2,) and key.dtype == np.uint32:
            return key
        elif key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key_data(jax.random.key(key, impl="threefry2x32"))
    raise ValueError(f"key must be an integer from 0 up or a single JAX key, but is {key!r}.")


def replicate_key(words: AnyArray, index: AnyArray) -> PRNGKeyArray:
    """The key of one replicate, which depends on nothing else."""
    return jax.random.fold_in(jax.random.wrap_key_data(words, impl=_GENERATOR), index)


def step_key(key: PRNGKeyArray, position: int) -> PRNGKeyArray:
    """The key of one step of a replicate."""
    if jax.random.key_impl(key) != _GENERATOR:
        return jax.random.fold_in(key, position)
    # Philox gives independent streams for any distinct keys. XLA would repeat a `fold_in` for every subject.
    return jax.random.wrap_key_data(jax.random.key_data(key) ^ np.uint32(position), impl=_GENERATOR)


def subject_keys(key: PRNGKeyArray, n: int) -> PRNGKeyArray:
    """A key for each subject, from the key of a step."""
    if jax.random.key_impl(key) != _GENERATOR:
        return jax.random.split(key, n)
    # As in `step_key`, distinct keys are enough, and cost nothing. Steps change both words alike; this changes one.
    offsets = jnp.arange(n, dtype=jnp.uint32)[:, None] * np.array([1, 0], np.uint32)
    return jax.random.wrap_key_data(jax.random.key_data(key) ^ offsets, impl=_GENERATOR)


def with_any_sampler(function: Callable[[PRNGKeyArray], Any], key: PRNGKeyArray) -> Any:
    """`function(key)`, with a key of JAX's default generator if it accepts no other, like `jax.random.poisson`."""
    try:
        return function(key)
    except NotImplementedError:
        return function(default_key(key))


def default_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key of JAX's default generator, with an independent stream."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="threefry2x32")


def random_bits(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """32 at a time. `jax.random.bits` works out all four words of a Philox block; one takes two thirds of the time."""
    return jax.random.key_data(jax.random.split(key, shape))[..., 1]


def uniform(key: PRNGKeyArray, n: int) -> Float[Array, " n"]:
    """Draws in (0, 1], with a resolution of 2**-32 near zero in any precision."""
    return (random_bits(key, (n,)).astype(float) + 0.5) * 2.0**-32


def normal(key: PRNGKeyArray, rows: int, n: int) -> Float[Array, "rows n"]:
    """Standard normal draws, by Box and Muller's method: one logarithm serves two, and the tails reach 6.7."""
    bits = materialised(random_bits(key, (2, (rows + 1) // 2, n)))
    radius = jnp.sqrt(-2 * jnp.log((bits[0].astype(float) + 0.5) * 2.0**-32))
    # Two angles a quarter turn apart, each folded into the half turn in which the series for the sine is accurate.
    turns = (bits[1] + np.array([0, 2**30], np.uint32)[:, None, None]).view(jnp.int32).astype(float) * 2.0**-32
    angle = 2 * np.pi * (jnp.abs(turns) - 0.25)
    sine = jnp.ones_like(angle)
    for k in range(12, 0, -2):
        sine = 1 - angle**2 * (1 / (k * (k + 1))) * sine
    return (radius * angle * sine).reshape(-1, n)[:rows]


def exponential(key: PRNGKeyArray, n: int) -> Float[Array, " n"]:
    """Standard exponential draws, whose small values have the right probability in any precision, however rare.

    A float32 uniform has 2**23 values, which inflates rare events and cuts the long tail off at 16. These have 2**32,
    and a replicate's key, which is random itself, places the small ones in between.
    """
    bits = random_bits(key, (n,))
    is_early = (bits >> 31) == 0
    offset = ((jax.random.key_data(key).ravel()[-1] >> 9).astype(float) + 0.5) * 2.0**-23
    tail = (
        jnp.where(is_early, bits, ~bits).astype(jnp.int32).astype(float) + jnp.where(is_early, offset, 0.5)
    ) * 2.0**-32
    # The last term restores what 1 - u lost to rounding. It is faster than log1p, and as accurate.
    survival = jnp.where(is_early, 1 - tail, tail)
    return jnp.where(is_early, tail - (1 - survival), 0) - jnp.log(survival)
