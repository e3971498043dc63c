"""A simulated exposure-response trial, and models of it with known flaws."""

import tempfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxppc as ppc
from jaxppc.cli.plan import Plan
from jaxppc.io.output import as_csv, write_files

SHAPE, TRUE_SCALE, TRUE_SLOPE = 1.4, 60.0, 0.6
MODEL_SCALE, MODEL_SLOPE = 43.0, 0.25
TRUE_HALF_LIFE, MODEL_HALF_LIFE = 6.0, 4.0
VISITS = np.array([0, 3, 7, 14, 21, 28])
INTRODUCTION = f"""\
The trial is simulated, and each of the two models under check has a known flaw.
  Events: the log hazard ratio per unit of exposure (auc) is {TRUE_SLOPE}, but {MODEL_SLOPE} in the model.
  Biomarker: it falls with a half-life of {TRUE_HALF_LIFE:g} days, but {MODEL_HALF_LIFE:g} in the model."""
PLAN = f"""\
title = "Exposure-response check of a simulated trial"
seed = 0
replicates = 1999

[data]
file = "jaxppc-demo.csv"  # Relative to this plan.
id = "id"
time = "days"
event = "event"  # 1 for an event. For a column that is 0 for an event, such as CNSR, use censored.

[hazard]
family = "Weibull"
parameters = {{ shape = {SHAPE}, scale = {MODEL_SCALE} }}
proportional = {{ auc = {MODEL_SLOPE} }}
refit = false  # Make it true if the model was fitted to these data.

[events]
target = "conditional"
horizons = [7, 14, 28]
by = {{ column = "auc", quantiles = 3 }}
# summaries = ["risk", "survival", "counts", "ratio_trend"]  # By default, all.
"""


def simulated_trial() -> tuple[pd.DataFrame, pd.DataFrame]:
    """600 subjects on placebo or one of three doses, followed for 28 days with dropout, and their biomarker visits."""
    generator = np.random.default_rng(1)
    dose = np.repeat([0, 50, 100, 200], 150)
    auc = dose / 75 * generator.lognormal(0, 0.3, dose.size)
    event_day = TRUE_SCALE * (generator.exponential(size=dose.size) / np.exp(TRUE_SLOPE * auc)) ** (1 / SHAPE)
    last_day = np.minimum(generator.exponential(90, dose.size), 28)
    subjects = pd.DataFrame({"id": range(dose.size), "dose": dose, "auc": auc})
    visits = subjects.merge(pd.DataFrame({"day": VISITS}), how="cross")
    baseline = 10 * generator.lognormal(0, 0.3, dose.size)[visits["id"]]
    fall = 0.7 * visits["auc"] / (1 + visits["auc"]) * (1 - 0.5 ** (visits["day"] / TRUE_HALF_LIFE))
    visits["marker"] = baseline * (1 - fall) * generator.lognormal(0, 0.1, len(visits))
    subjects = subjects.assign(days=np.minimum(event_day, last_day), event=event_day <= last_day)
    return subjects, visits[visits["day"] <= last_day[visits["id"]]]


def run_demo(folder: Path) -> tuple[list[ppc.CheckResult], str]:
    """Both checks, and a remark on the template. Files of its name that differ from it are the user's, and stay."""
    subjects, visits = simulated_trial()
    template = {"jaxppc-demo.toml": PLAN, "jaxppc-demo.csv": as_csv(subjects.astype({"event": int}))}
    paths = {folder / name: text for name, text in template.items()}
    edited = [str(path) for path, text in paths.items() if path.exists() and path.read_bytes() != text.encode()]
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) if edited else folder
        write_files({home / name: text for name, text in template.items()})
        results = [Plan(home / "jaxppc-demo.toml").run(), check_biomarker_model(visits)]
    if edited:
        return results, f"The template was not written, because it would replace {' and '.join(edited)}."
    return results, f"To repeat the first check, or to adapt it: jaxppc check {folder / 'jaxppc-demo.toml'}"


def biomarker(params: dict[str, Any], key: Any, subject: ppc.Trial) -> dict[str, Any]:
    fall = 0.7 * subject["auc"] / (1 + subject["auc"]) * (1 - 0.5 ** (subject["day"] / params["half_life"]))
    return {"marker": 10 * jnp.exp(subject["eta"]) * (1 - fall)}


def check_biomarker_model(visits: pd.DataFrame) -> ppc.CheckResult:
    """Check a model whose response sets in too fast."""
    model = ppc.chain(
        ppc.RandomEffects({"eta": 0.3}),
        ppc.Simulator(biomarker, {"half_life": MODEL_HALF_LIFE}),
        ppc.ResidualError("marker", lognormal=0.1),
    )
    change = ppc.PercentChange("marker")
    summaries = {
        "Mean change (%)": ppc.by(ppc.Mean(change), "dose"),
        "Marker": ppc.Quantiles("marker", [0.1, 0.5, 0.9]),
        "Response on day 7": ppc.ResponseRate(change, at_most=-30, visit=7),
    }
    return ppc.check(model, ppc.as_trial(visits, id="id", visit="day"), summaries)
