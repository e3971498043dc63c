import pickle

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxppc as ppc

HORIZONS = [5, 10, 20]


def truth(slope=0.5, shape=1.3):
    return ppc.Proportional(ppc.Weibull(shape, 20), {"auc": slope})


@pytest.fixture(scope="module")
def result(trial):
    records = {"id": np.repeat(range(len(trial)), 2), "time": np.tile([0, 6], len(trial))}
    records["level"] = np.outer(trial["auc"], [1, 0.4]).ravel()
    data = ppc.with_history(trial.assign(id=range(len(trial))), records, "level", id="id", time="time", extend="last")
    return ppc.check_events(truth(slope=-0.2), data, horizons=HORIZONS, by="arm")


def solved(params, times, subject):
    def rates(t, state, args):
        return jnp.array([subject["auc"] - params[0] * state[0], 0.03 * jnp.exp(0.2 * params[1] * state[0])])

    solver, saved = diffrax.Heun(scan_kind="bounded"), diffrax.SaveAt(steps=True, t0=True)
    steps = diffrax.diffeqsolve(diffrax.ODETerm(rates), solver, 0, 25, 1.25, jnp.zeros(2), saveat=saved, max_steps=20)
    return jnp.interp(times, steps.ts, steps.ys[:, 1])


KINDS = {
    "proportional": lambda a, b: [truth(a, 2 * b)],
    "accelerated": lambda a, b: [ppc.Accelerated(ppc.LogNormal(3, b), {"auc": -a})],
    "piecewise": lambda a, b: [ppc.PiecewiseConstant([7.5], jnp.array([a, b]) / 10)],
    "quadrature": lambda a, b: [
        ppc.HazardFunction(lambda p, t, x: 0.03 * t ** p[0] * jnp.exp(p[1] * x["auc"]), (a, b))
    ],
    "history": lambda a, b: [ppc.TimeVarying(ppc.Exponential(0.04), {"level": a}, lag=b)],
    "ode": lambda a, b: [ppc.CumulativeHazard(solved, (a, b), grid=[0, 25])],
    "effects": lambda a, b: [ppc.Proportional(truth(a), {"eta": 1}), ppc.RandomEffects({"eta": b})],
}


