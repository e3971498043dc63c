"""Commands. They import the library only when they run, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Find where a model's predictions disagree with a clinical trial."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the report.")] = Path(
        "jaxppc-demo.html"
    ),
) -> None:
    """Check a simulated exposure-response trial against models with known flaws, and write the report."""
    from jaxppc.cli.demo import INTRODUCTION, check_biomarker_model, check_event_model, simulated_trial
    from jaxppc.reporting.page import report

    typer.echo(f"{INTRODUCTION}\n")
    subjects, visits = simulated_trial()
    results = [check_event_model(subjects), check_biomarker_model(visits)]
    for result in results:
        typer.echo(f"{result}\n")
    try:
        typer.echo(f"Wrote the report to {report(results, output)}")
    except (OSError, ValueError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
