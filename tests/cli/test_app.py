import subprocess
import sys

from typer.testing import CliRunner

from jaxppc.cli.app import app


def in_new_process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_the_demo_finds_its_planted_flaw(tmp_path):
    run = CliRunner().invoke(app, ["demo", "--output", str(tmp_path / "demo.html")])
    assert run.exit_code == 0
    assert "Examine the exposure effect" in " ".join(run.output.split())
    assert "Examine the exposure effect" in (tmp_path / "demo.html").read_text(encoding="utf-8")
    again = CliRunner().invoke(app, ["check", str(tmp_path / "jaxppc-demo.toml"), "-o", str(tmp_path / "again.csv")])
    assert again.output.split("Wrote")[0] in run.output
    (tmp_path / "jaxppc-demo.toml").write_text("mine")
    assert "not written" in CliRunner().invoke(app, ["demo", "-o", str(tmp_path / "again.csv")]).output
    assert (tmp_path / "jaxppc-demo.toml").read_text() == "mine"


def test_the_command_line_loads_without_jax():
    assert in_new_process("import sys, jaxppc.cli.app; print('jax' in sys.modules)") == ["False"]


def test_importing_has_no_side_effects():
    code = """
import sys, jax
settings = dict(jax.config.values)
import jaxppc
jaxppc.Weibull(1, 2), jaxppc.risk, jaxppc.kaplan_meier, jaxppc.compare, jaxppc.Events
print('pandas' in sys.modules, 'matplotlib' in sys.modules, all(jax.config.values[k] == v for k, v in settings.items()))
jax.config.update('jax_num_cpu_devices', 3)  # This raises once a backend has started.
"""
    assert in_new_process(code) == ["False", "False", "True"]
