"""A short run of the seeded study in benchmarks/study.py."""

import runpy
from pathlib import Path

import pytest
from scipy import stats

run_studies = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "study.py"))["run_studies"]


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
