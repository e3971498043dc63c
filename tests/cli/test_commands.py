import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxppc as ppc
from jaxppc.cli.app import app

LABEL = "=1+$x^<script>$"
HAZARD = """
seed = 3
replicates = 199
[data]
file = "trial.csv"
[hazard]
family = "Weibull"
parameters = { shape = 1.3, scale = 20 }
proportional = { auc = 0.5 }
[events]
horizons = [5, 10]
by = { column = "auc", cuts = [1] }
summaries = ["risk", "counts"]
"""
VPC = '[data]\nfile = "obs.csv"\n[simulation]\nfile = "sim.csv"\n[vpc]\nbins = [0, 2, 4]\nby = "ARM"\n'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, trial):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    design = pd.DataFrame({"ID": range(20), "ARM": [LABEL, "b"] * 10}).merge(
        pd.DataFrame({"TIME": [1, 2, 4]}), how="cross"
    )
    design.assign(DV=generator.lognormal(size=60)).to_csv("obs.csv", index=False)
    pd.concat([design] * 50).assign(DV=generator.lognormal(size=3000)).to_csv("sim.csv", index=False)
    trial.astype({"event": int}).rename(columns=str.upper).rename_axis("ID").to_csv("trial.csv")


def run(command, plan=None):
    if plan:
        Path("plan.toml").write_text(plan)
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_vpc_writes_every_form_and_labels_stay_text():
    assert (
        run("vpc obs.csv sim.csv --bins 0,2,4 --by arm --lloq 0.3 --log-axes y -o a.html -o a.csv -o a.json").exit_code
        == 0
    )
    expected = ppc.vpc("obs.csv", "sim.csv", bins=[0, 2, 4], by="ARM", lloq=0.3).to_frame()
    table, rows = pd.read_csv("a.csv"), json.loads(Path("a.json").read_text())["results"][0]["table"]
    np.testing.assert_allclose(table["median"], expected["median"])
    assert (table["stratum"][0], rows[0]["stratum"], rows[0]["observed"]) == (f"'{LABEL}", LABEL, None)
    assert "<script>" not in Path("a.html").read_text(encoding="utf-8")
    assert "NPDE of 60 observations" in run("vpc obs.csv sim.csv --npde --npc -o b.csv").output


def test_a_plan_gives_the_check_that_python_does_and_carries_its_hashes(trial):
    assert run("check plan.toml -o plan.json", HAZARD).exit_code == 0
    found = json.loads(Path("plan.json").read_text())["results"][0]
    hazard = ppc.Proportional(ppc.Weibull(1.3, 20), {"auc": 0.5})
    expected = ppc.check_events(
        hazard,
        trial,
        horizons=[5, 10],
        by=ppc.ExposureCuts("auc", [1]),
        replicates=199,
        key=3,
        summaries=["risk", "counts"],
    )
    assert found["joint_tail"] == expected.joint_tail and list(found["joint_tails"]) == ["risk", "counts"]
    for heading, name in (("Plan", "plan.toml"), ("Data file", "trial.csv")):
        assert hashlib.sha256(Path(name).read_bytes()).hexdigest() in found["about"][heading]


def test_plans_for_tables():
    assert "Visual predictive check" in run("check plan.toml -o a.csv", VPC).output
    trial = pd.read_csv("trial.csv")
    pd.concat([trial] * 3).to_csv("sim.csv", index=False)
    trial[["ID"]].assign(time=10, survival=0.5).to_csv("predicted.csv", index=False)
    for section in ('[simulation]\nfile = "sim.csv"', '[predictions]\nfile = "predicted.csv"'):
        assert (
            "240 subjects"
            in run(
                "check plan.toml -o a.csv", f'[data]\nfile = "trial.csv"\n{section}\n[events]\nhorizons = [10]'
            ).output
        )


@pytest.mark.parametrize(
    ("command", "plan", "message"),
    [
        ("vpc obs.csv none.csv", None, "Cannot read 'none.csv'"),
        ("vpc obs.csv sim.csv --bins 0,3", None, "line 4 of 'obs.csv'"),
        ("vpc obs.csv sim.csv --y ARM", None, "must hold numbers"),
        ("vpc obs.csv sim.csv -o a.csv -o obs.csv", None, "would be overwritten"),
        ("vpc obs.csv sim.csv -o a.csv -o a.pdf", None, ".html, .csv or .json"),
        ("check none.toml", None, "none.toml"),
        ("check plan.toml", HAZARD.replace("horizons", "horizon"), "Did you mean 'horizons'"),
        ("check plan.toml", HAZARD.replace("Weibull", "os.system"), "family in 'plan.toml' must be one of"),
        ("check plan.toml", HAZARD.replace("shape =", "k ="), "takes the parameters ['shape', 'scale']"),
        ("check plan.toml", HAZARD.replace("= 3", '= "3"'), "must be an integer"),
        ("check plan.toml", HAZARD + 'target = "population"', "target"),
        ("check plan.toml", "seed = 1\n" + VPC, "seed in 'plan.toml' has no effect"),
        ("check plan.toml", "[data", "not valid TOML"),
    ],
)
def test_bad_input_gives_a_message_and_no_output(command, plan, message):
    before = {path.name for path in Path().iterdir()}
    outcome = run(command, plan)
    assert outcome.exit_code == 1 and message in outcome.output
    assert {path.name for path in Path().iterdir()} - {"plan.toml"} == before
