"""Against R's tidyvpc, vpc, survival and npde."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxppc as ppc

EDGES = [0, 0.75, 1.75, 3, 5, 9, 16]
CASES = {
    "breaks": {}, "breaks_ci95": {"level": 0.95}, "breaks_type6": {"method": "weibull"},
    "breaks_on_data": {"x": "NTIME", "bins": [0.25, 1, 2, 4, 8, 12]},
    "breaks_not_covering": {"bins": [0, 1, 2, 4, 8, 16]}, "nominal_time": {"bins": "NTIME"},
    "ntile": {"bins": 8, "binning": "ntile"}, "quantile": {"bins": 8}, "stratified": {"by": "GENDER"},
    "stratified_two": {"by": ["GENDER", "STUDY"]}, "stratified_quantile": {"by": "GENDER", "bins": 5},
    "pc_linear": {"pred": "PRED"}, "pc_stratified": {"pred": "PRED", "by": "GENDER"},
    "pc_lower_bound": {"pred": "PRED", "lower_bound": 0.5}, "pc_log": {"pred": "PRED", "log": True},
    "pvc_from_corrected": {"pred": "PRED", "variability": True}, "lloq": {"lloq": 20}, "uloq": {"uloq": 120},
    "pc_lloq": {"pred": "PRED", "lloq": 20}, "categorical": {"kind": "categorical"},
}  # fmt: skip


@pytest.fixture(scope="module")
def load(reference_folder):
    def tables(case):
        folder = reference_folder / case
        return *(ppc.read_table(folder / x) for x in ("obs.csv", "sim.csv.gz")), json.loads(
            (folder / "expected.json").read_text()
        )

    return tables


def assert_same(frame, theirs, columns=("obs", "lo", "md", "hi")):
    for name in columns:
        ours = frame[{"obs": "observed", "lo": "lower", "md": "median", "hi": "upper"}[name]]
        np.testing.assert_allclose(ours, np.array(theirs[name], float), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_vpc_agrees_with_tidyvpc_and_vpc(name, load):
    obs, sim, expected = load("vpc_continuous")
    case = expected["cases"][name]
    for table in (obs, sim):
        if name == "pc_log":
            table[["DV", "PRED"]] = np.log(table[["DV", "PRED"]])
        if name == "categorical":
            table["DV"] = np.searchsorted([40, 80], table["DV"], side="right")
    result = ppc.vpc(obs, sim, **{"bins": EDGES, "level": 0.9} | CASES[name])
    theirs = case.get("tidyvpc") or case["vpc"]
    frame = result["shares" if name == "categorical" else "quantiles"].to_frame()
    if name == "nominal_time":  # tidyvpc numbers the bins of 2.5 and 3 hours the other way round.
        swap = {6: 7, 7: 6}
        frame = frame.replace({"bin": swap}).sort_values("bin", kind="stable")
        result.observations["bin"] = result.observations["bin"].replace(swap)
    # Across replicates, jaxppc always takes type 7.
    assert_same(frame, theirs["table"], *[("obs", "md")] * (name == "breaks_type6"))
    assert (frame["stratum"].tolist(), frame["bin"].tolist()) == (theirs["table"]["stratum"], theirs["table"]["bin"])
    assert result.observations["bin"].tolist() == theirs["obs_bin"]
    for ours, key in (("below", "below_lloq"), ("above", "above_uloq")):
        if key in theirs:
            assert_same(result[ours].to_frame(), theirs[key])


def test_clusters_are_those_of_classint(load):
    obs, sim, expected = load("vpc_continuous")
    jenks = expected["cases"]["jenks"]
    assert ppc.vpc(obs, sim, bins=8, binning="clusters").observations["bin"].tolist() == jenks["classInt_class"]
    assert_same(
        ppc.vpc(obs, sim, bins=jenks["vpc"]["breaks"], level=0.9)["quantiles"].to_frame(), jenks["vpc"]["table"]
    )


def test_psn_tables_without_a_replicate_column(reference_folder):
    obs, sim = (reference_folder / "files" / x for x in ("vpc_original.npctab.dta", "vpc_simulation.1.npctab.dta.gz"))
    result = ppc.vpc(obs, sim, x="TAD", bins=1, quantiles=0.5)
    values = ppc.read_table(sim).query("MDV == 0")["DV"].to_numpy().reshape(20, -1)
    np.testing.assert_allclose(result["quantiles"].sample[0, 0], np.median(values, axis=1), rtol=1e-12)
    assert f"left out: {1166 - values.shape[1]} MDV" in result.about()["Observed"]
    assert "too few" in result.cautions()[0]


def test_first_events_agree_with_vpc_tte(load, reference_folder):
    obs, sim, expected = load("vpc_tte")
    options = {"time": "t", "times": np.arange(1, 101), "by": "drug", "level": 0.9}
    result = ppc.vpc_events(obs, sim, replicate="sim", **options)
    frame = result["survival"].to_frame()
    assert_same(frame[:100], expected["survfit_reference"]["total_time"]["k=1"])
    for case, labels in (("first_event", {"1": "all"}), ("first_event_by_drug", {"0": "drug=0", "1": "drug=1"})):
        theirs = pd.DataFrame(expected["cases"][case]["sim_km"]).dropna(subset="bin")
        both = theirs.assign(stratum=theirs["strat"].map(labels), time=theirs["bin_max"]).merge(frame)
        assert len(both) == 100 * len(labels)
        np.testing.assert_allclose(both[["lower", "median", "upper"]], both[["qmin", "qmed", "qmax"]], atol=1e-10)
    dense = ppc.read_table(reference_folder / "vpc_tte/sim_dense_first3.csv.gz")
    for table in (dense, dense.drop(columns=["sim", "rtte"])):
        np.testing.assert_array_equal(
            ppc.vpc_events(obs, table, **options)["survival"].sample, result["survival"].sample[..., :3]
        )


def test_npde_agrees_with_the_npde_package(load):
    obs, sim, expected = load("npde_theophylline")
    result, theirs = ppc.npde(obs, sim), expected["methods"]["cholesky"]
    names = {"sim_mean": "predicted", "decorrelated_obs": "decorrelated"}
    for name, values in (expected["rows"] | theirs["rows"]).items():
        np.testing.assert_allclose(result.rows[names.get(name, name)], values, atol=1e-9)
    moments = [theirs[name] for name in ("mean", "variance", "skewness", "kurtosis")]
    np.testing.assert_allclose(
        result.tests.loc["npde"],
        [*moments, *theirs["unadjusted_p"].values(), theirs["reported_p"]["global"]],
        atol=1e-8,
    )
