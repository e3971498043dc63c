import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.stats import binom, norm

import jaxppc as ppc

DESIGN = {"dose": np.repeat([0.0, 1.0], 50)}


def patient(params, key, subject):
    level, draw = jax.random.split(key)
    chance = jax.nn.sigmoid(params["slope"] * subject["dose"])
    y = params["slope"] * subject["dose"] + params["sd"] * jax.random.normal(level)
    return {"y": y, "chance": chance, "responder": jax.random.bernoulli(draw, chance)}


def model(slope=0.8):
    return ppc.Simulator(patient, {"slope": slope, "sd": 0.5})


def test_each_summary_gets_an_unbiased_route():
    summaries = {
        "mean": ppc.by(ppc.Mean("y"), "dose"),
        "quantile": ppc.by(ppc.Quantiles("y", 0.5), "dose"),
        "rate": ppc.ResponseRate("responder", probability="chance"),
        "high": ppc.ResponseRate("y", at_least=1),
    }
    table = ppc.gradient(model(), DESIGN, summaries, 4000).query("parameter == 'slope'")
    assert table["method"].tolist() == ["pathwise"] * 5 + ["differences"]
    assert table["stratum"].tolist()[:2] == ["dose=0", "dose=1"]
    chance = 1 / (1 + np.exp(-0.8))
    exact = [0, 1, 0, 1, chance * (1 - chance) / 2, norm.pdf(1, 0.8, 0.5) / 2]
    assert (abs(table["derivative"] - exact) <= 4 * table["se"] + 1e-5).all()
    assert 0 < table["se"].iloc[-1] < 0.01
    with pytest.raises(ValueError, match=r"'high' jumps.*method='auto'"):
        ppc.gradient(model(), DESIGN, summaries, method="pathwise")
    with pytest.raises(ValueError, match="likelihood is not known for 'sd'"):
        ppc.gradient(model(), DESIGN, summaries, method="score")


def censored(rate):
    return ppc.chain(ppc.Events(ppc.Exponential(rate)), ppc.FollowUp(5))


def sum_of_event_times(trial):
    return jnp.where(trial["event"], trial["time"], 0).sum()


def test_the_score_is_unbiased_for_counts_tails_and_censored_sums():
    summaries = {
        "count": ppc.CumulativeCounts(5),
        "tail": lambda trial: trial["event"].sum() >= 70,
        "sum": sum_of_event_times,
    }
    table = ppc.gradient(censored(0.2), DESIGN, summaries, 20000)

    def exact(rate):
        risk = -np.expm1(-5 * rate)
        return np.array([100 * risk, binom.sf(69, 100, risk), 100 * (risk / rate - 5 * (1 - risk))])

    slopes = (exact(0.2 + 1e-6) - exact(0.2 - 1e-6)) / 2e-6
    assert set(table["method"]) == {"score"}
    assert (abs(table["derivative"] - slopes) < 4 * table["se"]).all()
    assert (table["se"] < 0.06 * abs(slopes)).all()


def mixture(p, key, subject):
    return {"y": jnp.where(jax.random.uniform(key) < p, 2 * p, 0.0)}


def in_a_loop(p, key, subject):
    return {"y": lax.scan(lambda total, step: (total + (total > step) + p, None), 0.0, jnp.arange(3.0))[0]}


def rounded(p, key, subject):
    return {"y": jnp.floor(10 * p * jax.random.uniform(key))}


def at_a_floor(p, key, subject):
    return {"y": 1.0 * (jnp.maximum(p + jax.random.normal(key), 0) == 0)}


def continuous(p, key, subject):
    ramp = lax.scan(lambda total, day: (total + jnp.where(day < 2, p, 0), None), 0.0, jnp.arange(3.0))[0]
    held = jnp.where(lax.stop_gradient(p) > 0.1, p - 0.1, 0)
    return {"y": ramp + held + jnp.interp(p, jnp.arange(3.0), jnp.arange(3.0)) + jax.nn.elu(p) + jnp.maximum(p, 0)}


def mean_of(build, summary):
    return lambda p: ppc.simulate(build(p), DESIGN, {"s": summary}, 8)["s"].mean()


@pytest.mark.parametrize(
    ("build", "summary", "place"),
    [
        (censored, lambda trial: trial["event"].sum(), "drawn or censored"),
        (censored, sum_of_event_times, "drawn or censored"),
        (lambda p: ppc.Events(ppc.Exponential(p), [2, 4]), ppc.Mean("time"), "drawn or censored"),
        (model, ppc.ResponseRate("responder"), "line .* of test_simulated.py"),
        (model, lambda trial: (trial["y"] > 1).mean(), "line .* of test_simulated.py"),
        *(
            (lambda p, fn=fn: ppc.Simulator(fn, p), ppc.Mean("y"), "line")
            for fn in (mixture, in_a_loop, rounded, at_a_floor)
        ),
        (lambda p: ppc.Simulator(lambda _, *others: mixture(p, *others)), ppc.Mean("y"), "line"),
    ],
)
def test_a_zero_or_biased_pathwise_gradient_raises_and_names_the_route(build, summary, place):
    for transform in (jax.grad, lambda function: jax.grad(jax.jit(function))):
        with pytest.raises(ValueError, match=rf"{place}.*ppc\.gradient"):
            jax.eval_shape(transform(mean_of(build, summary)), 0.3)


