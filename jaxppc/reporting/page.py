"""One self-contained HTML page."""

import base64
import io
import os
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from jaxppc.checks.event_result import THIN, EventResult
from jaxppc.checks.result import CheckResult
from jaxppc.reporting.plots import draw_figure, panels_of

_PANELS_PER_FIGURE = 9

# Heading, explanation, kinds of figure, and the table that belongs with them.
_EVENT_SECTIONS = [
    (
        "Survival over time",
        "The observed Kaplan-Meier curve among those of the replicates. Above the bands, the trial has fewer events "
        "than the model predicts; below them, more.",
        ["survival"],
        "Whole follow-up",
    ),
    (
        "Risk at each horizon",
        "D is the observed risk, one minus Kaplan-Meier, less the mean predicted risk. It is positive where the model "
        "predicts too few events. Judge it by the replicates' range; se is Greenwood's standard error. "
        f"A row is marked thin where fewer than {THIN} subjects are at risk.",
        ["discrepancy", "calibration"],
        "Risk at each horizon",
    ),
    (
        "Events per interval",
        "Expected counts allow for censoring. The counts of one stratum depend on each other, so read them as a "
        "pattern, not as separate tests.",
        ["counts"],
        "Events per interval",
    ),
]


def report(result: CheckResult, path: str | os.PathLike[str]) -> Path:
    """Write the result as one HTML file that needs no network, and return its path."""
    if not isinstance(result, CheckResult):
        raise ValueError(f"report takes the result of check or check_events, not {type(result).__name__}.")
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write the report to '{path}'. Give a file name in a folder that exists.")
    tables = result.tables()
    if isinstance(result, EventResult):
        sections = [(title, text, kinds, tables[table]) for title, text, kinds, table in _EVENT_SECTIONS]
    else:
        sections = [(result.wording(name).title, "", [name], result[name].table()) for name in result]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        result=result,
        is_event_check=isinstance(result, EventResult),
        overview=tables["Summaries"],
        sections=[(title, text, _figures(result, kinds), table) for title, text, kinds, table in sections],
    )
    path.write_text(page, encoding="utf-8")
    return path


def _figures(result: CheckResult, kinds: list[str]) -> list[str]:
    """Base64 SVG. As images, figures can run no script and cannot restyle the page."""
    images = []
    for kind in kinds:
        panels = panels_of(result, kind)
        for start in range(0, len(panels), _PANELS_PER_FIGURE):
            svg = io.BytesIO()
            figure = draw_figure(panels[start : start + _PANELS_PER_FIGURE], Figure, kind)
            figure.savefig(svg, format="svg", metadata={"Date": None})
            images.append(base64.b64encode(svg.getvalue()).decode())
    return images
