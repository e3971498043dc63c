"""The expected number of repeated events."""

from typing import Literal, TypeAlias, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.competing import Derived
from jaxppc.hazards.numerics import risk_from

Clock: TypeAlias = Literal["calendar", "gap"]

THINNING = 2.0**-50
"""If so small a share of events were seen, the risk of seeing one would be that share of their expected number."""

_CELLS = 256
_FIRST_CELL = np.r_[0, np.geomspace(1e-4, 1, 17)[:-1]]
_DAMPING = 1e-7 ** (np.arange(_CELLS) / (4 * _CELLS))  # It keeps the transform from wrapping around.


class MeanCount(Derived):
    """`THINNING` times the expected number of events. Risks average over effects, and so then do counts."""

    clock: Clock = eqx.field(static=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        counts = self.hazard.cumulative(times, subject) if self.clock == "calendar" else self._renewals(times, subject)
        return jnp.where(counts >= 0, THINNING * counts, counts)

    def _renewals(self, times: Times, subject: Subject) -> Times:
        """Early times get a finer grid of their own, since a hazard may be steep near zero."""
        ends = lax.stop_gradient(jnp.where(times < jnp.inf, times, 0).max()) * np.array([1 / 8, 1], times.dtype)
        early, late = jax.vmap(lambda end: self._solved(times, subject, end))(ends)
        return jnp.where(times <= ends[0], early, late)

    def _solved(self, times: Times, subject: Subject, end: Times) -> Times:
        """The renewal equation says that F is the convolution of dM with S. Dividing transforms solves it."""
        width = jnp.where(end > 0, end, 1e-6) / _CELLS
        nodes = np.r_[_FIRST_CELL, 1 : _CELLS + 1].astype(times.dtype)
        values = self.hazard.cumulative(jnp.concatenate([width * nodes, jnp.minimum(times, end)]), subject)
        held, direct = jnp.split(jnp.maximum(values, 0), [len(nodes)])
        rise = jnp.maximum(jnp.diff(held), 1e-12)
        areas = jnp.exp(-held[:-1]) * risk_from(rise) / rise * np.diff(nodes)
        survival = jnp.append(areas[: len(_FIRST_CELL)].sum(), areas[len(_FIRST_CELL) :])
        first, damping = risk_from(held[len(_FIRST_CELL) :]), _DAMPING.astype(times.dtype)
        above, below = (jnp.fft.rfft(x * damping, 4 * _CELLS) for x in (first, survival))
        later = jnp.cumsum(jnp.maximum(jnp.fft.irfft(above / below)[:_CELLS] / damping - jnp.diff(first, prepend=0), 0))
        # Later events grow like the square of the first, so this ratio is nearly linear between nodes.
        ratio = jnp.interp(jnp.minimum(times, end) / width, jnp.arange(1.0, _CELLS + 1), later / (first**2 + 1e-12))
        counts = risk_from(direct) + ratio * (risk_from(direct) ** 2 + 1e-12) * (times > 0)
        return jnp.where(values.min() >= 0, jnp.where(times < jnp.inf, counts, jnp.inf), values.min())


def require_clock(clock: str, hazard: Hazard | None = None, trial: Trial | None = None) -> None:
    """Raise unless events of this hazard can repeat on this clock."""
    if clock not in get_args(Clock):
        raise ValueError(f"clock must be 'calendar' or 'gap', but is {clock!r}.")
    if hazard is None or trial is None:
        return
    if trial.entry is not None:
        raise ValueError("Delayed entry cannot be combined with repeated events. Count time from each one's entry.")
    if clock == "gap" and trial.design.histories and hazard.has_numerical_part:
        raise ValueError("On the gap clock, each event would restart the histories too. Use clock='calendar'.")
