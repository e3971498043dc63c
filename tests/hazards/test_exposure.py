import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import jaxppc as ppc

SUBJECTS = {"id": ["b", "a"]}
RECORDS = pd.DataFrame({"id": list("aabbb"), "time": [0, 4, 0, 1, 6], "conc": [1.0, 3, 0, 2, 0.5]})
START_STOP = RECORDS.assign(stop=[4, 9, 1, 6, 9])
HAZARD = ppc.TimeVarying(ppc.Exponential(0.1), {"conc": 0.5})


def test_start_stop_exposure():
    records = {"id": [1, 1], "start": [0, 1], "stop": [1, 30], "on": [0, 1]}
    trial = ppc.with_history({"id": [1]}, records, "on", time="start", stop="stop")
    hazard = ppc.TimeVarying(ppc.Exponential(0.1), {"on": np.log(5)})
    np.testing.assert_allclose(ppc.survival(hazard, trial, [1, 2.1863]), [[0.9048, 0.5]], atol=5e-5)
    times = ppc.simulate(ppc.chain(ppc.Events(hazard), ppc.FollowUp(30)), trial, {"t": lambda t: t["time"]}, 200_000)[
        "t"
    ]
    assert np.median(times) == pytest.approx(2.1863, abs=0.015)


@pytest.mark.parametrize(
    ("interpolation", "extend", "lag"), [("step", "last", 0), ("linear", "zero", 1.3), ("linear", "last", 0.2)]
)
def test_risk_and_its_gradient_in_the_lag_agree_with_scipy(interpolation, extend, lag, x64):
    trial = ppc.with_history(SUBJECTS, RECORDS, "conc", interpolation=interpolation, extend=extend)

    def exact(name, end, lag):
        times, values = RECORDS.loc[RECORDS["id"] == name, ["time", "conc"]].to_numpy().T

        def rate(u):  # In u = t**0.5, where the Weibull baseline is constant.
            t = u * u - lag
            conc = np.interp(t, times, values) if interpolation == "linear" else values[np.sum(times <= t) - 1]
            conc *= t >= 0 and (extend == "last" or t <= times[-1])
            return np.exp(2 * conc**0.7 / (1.5**0.7 + conc**0.7)) / np.sqrt(40)

        return -np.expm1(
            -integrate.quad(rate, 0, np.sqrt(end), points=np.sqrt(times + lag), epsabs=1e-13, epsrel=1e-13, limit=200)[
                0
            ]
        )

    def ours(lag, refinement=0):
        hazard = ppc.TimeVarying(
            ppc.Weibull(0.5, 40), {"conc": 2}, lag=lag, link=ppc.Emax(1.5, 0.7), refinement=refinement
        )
        return ppc.risk(hazard, trial, [2.5, 8])

    np.testing.assert_allclose(
        ours(lag), [[exact(name, end, lag) for end in (2.5, 8)] for name in "ba"], atol=1e-6, rtol=0
    )
    if lag:
        slope = (exact("b", 8, lag + 1e-4) - exact("b", 8, lag - 1e-4)) / 2e-4
        assert jax.grad(lambda lag: ours(lag, 1)[0, 1])(lag) == pytest.approx(slope, abs=1e-4)


@given(st.lists(st.tuples(st.floats(0.1, 3), st.floats(0, 2)), min_size=6, max_size=6))
def test_a_stepwise_history_is_a_piecewise_constant_hazard(steps):
    lengths, values = np.transpose(steps)
    records = {"id": [1] * 6, "conc": values}
    trial = ppc.with_history(
        {"id": [1]}, records | {"time": np.append(0, lengths.cumsum()[:-1])}, "conc", extend="last"
    )
    closed = ppc.PiecewiseConstant(lengths.cumsum()[:-1], 0.1 * np.exp(0.5 * values))
    np.testing.assert_allclose(ppc.risk(HAZARD, trial, [0.5, 4, 19]), ppc.risk(closed, trial, [0.5, 4, 19]), atol=1e-5)


