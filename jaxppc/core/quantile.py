"""Sample quantiles."""

from collections.abc import Callable

import numpy as np

from jaxppc.core.arrays import AnyArray, namespace


def quantile(order_statistic: Callable[[AnyArray], AnyArray], size: AnyArray, probability: float) -> AnyArray:
    """The type 7 quantile of samples of `size` values, where `order_statistic(k)` gives each one's k-th smallest.

    Unlike NumPy's, it is exact between equal neighbours and is not NaN next to an infinity.
    """
    xp = namespace(size)
    last = xp.maximum(size - 1, 0)
    position = last * probability
    # 40 * (1 - 0.95) / 2 is a hair above 1, and must not reach for the next value.
    nearest = xp.round(position)
    position = xp.where(abs(position - nearest) <= np.finfo(position.dtype).eps * last, nearest, position)
    low, high = order_statistic(xp.floor(position).astype(int)), order_statistic(xp.ceil(position).astype(int))
    xp = namespace(low, high, size)
    finite = xp.isfinite(low) & xp.isfinite(high)
    step = xp.where(finite, high, 0) - xp.where(finite, low, 0)
    value = xp.where(xp.isinf(high), high, low + (position - xp.floor(position)) * step)
    return xp.where(size > 0, value, np.nan)
