import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter

import jaxppc as ppc


@pytest.fixture
def obs(trial):
    return trial.assign(id=[f"S{k}" for k in range(len(trial))])


def simulated(obs, dropout=30, count=40):
    generator, sim = np.random.default_rng(1), pd.concat([obs.assign(REP=k) for k in range(count)], ignore_index=True)
    onset, end = generator.exponential(20, len(sim)), np.minimum(generator.exponential(dropout, len(sim)), 25)
    return sim.assign(time=np.minimum(onset, end), event=onset <= end)


def test_each_replicate_is_summarised_as_lifelines_would(obs):
    sim = simulated(obs)
    result = ppc.vpc_events(obs, sim.sample(frac=1, random_state=0).sort_values("REP"), horizons=[5, 15], by="arm")
    risks = [
        1 - KaplanMeierFitter().fit(x["time"], x["event"]).predict([5, 15])
        for _, x in sim.query("arm == 'low'").groupby("REP")
    ]
    np.testing.assert_allclose(result["risk"].sample[2].T, risks, atol=1e-12)
    np.testing.assert_allclose(result.predicted_risk[2], np.mean(risks, axis=0))
    assert result.expected_counts[0, 0] == pytest.approx(sim.eval("event & time <= 5").sum() / 40)


def test_counts_are_not_compared_if_dropout_is_not_simulated(obs, tmp_path):
    result = ppc.vpc_events(obs, simulated(obs, dropout=1e12))
    assert "counts" not in result and "Simulate the dropout" in result.cautions()[0]
    assert "Events per interval" not in ppc.report(result, tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sim: sim.drop(index=243), "Replicate 1 .* subject 'S3'"),
        (lambda sim: sim[:-1].drop(columns="REP"), "subject 'S239'.*cut short"),
        (lambda sim: sim.replace({"id": {"S3": "T3"}}), "not observed: 'T3'"),
        (lambda sim: sim.assign(REP=sim["REP"] % 20), "'REP' appears again"),
        (lambda sim: pd.concat([sim.assign(DVID=1), sim.assign(DVID=2)]).sort_values("REP"), "'DVID'.* several values"),
        (lambda sim: sim.assign(event=2), "bad event code"),
        (lambda sim: sim.assign(arm="low"), "not as observed"),
    ],
)
def test_bad_simulations(change, message, obs):
    with pytest.raises(ValueError, match=message):
        ppc.vpc_events(obs, change(simulated(obs)), by="arm")


def test_censoring_codes_and_parameters_of_adtte():
    adtte = pd.DataFrame(
        {"USUBJID": list("abc") * 2, "PARAMCD": ["OS"] * 3 + ["PFS"] * 3, "AVAL": range(1, 7), "CNSR": [0, 1, 2] * 2}
    )
    assert ppc.first_events(adtte, where={"PARAMCD": "PFS"})[["time", "event"]].to_numpy().tolist() == [
        [4, True],
        [5, False],
        [6, False],
    ]
    for call in (ppc.first_events, lambda x: ppc.check_events(ppc.Exponential(1), x, "AVAL", censored="CNSR")):
        with pytest.raises(ValueError, match=r"PARAMCD.* several values.*'OS', 'PFS'"):
            call(adtte)
    assert "1 events, 2 censored" in ppc.check_events(ppc.Exponential(1), adtte[:3], "AVAL", censored="CNSR").title()
    with pytest.raises(ValueError, match=r"event= .* censored="):
        ppc.first_events({"time": [1], "cens": [1]})
    with pytest.raises(ValueError, match="several outcomes"):
        ppc.first_events(adtte.drop(columns="PARAMCD"))
    with pytest.raises(ValueError, match="no outcome"):
        ppc.first_events({"ID": [1, 1], "TIME": [0, 40], "DV": [0, 0], "EVID": [0, 2]})


def test_a_subset_of_subjects_applies_to_a_table_without_its_column(obs):
    sim, options = simulated(obs), {"horizons": [5], "where": {"arm": "low"}}
    with_column, without = (ppc.vpc_events(obs, x, **options)["risk"].sample for x in (sim, sim.drop(columns="arm")))
    np.testing.assert_array_equal(with_column, without)
    assert "83 subjects" in ppc.check_predictions(obs, predicted(obs, [5]), **options).title()


def predicted(obs, times, slope=0.5):
    table = obs[["id", "auc"]].merge(pd.DataFrame({"time": times}), how="cross")
    return table.assign(survival=np.exp(-((table["time"] / 20) ** 1.3) * np.exp(slope * table["auc"])))


def test_predicted_survival_gives_the_check_of_its_hazard(obs):
    hazard = ppc.Proportional(ppc.Weibull(1.3, 20), {"auc": 0.5})
    exact = ppc.check_events(hazard, obs, horizons=[5, 10, 20], by="arm").calibration
    result = ppc.check_predictions(obs, predicted(obs, [5, 10, 20]).sample(frac=1, random_state=0), by="arm")
    columns = ["at_risk", "observed", "predicted", "discrepancy"]
    np.testing.assert_allclose(result.calibration[columns], exact[columns], atol=1e-12)
    np.testing.assert_allclose(result.calibration[["lower", "upper"]], exact[["lower", "upper"]], atol=0.025)
    assert result.joint_tail > 0.05 > ppc.check_predictions(obs, predicted(obs, [5, 10, 20], 0), by="arm").joint_tail


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(index=3), "subject 'S1' at time 10"),
        (lambda x: x.assign(survival=1 - x["survival"]), "rises with time.*risk"),
        (lambda x: pd.concat([x, x[:1]]), "repeated"),
        (lambda x: x.assign(survival=100 * x["survival"]), "no probability"),
    ],
)
def test_bad_predictions(change, message, obs):
    with pytest.raises(ValueError, match=message):
        ppc.check_predictions(obs, change(predicted(obs, [5, 10])))
