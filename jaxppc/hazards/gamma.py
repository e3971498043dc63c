"""The generalised gamma hazard.

The usual incomplete gamma function has shape 1 / q^2, so it fails near q = 0, and JAX has no second derivative for it.
The density of w = (log t - mu) / sigma is proportional to exp(-g(w)), with g(w) = (e^(qw) - 1 - qw) / q^2, which is
smooth through q = 0. Its tails are integrated directly.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxppc.core.arrays import AnyArray
from jaxppc.core.validation import number
from jaxppc.hazards.base import Hazard, Subject, Times
from jaxppc.hazards.numerics import exp_remainder, on_interior, positive

_NEGLIGIBLE = 36.0  # exp(-36) is the rounding error of float64.
_TABLE_SIZE = 2048
_TABLE_RANGE = (700.0, 1e12)  # The inverse covers H from about exp(-700) to 1e12.


class GeneralizedGamma(Hazard):
    """Prentice's form, as in flexsurv and lifelines. `q = 1` is a Weibull, `q = 0` a log-normal.

    Each parameter is one number.
    """

    mu: AnyArray
    sigma: AnyArray
    q: AnyArray

    positive_fields = ("sigma",)

    def __init__(self, mu: ArrayLike, sigma: ArrayLike, q: ArrayLike):
        self.mu = number(mu, "mu")
        self.sigma = number(sigma, "sigma", positive=True)
        self.q = number(q, "q")

    def cumulative(self, times: Times, subject: Subject) -> Times:
        def standardised(t: Times) -> Times:
            return jnp.exp(_log_cumulative((jnp.log(t) - self.mu) / positive(self.sigma), jnp.asarray(self.q)))

        return on_interior(standardised, times)

    def inverse(self, targets: Times, subject: Subject) -> Times:
        # The table depends on q alone, so under vmap it is built once for all subjects.
        q = jnp.asarray(self.q)
        ends = jnp.arcsinh(jnp.stack([-_reach(_TABLE_RANGE[0], -q), _reach(_TABLE_RANGE[1], q)]) * (1 + jnp.abs(q)))
        nodes = lax.stop_gradient(jnp.sinh(jnp.linspace(ends[0], ends[1], _TABLE_SIZE)) / (1 + jnp.abs(q)))
        values, slopes = jax.jvp(lambda w: _log_cumulative(w, q), (nodes,), (jnp.ones_like(nodes),))
        log_targets = jnp.log(targets)
        w = _hermite(jnp.clip(log_targets, values[0], values[-1]), values, nodes, 1 / slopes)
        return jnp.where(log_targets > values[-1], jnp.inf, jnp.exp(self.mu + positive(self.sigma) * w))


def _log_cumulative(w: Array, q: Array) -> Array:
    """log H, from the tail that lies away from the mode at w = 0. Negating w and q mirrors the distribution."""
    side = jnp.where(w < 0, -1.0, 1.0)
    zero = jnp.zeros_like(q)
    log_tail = _log_integral(side * w, side * q) - jnp.logaddexp(_log_integral(zero, q), _log_integral(zero, -q))
    lower_tail = jnp.exp(jnp.where(w < 0, jnp.maximum(log_tail, -_NEGLIGIBLE), -1))
    early = log_tail + jnp.where(lower_tail < 1e-4, lower_tail * (1 / 2 + lower_tail * 5 / 24), _excess(lower_tail))
    return jnp.where(w < 0, early, jnp.log(-log_tail + (w < 0)))


def _excess(risk: Array) -> Array:
    """log(H / risk)."""
    risk = jnp.maximum(risk, 1e-5)
    return jnp.log(-jnp.log1p(-risk) / risk)


def _log_integral(w: Array, q: Array) -> Array:
    """The log of the integral of exp(-g) from w >= 0 up, by g(w + s) = g(w) + g'(w) s + e^(qw) g(s)."""
    w = jnp.where(q * w > _NEGLIGIBLE, _NEGLIGIBLE / jnp.where(q * w > _NEGLIGIBLE, q, 1), w)  # S is long since zero.
    slope, curvature = w * exp_remainder(q * w, 1), jnp.exp(jnp.maximum(q * w, -2 * _NEGLIGIBLE))
    length = lax.stop_gradient(jnp.minimum(_NEGLIGIBLE / jnp.abs(slope), _reach(_NEGLIGIBLE / curvature, q)))
    nodes, weights = np.polynomial.legendre.leggauss(64 if w.dtype == jnp.float64 else 32)
    fraction = (nodes + 1) / 2
    steps = length[..., None] * fraction**2  # Squaring crowds the nodes where the integrand bends most.
    exponent = slope[..., None] * steps + curvature[..., None] * _g(steps, q[..., None])
    return jnp.log(length * jnp.sum(weights * fraction * jnp.exp(-exponent), axis=-1)) - _g(w, q)


def _g(w: Array, q: Array) -> Array:
    return w * (w * exp_remainder(q * w, 2))


def _reach(level: ArrayLike, q: Array) -> Array:
    """A point at, or a little beyond, the one where g reaches `level`."""
    linear = jnp.sqrt(2 * level) + jnp.abs(q) * level
    return jnp.where(q > 1e-6, jnp.log1p(jnp.abs(q) * linear) / jnp.maximum(q, 1e-6), linear)


def _hermite(x: Array, knots: Array, values: Array, slopes: Array) -> Array:
    left = jnp.clip(jnp.searchsorted(knots, x) - 1, 0, knots.size - 2)
    width = knots[left + 1] - knots[left]
    u, rise = (x - knots[left]) / width, values[left + 1] - values[left]
    bend = (1 - u) * (slopes[left] * width - rise) - u * (slopes[left + 1] * width - rise)
    return values[left] + u * rise + u * (1 - u) * bend
