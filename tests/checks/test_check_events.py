import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxppc as ppc

TRUE = ppc.Proportional(ppc.Weibull(1.3, 20), {"auc": 0.5})
HORIZONS = [7, 14, 21]


def run(data, hazard=TRUE, **options):
    return ppc.check_events(hazard, data, **{"horizons": HORIZONS, "by": "arm", "replicates": 499} | options)


@pytest.fixture(scope="module")
def result(trial):
    return run(trial)


def test_layout(result):
    columns = ["stratum", "horizon", "n", "at_risk", "observed", "predicted", "discrepancy", "lower", "upper"]
    assert list(result.calibration.columns[:9]) == columns
    assert result.calibration["stratum"].unique().tolist() == ["all", "placebo", "low", "high"]
    shapes = {name: np.shape(comparison.observed) for name, comparison in result.items()}
    assert shapes == {
        "risk": (4, 3), "survival": (4, 50), "counts": (4, 3), "cumulative_counts": (4, 3),
        "hazard": (4, 10), "median": (4,), "contrast": (2, 3), "trend": (3,), "ratio_trend": (),
    }  # fmt: skip
    assert len(result.to_frame()) == sum(np.prod(shape) for shape in shapes.values())


def test_it_equals_the_same_check_built_from_parts(trial, result):
    summaries = {
        "risk": ppc.by(lambda trial: 1 - ppc.KaplanMeier(HORIZONS)(trial), "arm"),
        "counts": ppc.by(ppc.IntervalCounts([0, *HORIZONS]), "arm"),
        "cumulative_counts": ppc.by(ppc.CumulativeCounts(HORIZONS), "arm"),
        "median": ppc.by(ppc.EventQuantiles(), "arm"),
    }
    parts = ppc.check(ppc.chain(ppc.Events(TRUE), ppc.ObservedCensoring("arm")), trial, summaries, 499)
    for name in summaries:
        for field in ("observed", "median", "lower", "upper", "upper_tail"):
            np.testing.assert_allclose(getattr(result[name], field)[1:], np.squeeze(getattr(parts[name], field)), 1e-5)
    discrepancy = ppc.risk_discrepancy(TRUE, trial, HORIZONS, "arm")
    np.testing.assert_allclose(result["contrast"].observed, ppc.contrast(discrepancy), atol=1e-6)
    np.testing.assert_allclose(result["trend"].observed, ppc.trend(discrepancy, [60, 83, 97]), atol=1e-6)
    np.testing.assert_allclose(
        result["ratio_trend"].observed, ppc.observed_over_expected(TRUE, trial, "arm").trend, 1e-4
    )


def test_column_names_and_containers_change_nothing(trial, result):
    renamed = trial.rename(columns={"time": "days", "event": "died"})
    arms = pl.Series(trial["arm"].astype(str).tolist(), dtype=pl.Enum(["placebo", "low", "high"]))
    polars = pl.DataFrame({"arm": arms} | {name: trial[name].to_numpy() for name in ("auc", "time", "event")})
    for other in (run(renamed, time="days", event="died"), run(polars)):
        pd.testing.assert_frame_equal(other.to_frame(), result.to_frame())


def test_it_reads_well(trial, result):
    assert "not unusual" in result.findings()[0]
    text = str(run(trial, ppc.Proportional(ppc.Weibull(1.3, 40), {"auc": 0.5}), key=17))
    for phrase in ("is unusual", "Risk: higher than predicted in “all”", "seed 17", "conditional reverse Kaplan-Meier"):
        assert phrase in " ".join(text.split())
    assert "p-value" not in text


def test_zero_events():
    result = ppc.check_events(ppc.Exponential(0.1), {"time": np.full(30, 5.0), "event": np.zeros(30)}, horizons=5)
    assert result.calibration["discrepancy"].tolist() == pytest.approx([np.expm1(-0.5)])
    assert result["median"].observed.tolist() == [np.inf]
    assert result.joint_tail < 0.01
    assert "no events" in str(result)


