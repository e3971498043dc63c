import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter, NelsonAalenFitter
from lifelines.utils import restricted_mean_survival_time

import jaxppc as ppc

outcomes = st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1, max_size=25).map(np.transpose)


@given(outcomes)
def test_estimates_agree_with_lifelines(outcome):
    time, event = outcome
    at = np.arange(0, time.max() + 0.1, 0.5)
    fitted = KaplanMeierFitter().fit(time, event)
    np.testing.assert_allclose(ppc.kaplan_meier(time, event, at).survival, fitted.predict(at), atol=1e-6)
    cumulative = NelsonAalenFitter(nelson_aalen_smoothing=False).fit(time, event).predict(at)
    np.testing.assert_allclose(ppc.nelson_aalen(time, event, at).cumulative_hazard, cumulative, atol=1e-6)
    area = restricted_mean_survival_time(fitted, t=time.max())
    np.testing.assert_allclose(ppc.restricted_mean(time, event, time.max()).mean, area, atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "points"),
    [
        (ppc.kaplan_meier, [0, 2.5, 4, 9, 30]),
        (ppc.reverse_kaplan_meier, [0, 2.5, 4, 9, 30]),
        (ppc.nelson_aalen, [0, 2.5, 4, 9, 30]),
        (ppc.restricted_mean, [2.5, 9, 30]),
        (ppc.event_quantiles, [0.25, 0.5, 0.99]),
    ],
)
def test_jit_and_vmap_agree_with_the_host(estimator, points):
    generator = np.random.default_rng(0)
    times, events = generator.integers(0, 10, (48, 13)).astype(float), generator.random((48, 13)) < 0.7
    expected = jax.tree.map(lambda *x: np.stack(x), *map(lambda *o: estimator(*o, points), times, events))
    batched = jax.jit(jax.vmap(lambda *outcome: estimator(*outcome, points)))(times, events)
    single = jax.jit(estimator)(times[0], events[0], np.array(points))
    for many, one, wanted in zip(*map(jax.tree.leaves, (batched, single, expected)), strict=True):
        np.testing.assert_allclose(many, wanted, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(one, wanted[0], rtol=1e-4, atol=1e-6)


def test_times_that_differ_by_rounding_are_tied():
    estimate = ppc.kaplan_meier([0.1 + 0.2, 0.3, 1], [1, 0, 0], at=0.3)
    np.testing.assert_allclose(estimate.survival, [2 / 3])


def test_times_that_float32_would_tie_stay_apart():
    estimate = ppc.kaplan_meier([1e7 + 0.25, 1e7, 2e7], [1, 0, 0], at=1.5e7)
    np.testing.assert_allclose(estimate.survival, [0.5])


def test_a_million_subjects_stay_accurate_in_float32():
    n = 10**6
    survival = jax.jit(ppc.kaplan_meier)(jnp.arange(1.0, n + 1), jnp.ones(n), jnp.array([n / 2, 0.99 * n])).survival
    np.testing.assert_allclose(survival, [0.5, 0.01], rtol=1e-5)


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, -2], [1, 1], "negative time.* row 1"),
        ([np.nan, 2], [1, 1], "missing time.* row 0"),
        ([1, np.inf], [1, 0], "infinite time"),
        ([1, 2], [1, 2], "bad event code: 2"),
        ([1, 2], [1, np.nan], "bad event code"),
        ([1, 2], ["yes", "no"], "event must be numeric"),
        ([1, 2], [1], "one value per subject"),
        ([], [], "one value per subject"),
    ],
)
def test_bad_outcomes(time, event, message):
    with pytest.raises(ValueError, match=message):
        ppc.kaplan_meier(time, event, [1])


def test_a_bad_traced_outcome_gives_nan():
    assert np.isnan(jax.jit(ppc.kaplan_meier)(jnp.array([1.0, -2]), jnp.ones(2), jnp.ones(1)).survival).all()
