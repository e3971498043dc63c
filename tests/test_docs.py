"""The code in the docs and the examples runs, and the reference pages keep up with the package."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import jaxppc as ppc
from jaxppc.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
LONG_PAGES = ("exposure.md",)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in LONG_PAGES))
        for name, text in PAGES.items()
        if "```python" in text
    ],
)
def test_code_runs_and_prints_what_the_page_shows(name, capsys):
    scope = {"__name__": "docs"}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGES[name], re.DOTALL):
        exec(compile(code, name, "exec"), scope)
        assert " ".join(shown.split()) in " ".join(capsys.readouterr().out.split())


def test_the_commands_and_the_plan_in_the_docs_run():
    setup = re.findall(r"```python\n(.*?)```", PAGES["tables.md"], re.DOTALL)[0]
    exec(setup, {})
    blocks = re.findall(r"```(sh|toml)\n(.*?)```", PAGES["commands.md"], re.DOTALL)
    Path("plan.toml").write_text(next(text for kind, text in blocks if kind == "toml"))
    commands = [line for kind, text in blocks if kind == "sh" for line in text.splitlines()]
    assert [CliRunner().invoke(app, shlex.split(line, comments=True)[1:]).exit_code for line in commands] == [0, 0]


def test_the_reference_lists_every_public_name():
    assert [name for name in ppc.__all__ if not re.search(rf"`{name}[(`]", PAGES["api.md"])] == []


def test_every_public_name_has_a_docstring_and_every_function_a_benchmark():
    public = {name: getattr(ppc, name) for name in ppc.__all__}
    assert [name for name, value in public.items() if not value.__doc__] == []
    timed = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/suite_*.py"))
    functions = {name for name, value in public.items() if inspect.isfunction(value)}
    # These two are timed within exposure_summary and read_table.
    assert {name for name in functions if not re.search(rf"ppc\.{name}\b", timed)} == {"history_at", "open_table"}


def test_the_validation_page_names_real_tests():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", PAGES["validation.md"])
    assert named
    assert [name for name in named if f"def {name}(" not in source] == []


def test_the_gbsg2_example_shows_the_early_timing_error():
    example = runpy.run_path(str(ROOT / "examples" / "gbsg2.py"))
    result, fit, trial = example["result"], example["fit"], example["trial"]
    predicted = 1 - fit.predict_survival_function(trial, result.horizons).mean(axis=1)
    assert result.predicted_risk[0] == pytest.approx(predicted.to_numpy())
    counts = result.counts.query("stratum == 'all'").set_index("interval")
    assert counts.loc["(0, 0.5]", "observed"] < counts.loc["(0, 0.5]", "lower"]
    assert counts.loc["(1, 2]", "observed"] > counts.loc["(1, 2]", "upper"]
    assert result.joint_tail < 0.05


def test_the_diffrax_example_finds_the_early_fall():
    change = runpy.run_path(str(ROOT / "examples" / "pkpd.py"))["result"]["Change (%)"]
    assert not change.joint_outside[0].any()
    assert change.joint_outside[2, 3]
    assert change.z[2, 3] > 0


def test_the_numpyro_example_finds_the_lower_tail_by_both_routes():
    example = runpy.run_path(str(ROOT / "examples" / "actg175.py"))
    ready_made, streamed = example["result"], example["streamed"]
    assert not ready_made["Mean"].joint_outside.any()
    assert (ready_made["Quantiles"].observed[0] < ready_made["Quantiles"].joint_lower[0]).all()
    for name, comparison in ready_made.items():
        assert (abs(comparison.mean - streamed[name].mean) < 0.15 * comparison.sd).all()
        assert comparison.sd == pytest.approx(streamed[name].sd, rel=0.1)


@pytest.mark.slow
def test_the_repeated_dose_example_fails_only_for_the_population():
    example = runpy.run_path(str(ROOT / "examples" / "repeated_doses.py"))
    assert example["conditional"].joint_tail > 0.05 >= example["population"].joint_tail


def test_a_missed_lag_shows_as_a_timing_error():
    example = runpy.run_path(str(ROOT / "examples" / "missed_lag.py"))
    result = example["without_lag"]
    assert result["counts"].joint_outside[2, [0, 2]].all()
    assert result["counts"].z[2, 0] < 0 < result["counts"].z[2, 2]
    assert not result["risk"].outside[2, -1]
    assert example["with_lag"].joint_tail > 0.05


@pytest.mark.slow
def test_a_planted_error_is_ranked_first_and_recovered():
    example = runpy.run_path(str(ROOT / "examples" / "planted_error.py"))
    ranking, mended = example["explanation"].parameters, example["mended"]
    assert len(ranking) == 10 and ranking.index[0] == "turnover"
    assert mended.converged
    assert mended.model.params["turnover"] == pytest.approx(example["TRUE"]["turnover"], rel=0.2)