@pytest.mark.parametrize(("time", "event", "risk"), [(3, 1, [0, 1]), (3, 0, [0, np.nan]), (0, 1, [1, 1])])
def test_one_subject(time, event, risk, tmp_path):
    result = ppc.check_events(ppc.Exponential(0.1), {"time": [time], "event": [event]}, horizons=[2, 4])
    np.testing.assert_array_equal(result.calibration["observed"], risk)
    assert result.calibration["thin"].all()
    assert "Thin risk sets" in ppc.report(result, tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_horizon_past_follow_up_is_undefined(trial):
    result = run(trial, horizons=[7, 14, 26])
    late = result.calibration.query("horizon == 26")
    assert late[["observed", "discrepancy"]].isna().all(axis=None)
    assert (late["at_risk"] == 0).all()
    assert not late[["outside", "joint_outside"]].any(axis=None)
    assert "Nothing is estimated past the last follow-up" in " ".join(result.cautions())


def test_events_found_at_visits(trial):
    visits = np.arange(5, 26, 5)
    data = trial.assign(time=np.where(trial["event"], np.ceil(trial["time"] / 5) * 5, trial["time"]))
    assert "pass visits=" in " ".join(run(data).cautions())
    result = run(data, visits=visits)
    assert result.joint_tail > 0.05
    np.testing.assert_allclose(result.predicted_risk[0], ppc.risk(TRUE, trial, [5, 10, 20]).mean(0), rtol=1e-5)
    with pytest.raises(ValueError, match="between visits"):
        run(trial, visits=visits)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("time", -1, "'time' has a negative time.* row 4"),
        ("time", np.nan, "'time' has a missing time.* row 4"),
        ("time", np.inf, "'time' has an infinite time.* row 4"),
        ("event", 2, "'event' has a bad event code.* row 4"),
        ("event", "yes", "'event' holds labels"),
        ("auc", np.nan, "'auc' has a missing.* row 4"),
        ("arm", None, "'arm' has a missing value.* row 4"),
    ],
)
def test_bad_values(trial, column, value, message):
    values = trial[column].tolist()
    values[4] = value
    with pytest.raises(ValueError, match=message):
        run(trial.assign(**{column: values}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "days"}, "no column 'days'"),
        ({"by": "site"}, "no column 'site'"),
        ({"by": "event"}, "it is the outcome"),
        ({"edges": [0, 9, 3]}, "edges must be strictly increasing"),
        ({"horizons": [-1]}, "horizons must not be negative"),
        ({"replicates": 20}, "too few"),
        ({"replicates": 99.5}, "positive integer"),
        ({"hazard": "weibull"}, "must be a hazard"),
    ],
)
def test_bad_arguments(trial, options, message):
    with pytest.raises(ValueError, match=message):
        run(trial, **options)


def test_the_path_for_large_trials_gives_the_same_result(trial, monkeypatch):
    # 0.3 is not a float32, and the events on it must still count by then.
    data = trial.assign(time=np.ceil(trial["time"] / 5) / 10)
    options = {"hazard": ppc.Weibull(1.3, 0.3), "visits": [0.1, 0.2, 0.3, 0.4, 0.5], "horizons": [0.1, 0.3]}
    compiled = run(data, **options)
    monkeypatch.setattr("jaxppc.summaries.events.LARGE_TRIAL", 1)
    on_host = run(data, chunk_size=50, **options)
    for name in compiled:
        for field in ("mean", "lower", "upper"):
            np.testing.assert_allclose(getattr(on_host[name], field), getattr(compiled[name], field), 1e-4, 1e-5)
    np.testing.assert_array_equal(on_host["counts"].upper_tail, compiled["counts"].upper_tail)


def exponential_arms(seed, rates, size, unit):
    """Simulated: arms x = 0, 1, ... followed for 28 days, with times rounded up to the unit."""
    x = np.repeat(np.arange(len(rates)), size)
    onset = np.ceil(np.random.default_rng(seed).exponential(1 / np.array(rates)[x]) / unit) * unit
    return {"x": x, "time": np.minimum(onset, 28), "event": onset <= 28}


@pytest.mark.slow
def test_times_in_whole_days_raise_no_false_alarms():
    hazard = ppc.Proportional(ppc.Exponential(0.03), {"x": np.log(2)})
    results = [
        ppc.check_events(hazard, exponential_arms(seed, [0.03, 0.06, 0.12], 200, 1), by="x", replicates=199)
        for seed in range(40)
    ]
    assert sum(result.joint_tail <= 0.05 for result in results) <= 5
    assert "rounded up to 28" in results[0].settings.model
    assert results[0].counts["observed"][: len(results[0].trial.edges) - 1].sum() == results[0].totals["events"][0]
    unrounded = ppc.check_events(hazard, exponential_arms(0, [0.03, 0.06, 0.12], 200, 1), visits=False, replicates=199)
    assert "rounded" not in unrounded.settings.model


def test_observed_over_expected_allows_for_visits():
    hazard, data = (
        ppc.Proportional(ppc.Exponential(0.02), {"x": np.log(3)}),
        exponential_arms(0, [0.02, 0.06, 0.18], 20_000, 7),
    )
    np.testing.assert_allclose(
        ppc.observed_over_expected(hazard, data, "x", visits=[7, 14, 21, 28]).ratio, 1, atol=0.025
    )


def test_a_stated_end_of_study_keeps_the_strata(trial):
    assert "within strata of arm" in run(trial, censoring=ppc.ObservedCensoring(end=25)).settings.censoring
    assert "strata" not in run(trial, censoring=ppc.ObservedCensoring([], end=25)).settings.censoring


def test_mismatched_designs_are_pointed_out(trial, result):
    assert not result.design_cautions
    assert "censored earlier than any replicate" in run(trial, censoring=ppc.FollowUp(25)).cautions()[0]
    with pytest.raises(ValueError, match="'ID' repeats an earlier row's"):
        run(trial.assign(ID=trial.index // 2))
