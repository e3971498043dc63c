import jax.numpy as jnp
import numpy as np
import pytest
from lifelines import WeibullAFTFitter
from scipy.optimize import minimize

import jaxppc as ppc

NONE = {"hormon": 0.0, "log_nodes": 0.0}
# A start far from the answer, and flexsurv's baseline parameters from ours.
GBSG_MODELS = {
    "exp": (ppc.Proportional(ppc.Exponential(1), NONE), lambda rate: [np.log(rate)]),
    "weibullPH": (ppc.Proportional(ppc.Weibull(1, 1), NONE), lambda a, b: [np.log(a), -a * np.log(b)]),
    "gompertz": (ppc.Proportional(ppc.Gompertz(0, 1), NONE), lambda a, b: [a, np.log(b)]),
    "llogis": (ppc.Accelerated(ppc.LogLogistic(1, 1), NONE), lambda a, b: np.log([a, b])),
    "lnorm": (ppc.Accelerated(ppc.LogNormal(0, 1), NONE), lambda mu, sigma: [mu, np.log(sigma)]),
    "gengamma": (ppc.Accelerated(ppc.GeneralizedGamma(0, 1, 1), NONE), lambda mu, sigma, q: [mu, np.log(sigma), q]),
}
START = ppc.Proportional(ppc.Weibull(1, 1), {"auc": 0.0})


@pytest.mark.parametrize("name", GBSG_MODELS)
def test_fits_agree_with_flexsurv(name, reference):
    data, expected = reference("parametric_gbsg")
    (start, convert), expected = GBSG_MODELS[name], expected["models"][name]
    fit = ppc.fit(start, data)

    def theirs(values):
        return np.array([*convert(*values[:-2]), *values[-2:]])

    estimate = fit.to_frame()["estimate"].to_numpy()
    slopes = np.array([theirs(estimate + 1e-20j * axis).imag * 1e20 for axis in np.eye(len(estimate))])
    assert fit.log_likelihood == pytest.approx(expected["loglik"], abs=1e-8)
    assert fit.aic == pytest.approx(expected["aic"], abs=1e-7)
    np.testing.assert_allclose(theirs(estimate), expected["estimate"], atol=1e-5)
    errors = (slopes.T @ fit.covariance.to_numpy() @ slopes - expected["covariance"]) / np.outer(*[expected["se"]] * 2)
    assert np.abs(errors).max() < 1e-4
    np.testing.assert_allclose(ppc.log_likelihood(fit.hazard, data[:20]), expected["first20_loglik"], atol=1e-4)


def test_residuals_agree_with_flexsurv(reference):
    data, expected = reference("parametric_gbsg")
    residuals, expected = ppc.residuals(ppc.fit(GBSG_MODELS["weibullPH"][0], data), data), expected["weibull_residuals"]
    for name in ("cox_snell", "martingale", "deviance"):
        np.testing.assert_allclose(residuals.to_frame()[name][:20], expected["first20"][name], atol=1e-6)
    assert np.sum(residuals.deviance**2) == pytest.approx(expected["sum_deviance_squared"], rel=1e-7)
    assert residuals.martingale.sum() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("days", "units"), [(1, 1), (1e3, 1e4), (1e-3, 1e-4)])
def test_the_fit_agrees_with_lifelines_in_any_units(days, units, trial):
    theirs = WeibullAFTFitter().fit(trial[["auc", "time", "event"]], "time", "event")
    fit = ppc.fit(START, trial.assign(time=trial["time"] * days, auc=trial["auc"] * units))
    shape = np.exp(theirs.params_["rho_", "Intercept"])
    assert fit.hazard.coef["auc"] * units == pytest.approx(-shape * theirs.params_["lambda_", "auc"], rel=1e-3)
    assert fit.log_likelihood + trial["event"].sum() * np.log(days) == pytest.approx(theirs.log_likelihood_, abs=1e-5)


@pytest.mark.parametrize(
    "hazard",
    [
        ppc.HazardFunction(
            lambda p, t, x: p["a"] / p["b"] * (t / p["b"]) ** (p["a"] - 1) * jnp.exp(p["c"] * x["auc"]),
            {"a": 1.0, "b": 5.0, "c": 0.0},
        ),
        ppc.CumulativeHazard(
            lambda p, t, x: (t / p["b"] + 1e-9) ** p["a"] * jnp.exp(p["c"] * x["auc"]),
            {"a": 1.0, "b": 5.0, "c": 0.0},
            [0, 25],
        ),
    ],
    ids=["rate", "integral"],
)
def test_a_numerical_hazard_in_float32_fits_like_its_closed_form(hazard, trial):
    ours, exact = ppc.fit(hazard, trial, positive=["a", "b"]).to_frame(), ppc.fit(START, trial).to_frame()
    assert (abs(ours["estimate"].to_numpy() - exact["estimate"]) < 0.02 * exact["se"]).all()
    np.testing.assert_allclose(ours["se"], exact["se"], rtol=0.02)


def test_the_rate_of_a_cumulative_hazard_on_either_side_of_a_jump():
    hazard = ppc.CumulativeHazard(lambda p, t, x: 0.1 * t - 0.09 * jnp.maximum(t - 14, 0), grid=[0, 14, 28])
    time, rate = np.array([13.99, 14, 14.05, 28]), np.array([0.1, 0.1, 0.01, 0.01])
    exact = np.log(rate) - 1.4 - rate * (time - 14)
    np.testing.assert_allclose(ppc.log_likelihood(hazard, {"time": time, "event": np.ones(4)}), exact, atol=2e-3)


