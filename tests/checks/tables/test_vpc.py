import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest

import jaxppc as ppc
from jaxppc.io import replicates, text


def tables(x, y, count=4, **columns):
    """One subject per row. Replicate k is the trial plus k."""
    obs = pd.DataFrame({"ID": range(len(x)), "TIME": x, "DV": y, **columns})
    return obs, pd.concat(
        [obs.assign(REP=k, DV=pd.to_numeric(obs["DV"], "coerce").fillna(0) + k) for k in range(1, count + 1)],
        ignore_index=True,
    )


def study(count=5, subjects=6, seed=0):
    """A dose and an observation at time 0, and two samples at time 2."""
    generator = np.random.default_rng(seed)
    design = pd.DataFrame({"TIME": [0, 0, 1 / 3, 2, 2, 8], "EVID": [1, 0, 0, 0, 0, 0], "PRED": [0, 1, 5, 4, 3, 2.0]})
    design = pd.DataFrame({"ID": range(1, subjects + 1), "SEX": np.arange(subjects) % 2}).merge(design, how="cross")

    def draw():
        return design.assign(
            DV=design["PRED"]
            * generator.lognormal(0, 0.3, subjects).repeat(6)
            * generator.lognormal(0, 0.1, len(design))
        )

    return draw(), pd.concat([draw().assign(REP=k + 1) for k in range(count)], ignore_index=True)


def samples(obs, sim, **options):
    return ppc.vpc(obs, sim, **{"bins": [0, 1, 8], "pred": "PRED", "by": "SEX"} | options)["quantiles"].sample


@pytest.mark.parametrize("rows", [1, 1000])
def test_chunking(rows, monkeypatch):
    monkeypatch.setattr(replicates, "_BATCH_ROWS", rows)
    assert ppc.vpc(*tables([1], [0.0]), quantiles=0.5)["quantiles"].median == 2.5


def test_last_bin_edge_and_more_bins_than_values():
    assert ppc.vpc(*tables([1, 2, 3], [1, 1, 1]), bins=[1, 2, 3]).bins["n"].tolist() == [1, 2]
    assert ppc.vpc(*tables([1, 1, 2], [1, 1, 1]), bins=8).bins["n"].tolist() == [2, 1]
    assert ppc.vpc(*tables([0, 1, 2, 9], [1] * 4), bins=3, binning="width").bins["interval"].tolist() == [
        "[0, 3)",
        "[6, 9]",
    ]


def test_prediction_correction_by_hand():
    with pytest.raises(ValueError, match=r"'PRED' must be above 0.*row 0 .*lower_bound"):
        ppc.vpc(*tables([1] * 3, [0.1, 2, 4], PRED=[0, 2, 4]), pred="PRED")
    for bound, corrected in ((1, 11), (0, 10.5)):
        result = ppc.vpc(*tables([1] * 3, [6, 1, 1], PRED=[4, 7, 9]), pred="PRED", lower_bound=bound)
        assert result.observations["y"][0] == pytest.approx(corrected)


@pytest.mark.parametrize(("method", "values", "named"), [("linear", [3.25, 5.5], "type 7"), ("psn", [3, 5.5], "PsN")])
def test_quantile_convention(method, values, named):
    result = ppc.vpc(*tables([1] * 10, range(1, 11)), quantiles=[0.25, 0.5], method=method)
    assert result["quantiles"].observed.tolist() == [values]
    assert named in str(result)


@pytest.mark.parametrize(
    ("y", "columns", "options"),
    [
        (["BLQ", "<1.5", 2, 3, 4], {}, {"lloq": 1.5}),
        ([0, 1, 2, 3, 4], {"LOQ": [0.5, 1.5, 0, 1, 1]}, {"lloq": "LOQ"}),
        ([1.5, 1.5, 2, 3, 4], {"CENS": [1, 1, 0, 0, 0]}, {"lloq": 1.5, "censored": "CENS"}),
    ],
)
def test_below_the_limit(y, columns, options):
    result = ppc.vpc(*tables([1] * 5, y, **columns), **options)
    np.testing.assert_allclose(result["quantiles"].observed, [[np.nan, 2, 3.8]])
    assert result["below"].observed == 0.4
    assert np.isfinite(result["quantiles"].median).all()


