"""One self-contained HTML page."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from jaxppc.checks.event_result import EventResult
from jaxppc.checks.residuals import Residuals
from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import FEW
from jaxppc.core.readable import Readable
from jaxppc.gradients.recalibration import Recalibration
from jaxppc.gradients.sensitivity import Sensitivity
from jaxppc.reporting.catalogue import panels_of
from jaxppc.reporting.plots import draw_figure, target_of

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
        f"A row is marked thin where fewer than {FEW} subjects are at risk.",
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
    ("Hazard over time", "Events over time at risk, in intervals of equal length.", ["hazard"], ""),
    (
        "Covariate among those at risk",
        "Events remove the subjects at highest risk, so this mean drifts. A drift unlike that of the replicates bears "
        "on the covariate's effect, or on dropout.",
        ["at_risk"],
        "",
    ),
]
_SECTIONS: dict[type, list[tuple[str, str, list[str], str]]] = {
    EventResult: _EVENT_SECTIONS,
    Sensitivity: [
        (
            "Which parameter explains the misfit",
            "Each parameter is moved alone, to where the loss is least. One that explains much is a lead, not a proof: "
            "a missing mechanism can look the same.",
            ["tornado"],
            "Each parameter alone",
        ),
        (
            "How each discrepancy responds",
            "D is observed minus expected. An elasticity of 1 means that a 1% larger parameter raises D by 1% of the "
            "expected value.",
            ["heatmap"],
            "Discrepancies",
        ),
    ],
    Recalibration: [
        ("Parameters", "", ["history"], "Parameters"),
        ("What remains", "", [], "Discrepancies that remain"),
    ],
    Residuals: [("Residuals", "", ["overview"], "Largest residuals")],
}


def report(result: Readable | Sequence[Readable], path: str | os.PathLike[str]) -> Path:
    """Write a result, or a list of them, as one HTML file that needs no network, and return its path."""
    results = list(result) if isinstance(result, list | tuple) and result else [result]
    checks = [check for check in results if isinstance(check, Readable)]
    if len(checks) < len(results):
        raise ValueError(
            f"report takes results, such as those of check and sensitivity, not {type(results[-1]).__name__}."
        )
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write the report to '{path}'. Give a file name in a folder that exists.")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        checks=[(check, _sections(check)) for check in checks],
        has_checks=any(isinstance(check, CheckResult) for check in checks),
        has_events=any(isinstance(check, EventResult) for check in checks),
    )
    path.write_text(page, encoding="utf-8")
    return path


def _sections(result: Readable) -> list[tuple[str, str, list[str], Any]]:
    tables = result.tables()
    if type(result) in _SECTIONS:
        shown = (x for x in _SECTIONS[type(result)] if x[2] != ["at_risk"] or getattr(result, "at_risk_column", None))
        return [(title, text, _figures(result, kinds), tables.get(table)) for title, text, kinds, table in shown]
    if not isinstance(result, CheckResult):
        return [(heading, "", [], table) for heading, table in tables.items()]
    sections = [
        (heading, "", _figures(result, [name]), table)
        for name, (heading, table) in zip(result, tables.items(), strict=True)
    ]
    return [("At a glance", "", _figures(result, ["forest"]), None), *sections]


def _figures(result: Readable, kinds: list[str]) -> list[str]:
    """Base64 SVG. As images, figures can run no script and cannot restyle the page."""
    images = []
    for kind in kinds:
        panels = panels_of(result, kind)
        per_figure = 1 if panels[0].size else _PANELS_PER_FIGURE
        for start in range(0, len(panels), per_figure):
            svg = io.BytesIO()
            draw_figure(panels[start : start + per_figure], Figure, target_of(result)).savefig(
                svg, format="svg", metadata={"Date": None}
            )
            images.append(base64.b64encode(svg.getvalue()).decode())
    return images