def test_events_found_at_visits_are_interval_censored(trial):
    data = trial.assign(time=np.ceil(trial["time"] / 5) * 5)

    def loss(log_rate):
        before, after = (np.exp(-np.exp(log_rate) * (data["time"] - lag)) for lag in (5, 0))
        return -np.log(np.where(data["event"], before - after, after)).sum()

    fit = ppc.fit(ppc.Exponential(1), data, visits=[5, 10, 15, 20, 25])
    assert fit.log_likelihood == pytest.approx(-minimize(lambda x: loss(x[0]), [-3]).fun, abs=1e-7)


def test_a_frailty_is_estimated():
    generator = np.random.default_rng(0)
    onset = generator.exponential(10 / generator.lognormal(0, 0.8, 3000))
    hazard, effects = ppc.Proportional(ppc.Exponential(1), {"eta": 1}), ppc.RandomEffects({"eta": 0.3})
    table = ppc.fit(hazard, {"time": np.minimum(onset, 40), "event": onset < 40}, effects=effects).to_frame()
    assert list(table.index) == ["rate", "sd.eta"]
    assert (abs(table["estimate"] - [0.1, 0.8]) < 3 * table["se"]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign(event=False), "no events"),
        (lambda x: x.assign(time=0.0), "event at time 0"),
        (lambda x: x.assign(auc=1.0), "no maximum in scale, auc"),
        (lambda x: x.assign(auc=0.0), "no maximum in auc"),
        (lambda x: x.assign(auc=1.0 * (~x["event"] & (x.index < 20))), "no maximum in auc"),
        (lambda x: x.assign(auc=1.0 * (x["event"] | (x.index > 20))), "no maximum in scale, auc"),
        (lambda x: x.assign(time=3.0, event=True), "no maximum in .*shape"),
    ],
)
def test_data_that_determine_no_fit_give_an_error(change, message, trial):
    with pytest.raises(ValueError, match=message):
        ppc.fit(START, change(trial))


def test_an_impossible_start_names_the_subject(trial):
    with pytest.raises(ValueError, match=r"not finite at the starting values.*row \d+"):
        ppc.fit(ppc.PiecewiseConstant([5], [0, 1]), trial)


def test_a_fit_is_refitted_on_its_own_data_only(trial):
    data = trial.rename(columns={"time": "days"})
    fit = ppc.fit(START, data, time="days")
    options = {"horizons": [5, 10, 20], "by": "arm", "replicates": 499}
    refitted, plugged = (ppc.check_events(fit, data[::-1], refit=refit, **options) for refit in (None, False))
    assert "0 of 499 refits failed" in str(refitted).replace("\n" + 23 * " ", " ")
    assert not plugged.settings.refits
    assert not ppc.check_events(fit, data.assign(days=0.9 * data["days"]), **options).settings.refits
    assert not ppc.check_events(fit, data.assign(auc=2 * data["auc"]), **options).settings.refits
    np.testing.assert_allclose(refitted.calibration["discrepancy"], plugged.calibration["discrepancy"], atol=1e-8)
    assert (refitted["risk"].sd[0] < 0.75 * plugged["risk"].sd[0]).all()
    from_start = ppc.check_events(START, data[::-1], "days", refit=True, **options)
    np.testing.assert_allclose(from_start["risk"].sd, refitted["risk"].sd, rtol=1e-3)
    uncertain = ppc.check_events(fit.uncertainty, data, "days", **options)
    assert (uncertain["risk"].sd[0] > 1.15 * plugged["risk"].sd[0]).all()


def test_each_replicate_is_judged_against_its_own_fit():
    """An exponential rate has a closed form: events over time at risk."""
    onset = np.random.default_rng(0).exponential(60, 30)
    data, censoring = {"time": np.minimum(onset, 6), "event": onset < 6}, ppc.FollowUp(6)
    fit = ppc.fit(ppc.Exponential(1), data)
    result = ppc.check_events(fit, data, horizons=[3], censoring=censoring, replicates=400)
    summaries = {"rate": lambda x: x["event"].sum() / x["time"].sum(), "early": ppc.CumulativeCounts(3)}
    own = ppc.simulate(ppc.chain(ppc.Events(fit.hazard), censoring), data, summaries, 400)
    found = own["rate"] > 0
    moved = own["early"][:, 0] + 30 * (np.exp(-3 * own["rate"]) - np.exp(-3 * fit.hazard.rate))
    np.testing.assert_allclose(result["counts"].sample[0, 0], moved[found], atol=0.01)
    assert result.settings.failed_refits == np.sum(~found) > 0
    assert f"{np.sum(~found)} of 400 refits failed" in result.cautions()[0]


def test_a_censoring_flag_is_fitted_remembered_and_never_taken_for_an_event():
    adtte = {"AVAL": [2.0, 3, 5, 10], "CNSR": [0, 0, 0, 2]}
    fit = ppc.fit(ppc.Exponential(1.0), adtte, "AVAL", censored="CNSR")
    assert fit.hazard.rate == pytest.approx(3 / 20)
    assert ppc.residuals(fit, adtte).to_frame()["martingale"].sum() == pytest.approx(0, abs=1e-5)
    assert "3 events, 1 censored" in ppc.check_events(fit, adtte, refit=False, replicates=39).title()
    with pytest.raises(ValueError, match="Pass it as censored="):
        ppc.check_events(fit.hazard, adtte, "AVAL", "CNSR")
