"""The observed trial and its replicates, side by side and sorted once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.arrays import AnyArray, divide, namespace, safe_sqrt
from jaxppc.core.quantile import quantile
from jaxppc.core.search import search


class Pool(NamedTuple):
    """Some cells of a summary. A row is one trial: row 0 is the observed, the rest are replicates."""

    values: AnyArray  # [cell, row], in the precision of the replicates
    ordered: AnyArray  # each cell's values, sorted, with the undefined last
    defined: AnyArray  # [cell], how many values are not NaN
    observed: AnyArray  # [cell], in full precision
    radius: AnyArray = 0  # [cell, 1], within which a value is tied with the observed

    @staticmethod
    def of(observed: AnyArray, twin: AnyArray, replicates: AnyArray) -> "Pool":
        """Pool `observed[cell]` with `replicates[cell, replicate]`.

        `twin` is the observed value as the replicates' own code and precision give it. Replicates that differ from
        it by rounding alone are tied with it: otherwise a whole point mass could fall on either side.
        """
        xp = namespace(observed, twin, replicates)
        eps = np.finfo(replicates.dtype).eps
        # If lower precision changed the observed summary by more than rounding, the accurate value stands.
        anchor = xp.where(xp.isclose(twin, observed, rtol=eps**0.5, atol=eps), twin, observed)
        anchor = anchor.astype(replicates.dtype)[:, None]
        values = xp.concatenate([anchor, replicates], axis=1)
        ordered = xp.sort(values, axis=1)
        defined = _search(ordered, xp.full_like(anchor, np.inf), "right")[:, 0]
        return Pool(values, ordered, defined, observed)._with_exact_ties()

    def _with_exact_ties(self) -> "Pool":
        xp, anchor = self.xp, self.values[:, :1]
        eps = np.finfo(anchor.dtype).eps
        spread = self.order_statistic(3 * self.defined // 4) - self.order_statistic(self.defined // 4)
        size, spread = (xp.where(xp.isfinite(x), xp.abs(x), 0) for x in (anchor, spread[:, None]))
        # A difference of rates carries the rounding of its terms, not of its own size. So values further off are tied
        # too, if they form a point mass: a cluster with nothing else near it.
        narrow, wide = 4 * eps * size, eps * (16 * size + 256 * spread)
        radii = xp.concatenate([0 * narrow, narrow, wide, 16 * wide], axis=1)
        near = _search(self.ordered, anchor + radii, "right") - _search(self.ordered, anchor - radii, "left")
        is_mass = (near[:, 2] == near[:, 3]) & (near[:, 2] > 2)
        radius = xp.where(is_mass[:, None], wide, narrow)

        def snap(values: AnyArray, cells: AnyArray) -> AnyArray:
            values, centre = values[cells], anchor[cells]
            moves = (values >= centre - radius[cells]) & (values <= centre + radius[cells]) & (values != centre)
            if xp is np:
                return np.where(moves, centre, values)
            # The last term is zero, and leaves each replicate its own gradient.
            return jnp.where(moves, lax.stop_gradient(centre) + (values - lax.stop_gradient(values)), values)

        if xp is jnp:
            return self._replace(
                values=snap(self.values, slice(None)), ordered=snap(self.ordered, slice(None)), radius=radius
            )
        inexact = np.flatnonzero(np.where(is_mass, near[:, 2], near[:, 1]) > near[:, 0])
        self.values[inexact], self.ordered[inexact] = snap(self.values, inexact), snap(self.ordered, inexact)
        return self._replace(radius=radius)

    @property
    def xp(self) -> Any:
        return namespace(self.values)

    def order_statistic(self, k: AnyArray) -> AnyArray:
        """`[cell]`, each cell's k-th smallest value, from 0. It is arbitrary for a k out of range."""
        return self.ordered[np.arange(len(k)), k % self.ordered.shape[1]]

    def counts(self, values: AnyArray) -> tuple[AnyArray, AnyArray]:
        """How many rows are at most, and at least, each of `values[cell, k]`."""
        below = _search(self.ordered, values, "left")
        return _search(self.ordered, values, "right"), self.defined[:, None] - below

    def counts_in(self, cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`counts` on the host, for a flat list of values, each in a cell of its own."""
        flat, rows, defined = self.ordered.ravel(), self.ordered.shape[1], self.defined[cells]
        at_most, below = (
            search(flat, cells * rows, defined, rows.bit_length(), values, inclusive=x) for x in (True, False)
        )
        return at_most, defined - below

    def restore(self, values: AnyArray) -> AnyArray:
        """`values[cell]`, with the observed value in full precision wherever they are tied with it."""
        return values if self.xp is jnp else np.where(values == self.values[:, 0], self.observed, values)

    def pointwise(self, level: float) -> dict[str, AnyArray]:
        """The statistics of each cell on its own, from the replicates that define it."""
        xp = self.xp
        at_most, at_least = (count[:, 0] for count in self.counts(self.values[:, :1]))
        known = ~xp.isnan(self.observed)
        defined = self.defined - known

        def replicate_statistic(k: AnyArray) -> AnyArray:
            return self.restore(self.order_statistic(k + (known & (k >= at_most - 1))))

        lower, median, upper = (
            quantile(replicate_statistic, defined, p) for p in ((1 - level) / 2, 0.5, (1 + level) / 2)
        )
        mean, sd = moments(self.values[:, 1:], defined, self.order_statistic(self.defined // 2))
        mean = self.restore(mean)
        z, anchor, radius = z_score(self.observed, mean, sd), self.values[:, 0], self.radius[:, 0]
        lower_tail, upper_tail = (xp.where(known, divide(count - 1, defined), np.nan) for count in (at_most, at_least))
        return dict(  # noqa: C408
            observed=self.observed, mean=mean, sd=sd, median=median, lower=lower, upper=upper, z=z,
            upper_tail=upper_tail, lower_tail=lower_tail, defined=defined,
            tie_lower=anchor - radius, tie_upper=anchor + radius,
        )  # fmt: skip


def z_score(observed: AnyArray, mean: AnyArray, sd: AnyArray) -> AnyArray:
    xp, gap = namespace(observed, mean, sd), observed - mean
    return xp.where(sd == 0, xp.where(gap == 0, 0, xp.sign(gap) * np.inf), divide(gap, sd))


def moments(values: AnyArray, defined: AnyArray, typical: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Mean and SD of each cell's defined values. Centring on a typical value keeps them exact for a constant."""
    xp = namespace(values)
    centre = xp.where(xp.isfinite(typical), typical, 0)
    deviations = values - centre[:, None]
    if xp is jnp or np.any(defined < values.shape[1]):
        deviations = xp.where(xp.isnan(values), 0, deviations)
    shift = divide(deviations.sum(axis=1), defined)
    squares = (deviations * deviations).sum(axis=1) - defined * shift**2
    return centre + shift, safe_sqrt(divide(xp.maximum(squares, 0), defined - 1))


def _search(ordered: AnyArray, values: AnyArray, side: Any) -> AnyArray:
    if namespace(ordered, values) is np:
        return np.array([cell.searchsorted(needles, side) for cell, needles in zip(ordered, values, strict=True)])
    return jax.vmap(lambda cell, needles: jnp.searchsorted(cell, needles, side))(ordered, values)