def test_continuous_branches_and_censored_times_keep_their_gradient():
    assert jax.jit(jax.grad(mean_of(lambda p: ppc.Simulator(continuous, p), ppc.Mean("y"))))(0.3) == pytest.approx(6)
    both = jax.jit(jax.value_and_grad(mean_of(censored, ppc.Mean("time"))))
    np.testing.assert_allclose(both(0.3)[1], (both(0.301)[0] - both(0.299)[0]) / 0.002, rtol=0.01)


def test_a_jump_out_of_sight_is_found_by_differences():
    def lagged(lag, key, subject):
        return {"y": jnp.interp(3 * jax.random.uniform(key) - lag, jnp.array([0, 3.0]), jnp.array([1, 0.0]), left=0)}

    row = ppc.gradient(ppc.Simulator(lagged, 1.0), DESIGN, {"y": ppc.Mean("y")}, 500).iloc[0]
    assert row["method"] == "differences" and row["derivative"] == pytest.approx(-1 / 9, abs=4 * row["se"])


def test_event_times_jump_across_a_pause_in_the_hazard():
    def paused(rate):
        return ppc.chain(ppc.Events(ppc.PiecewiseConstant([1, 5], jnp.array([rate, 0, 1]))), ppc.FollowUp(99))

    with pytest.raises((RuntimeError, ValueError), match="hazard is zero for a time"):
        jax.block_until_ready(jax.jit(jax.grad(mean_of(paused, ppc.Mean("time"))))(1.0))
    row = ppc.gradient(paused(1.0), DESIGN, {"time": ppc.Mean("time")}, free="rates[0]").iloc[0]
    assert row["method"] == "score" and row["derivative"] == pytest.approx(-1 - 3 / np.e, abs=4 * row["se"])


def test_differences_see_a_parameter_near_zero():
    row = ppc.gradient(model(1e-5), DESIGN, {"rate": ppc.ResponseRate("responder")}, free="slope").iloc[0]
    assert 0 < row["se"] < 0.01 and row["derivative"] == pytest.approx(0.125, abs=4 * row["se"])


def test_a_failed_replicate_has_no_gradient():
    failing = mean_of(
        lambda p: ppc.Simulator(lambda p, key, subject: {"y": jnp.sqrt(p - subject["dose"])}, p), ppc.Mean("y")
    )
    with pytest.raises((RuntimeError, ValueError), match="replicate failed"):
        jax.block_until_ready(jax.grad(failing)(0.5))


def test_sensitivity_and_recalibration_of_a_simulator():
    generator = np.random.default_rng(0)
    dose = np.repeat([0.0, 1.0], 400)
    data = {
        "dose": dose,
        "y": generator.normal(1.6 * dose, 0.5),
        "responder": generator.random(800) < 1 / (1 + np.exp(-1.6 * dose)),
    }
    result = ppc.check(
        model(), data, {"y": ppc.by(ppc.Quantiles("y"), "dose"), "rate": ppc.by(ppc.ResponseRate("responder"), "dose")}
    )
    found = ppc.sensitivity(result, replicates=64)
    assert found.parameters.index[0] == "slope"
    assert found.methods.loc["slope"].tolist() == ["pathwise"] * 6 + ["differences"] * 2
    mended = ppc.recalibrate(result, positive="sd", replicates=64).parameters
    assert (abs(mended["estimate"] - [0.5, 1.6]) < 3 * mended["se"]).all()
    grid = ppc.sweep(result, {"slope": [0.8, 1.0, 1.2]}, "y", replicates=64)
    np.testing.assert_allclose(np.diff(grid["y, dose=1, quantile 0.5"]), -0.2, atol=1e-4)  # Common random numbers.


def test_risk_and_its_log_have_finite_gradients_at_the_edges():
    """Zero exposure under a Hill exponent below 1, NaN padding, and a censored subject with H = 0."""
    data = {"auc": np.array([0, 1.0]), "time": np.array([0, 2.0]), "event": np.array([0, 1])}
    data["doses"] = np.array([[1, np.nan], [0.5, 1]])
    hazard = ppc.HazardFunction(lambda link, t, subject: 0.1 + link(subject["auc"]), ppc.Emax(1.0, 0.5), "doses")
    for model, visits in ((hazard, None), (ppc.Weibull(0.5, 2), None), (ppc.Weibull(0.5, 2), [1, 2])):
        gradient = jax.jit(jax.grad(lambda h, visits=visits: ppc.log_likelihood(h, data, visits=visits).sum()))(model)
        assert np.isfinite(jax.tree.leaves(gradient)).all() and np.any(jax.tree.leaves(gradient))


def test_the_sd_of_a_constant_has_a_gradient_of_zero():
    constant = mean_of(lambda p: ppc.Simulator(lambda p, key, subject: {"y": p + 0 * subject["dose"]}, p), ppc.SD("y"))
    assert jax.jit(jax.grad(constant))(0.5) == 0