def differences(function, point, step):
    """Central differences of fourth order."""
    weights = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}
    return np.array(
        [sum(w * function(point + k * step * axis) for k, w in weights.items()) / step for axis in np.eye(2)]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_hazard_under_every_transform_matches_differences(kind, result, x64):
    misfit = ppc.misfit(result, ["risk", "counts", "contrast"] if kind in ("proportional", "quadrature") else "risk")

    def loss(values):
        return misfit(*KINDS[kind](*values))

    points = np.array([[0.4, 0.7], [0.3, 0.9]])
    both = jax.jit(jax.vmap(jax.value_and_grad(loss)))
    value, slope = (lambda point, k=k: np.asarray(both(np.array([point, point]))[k][0]) for k in (0, 1))
    for point, gradient in zip(points, both(points)[1], strict=True):
        np.testing.assert_allclose(gradient, differences(value, point, 1e-3), rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(points[0]), differences(slope, points[0], 1e-3), rtol=1e-6)
    if kind == "proportional":
        np.testing.assert_allclose(jax.grad(loss)(points[0]), slope(points[0]), rtol=1e-12)
        assert loss(points[0]) == pytest.approx(value(points[0]), rel=1e-12)


def test_the_discrepancies_are_those_of_the_array_functions(result, trial, x64):
    risk = ppc.risk_discrepancy(truth(), trial, HORIZONS, by="arm")
    counts = result["counts"].observed[1:] - ppc.expected_counts(truth(), trial, [0, *HORIZONS], by="arm")
    misfit = ppc.misfit(result, ["risk", "contrast", "counts"])
    expected = np.concatenate([risk.ravel(), ppc.contrast(risk).ravel(), counts.ravel()])
    np.testing.assert_allclose(misfit.discrepancy(truth()), expected, atol=1e-10)
    assert misfit.cells[9] == "contrast, low vs placebo, horizon 5"
    assert misfit(truth()) == pytest.approx(expected @ np.linalg.solve(misfit.covariance, expected))


def test_the_loss_of_a_replicate_is_about_the_number_of_cells(result):
    misfit = ppc.misfit(result)
    deviations = result["risk"].sample[1:].reshape(9, -1).T - result.predicted_risk[1:].ravel()
    assert np.nanmean(np.sum(deviations * np.linalg.solve(misfit.covariance, deviations.T).T, 1)) == pytest.approx(
        9, abs=0.2
    )


def test_sensitivity_names_the_wrong_parameter_and_its_best_value(result, trial):
    found = ppc.sensitivity(result)
    best = found.parameters.iloc[0]
    grid = ppc.sweep(result, {"auc": np.linspace(0, 1, 201)})
    assert best.name == "auc"
    assert best.best == pytest.approx(grid["auc"][grid["loss"].idxmin()], abs=0.02)
    assert best.explained == pytest.approx(1 - grid["loss"].min() / found.loss, abs=0.005)
    assert abs(best.best - 0.5) < 3 * best.se
    high = trial["auc"][trial["arm"] == "high"]
    cumulative = 0.5**1.3 * np.exp(-0.2 * high)
    slope, cell = -np.mean(high * cumulative * np.exp(-cumulative)), "risk, high, horizon 10"
    assert found.derivatives.loc["auc", cell] == pytest.approx(slope, rel=1e-10)
    assert found.elasticities.loc["auc", cell] == pytest.approx(-0.2 * slope / np.mean(-np.expm1(-cumulative)))
    assert len(found.to_frame()) == 27


def test_parameters_that_stand_in_for_each_other_are_named(trial):
    hazard = ppc.Proportional(ppc.Exponential(0.02), {"auc": 0.5, "one": 0.1, "zero": 1.0})
    result = ppc.check_events(hazard, trial.assign(one=1.0, zero=0.0), horizons=HORIZONS, by="arm", replicates=199)
    found = ppc.sensitivity(result)
    assert found.parameters["mimicked_by"].to_dict() == {"rate": ("one",), "one": ("rate",), "auc": (), "zero": ()}
    assert "No cell depends on zero" in str(found)
    assert "do not determine rate, one" in str(ppc.recalibrate(result, free=["rate", "one"]))


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_optax_finds_the_minimum_that_gauss_newton_does(optimizer, result):
    default, other = (ppc.recalibrate(result, free=["scale", "auc"], optimizer=x) for x in (None, optimizer))
    assert default.converged and other.converged
    assert (abs(other.parameters["estimate"] - default.parameters["estimate"]) < 0.05 * default.parameters["se"]).all()
    assert other.model.baseline.shape == 1.3
    assert other.history["loss"].iloc[[0, -1]].tolist() == pytest.approx(
        [float(ppc.misfit(result)(model)) for model in (truth(-0.2), other.model)], rel=1e-4
    )


def test_positive_parameters_stay_positive_and_failure_is_reported(result):
    with pytest.raises(ValueError, match="did not converge"):
        ppc.recalibrate(result, steps=1)
    wild = ppc.recalibrate(result, free="scale", optimizer=optax.adam(4.0), steps=5, throw=False)
    assert not wild.converged and "NOT converged" in str(wild)
    assert 0 < wild.history["scale"].min() < 1
    with pytest.raises(ValueError, match="loss is not finite at step"):
        ppc.recalibrate(result, optimizer=optax.sgd(1e4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: ppc.sensitivity(result, free=["acu"]), "unknown parameter 'acu'.*Did you mean 'auc'"),
        (lambda result: ppc.recalibrate(result, positive="auc"), "starts at -0.2"),
        (lambda result: ppc.misfit(result, "median"), "summaries must be among"),
        (lambda result: ppc.misfit(pickle.loads(pickle.dumps(result))), "pickle"),
        (lambda result: ppc.sweep(result, {"baseline": [1]}), "several parameters"),
        (lambda result: ppc.sweep(result, {"scale": [1, -1]}), "not finite at .*-1"),
    ],
)
def test_bad_requests(call, message, result):
    with pytest.raises(ValueError, match=message):
        call(result)


class Hill(ppc.Hazard):
    ec50: float
    hill: float
    onset: float

    def cumulative(self, times, subject):
        return 0.05 * times * (1 + (subject["auc"] / self.ec50) ** self.hill) * jnp.where(self.onset > 1, 1, 2)

    def inverse(self, targets, subject):
        return targets / self.cumulative(jnp.ones(1), subject)


def test_a_nan_derivative_raises_and_a_hidden_jump_gets_differences(trial):
    result = ppc.check_events(Hill(*np.array([1, 0.5, 0.99])), trial, horizons=HORIZONS, replicates=39)
    with pytest.raises(ValueError, match=r"'ec50' is not finite.*Emax"):
        ppc.sensitivity(result)
    found = ppc.sensitivity(result, free="onset")
    assert (found.methods == "differences").all(axis=None) and (found.derivatives > 0).all(axis=None)


def test_a_far_error_is_found_and_a_trial_without_events_is_refused(trial):
    hazard = ppc.Proportional(ppc.Weibull(1.3, 2000), {"auc": 0.5})
    best = ppc.sensitivity(
        ppc.check_events(hazard, trial, horizons=HORIZONS, by="arm"), free=["scale", "auc"]
    ).parameters
    assert best.index[0] == "scale" and best["best"].iloc[0] == pytest.approx(20, rel=0.2)
    with pytest.raises(ValueError, match="no events"):
        ppc.recalibrate(ppc.check_events(hazard, trial.assign(event=False), horizons=HORIZONS, by="arm"))


def test_plots_and_report(result, trial, tmp_path):
    found, mended, residuals = ppc.sensitivity(result), ppc.recalibrate(result), ppc.residuals(truth(), trial)
    tornado = ppc.plot(found).axes[0]
    assert tornado.get_yticklabels()[0].get_text() == "auc"
    assert max(bar.get_width() for bar in tornado.patches) == pytest.approx(found.parameters["explained"].max())
    assert [ax.get_title("left") for ax in ppc.plot(residuals, "auc").axes] == ["Martingale by auc", "Deviance by auc"]
    page = ppc.report([found, mended, residuals], tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 4 and "Which parameter explains the misfit" in page
