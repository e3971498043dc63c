import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxppc as ppc

COVARIANCE = np.array([[0.09, -0.03], [-0.03, 0.04]])


def draws(model, names, data=None, replicates=20_000):
    """`[name, replicate, subject]`."""
    summary = {"s": lambda trial: jnp.stack([trial[name] for name in names])}
    return np.moveaxis(ppc.simulate(model, data or {"id": range(5)}, summary, replicates)["s"], 1, 0)


def echo(params):
    return ppc.Simulator(lambda params, key, subject: params, params)


@pytest.mark.parametrize(
    ("effects", "covariance"),
    [
        (ppc.RandomEffects({"v": 0.3, "cl": 0.2}), np.diag([0.09, 0.04])),
        (ppc.RandomEffects(["v", "cl"], COVARIANCE), COVARIANCE),
        (ppc.RandomEffects(["cl", "v"], pd.DataFrame(COVARIANCE, ["v", "cl"], ["v", "cl"])), COVARIANCE),
        (ppc.RandomEffects(pd.DataFrame(COVARIANCE, ["v", "cl"], ["v", "cl"])), COVARIANCE),
        (ppc.RandomEffects(["v", "cl"], [[0.09, 0.06], [0.06, 0.04]]), [[0.09, 0.06], [0.06, 0.04]]),
        (ppc.RandomEffects(["v", "cl"], np.diag([0, 0.04])), np.diag([0, 0.04])),
    ],
)
def test_random_effects_have_their_covariance(effects, covariance):
    np.testing.assert_allclose(np.cov(draws(effects, ["v", "cl"]).reshape(2, -1)), covariance, atol=0.0015)


def test_a_traced_covariance_gives_the_same_draws():
    def run(covariance):
        return ppc.simulate(ppc.RandomEffects(["v", "cl"], covariance), {"id": [1, 2]}, {"cl": lambda t: t["cl"]}, 9)[
            "cl"
        ]

    np.testing.assert_allclose(jax.jit(run)(COVARIANCE), run(COVARIANCE), atol=1e-6)


@pytest.mark.parametrize(
    ("sd", "mean", "variance"),
    [
        ({"additive": 0.5}, 4, 0.25),
        ({"additive": 0.3, "proportional": 0.1}, 4, 0.25),
        ({"lognormal": 0.2, "additive": 1}, 4 * np.exp(0.02), 1 + 16 * np.exp(0.04) * np.expm1(0.04)),
    ],
)
def test_residual_error(sd, mean, variance):
    values = draws(ppc.chain(echo({"y": 4.0}), ppc.ResidualError("y", **sd)), ["y"])
    np.testing.assert_allclose([values.mean(), values.var()], [mean, variance], rtol=0.015)


def test_a_replicate_takes_one_whole_posterior_draw():
    a, b = draws(ppc.ParameterUncertainty(echo, {"a": np.arange(4.0), "b": -np.arange(4.0)}), ["a", "b"])
    assert np.all(a == a[:, :1])
    assert np.all(a == -b)
    np.testing.assert_allclose(np.bincount(a[:, 0].astype(int)) / len(a), 0.25, atol=0.012)


def test_normal_parameters_follow_the_order_of_the_mean():
    values = draws(ppc.ParameterUncertainty(echo, mean={"v": 1, "cl": 5}, covariance=COVARIANCE), ["v", "cl"])[..., 0]
    np.testing.assert_allclose(values.mean(axis=1), [1, 5], atol=0.01)
    np.testing.assert_allclose(np.cov(values), COVARIANCE, atol=0.003)


def test_a_parameter_drawn_out_of_range_is_an_error():
    model = ppc.ParameterUncertainty(lambda p: ppc.RandomEffects({"eta": p[0]}), mean=[0.1], covariance=[[0.01]])
    with pytest.raises(ValueError, match="standard deviation"):
        draws(model, ["eta"])


def test_a_virtual_population_is_drawn_by_weight_within_each_arm():
    patients = {"arm": list("babbaa"), "k": np.arange(6.0), "w": [0, 1, 3, 1, 0, 1]}
    (values,) = draws(ppc.VirtualPopulation(patients, "w", by="arm"), ["k"], {"arm": ["b", "a"]})
    shares = [np.bincount(column.astype(int), minlength=6) / len(column) for column in values.T]
    np.testing.assert_allclose(shares, [[0, 0, 0.75, 0.25, 0, 0], [0, 0.5, 0, 0, 0, 0.5]], atol=0.012)
    assert set(np.unique(values)) == {1, 2, 3, 5}


def test_every_source_is_recorded():
    def build(params):
        simulator = ppc.Simulator(lambda p, key, subject: {"y": p["a"] + subject["eta"] + subject["k"]}, params)
        return ppc.chain(ppc.RandomEffects({"eta": 0.3}), simulator, ppc.ResidualError("y", additive=params["a"]))

    model = ppc.chain(
        ppc.VirtualPopulation({"k": [1.0, 2, 3]}, [1, 1, 2]), ppc.ParameterUncertainty(build, {"a": [0.25, 0.75]})
    )
    rows = ppc.check(model, {"y": [1.0, 2]}, {"mean": ppc.Mean("y")}).settings.rows()
    assert rows["Target"].startswith("population")
    assert rows["Virtual population"] == "k from 3 patients (effectively 3)"
    assert rows["Random effects"] == "normal, with SD eta 0.3"
    assert rows["Residual error"] == "on y, with SD additive 0.5"
    assert "2 given draws" in rows["Parameter uncertainty"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppc.RandomEffects({"eta": -1}), "must not be negative"),
        (lambda: ppc.RandomEffects(["a", "b"]), "or a list of names and their covariance"),
        (lambda: ppc.RandomEffects(["a"], COVARIANCE), "a row and a column for each"),
        (lambda: ppc.RandomEffects(["a", "b"], [[1, 2], [2, 1]]), "not positive semi-definite"),
        (lambda: ppc.RandomEffects(["a", "b"], [[1, 0], [0.5, 1]]), "symmetric"),
        (lambda: ppc.ResidualError("y"), "needs a standard deviation"),
        (lambda: ppc.ResidualError("y", additive=1), "no earlier step simulates"),
        (lambda: ppc.ParameterUncertainty(echo), "either draws, or mean= and covariance="),
        (lambda: ppc.ParameterUncertainty(echo, {"a": np.ones(3), "b": 1.0}), "one row per draw"),
        (lambda: ppc.ParameterUncertainty(echo({}), {"a": np.ones(3)}), "function from parameters to a model"),
        (lambda: ppc.VirtualPopulation({"y": [1, 2]}, [1, -1]), "weights has a negative"),
        (lambda: ppc.VirtualPopulation({"y": [1, 2]}, [0, 0]), "no patient with a positive weight"),
        (lambda: ppc.VirtualPopulation({"y": [1, np.nan]}), "'y' has a non-finite value"),
    ],
)
def test_bad_sources(build, message):
    with pytest.raises(ValueError, match=message):
        ppc.check(build(), {"y": [1.0, 2]}, {"mean": ppc.Mean("y")})
