"""The kinds of figure that each result has, and their panels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxppc.checks.events.kinds import Intervals
from jaxppc.checks.events.result import EventResult
from jaxppc.checks.findings import cell_name
from jaxppc.checks.residuals import Residuals
from jaxppc.checks.result import CheckResult
from jaxppc.checks.tables.discrepancies import NpdeResult
from jaxppc.checks.tables.vpc_result import VpcResult
from jaxppc.comparison.result import Comparison
from jaxppc.gradients.recalibration import Recalibration
from jaxppc.gradients.sensitivity import Sensitivity
from jaxppc.reporting import event_panels, parameter_panels, style, table_panels
from jaxppc.reporting.distributions import draw_distribution, draw_forest, forest_rows
from jaxppc.reporting.envelopes import draw_row, row_of

_FOREST_ROWS = 40


class Panel(NamedTuple):
    label: Any
    draw: Callable[[Axes], None]
    scale: Any = None  # Panels with the same one, other than None, share a y axis.
    size: tuple[float, float] | None = None  # In inches, for a panel that needs the figure's whole width.
    strips: tuple[Callable[[Axes], None], ...] = ()  # Low panels beneath it, on the same x axis.
    allows_log: bool = False


Kinds = dict[str, Callable[[], list[Panel]]]
"""The first is the default."""


def panels_of(result: Any, kind: str | None) -> list[Panel]:
    """Every panel of one kind of figure."""
    if not (kinds := kinds_of(result)):
        raise ValueError(
            f"There is no plot of {type(result).__name__}. Pass the result of a check, or of compare, npde, "
            "sensitivity, recalibrate or residuals."
        )
    if kind is not None and kind not in kinds:
        raise ValueError(f"kind must be one of {list(kinds)}, but is {kind!r}.")
    return kinds[kind or next(iter(kinds))]()


def kinds_of(result: Any) -> Kinds:
    match result:
        case Comparison():
            bands: Kinds = {"bands": partial(_band_panels, result, result.name)}
            others: Kinds = {
                "distribution": partial(_distribution_panels, result),
                "forest": partial(_forest_panels, {"": result}, result.name),
            }
            return others | bands if np.size(result.observed) == 1 else bands | others
        case EventResult():
            kind = result.trial.kind
            # The life table has the observed curve at every event, unless that is weighted or Turnbull's.
            is_stepwise = "survival" in result and not (kind.ipcw or isinstance(kind, Intervals))
            names = ["survival"] * is_stepwise + ["calibration", "discrepancy"] + ["counts"] * ("counts" in result)
            own = _summary_kinds(result) | {name: partial(_event_panels, result, name) for name in names}
            first = kind.curve if kind.curve in result else "calibration"
            return {first: own[first]} | own
        case VpcResult():
            return {name: partial(_vpc_panels, result, name) for name in result} | {
                "forest": _summary_kinds(result)["forest"]
            }
        case NpdeResult():
            return {name: partial(_npde_panels, result, name) for name in ("npde", "npd")}
        case CheckResult():
            return _summary_kinds(result)
        case Sensitivity():
            height = 0.27 * min(len(result.parameters), parameter_panels.MOST_PARAMETERS)
            labels = 0.075 * (12 + max(map(len, result.discrepancies.index)))
            return {
                "tornado": partial(_whole, parameter_panels.tornado, result, (7.0, 1.7 + height)),
                "heatmap": partial(_whole, parameter_panels.heat_map, result, (9.5, max(height, 1.4) + labels + 0.6)),
            }
        case Recalibration():
            return {"history": partial(_whole, parameter_panels.history, result, (6.2, 3.4))}
        case Residuals():
            columns = [name for name in result.trial if name not in result.trial.levels and name != "event"]
            return {"overview": partial(_residual_overview, result)} | {
                name: partial(_residual_panels, result, name) for name in columns
            }
    return {}


def _summary_kinds(result: CheckResult) -> Kinds:
    kinds: Kinds = {"forest": partial(_forest_panels, result, None)}
    for name, comparison in result.items():
        bands = partial(_band_panels, comparison, result.wording(name).measure or result.wording(name).title)
        kinds[name] = partial(_distribution_panels, comparison) if np.size(comparison.observed) == 1 else bands
    return kinds


def _whole(draw: Callable[..., None], result: Any, size: tuple[float, float]) -> list[Panel]:
    return [Panel(draw.__name__, lambda ax: draw(ax, result), size=size)]


def _residual_overview(result: Residuals) -> list[Panel]:
    by_covariate = [_residual_panels(result, name)[0] for name in result.covariates]
    cox_snell = Panel("cox_snell", lambda ax: parameter_panels.cox_snell(ax, result))
    return [cox_snell, *_residual_panels(result, "time"), *by_covariate]


def _residual_panels(result: Residuals, column: str) -> list[Panel]:
    def martingale(ax: Axes) -> None:
        parameter_panels.over_time(ax, result) if column == "time" else parameter_panels.martingale(ax, result, column)

    deviance = partial(_call, parameter_panels.deviance, result, column)
    return [Panel(f"martingale by {column}", martingale), Panel(f"deviance by {column}", deviance)]


def _vpc_panels(result: VpcResult, name: str) -> list[Panel]:
    def binned(name: str, stratum: str, *index: int) -> Callable[[Axes], None]:
        return lambda ax: table_panels.binned(ax, result, name, stratum, index)

    strata = result.bins["stratum"].unique()
    if name == "quantiles":
        sides = [side for side in ("below", "above") if side in result]
        return [
            Panel(
                x,
                partial(_call, table_panels.percentiles, result, x),
                strips=tuple(binned(side, x) for side in sides),
                allows_log=True,
            )
            for x in strata
        ]
    if name == "shares":
        labels = list(enumerate(result[name].axes[1].labels))
        return [Panel(f"{x}, {label}", binned(name, x, k), name) for x in strata for k, label in labels]
    return [Panel(x, binned(name, x), name) for x in strata]


def _npde_panels(result: NpdeResult, name: str) -> list[Panel]:
    return [
        Panel("quantiles", partial(_call, table_panels.normal_quantiles, result, name)),
        Panel("distribution", partial(_call, table_panels.histogram, result, name)),
        *(Panel(x, partial(table_panels.trend, result=result, name=name, column=x), name) for x in ("x", "predicted")),
    ]


def _event_panels(result: EventResult, kind: str) -> list[Panel]:
    labels = {"calibration": result.labels[:1], "discrepancy": result.horizons.tolist()}.get(kind, result.labels)
    scale = None if kind == "counts" else kind  # Probabilities are compared across panels; counts are not.
    size = (6.2, 5.4) if kind == "calibration" and not result.causes else None
    causes = [(k,) for k in range(len(result.causes))] if result.causes and kind != "survival" else [()]

    def draw(index: tuple[int, ...], ax: Axes) -> None:
        getattr(event_panels, kind)(ax, result, *index)

    return [
        Panel(event_panels.of_cause(result, label, *cause), partial(draw, (k, *cause)), scale and (scale, cause), size)
        for cause in causes
        for k, label in enumerate(labels)
    ]


def _call(draw: Callable[..., None], result: Any, position: Any, ax: Axes) -> None:
    draw(ax, result, position)


def _band_panels(comparison: Comparison, name: str) -> list[Panel]:
    # The quantiles of one trajectory belong in one panel.
    overlaid = [axis.name for axis in comparison.axes[-2:-1]] == ["quantile"] and comparison.axes[-1].is_visits

    def draw(index: tuple[int, ...], ax: Axes) -> None:
        for inner in [(k,) for k in range(len(comparison.axes[-2].labels))] if overlaid else [()]:
            row = row_of(comparison, (*index, *inner))
            draw_row(ax, row, tag=f"{100 * comparison.axes[-2].labels[inner[0]]:g}%" if inner else "")
        style.finish(ax, cell_name(comparison, index), comparison.axes[-1].name if comparison.axes else "", name)

    indices = list(np.ndindex(np.shape(comparison.observed)[: -2 if overlaid else -1]))
    if any(axis.name in ("cause", "event") for axis in comparison.axes):  # Strata are read side by side.
        indices.sort(key=lambda index: index[1:])
    has_strata = bool(comparison.axes) and comparison.axes[0].name == "stratum" and "counts" not in comparison.name
    return [
        Panel(cell_name(comparison, index), partial(draw, index), index[1:] if has_strata else None)
        for index in indices
    ]


def _distribution_panels(comparison: Comparison) -> list[Panel]:
    indices = np.ndindex(np.shape(comparison.observed))
    return [
        Panel(cell_name(comparison, index), partial(_call, draw_distribution, comparison, index)) for index in indices
    ]


def _forest_panels(comparisons: Mapping[str, Comparison], unit: str | None) -> list[Panel]:
    rows = forest_rows(comparisons, _FOREST_ROWS)
    pages = [rows[start : start + _FOREST_ROWS] for start in range(0, len(rows), _FOREST_ROWS)]
    return [
        Panel(number, partial(_call, draw_forest, page, unit), size=(10.0, 1.5 + 0.22 * len(page)))
        for number, page in enumerate(pages, 1)
    ]
