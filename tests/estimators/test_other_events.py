"""Competing, repeated, interval-censored and weighted estimates, against R, lifelines and enumeration."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from numpy.testing import assert_allclose

import jaxppc as ppc
from jaxppc.estimators.cox import relative_censoring


def groups_of(data, expected):
    for name, curve in expected["curves"].items():
        column, _, value = name.partition("=")
        yield data if name == "all" else data[data[column] == value], curve


def test_cumulative_incidence_agrees_with_r(reference, x64):
    for rows, curve in groups_of(*reference("competing_mgus2")):
        for table in (curve["table"], curve["at_horizons"]):
            estimate = ppc.cumulative_incidence(rows["time"], rows["cause"], table["time"])
            assert_allclose(estimate.incidence, [table["cif1"], table["cif2"]], atol=1e-12)
            assert_allclose(estimate.se, [table["se_cif1"], table["se_cif2"]], atol=1e-10)
            assert_allclose(estimate.survival, table["event_free"], atol=1e-12)
            assert estimate.at_risk.tolist() == table["n_risk"]


def test_repeated_events_agree_with_r(reference, x64):
    for rows, curve in groups_of(*reference("recurrent_cgd")):
        trial = ppc.repeated_events(rows)
        assert (trial.n_subjects, np.isfinite(trial["onsets"]).sum()) == (curve["subjects"], curve["events"])
        for table in (curve["mcf"], curve["mcf_at_horizons"]):
            estimate = ppc.mean_cumulative_count(trial["onsets"], trial["time"], table["time"])
            assert_allclose([estimate.mean, estimate.se], [table["mcf"], table["se_robust"]], atol=1e-12)
            assert estimate.at_risk.tolist() == table["n_risk"]
        for k in (1, 2, 3):
            for name, since in (("total_time", "start"), ("gap_time", "previous")):
                table, at = map(curve["kth_event"][f"k={k}"][name].get, ("table", "at_horizons"))
                assert_allclose(ppc.TimeToEvent(table["time"], k, since)(trial)[0], table["surv"], atol=1e-12)
                undefined = np.array(at["beyond_last_followup"]) & (np.array(at["surv"]) > 0)
                assert_allclose(
                    ppc.TimeToEvent(at["time"], k, since)(trial)[0], np.where(undefined, np.nan, at["surv"])
                )


def test_turnbull_agrees_with_the_exact_maximum(reference, x64):
    data, expected = reference("interval_turnbull")
    ends, after = expected["npmle"]["right"][:-1], expected["npmle"]["surv_after"][:-1]
    for estimator in (ppc.turnbull, jax.jit(ppc.turnbull)):
        estimate = estimator(data["left"].to_numpy(float), data["right"].to_numpy(), np.array([*ends, 2.5, 11]))
        assert_allclose(estimate.survival, [*after, np.nan, np.nan], atol=1e-9)
        assert_allclose([estimate.least[-2:], estimate.most[-2:]], [[after[1], 0], [after[0], after[-1]]], atol=1e-9)
    trial = ppc.interval_events(
        data.assign(visits=0).to_dict("list") | {"visits": data[["left", "right"]].to_numpy()}, "visits"
    )
    assert_allclose(ppc.Turnbull(ends)(trial), after, atol=1e-8)


def test_delayed_entry_by_hand():
    estimate = ppc.kaplan_meier([2, 5, 4], [1, 0, 1], [2, 3, 4], entry=[0, 0, 3])
    assert_allclose(estimate.survival, [0.5, 0.5, 0.25])
    assert estimate.at_risk.tolist() == [2, 1, 2]
    trial = ppc.as_trial({"time": [2, 5, 4], "event": [1, 0, 1], "in": [0, 0, 3], "x": [1, 2, 6]}, entry="in")
    assert_allclose(ppc.HazardRates([0, 3, 5])(trial), [1 / 5, 1 / 3])
    assert_allclose(ppc.MeanAtRisk("x", [1, 3, 4])(trial), [1.5, 2, 4])


def test_repeated_events_by_hand():
    trial = ppc.repeated_events({"id": list("AAAB"), "time": [2, 5, 10, 10], "event": [1, 1, 0, 0]})
    assert_allclose(ppc.MeanCumulativeCount([1, 2, 6, 10, 11])(trial), [0, 0.5, 1, 1, np.nan])
    assert_allclose(ppc.CountShares(3)(trial), [0.5, 0, 0.5, 0])
    assert_allclose(ppc.IntervalCounts([0, 2, 10])(trial), [1, 1])


OUTCOMES = st.lists(st.tuples(st.integers(0, 3), st.integers(1, 5), st.integers(0, 5)), min_size=1, max_size=14)


@given(OUTCOMES)
def test_incidence_is_the_product_over_risk_sets(rows):
    entry, stay, cause = np.array(rows).T
    time, at, survival, incidence = entry + stay, np.arange(1, 9), 1.0, np.zeros(5)
    estimate = ppc.cumulative_incidence(time, cause, at, entry, causes=5)
    for k, t in enumerate(at[at <= time.max()]):
        rates = np.bincount(cause[time == t], minlength=6)[1:] / max(np.sum((entry < t) & (time >= t)), 1)
        incidence, survival = incidence + survival * rates, survival * (1 - rates.sum())
        assert_allclose(estimate.incidence[:, k], incidence, atol=1e-6)


@given(OUTCOMES)
def test_exact_and_right_censored_intervals_give_kaplan_meier(rows):
    _, time, cause = np.array(rows).T
    at = np.arange(1, 7)
    assert_allclose(
        ppc.turnbull(time, np.where(cause > 1, time, np.inf), at).survival,
        ppc.kaplan_meier(time, cause > 1, at).survival,
        atol=1e-6,
    )


def test_the_censoring_model_is_that_of_lifelines_and_equal_weights_change_nothing(trial):
    coarse = trial.assign(time=np.ceil(trial["time"]) - trial["event"] / 2, noise=np.cos(np.arange(len(trial))))
    relative = relative_censoring(
        ppc.as_trial(coarse), ["auc", "noise"], coarse["time"].to_numpy(), coarse["arm"].cat.codes
    )
    left_early = coarse.assign(event=~coarse["event"] & (coarse["time"] < 25))
    fitted = CoxPHFitter().fit(left_early, "time", "event", strata="arm").params_
    assert np.ptp(np.log(relative) - coarse[fitted.index] @ fitted) < 1e-4
    flat = ppc.as_trial(coarse.assign(same=1.0))
    assert_allclose(ppc.KaplanMeier([3, 9, 25, 26], ipcw="same")(flat), ppc.KaplanMeier([3, 9, 25, 26])(flat))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ppc.kaplan_meier([2, 3], [1, 1], [1], entry=[0, 3]), "row 1, entry at 3 is not before exit"),
        (lambda: ppc.cumulative_incidence([2, 3], [1, 1.5], [1]), "unknown code: 1.5 in row 1"),
        (lambda: ppc.turnbull([1, 4], [2, 3], [1]), "row 1, the left end, 4, is above"),
        (lambda: ppc.mean_cumulative_count([[1], [4]], [2, 3], [1]), "after the end of follow-up: 4.0 in row 1"),
        (lambda: ppc.repeated_events(pd.DataFrame({"id": range(4), "time": range(1, 5), "event": 1})), "closing row"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
