"""Newton's method in a trust region, on the host."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    """A loss near one point. Its quadratic model is meant to hold for a move of about `units` in each coordinate."""

    coordinates: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: np.ndarray
    units: np.ndarray

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)

    def step(self, radius: float = np.inf, damping: float = 0.0) -> tuple[np.ndarray, float]:
        """The best move within `radius` units, and the fall in the loss that it promises."""
        bends, directions = np.linalg.eigh(self.curvature * np.outer(self.units, self.units))
        # Taking absolute values makes a step lead downhill where the loss is not convex.
        bends = np.maximum(np.abs(bends), 1e-13 * np.abs(bends).max() + 1e-200)
        slopes = directions.T @ (self.gradient * self.units)
        while np.abs(directions @ (move := -slopes / (bends + damping))).max() > radius:
            damping = max(2 * damping, bends.min(), 1e-9 * np.abs(slopes).max() / radius)
        return self.units * (directions @ move), float(-move @ (slopes + bends * move / 2))


def descend(point: Point, look: Callable[[np.ndarray], Point], noise: float) -> Iterator[Point]:
    """Yield ever lower points, from this one on, until no move helps. Losses within `noise` count as equal."""
    radius = 1.0
    yield point
    while radius > 1e-6:
        move, promised = point.step(radius)
        length, new = np.abs(move / point.units).max(), look(point.coordinates + move)
        fall = point.value - new.value
        if new.is_finite and (fall > 0.01 * promised or (promised < noise and fall > -noise)):
            point, radius = new, max(radius, 3 * length) if fall > promised / 2 else radius
            yield point
        else:
            radius = length / 4
