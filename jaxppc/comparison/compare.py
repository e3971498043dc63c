"""Compare observed summaries with their replicates."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxppc.comparison.joint import JointRule, joint_band, joint_tail
from jaxppc.comparison.pool import Pool
from jaxppc.comparison.result import SAMPLE_SIZE, Comparison, all_axes, fewest_replicates
from jaxppc.core.arrays import AnyArray, align, as_floats, namespace
from jaxppc.core.protocols import Axis
from jaxppc.core.threads import available_cores, in_threads
from jaxppc.core.validation import count, require_level

_BLOCK_VALUES = 2**18  # Blocks of cells this large stay in cache, and are worth a thread.


class Replicated(NamedTuple):
    """One summary of the observed trial and of every replicate."""

    observed: AnyArray
    twin: AnyArray  # `observed` again, from the replicates' own code and precision
    replicates: AnyArray  # [replicate, ...]
    axes: tuple[Axis, ...] = ()
    sizes: AnyArray | None = None  # The subjects behind each cell; it broadcasts from the left.


def compare(observed: Any, replicates: Any, level: float = 0.95, joint: JointRule = "rank") -> Comparison:
    """Place `observed[...]` among `replicates[replicate, ...]`.

    `joint` is the rule for the whole pattern: "rank" (extreme rank length) or "max_z" (largest absolute z).
    NaN marks an undefined cell. Concrete input is compared on the host, and gives NumPy arrays.

    >>> print(compare(97, np.arange(100)).upper_tail)
    0.03
    """
    xp = namespace(observed, replicates)
    is_single = getattr(replicates, "dtype", None) == np.float32
    replicates = xp.asarray(replicates if is_single else as_floats(replicates, "replicates"))
    if xp is np and getattr(observed, "dtype", None) == np.float32:
        replicates = replicates.astype(np.float32, copy=False)  # Ties show only in the coarser precision.
    observed = xp.asarray(as_floats(observed, "observed"))
    if replicates.ndim == 0 or replicates.shape[1:] != observed.shape or observed.size == 0:
        raise ValueError(
            f"replicates must be shaped [replicate, *observed.shape], with at least one cell, "
            f"but observed is {observed.shape} and replicates is {replicates.shape}."
        )
    require_settings(len(replicates), level, joint)
    return compare_all({"": Replicated(observed, observed, replicates)}, level, joint)[0][""]


def require_rules(level: float, joint: str) -> None:
    require_level(level)
    if joint not in ("rank", "max_z"):
        raise ValueError(f"joint must be 'rank' or 'max_z', but is {joint!r}.")


def require_settings(replicates: int, level: float, joint: str) -> None:
    """Raise unless a comparison can be made with these settings."""
    require_rules(level, joint)
    if count(replicates, "replicates") < fewest_replicates(level):
        raise ValueError(
            f"{replicates} replicates are too few for level={level}. "
            f"Use at least {fewest_replicates(level)}, or lower the level."
        )


def compare_all(
    summaries: Mapping[str, Replicated], level: float, joint: JointRule
) -> tuple[dict[str, Comparison], AnyArray]:
    """A comparison for each summary, and one joint tail over all of them."""
    comparisons, all_pools = {}, []
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite values, such as a median not reached, are expected.
        for name, summary in summaries.items():
            pools, pointwise = _pool(summary, level)
            tail, lower, upper = joint_band(pools, joint, level)
            cells = pointwise | {"joint_lower": lower, "joint_upper": upper}
            comparisons[name] = Comparison(
                **{field: values.reshape(summary.observed.shape)[()] for field, values in cells.items()},
                joint_tail=tail,
                n=None if summary.sizes is None else _spread(summary.sizes, summary.observed),
                sample=namespace(summary.replicates).moveaxis(summary.replicates[:SAMPLE_SIZE], 0, -1).copy(),
                name=str(name),
                replicates=len(summary.replicates),
                band_replicates=len(summary.replicates),
                level=level,
                joint=joint,
                axes=all_axes(summary.axes, summary.observed.shape),
            )
            all_pools += pools
        return comparisons, tail if len(summaries) == 1 else joint_tail(all_pools, joint)


def _pool(summary: Replicated, level: float) -> tuple[list[Pool], dict[str, AnyArray]]:
    xp = namespace(summary[:3])
    observed, twin = summary.observed.reshape(-1), summary.twin.reshape(-1)
    replicates = xp.moveaxis(summary.replicates, 0, -1).reshape(len(observed), -1)
    cores = available_cores()
    is_shared_out = xp is np and replicates.size > _BLOCK_VALUES
    size = math.ceil(
        len(observed) / (cores * math.ceil(replicates.size / cores / _BLOCK_VALUES) if is_shared_out else 1)
    )

    @np.errstate(invalid="ignore", over="ignore")
    def pool_block(start: int) -> tuple[Pool, dict[str, AnyArray]]:
        pool = Pool.of(*(array[start : start + size] for array in (observed, twin, replicates)))
        return pool, pool.pointwise(level)

    pools, statistics = zip(*in_threads(pool_block, range(0, len(observed), size), cores), strict=True)
    return list(pools), jax.tree.map(lambda *blocks: xp.concatenate(blocks), *statistics)


def _spread(sizes: AnyArray, like: AnyArray) -> AnyArray:
    return np.broadcast_to(align(np.asarray(sizes), like), like.shape)[()]
