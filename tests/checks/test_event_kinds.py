"""Competing, repeated, interval-censored, delayed and dependently censored events, through every interface."""

import functools
import json
import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import jaxppc as ppc
from jaxppc.cli.app import app

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "kinds_study.py"))
KINDS = [
    "Competing risks",
    "Repeated, gap time",
    "Intervals, own visits",
    "Delayed entry, fixed stay",
    "Dependent censoring, weighted",
]
RATE = ppc.Exponential(0.1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_5_percent_false_alarms_and_finds_a_planted_error(kind):
    studies = STUDY["run_studies"](kind, True, 60, 99)
    assert studies["alarm"].sum() <= stats.binom(60, 0.05).ppf(0.99)
    for name in ("D", "excess events per 100"):
        assert abs(studies[name].mean()) < 3.5 * studies[name].sem()
    assert STUDY["run_studies"](kind, False, 8, 99)["alarm"].sum() >= 5


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_predictions_are_the_mean_of_the_replicates_and_have_gradients(kind):
    model, data, options = STUDY["KINDS"][kind](STUDY["Subjects"](0), True)
    options = {"by": "arm", "horizons": [8, 16, 24], "times": np.arange(2, 25, 2)} | options
    if "ipcw" in options:  # Given who was censored, the replicates' mean would follow the trial's own luck.
        options["censoring"] = ppc.ObservedCensoring(conditional=False, covariates="auc")
    result = ppc.check_events(model, data, **options)
    counts, estimate = result["counts"], result.estimate
    assert np.all(abs(counts.mean - result.expected_counts) <= 4 * counts.sd / np.sqrt(1999) + 0.02)
    assert np.nanmax(abs(estimate.mean - result.predicted_risk)[..., :2] / estimate.sd[..., :2]) < 0.25
    loss = ppc.misfit(result, [estimate.name, "counts"])
    value, slopes = jax.jit(jax.value_and_grad(loss))(model)
    high, low = (jax.jit(loss)(jax.tree.map(lambda x, side=side: x * (1 + side * 0.01), model)) for side in (1, -1))
    along = sum(x * slope for x, slope in zip(*map(jax.tree.leaves, (model, slopes)), strict=True))
    assert_allclose(along, (high - low) / 0.02, rtol=0.02, atol=0.02 * value)
    assert "Findings" in str(result)
    assert ppc.plot(result).axes and ppc.plot(result, "discrepancy").axes
    plt.close("all")


def test_a_cause_is_never_shown_as_one_minus_kaplan_meier(reference):
    data, expected = reference("competing_mgus2")
    table = expected["curves"]["sex=M"]["at_horizons"]
    hazards = {1: ppc.Exponential(0.001), 2: ppc.Exponential(0.007)}
    result = ppc.check_events(hazards, data, horizons=table["time"], by="sex", replicates=39)
    rows = result.calibration.query("stratum == 'M' and cause == 1")
    assert_allclose(rows[["observed", "se", "at_risk"]].T, [table["cif1"], table["se_cif1"], table["n_risk"]])
    assert_allclose(rows["predicted"], -np.expm1(-0.008 * rows["horizon"]) / 8)
    assert_allclose(ppc.risk_discrepancy(hazards, data, table["time"], "sex")[1, 0], rows["discrepancy"], atol=1e-6)


def test_kth_events_agree_with_vpc_tte(reference_folder):
    folder = reference_folder / "vpc_tte"
    expected, times = json.loads((folder / "expected.json").read_text()), np.arange(1, 101)
    names = ["mean_count", "mean_curve", "total_time", "gap_time", "conditional_time"]
    result = ppc.vpc_events(
        folder / "obs.csv",
        folder / "sim.csv.gz",
        "t",
        replicate="sim",
        repeated=True,
        times=times,
        summaries=names,
        level=0.9,
    )

    def require(comparison, index, table, columns=("obs", "lo", "md", "hi")):
        # R carries a curve on past the last follow-up.
        known = (comparison.defined[index] == 100) & ~np.isnan(comparison.observed[index])
        assert known.sum() > 60
        for field, column in zip(("observed", "lower", "median", "upper")[-len(columns) :], columns, strict=True):
            assert_allclose(getattr(comparison, field)[index][known], np.array(table[column], float)[known], atol=1e-10)

    tables = expected["survfit_reference"]
    require(result["mean_curve"], 0, tables["mean_count"])
    for k in (1, 2, 3):
        require(result["total_time"], (0, k - 1), tables["total_time"][f"k={k}"])
    conditional = {x: pd.DataFrame(y) for x, y in expected["cases"]["kth_conditional_total_time"].items() if "km" in x}
    for k in (2, 3):
        require(result["gap_time"], (0, k - 2), tables["gap_time"][f"k={k}"])
        bands, curve = (conditional[name].query(f"strat == '{k}'") for name in ("sim_km", "obs_km"))
        require(result["conditional_time"], (0, k - 2), bands.dropna(subset="bin"), ("qmin", "qmed", "qmax"))
        assert_allclose(result["conditional_time"].observed[0, k - 2, curve["time"][1:] - 1], curve["surv"][1:])


def test_a_full_buffer_grows_and_then_raises():
    def mean(rate):
        model = ppc.chain(ppc.RepeatedEvents(ppc.Exponential(rate), most=3), ppc.FollowUp(10))
        return ppc.simulate(model, {"x": np.zeros(50)}, {"n": ppc.CumulativeCounts(10)}, 100)["n"].mean() / 50

    assert mean(0.8) == pytest.approx(8, abs=0.15)
    with pytest.raises(ValueError, match=r"more events than the buffer holds.*most="):
        mean(8.0)
    assert np.isnan(jax.jit(mean)(8.0))


def test_compiled_and_host_summaries_agree():
    trial = STUDY["intervals"](False, STUDY["Subjects"](0), True)[1]
    cases = [
        (ppc.Events(RATE), ppc.Turnbull([4, 9, 20])),
        (ppc.chain(ppc.RepeatedEvents(RATE), ppc.Dropout(RATE), ppc.FollowUp(9)), ppc.MeanCumulativeCount([2, 8])),
    ]
    for (model, summary), data in zip(cases, (trial, {"arm": trial["arm"]}), strict=True):
        run = functools.partial(ppc.simulate, model, data, {"": ppc.by(summary, "arm")}, 3)
        assert_allclose(jax.jit(run)(jax.random.key(1))[""], run(1)[""], atol=2e-3)


def simulated_tables():
    """Each kind as a table of 41 trials, of which the first is observed; its keywords; and its hazard in a plan."""
    generator, n = np.random.default_rng(0), 30
    rows = pd.DataFrame({"REP": np.arange(41).repeat(n), "ID": np.tile(np.arange(n), 41)}).assign(
        X=lambda x: x["ID"] % 3
    )
    first, second = generator.exponential(10, (2, len(rows)))
    single = rows.assign(TIME=np.minimum(first, 12), DV=1 * (first < 12))
    rate = 'family = "Exponential"\nparameters = { rate = 0.1 }\n'
    events = pd.concat(
        [rows.assign(TIME=x, DV=1)[x < 12] for x in (first, first + second)] + [rows.assign(TIME=12, DV=0)]
    )
    return {
        "causes": (
            single.assign(DV=single["DV"] * (1 + (second > 7))),
            {"causes": [1, 2]},
            f"[hazard.causes.1]\n{rate}[hazard.causes.2]\n{rate}",
        ),
        "repeated": (events.sort_values(["REP", "ID", "TIME"]), {"repeated": True}, f"[hazard]\n{rate}clock = 'gap'\n"),
        "interval": (
            rows.assign(L=np.minimum(first // 4 * 4, 12), R=np.where(first < 12, first // 4 * 4 + 4, np.nan)),
            {"interval": ["L", "R"]},
            f"[hazard]\n{rate}",
        ),
        "entry": (single.assign(TIME=single["TIME"] + rows["X"]), {"entry": "X"}, f"[hazard]\n{rate}"),
        "ipcw": (
            single.assign(TIME=np.minimum(single["TIME"], second), DV=single["DV"] * (first < second)),
            {"ipcw": ["X"]},
            f"[hazard]\n{rate}",
        ),
    }


@pytest.mark.parametrize("name", ["causes", "repeated", "interval", "entry", "ipcw"])
def test_a_plan_checks_each_kind_from_a_table_and_from_a_hazard(name, tmp_path):
    table, options, hazard = simulated_tables()[name]
    obs, sim = table.query("REP == 0").drop(columns="REP"), table.query("REP > 0")
    obs.to_csv(tmp_path / "obs.csv", index=False), sim.to_csv(tmp_path / "sim.csv", index=False)
    result = ppc.vpc_events(obs, sim, horizons=[4, 8], **options)
    last = ppc.vpc_events(sim.query("REP == 40").drop(columns="REP"), sim, horizons=[4, 8], **options).estimate
    if name != "ipcw":  # Its coefficients come from the observed trial.
        assert_allclose(result.estimate.sample[..., -1], last.observed, atol=1e-9)
    stated = f"{name} = {json.dumps(options[name])}\n"
    for model in ('[simulation]\nfile = "sim.csv"\n', hazard):
        is_hazard = model is hazard
        data = stated * (name != "ipcw" and not (is_hazard and name == "causes"))
        events = stated * (name == "ipcw") + "visits = [4, 8, 12]\n" * (is_hazard and name == "interval")
        (tmp_path / "plan.toml").write_text(
            f'[data]\nfile = "obs.csv"\n{data}{model}[events]\nhorizons = [4, 8]\n{events}'
        )
        outputs = ["-o", str(tmp_path / "out.json"), *["-o", str(tmp_path / "out.html")] * (not is_hazard)]
        run = CliRunner().invoke(app, ["check", str(tmp_path / "plan.toml"), *outputs], catch_exceptions=False)
        assert run.exit_code == 0, run.output
        calibration = pd.DataFrame(json.loads((tmp_path / "out.json").read_text())["results"][0]["calibration"])
        assert_allclose(calibration["observed"], result.calibration["observed"], atol=1e-9)


def test_columns_that_are_only_named_like_outcomes_change_nothing():
    others = {"cause": ["heart", "none"], "onsets": [1, 2], "visits": [3, 4]}
    plain, named = (ppc.check_events(RATE, data, replicates=39).to_frame() for data in (SUBJECTS, SUBJECTS | others))
    pd.testing.assert_frame_equal(plain, named)


def test_a_table_is_weighted_by_its_own_censoring():
    generator, x = np.random.default_rng(0), np.linspace(0, 2, 300)

    def trial(slope):
        onset, end = (
            generator.exponential(30 / np.exp(x / 2)),
            np.minimum(generator.exponential(90 / np.exp(slope * x)), 28),
        )
        return pd.DataFrame({"ID": range(300), "x": x, "TIME": np.minimum(onset, end), "DV": 1 * (onset <= end)})

    result = ppc.vpc_events(trial(1.2), pd.concat([trial(0).assign(REP=k) for k in range(60)]), ipcw="x", horizons=[14])
    assert_allclose(result.predicted_risk, np.mean(-np.expm1(-14 / 30 * np.exp(x / 2))), atol=0.015)


def test_simulated_intervals_may_have_other_visits():
    table, options, _ = simulated_tables()["interval"]
    obs = table.query("REP == 0").drop(columns="REP")
    obs = obs.assign(L=obs["L"].clip(upper=8), R=obs["R"].where(obs["R"] <= 8))
    result = ppc.vpc_events(obs, table, horizons=[8], **options)
    assert_allclose(result.predicted_risk, np.mean(table["R"] <= 8))


def test_visits_go_on_in_a_stratum_where_everyone_has_had_the_event():
    data = {"arm": [0, 0, 1, 1, 1], "left": [0, 0, 14, 14, 0], "right": [7, 7, None, None, None]}
    result = ppc.check_events(RATE, ppc.interval_events(data, [7, 14]), horizons=[7, 14], by="arm", replicates=39)
    assert_allclose(result.expected_counts[1], -2 * np.diff(np.exp([0, -0.7, -1.4])))


def test_a_fit_with_late_entry_is_checked_on_its_own_time_scale():
    generator = np.random.default_rng(0)
    age, stay = generator.uniform(55, 80, 200), generator.exponential(10, 200)
    data = {"age": age, "time": age + np.minimum(stay, 5), "event": stay <= 5}
    fit = ppc.fit(RATE, data, entry="age")
    refitted, uncertain = (ppc.check_events(model, data, replicates=199) for model in (fit, fit.uncertainty))
    assert refitted.settings.refits and refitted.horizons.tolist() == [60, 65, 70, 75]
    assert_allclose(refitted.predicted_risk[0], -np.expm1(-fit.hazard.rate * (refitted.horizons - age.min())))
    assert_allclose(uncertain.predicted_risk, refitted.predicted_risk, atol=0.01)
    assert min(refitted.joint_tail, uncertain.joint_tail) > 0.05


def test_events_on_a_few_times_are_taken_as_found_at_visits():
    found = np.ceil(np.random.default_rng(0).exponential(10, 200) / 7) * 7
    result = ppc.check_events(RATE, {"time": np.minimum(found, 21), "event": found <= 21}, replicates=199)
    assert "rounded up to 3 visits" in result.settings.model and result.joint_tail > 0.05


NONMEM = {"ID": [1, 1, 2], "TIME": [5, 28, 28], "DV": [1, 0, 0], "EVID": [0, 2, 0]}
SUBJECTS = {"id": ["a", "b"], "time": [2.0, 3], "event": [1, 0]}
RECORDS = {"id": ["a", "b", "b"], "start": [0, 0, 2], "stop": [4, 3, 5], "event": [0, 1, 0]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ppc.check_events(RATE, SUBJECTS | {"in": [0, 3]}, entry="in"), "'b'.* entry at 3 is not before exit"),
        (lambda: ppc.interval_events(SUBJECTS | {"left": [0, 4], "right": [2, 2]}, [2, 4]), "'b'.* 4, is above"),
        (lambda: ppc.interval_events(SUBJECTS | {"left": [0, 2], "right": [2, 5]}, [2, 4]), "'b'.* 5 is not among"),
        (lambda: ppc.check_events({1: RATE, 2: RATE}, SUBJECTS | {"cause": [1, 3]}), "'b'.* cause 3 is unknown"),
        (lambda: ppc.check_events(RATE, SUBJECTS | {"event": [1, 2]}), "dict of hazards"),
        (lambda: ppc.first_events(SUBJECTS | {"event": [1, 3]}, causes=[1, 2]), "'b' has the unknown cause 3"),
        (lambda: ppc.repeated_events(RECORDS), "'b' has overlapping records"),
        (lambda: ppc.repeated_events(RECORDS | {"start": [0, 0, 4]}), "'b' has a gap"),
        (lambda: ppc.repeated_events({"id": ["b", "b"], "time": [3, 5], "event": [0, 1]}), "'b' .* after the end"),
        (lambda: ppc.repeated_events(SUBJECTS | {"last": [1, 3]}, end="last"), "'a' .* after the end"),
        (lambda: ppc.check_events(RATE, SUBJECTS, censoring=ppc.FollowUp(2.5)), "'b'.* past the end of follow-up"),
        (lambda: ppc.repeated_events(NONMEM), "no end of follow-up: 1 in"),
        (lambda: ppc.check_events({1: RATE, 2: RATE}, SUBJECTS | {"cause": [1, 2]}), "'b'.* disagree"),
        (lambda: ppc.check_events(RATE, SUBJECTS | {"id": ["a", "a"]}), "'a'.* repeats.*first_events"),
        (
            lambda: ppc.check_events(RATE, SUBJECTS | {"x": [0, 1]}, ipcw="x", censoring=ppc.Dropout(RATE)),
            "censored by it",
        ),
        (lambda: ppc.check_events(RATE, SUBJECTS, clock="gap"), "repeated_events"),
        (lambda: ppc.check_events({1: RATE, 2: RATE}, SUBJECTS, refit=True), "refitted only"),
        (lambda: ppc.fit(RATE, ppc.repeated_events(SUBJECTS)), "does not take repeated events"),
        (lambda: ppc.simulate(ppc.RepeatedEvents(RATE), SUBJECTS, {"n": ppc.CountShares()}), "end of follow-up"),
    ],
)
def test_bad_input_names_the_subject(call, message):
    with pytest.raises(ValueError, match=message):
        call()
