"""Summaries of measurements against NumPy, on the observed side, in the engine, and under jit."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppc as ppc
from jaxppc.core.quantile import METHODS

generator = np.random.default_rng(0)
ARM, SEX = generator.permutation(np.repeat([0, 1, 2], [9, 20, 14])), np.arange(43) % 2
REPLICATES = generator.integers(4, 12, (40, 43, 3)).astype(float)
MISSING = (generator.random((43, 3)) < 0.15) & [False, True, True]
Y = np.where(MISSING, np.nan, REPLICATES)
TRIAL = ppc.as_trial({"arm": ARM, "sex": SEX, "y": Y[0], "y0": np.arange(43.0) + 1}, visit="week", visits=[0, 4, 12])


def share(condition, y):
    return np.nanmean(np.where(np.isnan(y), np.nan, condition), axis=0)


def mean_in(y, rows):
    return np.nanmean(y[rows], axis=0)


CASES = {
    "mean": (ppc.Mean("y"), lambda y: np.nanmean(y, 0)),
    "sd": (ppc.SD("y"), lambda y: np.nanstd(y, 0, ddof=1)),
    "count": (ppc.Count("y"), lambda y: np.sum(~np.isnan(y), 0)),
    "quantiles": (ppc.Quantiles("y", [0, 0.3, 1]), lambda y: np.nanquantile(y, [0, 0.3, 1], 0)),
    "one visit": (
        ppc.Quantiles("y", 0.25, "hazen", visit=4),
        lambda y: np.nanquantile(y[:, 1], [0.25], method="hazen"),
    ),
    "change": (ppc.Mean(ppc.Change("y")), lambda y: np.nanmean(y - y[:, :1], 0)),
    "percent": (ppc.Mean(ppc.PercentChange("y")), lambda y: np.nanmean(100 * (y / y[:, :1] - 1), 0)),
    "derived": (ppc.Mean(lambda trial: jnp.log(trial["y"])), lambda y: np.nanmean(np.log(y), 0)),
    "threshold": (ppc.ResponseRate("y", at_least=6, at_most=9), lambda y: share((y >= 6) & (y <= 9), y)),
    "rule": (
        ppc.ResponseRate(["y", ppc.Change("y")], rule=lambda y, change: (y < 7) & (change < 0)),
        lambda y: share((y < 7) & (y < y[:, :1]), y),
    ),
    "sustained": (ppc.ResponseRate("y", rule=lambda y: (y > 5).all(axis=1)), lambda y: share((y > 5).all(1), y.sum(1))),
    "categories": (ppc.CategoryShares("y", [4, 11]), lambda y: [share(y == 4, y), share(y == 11, y)]),
    "function": (lambda trial: jnp.nanmax(trial["y"], axis=0), lambda y: np.nanmax(y, 0)),
}


def assert_everywhere(summary, exact):
    expected = np.array([exact(y) for y in Y], dtype=float)

    def simulate(replicates):
        return ppc.simulate({"y": replicates}, TRIAL, {"s": summary})["s"]

    for values in (simulate(REPLICATES), jax.jit(simulate)(REPLICATES)):
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)
    result = ppc.check({"y": REPLICATES}, TRIAL, {"s": summary})["s"]
    np.testing.assert_allclose(result.observed, expected[0], rtol=1e-12, atol=1e-12)
    # Replicate 0 is the observed trial, and whole-number data give many more ties.
    np.testing.assert_allclose(result.upper_tail, np.mean(expected >= expected[0] - 1e-9, axis=0))
    assert len(result.to_frame()) == expected[0].size


@pytest.mark.parametrize(("summary", "exact"), CASES.values(), ids=CASES)
def test_summary_alone_and_by_subgroup(summary, exact):
    assert_everywhere(summary, exact)
    assert_everywhere(ppc.by(summary, "arm"), lambda y: [exact(y[arm == ARM]) for arm in range(3)])


@pytest.mark.parametrize("mean", [ppc.Mean("y"), lambda trial: jnp.nanmean(trial["y"], axis=0)])
def test_contrasts(mean):
    assert_everywhere(
        ppc.Difference(mean, "arm"), lambda y: [mean_in(y, arm == ARM) - mean_in(y, ARM == 0) for arm in (1, 2)]
    )
    assert_everywhere(
        ppc.by(ppc.Ratio(mean, "arm", reference=1), "sex"),
        lambda y: [
            [mean_in(y, (arm == ARM) & (sex == SEX)) / mean_in(y, (ARM == 1) & (sex == SEX)) for arm in (0, 2)]
            for sex in (0, 1)
        ],
    )


@given(
    st.sampled_from([method for method in METHODS if method != "psn"]),
    st.lists(st.floats(-9, 9), min_size=1, max_size=17),
)
def test_every_quantile_method_agrees_with_numpy(method, values):
    probabilities = [0, 1 / 16, 0.25, 0.3141, 0.5, 0.625, 0.9372, 1]
    for size in range(1, len(values) + 1):
        ours = ppc.Quantiles("y", probabilities, method)(ppc.as_trial({"y": values[:size]}))
        np.testing.assert_allclose(ours, np.quantile(values[:size], probabilities, method=method), atol=1e-12)


def test_counts_and_labels_come_with_each_cell():
    summaries = {
        "q": ppc.by(ppc.Quantiles("y", [0.5, 0.9]), "arm"),
        "d": ppc.Difference(ppc.Mean("y", visit=12), "arm"),
    }
    result = ppc.check({"y": REPLICATES}, TRIAL, summaries)
    frame = result["q"].to_frame()
    assert list(frame.columns[:4]) == ["stratum", "quantile", "week", "n"]
    counts = [np.sum(~MISSING[arm == ARM], axis=0) for arm in range(3)]
    np.testing.assert_array_equal(result["q"].n, np.stack([counts] * 2, axis=1))
    assert frame.loc[frame["sparse"], "stratum"].unique().tolist() == ["arm=0"]
    assert result["d"].n.tolist() == [counts[0][2]] * 2
    assert "fewer than 10 subjects" in result.cautions()[0]


def test_change_from_a_baseline_column_and_from_zero():
    np.testing.assert_array_equal(ppc.Change("y", baseline="y0")(TRIAL), Y[0] - TRIAL["y0"][:, None])
    assert np.isnan(ppc.PercentChange("y")(ppc.as_trial({"y": [[0.0, 1]]}))).all()


def test_a_change_exactly_at_the_threshold_responds():
    before = np.arange(1.0, 200)
    trial = ppc.as_trial({"y": np.stack([before, np.round(0.7 * before, 1)], axis=1)})
    summary = ppc.ResponseRate(ppc.PercentChange("y"), at_most=-30, visit=1)
    assert summary(trial) == 1
    assert jax.jit(lambda trial: summary(trial))(trial) == pytest.approx(1)


def test_labelled_categories_keep_their_order_even_if_never_observed():
    grades = pd.Categorical(["PD", "PR", None, "PD"], ["CR", "PR", "SD", "PD"], ordered=True)
    model = ppc.Simulator(
        lambda p, key, subject: {"grade": jax.random.categorical(key, jnp.log(p))}, np.array([1, 2, 3, 4]) / 10
    )
    result = ppc.check(model, {"grade": grades}, {"shares": ppc.CategoryShares("grade")}, 9999)["shares"]
    assert result.axes[0].labels == ("CR", "PR", "SD", "PD")
    np.testing.assert_allclose([result.observed, result.mean], [[0, 1 / 3, 0, 2 / 3], [0.1, 0.2, 0.3, 0.4]], atol=0.01)
    assert result.n.tolist() == [3] * 4
    with pytest.raises(ValueError, match="no stated order"):
        ppc.check(model, {"grade": ["PD", "PR"]}, {"shares": ppc.CategoryShares("grade")})


def test_means_and_quantiles_have_gradients_and_rates_refuse_them():
    def run(shift, summary):
        model = ppc.Simulator(lambda shift, key, subject: {"y": shift + jax.random.normal(key, (3,))}, shift)
        return ppc.simulate(model, TRIAL, {"s": summary}, 5)["s"].mean()

    slopes = [
        jax.grad(run)(1.0, summary) for summary in (ppc.Mean("y"), ppc.by(ppc.Quantiles("y"), "arm"), ppc.SD("y"))
    ]
    np.testing.assert_allclose(slopes, [1, 1, 0], atol=1e-5)
    with pytest.raises(ValueError, match="silent zero"):
        jax.grad(run)(1.0, ppc.ResponseRate("y", at_least=1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppc.Quantiles("y", [5, 95]), "from 0 to 1"),
        (lambda: ppc.Quantiles("y", method="type7"), "method must be one of"),
        (lambda: ppc.Mean(3), "takes a column name"),
        (lambda: ppc.Mean("y", visit=8), r"visit must be one of \[0.0, 4.0, 12.0\]"),
        (lambda: ppc.Mean(ppc.Change("y0")), "baseline="),
        (lambda: ppc.ResponseRate("y"), "not 0 or 1.*threshold"),
        (lambda: ppc.ResponseRate("y", rule=lambda y: y), "true or false"),
        (lambda: ppc.ResponseRate(["y", "y0"], at_least=1), "one set of values"),
        (lambda: ppc.Difference(ppc.Mean("y"), "arm", reference=7), "reference must name one of"),
        (lambda: ppc.by(ppc.Difference(ppc.Mean("y"), "arm"), "arm"), "'arm=0, arm=1', so it is empty"),
        (
            lambda: ppc.by(ppc.Mean(lambda t: jnp.where(t["arm"] == 1, jnp.nan, t["y"][:, 0])), "arm"),
            "'arm=1', so it is empty",
        ),
        (lambda: ppc.Mean("y0"), "compared with itself"),
        (lambda: lambda trial: trial["y"].mean(), "jnp.nanmean"),
    ],
)
def test_bad_summaries(build, message):
    with pytest.raises(ValueError, match=message):
        ppc.check({"y": REPLICATES}, TRIAL, {"s": build()})


def test_percent_change_has_a_gradient_despite_missing_visits():
    def run(factor):
        model = ppc.Simulator(lambda factor, key, subject: {"y": factor ** jnp.arange(3.0)}, factor)
        return ppc.simulate(model, TRIAL, {"s": ppc.Mean(ppc.PercentChange("y"), visit=12)}, 1)["s"][0]

    assert jax.grad(run)(1.5) == pytest.approx(300)


def test_a_function_that_breaks_on_simulated_values_is_an_error():
    with pytest.raises(ValueError, match="function gave a non-finite value"):
        ppc.check({"y": REPLICATES - 5}, TRIAL, {"s": ppc.Mean(lambda trial: jnp.log(trial["y"]))})
    with pytest.raises(ValueError, match="in place of NumPy"):
        ppc.check({"y": REPLICATES}, TRIAL, {"s": lambda trial: np.nanmedian(trial["y"])})


def test_functions_and_rules_respect_missing_values_and_rounding():
    assert_everywhere(ppc.ResponseRate(lambda trial: trial["y"] < 8), lambda y: share(y < 8, y))
    result = ppc.check({"y": REPLICATES}, TRIAL, {"s": ppc.by(lambda trial: jnp.nanmean(trial["y"], axis=0), "arm")})
    assert result["s"].n.tolist() == [np.sum(~MISSING[arm == ARM], axis=0).tolist() for arm in range(3)]
    rule = ppc.ResponseRate([ppc.PercentChange("y"), "x"], rule=lambda change, x: (change <= -30) & (x > 0))
    result = ppc.check({"y": np.tile([7, 4.9], (39, 1, 1))}, {"y": [[7, 4.9]], "x": [1]}, {"s": rule})["s"]
    assert result.observed.tolist() == result.mean.tolist() == [0, 1]
