"""Tiny cases whose answers need no computer. docs/validation.md lists them."""

import jax.numpy as jnp
import numpy as np

import jaxppc as ppc


def fixed_times(times):
    return lambda key, trial: {"time": jnp.array(times), "event": jnp.ones(len(times), bool)}


def test_step_evaluation():
    assert ppc.kaplan_meier([1, 3], [1, 1], [1, 2]).survival.tolist() == [0.5, 0.5]


def test_horizon_at_the_last_time():
    data = {"time": [3, 10, 10, 10], "event": [1, 0, 0, 0]}
    table = ppc.check_events(ppc.Exponential(0.03), data, horizons=[10, 10.01]).calibration
    np.testing.assert_allclose(table["observed"], [0.25, np.nan])
    assert table["at_risk"].tolist() == [3, 0]


def test_planned_follow_up():
    data = {"time": [2, 2], "event": [1, 1]}
    summary = {"outcome": lambda trial: jnp.stack([trial["time"], trial["event"]], axis=1)}
    for censoring in (ppc.FollowUp(10), ppc.ObservedCensoring(end=10)):
        outcome = ppc.simulate(ppc.chain(fixed_times([7.0, 12.0]), censoring), data, summary, 5)["outcome"]
        assert outcome.tolist() == [[[7, 1], [10, 0]]] * 5


def test_long_simulated_tail():
    model = ppc.chain(fixed_times([1.0, 2, 3, 100]), ppc.FollowUp(5))
    np.testing.assert_allclose(ppc.simulate(model, {"id": range(4)}, {"km": ppc.KaplanMeier(5)}, 1)["km"], [[0.25]])
    data = {"time": [1, 2, 3, 5], "event": [1, 1, 1, 0]}
    assert ppc.plot(ppc.check_events(ppc.Exponential(0.01), data)).axes[0].get_xlim() == (0, 5)


def test_an_event_precedes_a_censoring_at_a_tie():
    outcome = [1, 1, 2], [1, 0, 0]
    np.testing.assert_allclose(ppc.kaplan_meier(*outcome, 1).survival, [2 / 3])
    np.testing.assert_allclose(ppc.reverse_kaplan_meier(*outcome, 1).survival, [1 / 2])


def test_greenwood_error():
    np.testing.assert_allclose(ppc.kaplan_meier([1, 2, 3, 4], [1, 1, 0, 0], 2).se, [0.25])


def test_median_on_a_flat_stretch_and_not_reached():
    assert ppc.event_quantiles([1, 2, 4, 7], [1, 1, 1, 0], [0.5, 0.9]).time.tolist() == [3, np.inf]


def test_intervals_are_closed_on_the_right_and_hold_time_zero():
    trial = ppc.as_trial({"time": [0.0, 2, 2.5, 5, 4], "event": [1, 1, 1, 1, 0]})
    assert ppc.IntervalCounts([0, 2, 5])(trial).tolist() == [2, 2]


def test_group_risk_is_the_mean_of_risks():
    data = {"x": [0, np.log(9)], "time": [2, 2], "event": [0, 0]}
    discrepancy = ppc.risk_discrepancy(ppc.Proportional(ppc.Exponential(np.log(2)), {"x": 1}), data, 1)
    np.testing.assert_allclose(discrepancy, [[-(1 / 2 + 511 / 512) / 2]], rtol=1e-6)
