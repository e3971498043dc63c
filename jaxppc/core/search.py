"""The one binary search."""

import functools
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, align, is_traced, namespace
from jaxppc.core.groups import Groups
from jaxppc.core.lanes import take_per_lane
from jaxppc.core.layout import materialised
from jaxppc.core.platform import platform

_SHARED_STEPS = 3


def count_below(ordered: AnyArray, groups: Groups, limits: AnyArray, *, inclusive: bool) -> AnyArray:
    """`[group, limit, ...]`: how many of each group's increasing values are below each limit."""
    shape = (len(groups.sizes), len(limits), *ordered.shape[1:])
    if not is_traced(ordered, groups, limits) and (len(limits) >= 8 or ordered.ndim == 1):  # One call for each run.
        runs, side = np.asarray(ordered).T.reshape(-1, len(ordered)), cast(Any, "right" if inclusive else "left")
        counts = [run[slots].searchsorted(limits, side) for slots in groups.slices() for run in runs]
        return (
            np.array(counts, np.int32).reshape(shape[0], *shape[:1:-1], -1).transpose(0, *range(len(shape) - 1, 0, -1))
        )
    limits = namespace(limits).broadcast_to(align(limits[None], ordered[None]), shape)
    return search(ordered, groups.starts, groups.sizes, groups.depth, limits, inclusive=inclusive)


def rank_within(ordered: AnyArray, groups: Groups, values: AnyArray) -> AnyArray:
    """`[slot, ...]`: how many of its own group's increasing `ordered[slot]` are below each of `values[slot, ...]`."""
    if not is_traced(ordered, groups, values):
        return np.concatenate([ordered[own].searchsorted(values[own].T) for own in groups.slices()], axis=-1).T
    return search(
        ordered, groups.starts[groups.group], groups.sizes[groups.group], groups.depth, values, inclusive=False
    )


def search(
    ordered: AnyArray, starts: AnyArray, sizes: AnyArray, depth: int, limits: AnyArray, *, inclusive: bool
) -> AnyArray:
    """For each of `limits[run, ...]`, how many values are below it in an increasing run of at most `2**depth` rows."""
    xp = namespace(ordered, starts, sizes, limits)
    starts, sizes = align(starts, limits), align(sizes, limits)

    def halve(step: AnyArray, count: AnyArray) -> AnyArray:
        attempt = xp.minimum(count + (2**depth >> step), sizes)
        value = take_per_lane(ordered, starts + attempt - 1)
        return xp.where(value <= limits if inclusive else value < limits, attempt, count).astype(np.int32)

    count, first = xp.zeros(limits.shape, np.int32), 0
    if xp is np:
        return functools.reduce(lambda count, step: halve(step, count), range(depth + 1), count)
    if limits.ndim > 1 and platform() == "cpu":
        # Rows that many limits share are compared in vectors, which saves the first steps. The others are scalar.
        stride, first = 2 ** max(depth - _SHARED_STEPS, 0), min(depth, _SHARED_STEPS) + 1
        passed = align(np.arange(stride, 2**depth + 1, stride, dtype=np.int32), limits[None])
        rows = materialised(take_per_lane(ordered, starts + jnp.minimum(passed, sizes) - 1))
        count = jnp.minimum(
            stride * sum((row <= limits if inclusive else row < limits).astype(np.int32) for row in rows), sizes
        )
    return lax.fori_loop(first, depth + 1, halve, count, unroll=platform() != "cpu")
