"""Every family against SciPy or a formula, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxppc as ppc

ONE = {"x": [0.7]}
TIMES = np.array([1e-4, 0.03, 0.5, 1, 2.5, 7, 20])


def from_law(law):
    return lambda t: np.where(law.cdf(t) < 0.5, -np.log1p(-np.minimum(law.cdf(t), 0.5)), -law.logsf(t))


def prentice(mu, sigma, q):
    return from_law(stats.gengamma(q**-2, q / sigma, scale=np.exp(mu) * (q * q) ** (sigma / q)))


FAMILIES = {
    "exponential": (ppc.Exponential(0.2), from_law(stats.expon(scale=5))),
    "weibull rising": (ppc.Weibull(1.7, 4), from_law(stats.weibull_min(1.7, scale=4))),
    "weibull falling": (ppc.Weibull(0.3, 4), from_law(stats.weibull_min(0.3, scale=4))),
    "gompertz": (ppc.Gompertz(0.2, 0.05), from_law(stats.gompertz(0.25, scale=5))),
    "gompertz flat": (ppc.Gompertz(0, 0.05), lambda t: 0.05 * t),
    "gompertz cure": (ppc.Gompertz(-0.2, 0.05), lambda t: -0.25 * np.expm1(-0.2 * t)),
    "log-logistic": (ppc.LogLogistic(2.2, 3), from_law(stats.fisk(2.2, scale=3))),
    "log-normal": (ppc.LogNormal(1, 1.2), from_law(stats.lognorm(1.2, scale=np.e))),
    "gamma positive": (ppc.GeneralizedGamma(1, 0.8, 0.6), prentice(1, 0.8, 0.6)),
    "gamma negative": (ppc.GeneralizedGamma(1, 4, -0.9), prentice(1, 4, -0.9)),
    "gamma at zero": (ppc.GeneralizedGamma(1, 1.2, 0), from_law(stats.lognorm(1.2, scale=np.e))),
    "piecewise": (
        ppc.PiecewiseConstant([2, 6], [0.1, 0.5, 0.2]),
        lambda t: np.interp(t, [0, 2, 6, 26], [0, 0.2, 2.2, 6.2]),
    ),
    "proportional": (ppc.Proportional(ppc.Weibull(2, 9), {"x": 0.5}), lambda t: (t / 9) ** 2 * np.exp(0.35)),
    "accelerated": (
        ppc.Accelerated(ppc.LogLogistic(2, 3), {"x": 0.5}),
        from_law(stats.fisk(2, scale=3 * np.exp(0.35))),
    ),
}
each_family = pytest.mark.parametrize(("hazard", "exact"), FAMILIES.values(), ids=FAMILIES)


@each_family
@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-9), (False, 1e-4)])
def test_predictions_and_inverse(hazard, exact, double, tolerance):
    cumulative = exact(TIMES)
    with jax.enable_x64(double):
        np.testing.assert_allclose(ppc.risk(hazard, ONE, TIMES)[0], -np.expm1(-cumulative), rtol=tolerance)
        np.testing.assert_allclose(ppc.survival(hazard, ONE, TIMES)[0], np.exp(-cumulative), rtol=tolerance)
        between = np.exp(-cumulative[:-1]) * -np.expm1(-np.diff(cumulative))
        np.testing.assert_allclose(ppc.interval_probabilities(hazard, ONE, TIMES)[0], between, rtol=tolerance)
        times = jax.jit(type(hazard).inverse)(hazard, jnp.asarray(cumulative), {"x": 0.7})
        is_interpolated = double and isinstance(hazard, ppc.GeneralizedGamma)
        np.testing.assert_allclose(times, TIMES, rtol=1e-7 * hazard.sigma if is_interpolated else tolerance)


@each_family
def test_gradient_matches_differences_and_survives_the_ends(hazard, exact, x64):
    @jax.jit
    def total(hazard):
        edges = np.array([0, 0.5, 3, 7, np.inf])
        return ppc.risk(hazard, ONE, edges).sum() + ppc.interval_probabilities(hazard, ONE, edges)[0] @ np.arange(4.0)

    def moved(step):
        return total(jax.tree.map(lambda value: value + step, hazard))

    slope = sum(leaf.sum() for leaf in jax.tree.leaves(jax.grad(total)(hazard)))
    np.testing.assert_allclose(slope, (moved(1e-6) - moved(-1e-6)) / 2e-6, rtol=1e-5, atol=1e-7)


@each_family
def test_extreme_times_have_finite_gradients_in_float32(hazard, exact):
    gradient = jax.jit(jax.grad(lambda h: ppc.risk(h, ONE, [0, 1e-20, 1e4, 1e12, np.inf]).sum()))(hazard)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


@each_family
def test_simulated_times_follow_the_hazard(hazard, exact):
    times = ppc.simulate(ppc.Events(hazard), {"x": np.full(50, 0.7)}, {"t": lambda trial: trial["time"]}, 1000)["t"]
    risk = -np.expm1(-exact(TIMES))
    shares = (np.ravel(times)[:, None] <= TIMES).mean(axis=0)
    assert np.all(np.abs(shares - risk) <= 4 * np.sqrt(risk * (1 - risk) / times.size) + 1 / times.size)


def test_parameters_can_be_vmapped():
    shapes = np.array([0.5, 1, 2])
    risks = jax.vmap(lambda shape: ppc.risk(ppc.Weibull(shape, 4.0), ONE, 2.0)[0, 0])(shapes)
    np.testing.assert_allclose(risks, -np.expm1(-(0.5**shapes)), rtol=1e-6)


def test_a_coefficient_has_a_gradient_even_at_a_large_hazard():
    hazard = ppc.Proportional(ppc.Exponential(20), {"x": 0})
    gradient = jax.grad(lambda hazard: ppc.risk(hazard, ONE, 1.0).sum())(hazard)
    np.testing.assert_allclose(gradient.coef["x"], 0.7 * 20 * np.exp(-20), rtol=1e-5)


def test_a_tiny_interval_probability_is_accurate_in_float32():
    np.testing.assert_allclose(ppc.interval_probabilities(ppc.Exponential(1e-8), ONE, [1, 2]), [[1e-8]], rtol=1e-5)


@pytest.mark.parametrize("hazard", [ppc.Gompertz(-0.2, 0.05), ppc.PiecewiseConstant([1], [0.25, 0])])
def test_the_cured_never_have_an_event(hazard):
    assert hazard.inverse(jnp.array([0.26, 5.0]), {}).tolist() == [np.inf, np.inf]
    np.testing.assert_allclose(ppc.risk(hazard, ONE, np.inf), [[-np.expm1(-0.25)]], rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppc.Exponential(0), "rate must be positive"),
        (lambda: ppc.Weibull(-1, 2), "shape must be positive"),
        (lambda: ppc.Weibull(1, [2, 3]), "scale must be one number"),
        (lambda: ppc.Gompertz(np.nan, 1), "shape must be finite"),
        (lambda: ppc.LogLogistic(1, np.inf), "scale must be positive and finite"),
        (lambda: ppc.LogNormal(0, "wide"), "sigma must be numeric"),
        (lambda: ppc.GeneralizedGamma(0, 0, 1), "sigma must be positive"),
        (lambda: ppc.PiecewiseConstant([1], [1]), "one longer than breaks"),
        (lambda: ppc.PiecewiseConstant([2, 1], [1, 1, 1]), "breaks must be strictly increasing"),
        (lambda: ppc.PiecewiseConstant([1], [1, -1]), "rates must be finite and not negative"),
        (lambda: ppc.Proportional(0.1, {}), "baseline must be a hazard"),
        (lambda: ppc.Accelerated(ppc.Exponential(1), [0.5]), "coef must map column names"),
        (lambda: ppc.Proportional(ppc.Exponential(1), {"x": np.nan}), r"coef\['x'\] must be finite"),
    ],
)
def test_invalid_parameters(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1.0]}, "no column 'x'"),
        ({"x": [1.0, None]}, "'x' has a missing.* row 1"),
        ({"x": ["a", "b"]}, "'x' holds labels"),
        ({"x": [1.0, 1e4]}, "NaN.* row 1.*rescale"),
    ],
)
def test_bad_covariates(data, message):
    with pytest.raises(ValueError, match=message):
        ppc.risk(ppc.Proportional(ppc.Exponential(1), {"x": 1}), data, [1])
