"""Parametric hazards with a closed-form inverse."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array, ArrayLike

from jaxppc.core.arrays import AnyArray, as_floats, is_traced
from jaxppc.core.validation import number, time_points
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.numerics import capped_exp, exp_remainder, on_interior, positive, risk_from, scaled


class Exponential(Hazard):
    """A constant hazard: S(t) = exp(-rate * t).

    Each parameter is one number.
    """

    rate: AnyArray

    positive_fields = ("rate",)

    def __init__(self, rate: ArrayLike):
        self.rate = number(rate, "rate", positive=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return scaled(times, positive(self.rate))

    def inverse(self, targets: Times, subject: Subject) -> Times:
        return targets / positive(self.rate)


class Weibull(Hazard):
    """S(t) = exp(-(t / scale) ** shape). The hazard rises for a shape above 1 and falls for one below.

    Each parameter is one number.
    """

    shape: AnyArray
    scale: AnyArray

    positive_fields = ("shape", "scale")

    def __init__(self, shape: ArrayLike, scale: ArrayLike):
        self.shape = number(shape, "shape", positive=True)
        self.scale = number(scale, "scale", positive=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return on_interior(lambda t: capped_exp(positive(self.shape) * jnp.log(t / positive(self.scale))), times)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        # exp and log are vectorised on a CPU, and a power is not.
        return positive(self.scale) * jnp.exp(jnp.log(targets) / positive(self.shape))


class Gompertz(Hazard):
    """h(t) = rate * exp(shape * t). With a negative shape, some subjects never have the event.

    Each parameter is one number.
    """

    shape: AnyArray
    rate: AnyArray

    positive_fields = ("rate",)

    def __init__(self, shape: ArrayLike, rate: ArrayLike):
        self.shape = number(shape, "shape")
        self.rate = number(rate, "rate", positive=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        rate, falls = positive(self.rate), self.shape < 0
        plateau = jnp.where(falls, -rate / jnp.where(falls, self.shape, -1), jnp.inf)
        return on_interior(lambda t: rate * t * exp_remainder(self.shape * t, 1), times, plateau)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        constant = targets / positive(self.rate)
        growth = self.shape * constant
        never, is_small = (growth <= -1) | (constant == jnp.inf), jnp.abs(growth) < 1e-4
        safe = jnp.where(never | is_small, 1, growth)
        ratio = jnp.where(is_small, 1 - growth * (1 / 2 - growth * (1 / 3 - growth / 4)), jnp.log1p(safe) / safe)
        return jnp.where(never, jnp.inf, constant * ratio)


class LogLogistic(Hazard):
    """S(t) = 1 / (1 + (t / scale) ** shape). `scale` is the median.

    Each parameter is one number.
    """

    shape: AnyArray
    scale: AnyArray

    positive_fields = ("shape", "scale")

    def __init__(self, shape: ArrayLike, scale: ArrayLike):
        self.shape = number(shape, "shape", positive=True)
        self.scale = number(scale, "scale", positive=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        return on_interior(lambda t: jax.nn.softplus(positive(self.shape) * jnp.log(t / positive(self.scale))), times)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        log_odds = targets + jnp.log(risk_from(targets))
        return positive(self.scale) * jnp.exp(log_odds / positive(self.shape))


class LogNormal(Hazard):
    """The log of the event time is normal, with mean `mu` and standard deviation `sigma`.

    Each parameter is one number.
    """

    mu: AnyArray
    sigma: AnyArray

    positive_fields = ("sigma",)

    def __init__(self, mu: ArrayLike, sigma: ArrayLike):
        self.mu = number(mu, "mu")
        self.sigma = number(sigma, "sigma", positive=True)

    def cumulative(self, times: Times, subject: Subject) -> Times:
        def from_smaller_tail(t: Times) -> Times:
            z = (jnp.log(t) - self.mu) / positive(self.sigma)
            early = -jnp.log1p(-special.ndtr(jnp.where(z < 0, z, 0)))
            return jnp.where(z < 0, early, -special.log_ndtr(jnp.where(z < 0, 0, -z)))

        return on_interior(from_smaller_tail, times)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        underflow = -0.9 * jnp.log(jnp.finfo(targets.dtype).tiny)
        near, far = jnp.minimum(targets, underflow), jnp.clip(targets, underflow, jnp.finfo(targets.dtype).max / 16)
        early = near < np.log(2)
        z = jnp.where(early, 1, -1) * special.ndtri(jnp.where(early, risk_from(near), jnp.exp(-near)))
        # Where exp(-H) underflows, solve H = z^2 / 2 + log(z sqrt(2 pi)) + 1 / z^2.
        square = 2 * far - jnp.log(4 * np.pi * far)
        square = 2 * far - jnp.log(2 * np.pi * square) - 2 / square
        return jnp.exp(self.mu + positive(self.sigma) * jnp.where(targets > underflow, jnp.sqrt(square), z))


class PiecewiseConstant(Hazard):
    """The hazard is `rates[0]` up to `breaks[0]`, and so on, and `rates[-1]` after the last break.

    A rate may be zero. If the last one is, some subjects never have the event.
    """

    breaks: AnyArray
    rates: AnyArray

    positive_fields = ("rates",)
    fixed_fields = ("breaks",)

    def __init__(self, breaks: Sequence[float] | ArrayLike, rates: Sequence[float] | ArrayLike):
        self.breaks, self.rates = as_floats(breaks, "breaks"), as_floats(rates, "rates")
        if self.breaks.ndim != 1 or self.rates.shape != (self.breaks.size + 1,):
            raise ValueError(
                f"rates must be one longer than breaks, but their shapes are {self.rates.shape} and "
                f"{self.breaks.shape}. List only the times at which the rate changes, without 0."
            )
        if self.breaks.size:
            time_points(self.breaks, "breaks", increasing=True, finite=True)
        if not is_traced(self.rates) and not np.all(np.isfinite(self.rates) & (self.rates >= 0)):
            raise ValueError(f"rates must be finite and not negative, but are {self.rates}.")

    def cumulative(self, times: Times, subject: Subject) -> Times:
        starts, rates, at_starts = self._pieces()

        def linear(t: Times) -> Times:
            piece = jnp.searchsorted(starts[1:], t, method="compare_all")
            return at_starts[piece] + rates[piece] * (t - starts[piece])

        return on_interior(linear, times, jnp.where(rates[-1] == 0, at_starts[-1], jnp.inf))

    def inverse(self, targets: Times, subject: Subject) -> Times:
        starts, rates, at_starts = self._pieces()
        piece = jnp.searchsorted(at_starts[1:], targets, method="compare_all")
        stalled = rates[piece] == 0
        times = starts[piece] + (targets - at_starts[piece]) / jnp.where(stalled, 1, rates[piece])
        return jnp.where(stalled & (targets > 0), jnp.inf, times)

    def jumps(self, subject: Subject) -> Array:
        return jnp.asarray(self.breaks, float)

    def _pieces(self) -> tuple[Array, Array, Array]:
        starts = jnp.append(0.0, self.breaks)
        widths = jnp.diff(starts)
        rates = jnp.where(jnp.all(self.rates >= 0) & jnp.all(widths >= 0), self.rates, jnp.nan)
        return starts, rates, jnp.append(0.0, jnp.cumsum(rates[:-1] * widths))
