import jax
import numpy as np
import pytest

import jaxppc as ppc

GBSG_MODELS = {
    "exp": (ppc.Proportional, lambda log_rate: ppc.Exponential(np.exp(log_rate))),
    "weibullPH": (ppc.Proportional, lambda a, b: ppc.Weibull(np.exp(a), np.exp(-b / np.exp(a)))),
    "gompertz": (ppc.Proportional, lambda shape, log_rate: ppc.Gompertz(shape, np.exp(log_rate))),
    "llogis": (ppc.Accelerated, lambda a, b: ppc.LogLogistic(np.exp(a), np.exp(b))),
    "lnorm": (ppc.Accelerated, lambda mu, log_sigma: ppc.LogNormal(mu, np.exp(log_sigma))),
    "gengamma": (ppc.Accelerated, lambda mu, log_sigma, q: ppc.GeneralizedGamma(mu, np.exp(log_sigma), q)),
}


@pytest.fixture(params=GBSG_MODELS)
def gbsg(request, reference):
    data, expected = reference("parametric_gbsg")
    expected = expected["models"][request.param]
    effect, baseline = GBSG_MODELS[request.param]
    *parameters, hormon, log_nodes = expected["estimate"]
    data["node_group"] = data["node_group"].astype("category").cat.reorder_categories(["N1_3", "N4_9", "N10plus"])
    return effect(baseline(*parameters), {"hormon": hormon, "log_nodes": log_nodes}), data, expected


def test_predictions_and_discrepancies_agree_with_flexsurv(gbsg, x64):
    hazard, data, expected = gbsg
    np.testing.assert_allclose(ppc.risk(hazard, data[:20], [1, 3, 5]), expected["first20_risk"], rtol=1e-9)
    np.testing.assert_allclose(ppc.hazard_rate(hazard, data[:20], [1, 3, 5]), expected["first20_hazard"], rtol=1e-9)
    rows = [ppc.risk_discrepancy(hazard, data, [1, 3, 5], by) for by in (None, "hormon", "node_group")]
    np.testing.assert_allclose(np.concatenate(rows).ravel(), expected["calibration"]["D"], atol=1e-10)


def test_the_calibration_table_has_float64_accuracy_by_default(gbsg):
    hazard, data, expected = gbsg
    table = ppc.check_events(hazard, data, horizons=[1, 3, 5], by="hormon", replicates=39).calibration
    columns = {"n": "n", "at_risk": "n_risk", "observed": "observed_risk", "se": "observed_se", "discrepancy": "D"}
    for ours, theirs in columns.items():
        np.testing.assert_allclose(table[ours], expected["calibration"][theirs][:9], atol=1e-10)


def test_discrepancy_has_the_exact_gradient_under_jit(trial):
    def total(hazard):
        return ppc.risk_discrepancy(hazard, trial, [10], by="arm")[2, 0]

    auc = trial.loc[trial["arm"] == "high", "auc"]
    cumulative = 0.3 * np.exp(0.5 * auc)
    gradient = jax.jit(jax.grad(total))(ppc.Proportional(ppc.Exponential(0.03), {"auc": 0.5}))
    np.testing.assert_allclose(gradient.coef["auc"], -np.mean(auc * cumulative * np.exp(-cumulative)), rtol=1e-5)


def test_the_data_can_be_traced_too(trial):
    hazard, data = ppc.Weibull(1.3, 15), ppc.as_trial(trial)
    traced = jax.jit(lambda hazard, data: ppc.risk_discrepancy(hazard, data, [5, 20, 30], by="arm"))(hazard, data)
    np.testing.assert_allclose(traced, ppc.risk_discrepancy(hazard, trial, [5, 20, 30], by="arm"), atol=1e-6)


def test_trend_is_the_weighted_slope():
    discrepancy, sizes = np.array([0.0, 0.3, 0.1, 0.5]), np.array([10, 40, 25, 5])
    assert ppc.trend(discrepancy, sizes) == pytest.approx(np.polyfit(range(4), discrepancy, 1, w=np.sqrt(sizes))[0])


def test_observed_over_expected_by_hand():
    data = {"arm": [0, 0, 1, 1], "time": [1, 3, 1, 1], "event": [1, 0, 1, 1]}
    result = ppc.observed_over_expected(ppc.Exponential(0.5), data, "arm")
    np.testing.assert_allclose([result.observed, result.expected, result.ratio], [[1, 2], [2, 1], [0.5, 2]])
    # Of 3 events, a third should be in the second arm.
    assert result.trend == pytest.approx((2 - 1) / np.sqrt(3 * 1 / 3 * 2 / 3))
    assert ppc.observed_over_expected(ppc.Exponential(7), data, "arm").trend == pytest.approx(result.trend)


def test_masking_an_undefined_horizon_leaves_a_finite_gradient(trial):
    def loss(rate, horizons):
        return jax.numpy.nansum(ppc.risk_discrepancy(ppc.Exponential(rate), trial, horizons) ** 2)

    assert jax.grad(loss)(0.1, [7, 50]) == pytest.approx(jax.grad(loss)(0.1, [7]))
