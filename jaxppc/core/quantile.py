"""Sample quantiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxppc.core.arrays import AnyArray, namespace

# Hyndman and Fan's continuous rules put the k-th of n values at (k - a) / (n + 1 - a - b).
_PLOTTING_POSITIONS = {
    "linear": (1, 1), "interpolated_inverted_cdf": (0, 1), "hazen": (1 / 2, 1 / 2), "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3), "normal_unbiased": (3 / 8, 3 / 8),
}  # fmt: skip
# The discontinuous rules round the position of a continuous one.
_ROUNDINGS: dict[str, tuple[str, Callable[[Any, AnyArray], AnyArray]]] = {
    "lower": ("linear", lambda xp, k: xp.floor(k)),
    "higher": ("linear", lambda xp, k: xp.ceil(k)),
    "nearest": ("linear", lambda xp, k: xp.round(k)),
    "midpoint": ("linear", lambda xp, k: (xp.floor(k) + xp.ceil(k)) / 2),
    "inverted_cdf": ("interpolated_inverted_cdf", lambda xp, k: xp.ceil(k)),
    "averaged_inverted_cdf": ("interpolated_inverted_cdf", lambda xp, k: (xp.ceil(k) + xp.floor(k + 1)) / 2),
    "closest_observation": ("interpolated_inverted_cdf", lambda xp, k: xp.round(k + 1) - 1),
    "psn": ("linear", lambda xp, k: xp.floor(k + 0.5)),
}
METHODS = (*_PLOTTING_POSITIONS, *_ROUNDINGS)


def quantile(
    order_statistic: Callable[[AnyArray], AnyArray], size: AnyArray, probability: AnyArray, method: str = "linear"
) -> AnyArray:
    """A quantile of samples of `size` values, where `order_statistic(k)` gives each one's k-th smallest, from 0.

    The methods are NumPy's and "psn"; "linear" is type 7. Unlike NumPy's, the result is exact between equal
    neighbours and is not NaN next to an infinity.
    """
    xp = namespace(size, probability)
    rule, rounding = _ROUNDINGS.get(method, (method, lambda xp, k: k))
    a, b = _PLOTTING_POSITIONS[rule]
    position = probability * (size + (1 - a - b)) + (a - 1)
    # 40 * (1 - 0.95) / 2 is a hair above 1, and must not reach for the next value.
    nearest = xp.round(2 * position) / 2
    position = xp.where(abs(position - nearest) <= np.finfo(position.dtype).eps * size, nearest, position)
    # PsN takes the nearest value, but interpolates the median.
    position = xp.where((probability == 0.5) & (method == "psn"), position, rounding(xp, position))
    position = xp.clip(position, 0, xp.maximum(size - 1, 0))
    low, high = order_statistic(xp.floor(position).astype(int)), order_statistic(xp.ceil(position).astype(int))
    xp = namespace(low, high, position)
    fraction, finite = (position - xp.floor(position)).astype(low.dtype), xp.isfinite(low) & xp.isfinite(high)
    if xp is np and finite.all() and np.all(size > 0):
        return low + fraction * (high - low)
    step = xp.where(finite, high, 0) - xp.where(finite, low, 0)
    value = xp.where(xp.isinf(high), high, low + fraction * step)
    return xp.where(size > 0, value, np.nan)
