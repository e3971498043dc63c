import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxppc as ppc

NAN = np.nan
TRIAL = ppc.as_trial({"y": [[1, NAN, 5], [2, 6, NAN], [3, NAN, NAN], [4, 8, 9]]}, visit="week", visits=[0, 1, 2])
RISING = ppc.Simulator(lambda params, key, subject: {"y": 5 * subject["week"]})


@pytest.mark.parametrize(
    ("rule", "observed_rate", "simulated_rate", "observed_mean", "simulated_mean", "n"),
    [
        ("observed", [0, 1, 1], [0, 1, 1], [2.5, 7, 7], [0, 5, 10], [4, 2, 2]),
        ("non-responder", [0, 0.5, 0.5], [0, 0.5, 0.5], [2.5, 7, 7], [0, 5, 10], [4, 4, 4]),
        ("locf", [0, 0.5, 0.75], [0, 0.5, 0.75], [2.5, 4.5, 5.75], [0, 2.5, 6.25], [4, 4, 4]),
    ],
)
def test_one_rule_applies_to_both_sides(rule, observed_rate, simulated_rate, observed_mean, simulated_mean, n):
    result = ppc.check(RISING, TRIAL, {"rate": ppc.ResponseRate("y", at_least=5), "mean": ppc.Mean("y")}, missing=rule)
    np.testing.assert_allclose([result["rate"].observed, result["rate"].mean], [observed_rate, simulated_rate])
    np.testing.assert_allclose([result["mean"].observed, result["mean"].mean], [observed_mean, simulated_mean])
    assert result["rate"].n.tolist() == n


def test_dropout_depends_on_the_outcome_and_visits_are_skipped_as_often_as_observed():
    # Of the two subjects seen at the last visit, one skipped the visit before.
    dropout = ppc.VisitDropout(lambda chance, subject: jnp.where(subject["y"] > 1, chance, 0.1), 0.5)
    missing = np.isnan(ppc.simulate(ppc.chain(RISING, dropout), TRIAL, {"y": lambda trial: trial["y"]}, 20_000)["y"])
    np.testing.assert_allclose(missing.mean(axis=0), [[0, 1 - 0.9 / 2, 1 - 0.45 / 2]] * 4, atol=0.012)


def test_quantiles_use_each_replicates_own_number_of_values():
    model = ppc.chain(
        ppc.Simulator(lambda p, key, s: {"y": jax.random.normal(key, (3,))}), ppc.VisitDropout(lambda p, s: 0.4)
    )
    values = ppc.simulate(model, TRIAL, {"y": lambda trial: trial["y"], "q": ppc.Quantiles("y", [0.3])}, 200)
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        np.testing.assert_allclose(values["q"][:, 0], np.nanquantile(np.asarray(values["y"]), 0.3, axis=1), atol=1e-6)


def test_ready_made_replicates_may_follow_the_rows_of_a_long_table():
    long = pd.DataFrame({"id": [2, 1, 2], "day": [7, 0, 0], "y": [5.0, 1, 2]})
    replicates = {"y": long["y"].to_numpy() + np.arange(50)[:, None], "sigma": np.ones(50)}
    result = ppc.check(replicates, ppc.as_trial(long, id="id", visit="day"), {"mean": ppc.Mean("y")})
    assert result.settings.replicates == 50
    np.testing.assert_allclose(result["mean"].mean, np.array([1.5, 5]) + 24.5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"y": np.ones((50, 5, 3))}, {}, r"shape \(50, 5, 3\), but the observed trial has 4 subjects and 3 visits"),
        ({"y": np.ones((50, 4, 2))}, {}, "4 subjects and 3 visits"),
        ({"obs": np.ones((50, 4, 3))}, {}, "Name each simulated outcome like its observed column"),
        ({"y": np.ones((50, 4, 3))}, {"replicates": 99}, "only 50 are ready-made"),
        ({"y": np.ones((20, 4, 3))}, {}, "too few"),
        (
            {"y": np.where(np.arange(50)[:, None, None] == 7, NAN, TRIAL["y"])},
            {},
            r"Replicate 7 failed.*non-finite.* 1 of the first 50",
        ),
        (ppc.chain(RISING, ppc.VisitDropout(lambda p, subject: subject["y"])), {}, "not between 0 and 1"),
        (ppc.chain(RISING, ppc.VisitDropout(lambda p, subject: jnp.zeros(2))), {}, "one probability per visit"),
        (RISING, {"missing": "mean"}, "missing must be one of"),
    ],
)
def test_bad_replicates(model, options, message):
    with pytest.raises(ValueError, match=message):
        ppc.check(model, TRIAL, {"mean": ppc.Mean("y")}, **options)