def test_a_history_that_ends_at_the_event_needs_a_rule_and_the_result_records_it():
    data, records = SUBJECTS | {"time": [9, 5], "event": [0, 1]}, START_STOP.assign(stop=[4, 5, 1, 6, 9])
    with pytest.raises(ValueError, match=r"subject 'a' is known only up to time 5.* extend="):
        ppc.check_events(HAZARD, ppc.with_history(data, records, "conc", stop="stop"), horizons=[4])
    result = ppc.check_events(
        HAZARD, ppc.with_history(data, records, "conc", stop="stop", extend="last"), at_risk="conc"
    )
    assert result.settings.rows()["Histories"] == "conc, stepwise; after the last record, its last value"
    np.testing.assert_allclose(result["at_risk"].observed[0], [0.5, 0.5, 1.5, 1.5, 1.5, 2.5, 2, 0.5, 0.5, 0.5])
    np.testing.assert_allclose(result["hazard"].observed[0], np.eye(10)[5] / (0.9 + 0.5))


@pytest.mark.parametrize(
    ("interpolation", "kind", "expected"),
    [
        ("step", "area", [5, 3]),
        ("step", "average", [5 / 3, 1]),
        ("step", "peak", [2, 1]),
        ("linear", "area", [0.75 + 4.0625, 6]),
        ("linear", "peak", [2, 2.75]),
    ],
)
def test_exposure_summaries(interpolation, kind, expected):
    trial = ppc.with_history(SUBJECTS, RECORDS, "conc", interpolation=interpolation)
    np.testing.assert_allclose(ppc.exposure_summary(trial, "conc", kind, (0.5, 3.5)), expected)


@pytest.mark.parametrize("window", [(0, "time"), (0, np.array([9, 5])), None, (0, 5)])
def test_a_summary_up_to_the_own_event_is_refused(window):
    with pytest.raises(ValueError, match="manufacture an exposure-response relation"):
        ppc.exposure_summary(ppc.with_history(SUBJECTS, RECORDS, "conc", extend="last"), "conc", "average", window)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (START_STOP.assign(stop=[4, 9, 2, 6, 9]), "subject 'b' overlap"),
        (START_STOP.assign(stop=[3, 9, 1, 6, 9]), "subject 'a' have a gap"),
        (START_STOP.iloc[[0, 1, 2, 4, 3]], "subject 'b' are unsorted"),
        (START_STOP[1:], "subject 'a' start after time 0"),
        (START_STOP[2:], "no history for subject 'a'"),
        (START_STOP.assign(id=list("aabbc")), "subject 'c', who is not in data"),
        (START_STOP.assign(conc=[1, np.nan, 1, 1, 1]), "'conc' has a missing"),
    ],
)
def test_bad_records(records, message):
    with pytest.raises(ValueError, match=message):
        ppc.with_history(SUBJECTS, records, "conc", stop="stop")


def test_a_joint_model_ends_the_visits_at_the_event():
    weeks = np.array([0.0, 2, 4, 8])
    grid = np.linspace(0, 8, 17)

    def patient(params, key, subject):
        return {"y": subject["eta"] + subject["week"], "H": 0.1 * jnp.exp(subject["eta"]) * grid}

    events = ppc.Events(ppc.CumulativeHazard(lambda params, times, subject: subject["H"], grid=grid))
    model = ppc.chain(ppc.RandomEffects({"eta": 1}), ppc.Simulator(patient), events, ppc.FollowUp(8), ppc.EndVisits())
    trial = ppc.as_trial({"y": np.zeros((500, 4))}, visit="week", visits=weeks)
    values = ppc.simulate(
        model, trial, {"n": ppc.Count("y"), "mean": ppc.Mean("y"), "events": ppc.CumulativeCounts(weeks)}, 400
    )
    np.testing.assert_array_equal(values["n"], 500 - values["events"])
    eta = np.linspace(-7, 7, 201)[:, None]
    surviving = np.exp(-(eta**2) / 2 - 0.1 * np.exp(eta) * weeks)
    np.testing.assert_allclose(values["mean"].mean(0), weeks + (eta * surviving).sum(0) / surviving.sum(0), atol=0.01)


def test_a_hazard_function_splits_at_the_records_of_a_history():
    records = {"id": [1] * 4, "time": [0, 10, 10 + 1 / 24, 28], "c": [0, 4.8, 0, 0]}
    hazard = ppc.HazardFunction(lambda params, t, subject: 0.002 + ppc.history_at(subject, "c", t))
    np.testing.assert_allclose(
        ppc.risk(hazard, ppc.with_history({"id": [1]}, records, "c"), 28), [[-np.expm1(-0.256)]], atol=1e-5
    )


def test_a_last_step_that_would_last_no_time_is_refused():
    with pytest.raises(ValueError, match="subject 'b' would last no time"):
        ppc.with_history(SUBJECTS, RECORDS, "conc", extend="zero")
