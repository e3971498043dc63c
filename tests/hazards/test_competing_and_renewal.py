"""Predictions for competing, repeated and delayed events, against SciPy and closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxppc as ppc

ONE = {"x": [0.0]}


@pytest.mark.parametrize("entry", [0.0, 2.0])
def test_incidence_agrees_with_quadrature(entry, x64):
    laws = stats.weibull_min(0.4, scale=30), stats.lognorm(0.3, scale=np.exp(2))
    hazards = {"a": ppc.Weibull(0.4, 30), "b": ppc.LogNormal(2, 0.3)}
    times = [3, 7, 20, np.inf]
    exact = [
        [integrate.quad(lambda t, x=x, y=y: x.pdf(t) * y.sf(t), entry, min(end, 200), epsabs=1e-11)[0] for end in times]
        for x, y in (laws, laws[::-1])
    ]
    data = ppc.as_trial({"in": [entry]}, entry="in") if entry else ONE
    assert_allclose(
        ppc.risk(hazards, data, times)[0], np.array(exact) / (laws[0].sf(entry) * laws[1].sf(entry)), atol=2e-6
    )
    assert_allclose(ppc.survival(hazards, data, times)[0], 1 - ppc.risk(hazards, data, times)[0].sum(axis=0), atol=2e-6)


def test_incidence_with_a_jump_a_frailty_and_its_gradient(x64):
    def incidence(rate):
        hazards = {1: ppc.PiecewiseConstant([3], [0.0, 0.2]), 2: ppc.Proportional(ppc.Exponential(rate), {"eta": 1})}
        return ppc.risk(hazards, ONE, [10], effects=ppc.RandomEffects({"eta": 0.7}))[0, 0, 0]

    def exact(rate):
        other = lambda eta: rate * np.exp(eta)  # noqa: E731
        given = lambda r: np.exp(-3 * r) * 0.2 / (0.2 + r) * -np.expm1(-7 * (0.2 + r))  # noqa: E731
        return stats.norm(0, 0.7).expect(lambda eta: given(other(eta)), lb=-6, ub=6)

    value, slope = jax.jit(jax.value_and_grad(incidence))(0.05)
    assert_allclose([value, slope], [exact(0.05), (exact(0.0501) - exact(0.0499)) / 2e-4], rtol=1e-5)


def test_expected_events_agree_with_renewal_theory():
    times = np.array([0.3, 2, 11, 30])
    assert_allclose(ppc.expected_events(ppc.Exponential(0.7), ONE, times, "gap")[0], 0.7 * times, rtol=2e-4)
    for shape, tolerance in ((2.0, 1e-3), (0.5, 3e-3)):  # The sum of k gamma gaps is a gamma time.
        gaps = ppc.GeneralizedGamma(np.log(shape * 3), shape**-0.5, shape**-0.5)
        exact = special.gammainc(shape * np.arange(1, 200)[:, None], times / 3).sum(axis=0)
        assert_allclose(ppc.expected_events(gaps, ONE, times, "gap")[0], exact, rtol=tolerance)
    frail, effects = ppc.Proportional(ppc.Weibull(1.5, 4), {"eta": 1}), ppc.RandomEffects({"eta": 1.0})
    assert_allclose(
        ppc.expected_events(frail, ONE, times, effects=effects)[0], (times / 4) ** 1.5 * np.exp(0.5), rtol=1e-5
    )


def test_late_entrants_are_the_less_frail():
    hazard, effects = ppc.Proportional(ppc.Exponential(0.2), {"eta": 1}), ppc.RandomEffects({"eta": 1.2})
    trial = ppc.as_trial({"in": np.full(200, 6.0)}, entry="in")
    at_6, at_9 = (
        stats.norm(0, 1.2).expect(lambda eta, t=t: np.exp(-0.2 * t * np.exp(eta)), lb=-9, ub=9) for t in (6, 9)
    )
    assert_allclose(ppc.risk(hazard, trial, [5, 9], effects=effects)[0], [0, 1 - at_9 / at_6], atol=1e-5)
    counts = ppc.simulate(ppc.chain(effects, ppc.Events(hazard)), trial, {"n": ppc.CumulativeCounts([6, 9])}, 500)["n"]
    assert_allclose(counts.mean(axis=0) / 200, [0, 1 - at_9 / at_6], atol=0.006)


def test_a_fit_respects_entry_and_intervals():
    data = {"time": [2.0, 3, 9], "event": [1, 0, 1], "in": [1.0, 0, 5]}
    assert ppc.fit(ppc.Exponential(1.0), data, entry="in").hazard.rate == pytest.approx(2 / 8)
    trial = ppc.interval_events({"left": [0, 0, 2, 2, 2], "right": [2, 2, None, None, None]}, [2])
    assert ppc.fit(ppc.Exponential(1.0), trial).hazard.rate == pytest.approx(-np.log(0.6) / 2)
