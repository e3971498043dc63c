"""The worked examples of a response rate, quantiles and a trajectory."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxppc as ppc

RESPONDERS = {"responder": np.arange(100) < 68}
RATE = {"rate": ppc.ResponseRate("responder")}


def test_68_of_100_converges_to_the_binomial_tail():
    model = ppc.Simulator(lambda chance, key, subject: {"responder": jax.random.bernoulli(key, chance)}, 0.55)
    rate = ppc.check(model, RESPONDERS, RATE, replicates=1_000_000)["rate"]
    assert stats.binom(100, 0.55).sf(67) == pytest.approx(0.005497, abs=5e-7)
    assert rate.upper_tail == pytest.approx(0.005497, abs=4 * rate.upper_tail_se)
    assert rate.upper_tail_se < 8e-5
    np.testing.assert_allclose([rate.observed, rate.lower, rate.upper, rate.n], [0.68, 0.45, 0.65, 100], rtol=1e-6)
    assert rate.z == pytest.approx(2.6131, abs=0.01)


def test_18_of_2000_replicates():
    # Trials with the example's mean of 0.55 and SD of 0.05, of which 18 reach 68 responders.
    responders = np.repeat([42, 45, 50, 55, 60, 65, 68], [18, 100, 478, 808, 478, 100, 18])
    rate = ppc.check({"responder": np.arange(100) < responders[:, None]}, RESPONDERS, RATE)["rate"]
    assert (rate.upper_tail, rate.outside) == (0.009, True)
    assert rate.upper_tail_se == pytest.approx(0.0021118, abs=1e-7)
    np.testing.assert_allclose(
        [rate.mean, rate.sd, rate.z, rate.lower, rate.upper], [0.55, 0.05, 2.6, 0.45, 0.65], 2e-4
    )


def test_median_and_upper_tail():
    def trial_with(median, p90):
        return np.stack(
            [np.interp(np.arange(11), [0, 5, 9, 10], [0, a, b, 20]) for a, b in zip(median, p90, strict=True)]
        )

    def spread(lower, centre, upper):
        return np.interp(
            np.linspace(0, 1, 1001), [0, 0.025, 0.5, 0.975, 1], [lower - 1, lower, centre, upper, upper + 1]
        )

    replicates = {"y": trial_with(spread(6.7, 7.5, 8.3), spread(11.5, 12.8, 14.1))}
    result = ppc.check(replicates, {"y": trial_with([8.4], [14.0])[0]}, {"q": ppc.Quantiles("y", [0.5, 0.9])})["q"]
    np.testing.assert_allclose([result.lower, result.upper], [[6.7, 11.5], [8.3, 14.1]], rtol=1e-6)
    np.testing.assert_allclose(result.observed - result.median, [0.9, 1.2], rtol=1e-5)
    assert result.outside.tolist() == [True, False]


def test_a_persistent_longitudinal_difference():
    model = ppc.chain(
        ppc.Simulator(lambda means, key, subject: {"y": means}, np.array([10, 9.2, 8.5])),
        ppc.ResidualError("y", additive=0.3 * np.sqrt(25)),
    )
    trial = ppc.as_trial({"y": np.tile([10, 8.2, 7.5], (25, 1))}, visit="week", visits=[0, 4, 8])
    mean = ppc.check(model, trial, {"mean": ppc.Mean("y")}, 200_000, joint="max_z")["mean"]
    np.testing.assert_allclose(mean.z, [0, -10 / 3, -10 / 3], atol=0.025)
    np.testing.assert_allclose(np.round([mean.lower, mean.upper], 1), [[9.4, 8.6, 7.9], [10.6, 9.8, 9.1]])
    assert mean.outside.tolist() == [False, True, True]
    assert mean.max_abs_z == pytest.approx(10 / 3, abs=0.025)
    assert mean.joint_tail == pytest.approx(1 - (1 - 2 * stats.norm.sf(10 / 3)) ** 3, abs=4 * mean.joint_tail_se)
