"""One self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
from matplotlib.figure import Figure

from jaxppc.checks.events.result import EventResult
from jaxppc.checks.residuals import Residuals
from jaxppc.checks.result import CheckResult
from jaxppc.checks.tables.discrepancies import NpdeResult
from jaxppc.checks.tables.vpc_result import VpcResult
from jaxppc.comparison.result import FEW
from jaxppc.core.readable import Readable
from jaxppc.gradients.recalibration import Recalibration
from jaxppc.gradients.sensitivity import Sensitivity
from jaxppc.reporting.catalogue import kinds_of, panels_of
from jaxppc.reporting.plots import caption_of, draw_figure

_PANELS_PER_FIGURE = 9

# Heading, explanation, kinds of figure, and the table that belongs with them.
_EVENT_SECTIONS = [
    (
        "Cumulative incidence",
        "The Aalen-Johansen estimate of each cause's risk, among those of the replicates. An excess of one cause "
        "leaves fewer subjects for the others.",
        ["incidence"],
        "",
    ),
    ("Mean cumulative count", "Events per subject so far, among those still followed.", ["mean_curve"], ""),
    (
        "Survival over time",
        "The observed curve among those of the replicates. Above the bands, the trial has fewer events than the model "
        "predicts; below them, more.",
        ["survival"],
        "",
    ),
    ("Whole follow-up", "", [], "Whole follow-up"),
    (
        "At each horizon",
        "D is the observed estimate less its prediction. It is positive where the model predicts too few events. Judge "
        "it by the replicates' range; se is the estimate's own standard error. "
        f"A row is marked thin where fewer than {FEW} subjects are at risk.",
        ["discrepancy", "calibration"],
        "at each horizon",
    ),
    ("Time to each event", "From the start of the study.", ["total_time", "conditional_time"], ""),
    ("Time since the previous event", "Among the subjects who had that one.", ["gap_time"], ""),
    (
        "Events per subject",
        "Too many with none and with several suggests a frailty.",
        ["count_shares"],
        "Events per subject",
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
    NpdeResult: [
        (
            "NPDE",
            "Lines are the 5th, 50th and 95th percentiles in bins, each in the range that chance gives it.",
            ["npde"],
            "Tests",
        ),
        ("NPD", "Without decorrelation, trends are easier to read, but the ranges are too narrow.", ["npd"], ""),
    ],
    Residuals: [("Residuals", "", ["overview"], "Largest residuals")],
}


def page(results: Sequence[Readable], log_axes: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("page.html").render(
        checks=[(result, _sections(result, log_axes)) for result in results],
        has_checks=any(isinstance(result, CheckResult) for result in results),
        has_events=any(isinstance(result, EventResult) for result in results),
    )


def _sections(result: Readable, log_axes: str) -> list[tuple[str, str, list[str], Any]]:
    tables, kinds = result.tables(), kinds_of(result)
    if type(result) in _SECTIONS:
        sections = [
            (
                title,
                text,
                [x for x in wanted if x in kinds],
                next((x for x in tables if table and x.endswith(table)), ""),
            )
            for title, text, wanted, table in _SECTIONS[type(result)]
        ]
    elif isinstance(result, CheckResult):
        glance = [] if isinstance(result, VpcResult) else [("At a glance", "", ["forest"], "")]
        sections = glance + [(heading, "", [name], heading) for name, heading in zip(result, tables, strict=True)]
    else:
        sections = [(heading, "", [], heading) for heading in tables]
    return [
        (title, text, _figures(result, kinds, log_axes), tables.get(table))
        for title, text, kinds, table in sections
        if kinds or table in tables
    ]


def _figures(result: Readable, kinds: list[str], log_axes: str) -> list[str]:
    """Base64 SVG. As images, figures can run no script and cannot restyle the page."""
    images = []
    for kind in kinds:
        panels = panels_of(result, kind)
        per_figure = 1 if panels[0].size else _PANELS_PER_FIGURE
        for start in range(0, len(panels), per_figure):
            svg = io.BytesIO()
            draw_figure(panels[start : start + per_figure], Figure, caption_of(result, kind), log_axes).savefig(
                svg, format="svg", dpi=150, metadata={"Date": None}
            )
            images.append(base64.b64encode(svg.getvalue()).decode())
    return images