def test_counts_and_labelled_categories():
    obs, sim = tables([1] * 4, [0, 0, 2, 2], count=2)
    result = ppc.vpc(obs, sim, kind="count")
    assert (result["mean"].observed, result["mean"].mean) == (1, 2.5)
    assert result["shares"].sample[0].T.tolist() == [[0, 0.5, 0.5], [0, 0, 1]]
    names = {0: "none", 1: "none", 2: "mild", 3: "severe", 4: "severe"}
    shares = ppc.vpc(*(x.assign(DV=x["DV"].map(names)) for x in (obs, sim)), kind="categorical")["shares"].to_frame()
    assert shares.set_index("category")["mean"].to_dict() == {"mild": 0.25, "none": 0.25, "other": 0.5}


@hypothesis.given(st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_the_order_of_rows_and_the_presence_of_doses_change_nothing(seed, obs_has_doses, sim_has_doses, is_flagged):
    obs, sim = study()
    expected = np.sort(samples(obs, sim))
    obs, sim = (x if has else x.query("EVID == 0") for x, has in ((obs, obs_has_doses), (sim, sim_has_doses)))
    sim = sim if is_flagged or not obs_has_doses else sim.drop(columns="EVID")
    np.testing.assert_allclose(np.sort(samples(*(x.sample(frac=1, random_state=seed) for x in (obs, sim)))), expected)


@pytest.mark.parametrize("block", [50, 3000, 10**6])
@pytest.mark.parametrize("columns", [[], ["REP"], ["REP", "EVID", "SEX"]])
def test_a_nonmem_file_in_blocks(block, columns, tmp_path, monkeypatch):
    monkeypatch.setattr(text.pieces, "__defaults__", (block,))
    obs, sim = study()
    with (tmp_path / "sim.tab").open("w") as file:
        for _, rows in sim.drop(columns=columns).groupby(sim["REP"]):
            np.savetxt(file, rows, "%11.4E", header=f"TABLE NO.  1\n {'  '.join(rows).lower()}", comments="")
    np.testing.assert_allclose(
        samples(obs, tmp_path / "sim.tab", variability=True), samples(obs, sim, variability=True), rtol=1e-3
    )


def test_other_names_ids_as_text_and_predictions_from_the_simulation():
    obs, sim = study()
    nlmixr = sim.rename(columns={"REP": "sim.id", "DV": "sim", "ID": "id", "TIME": "time"}).astype({"id": str})
    np.testing.assert_array_equal(samples(obs.drop(columns="PRED"), nlmixr, y=("DV", "sim")), samples(obs, sim))
    assert "30 rows used; left out: 6 dose" in ppc.vpc(obs, sim).about()["Observed"]


def test_endpoints_are_never_pooled():
    obs, sim = (x.assign(DVID=1 + (x["PRED"] == 3)) for x in study())
    with pytest.raises(ValueError, match=r"'DVID'.* several values.*where="):
        ppc.vpc(obs, sim)
    for simulated in (sim, sim.drop(columns="DVID")):
        result = ppc.vpc(obs, simulated, where={"DVID": 2}, quantiles=0.5)
        np.testing.assert_allclose(
            result["quantiles"].sample[0, 0], sim.query("DVID == 2").groupby("REP")["DV"].median()
        )


def with_value(table, row, column, value):
    table = table.astype({column: object if isinstance(value, str) else float})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sim: sim.drop(index=41), "Replicate 2 .* lacks a row for subject 1 at TIME 8"),
        (lambda sim: pd.concat([sim, sim[41:42]]), "Replicate 2 .* extra row for subject 1 at TIME 8"),
        (lambda sim: with_value(sim, 41, "TIME", 8.01), r"lacks .* TIME 8 .*extra .* TIME 8.01 \(row 41"),
        (lambda sim: with_value(sim, 41, "ID", 77), "extra row for subject 77"),
        (lambda sim: with_value(sim, 41, "SEX", 1), "SEX is 1 in row 41"),
        (lambda sim: with_value(sim, 41, "DV", np.nan), "missing or infinite value: nan in row 41"),
        (lambda sim: with_value(sim, 41, "DV", "1.2x"), "'1.2x' in row 41"),
        (lambda sim: sim[:-3], "Replicate 5 .*cut short"),
        (lambda sim: sim[:-3].drop(columns="REP"), "Replicate 5 .*cut short"),
        (lambda sim: sim.sort_values("ID", kind="stable").drop(columns="REP"), "replicate="),
        (lambda sim: sim.query("REP == 1"), "only one replicate"),
        (lambda sim: sim[:0], "empty"),
        (lambda sim: sim.drop(columns="TIME"), "no column 'TIME' in the simulated table"),
    ],
)
def test_bad_simulations(change, message):
    obs, sim = study()
    with pytest.raises(ValueError, match=message):
        samples(obs, change(sim))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda obs: obs, {"bins": [0, 4]}, "outside the bin edges.* row 5 .*cover 0 to 8"),
        (lambda obs: with_value(obs, 2, "DV", "BLQ"), {}, "row 2 .*lloq="),
        (lambda obs: obs.assign(CENS=1), {"lloq": 1}, "'CENS' seems to mark.*censored="),
        (lambda obs: obs.assign(CENS=1), {"lloq": 1, "censored": True}, "name of a column"),
        (lambda obs: obs.assign(LOQ=np.nan), {"lloq": "LOQ"}, "missing limit"),
        (lambda obs: obs, {"binning": "width"}, "bins="),
        (lambda obs: obs, {"kind": "count"}, "not a count"),
        (lambda obs: obs, {"variability": True}, "pred="),
        (lambda obs: obs, {"where": {"SEX": 3}}, "No row .* SEX = 3"),
    ],
)
def test_bad_observations_and_options(change, options, message):
    obs, sim = study()
    with pytest.raises(ValueError, match=message):
        ppc.vpc(change(obs), sim, **options)


