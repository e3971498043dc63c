"""The worked examples that define the checks, against their exact answers."""

import json

import numpy as np
import pytest

import jaxppc as ppc

REPLICATES = 100_000
EDGES = [0, 2, 5, np.inf]


@pytest.fixture(scope="module")
def examples(reference_folder):
    return json.loads((reference_folder.parent / "spec" / "worked-examples.json").read_text())["tte"]


def times_with(counts):
    return np.repeat([1.0, 3.0, 8.0], counts)


def assert_share(actual, exact):
    assert abs(actual - exact) <= 4 * np.sqrt(exact * (1 - exact) / REPLICATES)


def assert_cells(comparison, row, cells):
    for position, cell in enumerate(cells):
        index = (*row, position)
        assert comparison.observed[index] == cell["observed"]
        assert abs(comparison.mean[index] - cell["expected"]) <= 4 * cell["sd"] / np.sqrt(REPLICATES)
        assert comparison.z[index] == pytest.approx(cell["z"], abs=0.025)
        assert_share(comparison.lower_tail[index], cell["lower_tail"])
        assert_share(comparison.upper_tail[index], cell["upper_tail"])
        cdf = np.reshape(cell["cdf_at_lo_minus1_lo_hi_minus1_hi"], (2, 2))
        is_settled = np.all(np.abs(cdf - [[0.025], [0.975]]) > 4 * np.sqrt(0.025 * 0.975 / REPLICATES), axis=1)
        ends = np.array([comparison.lower[index], comparison.upper[index]])
        assert np.all(ends[is_settled] == np.array(cell["interval95"])[is_settled])


def test_risk_across_strata(examples, x64):
    example = examples["strata"]
    # 3,125 of 76,895 is 0.0406398; the low stratum is matched to that precision, and the high one exactly.
    low, high = np.repeat([1, 0], [3125, 73770]), np.repeat([1, 0], [33, 7])
    data = {"high": np.repeat([0, 1], [low.size, high.size]), "event": np.append(low, high)}
    data["time"] = np.where(data["event"], 0.5, 1)
    low_hazard = -np.log1p(-example["D_low"])
    hazard = ppc.Proportional(ppc.Exponential(low_hazard), {"high": np.log(0.916 / low_hazard)})
    discrepancy = ppc.risk_discrepancy(hazard, data, 1, by="high")[:, 0]
    assert discrepancy[1] == pytest.approx(example["D_high"], abs=1e-12)
    assert discrepancy[0] == pytest.approx(example["D_low"], abs=3e-7)
    assert ppc.contrast([example["D_low"], discrepancy[1]])[0] == pytest.approx(example["contrast"], abs=1e-12)
    assert ppc.risk(ppc.Exponential(0.3 / 4), {"id": [1]}, 4)[0, 0] == pytest.approx(examples["exercises"]["q1_risk"])


def test_timing(examples):
    example = examples["timing"]
    data = {"time": times_with(example["observed"]), "event": np.ones(100)}
    result = ppc.check_events(ppc.Exponential(0.2), data, edges=EDGES, times=[2], replicates=REPLICATES)
    np.testing.assert_allclose(result.counts["expected"], [cell["expected"] for cell in example["intervals"]], 1e-12)
    assert_cells(result["counts"], (0,), example["intervals"])
    assert_cells(result["cumulative_counts"], (0,), example["cumulative"])
    assert_share(result["counts"].joint_tail, example["joint"]["erl_limit"]["p"])
    assert not result["counts"].joint_outside.any()


def test_exposure_and_timing(examples):
    example = examples["exposure_timing"]
    time = np.append(times_with(example["low"]["observed"]), times_with(example["high"]["observed"]))
    data = {"high": np.repeat([0, 1], 50), "time": time, "event": np.ones(100)}
    model = ppc.Events(ppc.Proportional(ppc.Exponential(0.1), {"high": np.log(2)}))
    summaries = {
        "counts": ppc.by(ppc.IntervalCounts(EDGES), "high"),
        "by": ppc.by(ppc.CumulativeCounts([2, 5]), "high"),
    }
    result = ppc.check(model, data, summaries, REPLICATES)
    for row, name in enumerate(["low", "high"]):
        assert_cells(result["counts"], (row,), example[name]["intervals"])
        assert_cells(result["by"], (row,), example[name]["cumulative"])
    joint = example["joint_six_cells"]
    assert_share(result["counts"].joint_tail, joint["erl_limit"]["p"])
    assert_share(
        ppc.check(model, data, summaries, REPLICATES, joint="max_z")["counts"].joint_tail, joint["max_abs_z"]["p"]
    )


def test_a_summary_of_ones_own_gives_the_pearson_tail(examples):
    example = examples["timing"]
    expected = np.array([cell["expected"] for cell in example["intervals"]])

    def pearson(trial):
        return ((ppc.IntervalCounts(EDGES)(trial) - expected) ** 2 / expected).sum()

    data = {"time": times_with(example["observed"]), "event": np.ones(100)}
    result = ppc.check(ppc.Events(ppc.Exponential(0.2)), data, {"pearson": pearson}, REPLICATES)["pearson"]
    assert result.observed == pytest.approx(
        example["joint"]["pearson"]["statistic"], rel=1e-6
    )  # It holds an array, so it runs in float32.
    assert_share(result.upper_tail, example["joint"]["pearson"]["p"])
