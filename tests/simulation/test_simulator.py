import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppc as ppc

DATA = {"id": [11, 12, 13, 14], "arm": ["a", "b", "b", "a"], "x": [1.0, 2, 3, 4], "y": [1.0, 2, 3, 4]}
MEAN, RAW = {"y": ppc.Mean("y")}, {"y": lambda trial: trial["y"]}


def noisy(params, key, subject):
    return {"y": params["slope"] * subject["x"] + jax.random.normal(key)}


def decay(params, key, subject):
    """The solve blows up for the subjects with x above 2.5."""
    term = diffrax.ODETerm(lambda t, y, x: jnp.where(x > params["limit"], 9 * y**2, -x * y))
    controller = diffrax.PIDController(rtol=1e-6, atol=1e-8)
    solution = diffrax.diffeqsolve(
        term,
        diffrax.Tsit5(),
        0,
        1,
        0.1,
        1.0,
        subject["x"],
        stepsize_controller=controller,
        max_steps=64,
        throw=params["throw"],
    )
    return {"y": solution.ys[0], "failed": solution.result != diffrax.RESULTS.successful}


def test_subjects_steps_and_replicates_get_independent_keys():
    def other(params, key, subject):
        return {"z": jax.random.normal(key)}

    model = ppc.chain(ppc.Simulator(noisy, {"slope": 0.0}), ppc.Simulator(other))
    draws = ppc.simulate(model, DATA, {"both": lambda trial: jnp.append(trial["y"], trial["z"])}, 40_000)["both"]
    np.testing.assert_allclose(np.cov(np.hstack([draws[1:], draws[:-1]]).T), np.eye(16), atol=0.025)


def test_new_parameters_and_thresholds_compile_nothing(compilations):
    def run(value):
        model = ppc.chain(
            ppc.RandomEffects({"eta": value}),
            ppc.Simulator(noisy, {"slope": value}),
            ppc.ResidualError("y", additive=value),
        )
        return ppc.check(model, DATA, {"rate": ppc.ResponseRate("y", at_least=value), "q": ppc.Quantiles("y", value)})

    run(0.3)
    compilations.clear()
    run(0.6)
    assert not compilations


def test_an_equinox_network_works_as_it_is():
    network = eqx.nn.MLP("scalar", "scalar", 8, 2, key=jax.random.key(0))
    model = ppc.Simulator(lambda network, key, subject: {"y": network(subject["x"])}, network)
    np.testing.assert_allclose(ppc.simulate(model, DATA, RAW, 2)["y"][1], jax.vmap(network)(jnp.array(DATA["x"])), 1e-5)


def test_a_diffrax_model_works_as_it_is():
    model = ppc.Simulator(decay, {"limit": 9.0, "throw": True})
    np.testing.assert_allclose(ppc.simulate(model, DATA, RAW, 2)["y"][1], np.exp(-np.array(DATA["x"])), 1e-4)


@pytest.mark.parametrize("throw", [True, False])
def test_failed_solves_are_counted_and_raised(throw):
    with pytest.raises(ValueError, match=r"Replicate 0 failed.* failed solve.* 2 of 4 subjects, first row 2") as error:
        ppc.check(
            ppc.chain(ppc.Simulator(decay, {"limit": 2.5, "throw": throw}), ppc.ResidualError("y", additive=1)),
            DATA,
            MEAN,
        )
    assert ("maximum number of solver steps" in str(error.value)) == throw


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_outcome_is_never_taken_for_a_missing_one(value):
    long = {"id": ["p", "p", "q"], "day": [0, 1, 0], "y": [1.0, 2, 3]}
    model = ppc.Simulator(lambda p, key, subject: {"y": jnp.where(subject["id"] == 1, p, subject["day"])}, value)
    with pytest.raises(ValueError, match=r"non-finite value in column 'y'.* 1 of 2 subjects, first subject 'q'"):
        ppc.check(model, ppc.as_trial(long, id="id", visit="day"), MEAN)


def test_labels_are_reached_through_their_codes():
    model = ppc.Simulator(lambda p, key, subject: {"y": subject["arm"] == subject.code("arm", "b")})
    assert ppc.simulate(model, DATA, RAW, 1)["y"].tolist() == [[0, 1, 1, 0]]


@pytest.mark.parametrize(
    ("fn", "data", "message"),
    [
        (lambda p, key, subject: subject["x"], DATA, "must return a dict of columns"),
        (lambda p, key, subject: {"y": jnp.ones(3)}, DATA, r"shape \(4, 3\), but the observed one has shape \(4,\)"),
        (lambda p, key, subject: {"Y": subject["x"]}, DATA, r"simulates only \['Y'\]"),
        (lambda p, key, subject: {"y": subject["dose"]}, DATA, "no column 'dose'"),
        (lambda p, key, subject: {"y": 1.0 * (subject["arm"] == "b")}, DATA, r"subject.code\('arm', 'b'\)"),
        (lambda p, key, subject: {"y": subject["x"] > 1}, DATA | {"x": [1, None, 3, 4]}, "'x' has a missing value"),
        (lambda p, key, subject: {"y": subject["x"]}, DATA | {"x": ["1", ".", "3", "4"]}, "'x' holds labels"),
        (lambda p, key, subject: {"y": subject["x"]}, DATA | {"y": [1, 2, np.inf, 4]}, "'y' has an infinite value"),
    ],
)
def test_bad_simulators(fn, data, message):
    with pytest.raises(ValueError, match=message):
        ppc.check(ppc.Simulator(fn), data, MEAN)


def test_a_probability_is_not_a_response():
    model = ppc.Simulator(lambda p, key, subject: {"responder": p}, 0.55)
    with pytest.raises(ValueError, match="draw it from its probability"):
        ppc.check(model, {"responder": [True, False]}, {"rate": ppc.ResponseRate("responder")})
