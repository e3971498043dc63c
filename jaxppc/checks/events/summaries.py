"""The summaries that a check of events compares, from what its trials computed."""

from collections.abc import Mapping

import numpy as np

from jaxppc.calibration.discrepancy import contrast, trend
from jaxppc.calibration.ratio import ratio_trend
from jaxppc.checks.events.design import EventDesign
from jaxppc.checks.events.kinds import Arrays, View, Views
from jaxppc.comparison.compare import Replicated
from jaxppc.core.protocols import Axis


def event_summaries(
    design: EventDesign, predicted: np.ndarray, computed: Mapping[str, Replicated], resolution: float = 0.0
) -> dict[str, Replicated]:
    """Those that the user chose, and that count towards the joint tail. A ratio trend below `resolution` is 0."""
    sides = ({name: x[:3][side] for name, x in computed.items()} for side in range(3))
    observed, twin, replicates = (_views(design, predicted, arrays, resolution) for arrays in sides)
    estimate = design.kind.estimate
    if not design.shows(estimate) or not all(isinstance(x, str) and x in observed for x in design.chosen or ()):
        names = list(dict.fromkeys([*observed, *design.kind.optional]))
        raise ValueError(
            f"summaries must hold {estimate!r}, and may hold any of {names}, but is {list(design.chosen or ())}."
        )
    return {
        name: Replicated(view.values, twin[name].values, replicates[name].values, view.axes)
        for name, view in observed.items()
        if design.shows(name)
    }


def _views(design: EventDesign, predicted: np.ndarray, computed: Arrays, resolution: float) -> Views:
    own, strata, rows = design.kind.views(design, computed), design.strata, Axis("stratum", design.rows)
    views = {name: View(x.values, (rows, *x.axes)) for name, x in own.items() if not name.startswith("_")}
    estimate, axes = own[design.kind.estimate]
    position = -1 - len(axes)
    discrepancy = np.moveaxis(estimate - predicted, position, 0)[1:].astype(float)
    if len(strata.labels) > 1:
        pairs = Axis("contrast", tuple(f"{label} vs {strata.labels[0]}" for label in strata.labels[1:]))
        views["contrast"] = View(np.moveaxis(contrast(discrepancy), 0, position), (pairs, *axes))
    if strata.has_trend:
        views["trend"] = View(trend(discrepancy, strata.sizes), axes)
    if strata.has_trend and "_expected" in own and design.is_simulated:
        z = ratio_trend(
            *(np.moveaxis(own[name].values[..., 1:, 0], -1, 0).astype(float) for name in ("_events", "_expected"))
        )
        views["ratio_trend"] = View(np.where(abs(z) < resolution, 0, z), ())
    if "at_risk" in computed:
        views["at_risk"] = View(computed["at_risk"], (rows, Axis("time", tuple(design.schedule.coarse[:-1].tolist()))))
    return {name: View(np.asarray(x.values, estimate.dtype), x.axes) for name, x in views.items()}
