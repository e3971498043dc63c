import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppc as ppc

TRUE = ppc.Proportional(ppc.Weibull(1.3, 20), {"auc": 0.5})
NEVER = ppc.Events(ppc.PiecewiseConstant([], [0]))


def follow_up(censoring, data, replicates=20_000):
    return np.asarray(ppc.simulate(ppc.chain(NEVER, censoring), data, {"t": lambda t: t["time"]}, replicates)["t"])


def assert_law(draws, law):
    assert set(np.unique(draws)) == set(law)
    for value, probability in law.items():
        assert np.mean(draws == value) == pytest.approx(probability, abs=0.015)


def test_conditional_censoring_by_hand():
    # Censorings: one of 4 at risk at time 2, once the tied event has left; one of 2 at time 4; the rest reach 5.
    data = {"time": [1, 2, 2, 3, 4, 5], "event": [1, 1, 0, 1, 0, 1]}
    times = follow_up(ppc.ObservedCensoring(), data)
    early = {2: 1 / 4, 4: 3 / 8, 5: 3 / 8}
    for subject, law in enumerate([early, early, {2: 1}, {4: 1 / 2, 5: 1 / 2}, {4: 1}, {5: 1}]):
        assert_law(times[:, subject], law)
    for draws in follow_up(ppc.ObservedCensoring(end=9, conditional=False), data).T:
        assert_law(draws, {2: 1 / 4, 4: 3 / 8, 9: 3 / 8})


def test_each_stratum_has_its_own_censoring():
    data = {"arm": [1, 0, 1, 0], "time": [1, 1, 8, 3], "event": [1, 1, 0, 0]}
    assert np.all(follow_up(ppc.ObservedCensoring("arm"), data, 500) == [8, 3, 8, 3])


def test_follow_up_is_unlimited_if_nobody_was_censored():
    assert np.all(follow_up(ppc.ObservedCensoring(), {"time": [1, 2], "event": [1, 1]}, 10) == np.inf)


def test_events_are_rounded_up_to_the_visit():
    model = ppc.Events(ppc.Exponential(np.log(2)), visits=[1, 2])
    outcome = ppc.simulate(model, {"id": [1]}, {"signed": lambda t: jnp.where(t["event"], 1, -1) * t["time"]}, 20_000)
    assert_law(np.ravel(outcome["signed"]), {1: 1 / 2, 2: 1 / 4, -2: 1 / 4})


@pytest.mark.parametrize(
    ("censoring", "visits"),
    [
        (ppc.ObservedCensoring("arm"), None),
        (ppc.ObservedCensoring([], conditional=False), None),
        (ppc.FollowUp("planned"), None),
        (ppc.chain(ppc.Dropout(ppc.Proportional(ppc.Weibull(0.7, 30), {"auc": 0.4})), ppc.FollowUp(25)), None),
        (ppc.Dropout(ppc.Exponential(0.03)), [4, 8, 12, 20]),
    ],
)
def test_expected_counts_are_the_mean_of_the_replicates(trial, censoring, visits):
    data, edges = trial.assign(planned=np.linspace(3, 30, len(trial))), [0, 4, 10, 22, np.inf]
    model = ppc.chain(ppc.Events(TRUE, visits), censoring)
    counts = np.asarray(ppc.simulate(model, data, {"n": ppc.by(ppc.IntervalCounts(edges), "arm")}, 20_000)["n"])
    expected = ppc.expected_counts(TRUE, data, edges, "arm", censoring=censoring, visits=visits)
    assert np.all(np.abs(counts.mean(0) - expected) <= 4 * counts.std(0) / np.sqrt(len(counts)))


def test_expected_counts_under_dropout_are_exact_and_differentiable():
    def expected(rate):
        censoring = ppc.Dropout(ppc.Exponential(0.1))
        return ppc.expected_counts(ppc.Exponential(rate), {"id": range(50)}, [0, 2, np.inf], censoring=censoring)[0]

    def exact(rate):
        still_followed = jnp.exp(-2 * (rate + 0.1))
        return 50 * rate / (rate + 0.1) * jnp.array([1 - still_followed, still_followed])

    np.testing.assert_allclose(expected(0.2), exact(0.2), rtol=1e-5)
    np.testing.assert_allclose(jax.jit(jax.jacrev(expected))(0.2), jax.jacrev(exact)(0.2), rtol=1e-4)


def test_expected_counts_stay_close_with_very_many_censoring_times():
    planned = np.random.default_rng(0).uniform(0, 10, 5000)
    counts = ppc.expected_counts(ppc.Exponential(0.2), {"end": planned}, [0, 10], censoring=ppc.FollowUp("end"))
    np.testing.assert_allclose(counts, [[np.sum(-np.expm1(-0.2 * planned))]], rtol=1e-4)


@pytest.mark.parametrize(
    ("censoring", "message"),
    [
        (ppc.FollowUp("time"), "own observed time"),
        (ppc.FollowUp("copy"), "repeats the observed event times"),
        (ppc.FollowUp(10), "run past the end of follow-up"),
        (ppc.ObservedCensoring(end=10), "run past the end of follow-up"),
        (ppc.FollowUp("planned"), "no column 'planned'"),
        ("reverse-km", "censoring must be"),
    ],
)
def test_unsound_censoring_is_refused(trial, censoring, message):
    with pytest.raises(ValueError, match=message):
        ppc.check_events(TRUE, trial.assign(copy=trial["time"]), censoring=censoring)
