"""Commands. They import the library only when they run, so that `--help` is quick."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="A file to write: .html, .csv or .json. Repeat it for several."
    ),
]
Log = Annotated[str, typer.Option("--log-axes", metavar="x|y|xy", help="Logarithmic axes in a plot of percentiles.")]
_PAIR = " Write OBS,SIM if the tables name it differently."


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def run() -> None:
    """The program. Compiled code is kept on disk, so a check of the same shape starts faster the next time."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", platformdirs.user_cache_dir("jaxppc", appauthor=False))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    app(prog_name="jaxppc")


@app.callback()
def main() -> None:
    """Find where a model's predictions disagree with a clinical trial.

    The exit code is 0 if the check ran, whatever it found; 1 for bad input; and 2 for a wrong command line.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A Windows pipe has no "≤".


@app.command()
def vpc(
    obs: Annotated[Path, typer.Argument(metavar="OBS", help="The observed table.")],
    sim: Annotated[Path, typer.Argument(metavar="SIM", help="The simulated table.")],
    output: Outputs = None,
    x: Annotated[str, _option("COLUMN", f"What to bin.{_PAIR}", "--x")] = "TIME",
    y: Annotated[str, _option("COLUMN", f"The outcome.{_PAIR}", "--y")] = "DV",
    id: Annotated[str, _option("COLUMN", f"The subject.{_PAIR}", "--id")] = "ID",
    replicate: Annotated[
        str | None, _option("COLUMN", "The replicate. By default REP, IREP or sim.id, or inferred.")
    ] = None,
    bins: Annotated[
        str | None, _option("BINS", "A count, edges such as 0,1,4,24, or a column of nominal times.")
    ] = None,
    binning: Annotated[str, _option("count|ntile|width|clusters", "How a count of bins is placed.")] = "count",
    by: Annotated[list[str] | None, _option("COLUMN", "Stratify by this column. Repeat it for several.")] = None,
    where: Annotated[list[str] | None, _option("COLUMN=VALUE", "Keep only these rows, as in DVID=1.")] = None,
    kind: Annotated[str, _option("continuous|categorical|count", "The kind of outcome.")] = "continuous",
    quantiles: Annotated[str, _option("LIST", "The percentiles, as probabilities.")] = "0.05,0.5,0.95",
    method: Annotated[str, _option("RULE", "NumPy's name of the quantile rule, or psn.")] = "linear",
    pred: Annotated[str | None, _option("COLUMN", "Correct for these population predictions.")] = None,
    log: Annotated[bool, typer.Option("--log", help="The outcome and the predictions are logs.")] = False,
    lower_bound: Annotated[float, _option("NUMBER", "The lower bound of prediction correction.")] = 0.0,
    variability: Annotated[bool, typer.Option("--variability", help="Correct for variability too.")] = False,
    lloq: Annotated[str | None, _option("LIMIT", "The lower quantification limit: a number or a column.")] = None,
    uloq: Annotated[str | None, _option("LIMIT", "The upper one.")] = None,
    censored: Annotated[
        str | None, _option("COLUMN", "A column that is 1 below the limit and -1 above, or false.")
    ] = None,
    level: Annotated[float, _option("NUMBER", "The level of the bands.")] = 0.95,
    npde: Annotated[bool, typer.Option("--npde", help="Add NPDE and NPD.")] = False,
    npc: Annotated[bool, typer.Option("--npc", help="Add the numerical predictive check.")] = False,
    log_axes: Log = "",
    sim_columns: Annotated[str | None, _option("LIST", "The columns of a simulated table that has no header.")] = None,
    decimal: Annotated[
        str | None, _option(".|,", "The decimal mark of both files. By default it is worked out.")
    ] = None,
    check_ids: Annotated[bool, typer.Option(help="Refuse IDs that NONMEM may have rounded to five digits.")] = True,
) -> None:
    """A visual predictive check from an observed and a simulated table. By default it writes vpc.html.

    They may be NONMEM tables or data sets, Monolix data, CSV, TSV or Parquet. For time to event, use a plan.

    \b
    Example:
      jaxppc vpc sdtab1 simtab1 --x TAD --pred PRED --by SEX -o vpc.html -o vpc.csv
    """
    import jaxppc as ppc

    with _plain_errors():
        paths = _outputs(output or [Path("vpc.html")], [obs, sim], log_axes)
        if (npde or npc) and (lloq or uloq or kind != "continuous"):
            raise ValueError("--npde and --npc need a continuous outcome with no quantification limit. Leave them out.")
        tables = [
            ppc.open_table(path, names=names, decimal=decimal, check_ids=check_ids)
            for path, names in ((obs, None), (sim, sim_columns.split(",") if sim_columns else None))
        ]
        shared: dict[str, Any] = {name: _parsed(text, str) for name, text in (("x", x), ("y", y), ("id", id))}
        shared |= {"replicate": replicate, "where": _conditions(where or [])}
        strata = [name for names in by for name in names.split(",")] if by else None
        options: dict[str, Any] = {
            "bins": _parsed(bins),
            "quantiles": _parsed(quantiles),
            "lloq": _parsed(lloq),
            "uloq": _parsed(uloq),
        }
        options |= {
            "binning": binning,
            "kind": kind,
            "method": method,
            "censored": False if str(censored).lower() == "false" else censored,
        }
        options |= {"pred": pred, "log": log, "lower_bound": lower_bound, "variability": variability}
        results: list[Any] = [ppc.vpc(tables[0], tables[1], **shared, **options, by=strata, level=level)]
        results += [ppc.npde(tables[0], tables[1], **shared)] if npde else []
        results += [ppc.npc(tables[0], tables[1], **shared, by=strata, level=level)] if npc else []
        _deliver(results, paths, log_axes)


@app.command()
def check(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="A TOML file. `jaxppc demo` leaves one as a template.")],
    output: Outputs = None,
    log_axes: Log = "",
) -> None:
    """Run the check that a plan prespecifies. By default it writes the report beside the plan.

    The report carries the SHA-256 of the plan and of each file that it reads.
    """
    from jaxppc.cli.plan import Plan

    with _plain_errors():
        prespecified = Plan(plan)
        paths = _outputs(output or [plan.with_suffix(".html")], [plan, *prespecified.files.values()], log_axes)
        _deliver([prespecified.run()], paths, log_axes)


@app.command()
def demo(output: Outputs = None) -> None:
    """Check a simulated trial against models with known flaws, and write jaxppc-demo.html.

    It leaves its plan and its data beside the report, as a template for `jaxppc check`.
    """
    from jaxppc.cli.demo import INTRODUCTION, run_demo

    with _plain_errors():
        paths = _outputs(output or [Path("jaxppc-demo.html")], [], "")
        typer.echo(f"{INTRODUCTION}\n")
        results, template = run_demo(paths[0].parent)
        _deliver(results, paths, "", template)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        is_file = isinstance(error, OSError) and error.filename
        typer.echo(f"Error: '{error.filename}': {error.strerror}." if is_file else f"Error: {error}", err=True)  # type: ignore[union-attr]
        raise typer.Exit(1) from None


def _outputs(paths: list[Path], inputs: Sequence[Path], log_axes: str) -> list[Path]:
    """The paths, checked before any work is done."""
    from jaxppc.reporting.export import require_outputs

    require_outputs(paths, log_axes)
    for path in (path for path in paths if path.exists() and any(x.exists() and path.samefile(x) for x in inputs)):
        raise ValueError(f"'{path}' is an input, and would be overwritten. Choose another --output.")
    return paths


def _deliver(results: Sequence[Any], paths: list[Path], log_axes: str, *remarks: str) -> None:
    from jaxppc.reporting.export import write_reports

    write_reports(results, paths, log_axes)
    typer.echo("\n\n".join([*map(str, results), *remarks, f"Wrote {', '.join(map(str, paths))}"]))


def _parsed(text: str | None, *kinds: type) -> Any:
    """An option as a number if it is one, and as a list if it has commas."""
    if text is None or "," in text:
        return text and [_parsed(part.strip(), *kinds) for part in text.split(",")]
    for kind in kinds or (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _conditions(conditions: list[str]) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    for condition in conditions:
        name, has_value, value = condition.partition("=")
        if not has_value:
            raise ValueError(f"--where takes COLUMN=VALUE, as in DVID=1, not {condition!r}.")
        chosen.setdefault(name, []).append(value)
    return chosen
