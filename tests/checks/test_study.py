"""Short runs of the seeded studies in benchmarks/."""

import runpy
from pathlib import Path

import pytest
from scipy import stats

pytestmark = pytest.mark.slow
run_studies, run_visit_studies, run_refit_studies = (
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / name))["run_studies"]
    for name in ("event_study.py", "visit_study.py", "refit_study.py")
)


def test_a_true_model_has_5_percent_false_alarms_and_unbiased_counts():
    studies = run_studies("The model", 400)
    assert studies["censored"].mean() == pytest.approx(0.5, abs=0.02)
    low, high = stats.binom(400, 0.05).interval(0.99)
    assert low <= studies["all summaries"].sum() <= high
    excess = studies["excess events per 100"]
    assert abs(excess.mean()) < 3 * excess.sem() < 0.5


def test_a_timing_error_is_found_and_not_blamed_on_exposure():
    rates = run_studies("Events later", 40).mean()
    assert min(rates["all summaries"], rates["counts"]) >= 0.85
    assert rates["ratio_trend"] <= 0.15


def test_an_exposure_error_is_found():
    rates = run_studies("Steeper exposure effect", 40).mean()
    assert rates["all summaries"] >= 0.7
    assert rates["ratio_trend"] >= 0.9


@pytest.mark.parametrize(
    "scenario", ["Missing at random", "The same, carried forward", "High values drop out; simulated"]
)
def test_coverage_is_nominal_with_missing_visits(scenario):
    studies = run_visit_studies(scenario, 300)
    assert studies["missing"].mean() > 0.1
    assert studies["covered"].mean() == pytest.approx(0.95, abs=0.015)
    low, high = stats.binom(300, 0.05).interval(0.99)
    assert low <= studies["alarm"].sum() <= high


def test_refitting_has_5_percent_false_alarms_and_more_power():
    low, high = stats.binom(150, 0.05).interval(0.99)
    assert low <= run_refit_studies("Weibull", 150, 99, [True])["all summaries"].sum() <= high
    power = run_refit_studies("Log-logistic baseline", 30, 99).groupby("refit")["all summaries"].mean()
    assert power[True] > 2 * power[False]
