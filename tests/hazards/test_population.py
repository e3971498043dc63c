import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxppc as ppc

TIMES = np.array([0.01, 1, 10, 100])
FRAIL = ppc.Proportional(ppc.Exponential(0.1), {"eta": 1})


def frailty_risk(sd, cumulative):
    def one(value):
        return integrate.quad(
            lambda z: -np.expm1(-value * np.exp(sd * z)) * stats.norm.pdf(z), -9, 9, epsabs=1e-12, limit=200
        )[0]

    return np.vectorize(one)(cumulative)


@pytest.mark.parametrize(("double", "tolerance"), [(True, 1e-6), (False, 1e-5)])
def test_a_frailty_of_sd_2(double, tolerance):
    effects, exact = ppc.RandomEffects({"eta": 2}), frailty_risk(2, 0.1 * TIMES)
    with jax.enable_x64(double):
        risks = jax.jit(lambda effects: ppc.risk(FRAIL, {"id": [1]}, TIMES, effects=effects))(effects)
        np.testing.assert_allclose(risks[0], exact, atol=tolerance, rtol=0)
        counts = ppc.simulate(
            ppc.chain(effects, ppc.Events(FRAIL)), {"id": range(100)}, {"n": ppc.CumulativeCounts(TIMES)}, 5000
        )["n"]
        assert np.all(np.abs(np.mean(counts, axis=0) / 100 - exact) < 4 * np.sqrt(exact * (1 - exact) / 5e5))


@pytest.mark.parametrize(
    ("count", "sd", "tolerance"), [(1, 5, 1e-6), (2, 0.5, 1e-6), (2, 1.2, 1e-6), (3, 0.5, 3e-4), (6, 0.3, 3e-4)]
)
def test_correlated_effects_add_up_to_one_frailty(count, sd, tolerance, x64):
    names, covariance = [f"eta{k}" for k in range(count)], sd**2 * (0.4 + 0.6 * np.eye(count))
    hazard = ppc.Proportional(ppc.Exponential(0.1), dict.fromkeys(names, 1))
    risks = ppc.risk(hazard, {"id": [1]}, TIMES, effects=ppc.RandomEffects(names, covariance))
    np.testing.assert_allclose(risks[0], frailty_risk(np.sqrt(covariance.sum()), 0.1 * TIMES), atol=tolerance, rtol=0)


def test_the_sd_has_a_gradient(x64):
    gradient = jax.grad(lambda sd: ppc.risk(FRAIL, {"id": [1]}, 3.0, effects=ppc.RandomEffects({"eta": sd}))[0, 0])(1.0)
    assert gradient == pytest.approx((frailty_risk(1.0001, 0.3) - frailty_risk(0.9999, 0.3)) / 2e-4, abs=1e-6)


def assert_one_target(result):
    """The analytic predictions are the mean of the replicates."""
    for name, analytic in (("risk", result.predicted_risk), ("counts", result.expected_counts)):
        comparison = result[name]
        assert np.all(np.abs(comparison.mean - analytic) < 4 * comparison.sd / np.sqrt(comparison.replicates))


@pytest.mark.slow
@pytest.mark.slow
def test_conditional_and_population_targets(trial):
    def rate(params, t, subject):
        return 0.04 * jnp.exp(subject["eta"] + 0.3 * subject["auc"] * jnp.exp(subject["eta"] - 0.1 * t))

    hazard, data = ppc.HazardFunction(rate), trial.assign(eta=0.0)
    options = {"horizons": [5, 15], "by": "arm", "replicates": 1999}
    conditional = ppc.check_events(hazard, data, **options)
    population = ppc.check_events(hazard, data, effects=ppc.RandomEffects({"eta": 0.4}), **options)
    for result, word in ((conditional, "conditional"), (population, "population")):
        assert_one_target(result)
        assert result.settings.target.startswith(word)
        assert ppc.plot(result).legends[0].get_title().get_text() == f"Target: {word}"
    assert population.predicted_risk[0, 0] > conditional.predicted_risk[0, 0] + 0.01
    exact = ppc.observed_over_expected(hazard, data, "arm").expected
    np.testing.assert_allclose(conditional.totals["expected"][1:], exact, rtol=1e-4)


@pytest.mark.parametrize(
    "source", [{"draws": {"log_rate": np.log([0.02, 0.05, 0.09])}}, {"mean": {"log_rate": -3}, "covariance": [[0.2]]}]
)
def test_parameter_uncertainty_widens_the_bands(trial, source):
    def build(params):
        return ppc.Proportional(ppc.Exponential(jnp.exp(params["log_rate"])), {"eta": 1})

    options = {"horizons": [5, 15], "effects": ppc.RandomEffects({"eta": 0.5}), "replicates": 9999}
    result = ppc.check_events(ppc.ParameterUncertainty(build, **source), trial, **options)
    assert_one_target(result)
    assert np.all(result["risk"].sd > 2 * ppc.check_events(build({"log_rate": -3.0}), trial, **options)["risk"].sd)
    assert "one draw per replicate" in result.settings.uncertainty


def test_bad_effects():
    with pytest.raises(ValueError, match="reads none of the effects"):
        ppc.risk(ppc.Exponential(1), {"id": [1]}, 1, effects=ppc.RandomEffects({"eta": 1}))
    with pytest.raises(ValueError, match="effects must be RandomEffects"):
        ppc.risk(FRAIL, {"id": [1]}, 1, effects={"eta": 1})
    jumpy = ppc.CumulativeHazard(lambda p, t, subject: t * (subject["eta"] > 0.1), grid=[0, 1])
    with pytest.raises(ValueError, match="integral over effects did not converge"):
        ppc.risk(jumpy, {"id": [1]}, 1, effects=ppc.RandomEffects({"eta": 1}))