def test_a_true_model_has_5_percent_false_alarms():
    """Each of 100 trials in turn is the observed one, so exactly five may be unusual."""
    trials = [rows for _, rows in study(100, 12)[1].groupby("REP")]
    for check in (ppc.vpc, ppc.npc):
        tails = [
            check(trials[k].drop(columns="REP"), pd.concat(trials[:k] + trials[k + 1 :])).joint_tail for k in range(100)
        ]
        assert np.sum(np.array(tails) <= 0.05) == 5


def test_a_limit_with_correction_raises_no_false_alarms():
    generator = np.random.default_rng(0)
    design = pd.DataFrame({"ID": range(400), "TIME": 1, "PRED": [2.0, 20] * 200})
    sim = pd.concat([design.assign(REP=k, DV=design["PRED"] * generator.lognormal(0, 0.3, 400)) for k in range(99)])
    trials = (design.assign(DV=design["PRED"] * generator.lognormal(0, 0.3, 400)) for _ in range(40))
    results = [ppc.vpc(obs, sim, pred="PRED", lloq=2.2) for obs in trials]
    assert sum(result.joint_tail <= 0.05 for result in results) <= 5
    assert "Bias affects" in results[0].cautions()[0]


def test_doses_are_known_by_their_amount_and_strata_may_be_simulated():
    obs, sim = study()
    obs = with_value(obs.rename(columns={"EVID": "AMT"}).astype({"DV": str}), 2, "DV", "BLQ").drop(columns="SEX")
    result = ppc.vpc(obs, sim.drop(columns="EVID"), lloq=0.01, by="SEX")
    assert result.bins.groupby("stratum")["n"].sum().to_dict() == {"SEX=0": 15, "SEX=1": 15}


def test_the_numerical_check_counts_each_row_against_its_own_interval():
    obs, sim = study(99, 20)
    values = np.vstack([obs.query("EVID == 0")["DV"] * 1.3, sim.query("EVID == 0")["DV"].to_numpy().reshape(99, -1)])
    result = ppc.npc(obs.assign(DV=1.3 * obs["DV"]), sim, intervals=[0.5, 0.9])
    np.testing.assert_allclose(
        result["above"].observed[0], (values[0] > np.quantile(values, [0.75, 0.95], axis=0)).mean(axis=1)
    )
    np.testing.assert_allclose(
        result["below"].sample[0, 1], (values[1:] < np.quantile(values, 0.05, axis=0)).mean(axis=1)
    )
    assert result["above"].joint_outside.any()


def test_one_singular_subject_in_npde():
    obs, sim = study(200)
    first = sim.index[(sim["ID"] == 1) & (sim["PRED"] == 4)]
    sim.loc[first + 1, "DV"] = sim["DV"][first].to_numpy()
    result = ppc.npde(obs, sim)
    assert result.rows["singular"].tolist() == result.rows["npde"].isna().tolist() == [True] * 5 + [False] * 25
    assert result.rows["npd"].notna().all()
    assert result.cautions()[0].endswith(": 1.")


def test_plots():
    obs, sim = study(40, 20)
    result = ppc.vpc(obs, sim, by="SEX", lloq=1)
    main, strip = ppc.plot(result, log_axes="y").axes[:2]
    assert (main.get_title("left"), main.get_yscale(), strip.get_ylabel()) == ("SEX=0", "log", "Below limit")
    lines = [line.get_ydata() for line in main.lines if line.get_label() == "Observed"]
    np.testing.assert_array_equal(np.transpose(lines), result["quantiles"].observed[result.bins["stratum"] == "SEX=0"])
    assert len(ppc.plot(ppc.npde(obs, sim)).axes) == 4
