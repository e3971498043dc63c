"""Which parameter explains a misfit, and by how much it must move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.checks.result import CheckResult
from jaxppc.comparison.result import show
from jaxppc.core.arrays import divide
from jaxppc.core.parameters import Parameters
from jaxppc.core.readable import Readable, listed
from jaxppc.gradients.loss import Misfit
from jaxppc.gradients.misfit import REPLICATES, misfit
from jaxppc.gradients.simulated import attempt

_SEARCH_STEPS = 24
_REACH = np.log(1e4)  # Further off, a model may take for ever to solve.
_MIMICS, _MIMIC_SHARE = 2, 0.99  # Up to this many others must reproduce this share of a parameter's effect.


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Readable):
    """How the discrepancies D, observed minus expected, depend on the parameters.

    Attributes:
        parameters: a row for each, best first. Moved alone, by `shift` to `best`, it removes the share `explained` of
            the loss. `se` is the sampling error of that shift. `mimicked_by` lists others that have the same effect.
        discrepancies: a row for each cell, with `observed`, `expected`, `discrepancy` and `z`.
        derivatives: of D, parameter by cell. `se` holds their Monte Carlo errors, and `methods` their routes.
        loss: D' C⁻¹ D. Under the true model it is about the number of cells.
    """

    parameters: pd.DataFrame
    discrepancies: pd.DataFrame
    derivatives: pd.DataFrame
    se: pd.DataFrame
    methods: pd.DataFrame
    loss: float
    notes: tuple[str, ...]
    model: str

    @property
    def elasticities(self) -> pd.DataFrame:
        """The change in D as a share of the expected value, over the relative change in the parameter."""
        scale = divide(self.parameters["value"].to_numpy()[:, None], np.abs(self.discrepancies["expected"].to_numpy()))
        return self.derivatives * scale

    def to_frame(self) -> pd.DataFrame:
        """One row per parameter and cell."""
        tables = {
            "derivative": self.derivatives,
            "se": self.se,
            "elasticity": self.elasticities,
            "method": self.methods,
        }
        return pd.DataFrame({name: table.stack() for name, table in tables.items()}).reset_index()

    def figures(self) -> dict[str, Any]:
        return {"loss": self.loss, "parameters": self.parameters.reset_index()}

    def title(self) -> str:
        return f"Sensitivity of {len(self.discrepancies)} discrepancies to {len(self.parameters)} parameters"

    def findings(self) -> list[str]:
        from scipy.special import chdtri

        cells, best = len(self.discrepancies), self.parameters.iloc[0]
        usual, left = chdtri(cells, 0.05), self.loss * (1 - best.explained)
        findings = [
            f"The loss is {show(self.loss)}. Under a true model it is about {cells}, and rarely above {show(usual)}."
            + " So there may be no misfit to explain." * bool(self.loss <= usual),
            f"Moving {best.name} alone, from {show(best.value)} to {show(best.best)}, explains the most: "
            f"{best.explained:.0%}, which leaves {show(left)}."
            + " No one parameter removes the misfit."
            * bool(left > usual),
        ]
        remaining = self.loss * (1 - self.parameters["explained"].iloc[1:])
        if self.loss > usual and len(rivals := remaining.index[remaining < left + chdtri(1, 0.05)]):
            findings.append(f"Within sampling error, {listed(list(rivals), ', ')} would do as well.")
        mimics = [
            f"{name} from {'a mix of ' * (len(x) > 1)}{' and '.join(x)}"
            for name, x in self.parameters["mimicked_by"].items()
            if x
        ]
        return findings + [f"These summaries cannot tell apart: {listed(mimics)}."] * bool(mimics)

    def cautions(self) -> list[str]:
        idle = list(self.derivatives.index[~self.derivatives.any(axis=1)])
        return [*self.notes, *[f"No cell depends on {listed(idle, ', ')}, at these values."] * bool(idle)]

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self.parameters.reset_index()
        table = table.assign(explained=table["explained"].map("{:.0%}".format))
        table["mimicked by"] = table.pop("mimicked_by").map(", ".join)
        return {"Each parameter alone": table.map(show), "Discrepancies": self.discrepancies.reset_index().map(show)}

    def about(self) -> dict[str, str]:
        return {"Model": self.model, "Derivatives": ", ".join(sorted(set(self.methods.to_numpy().flat)))}


def sensitivity(
    result: CheckResult, summaries: Any = None, *, free: Any = None, positive: Any = (), replicates: int = REPLICATES
) -> Sensitivity:
    """Rank a model's parameters by how much of a check's misfit each can remove.

    `summaries` and `replicates` are as in `misfit`; `free` and `positive` as in `fit`.

    Its tables are `[parameter, cell]`.

    >>> import jaxppc as ppc
    >>> trial = {"time": [5] * 20 + [10] * 20, "event": [1] * 20 + [0] * 20}
    >>> result = ppc.check_events(ppc.Exponential(0.05), trial, horizons=[10])
    >>> print(sensitivity(result).parameters["best"].round(2).to_dict())
    {'rate': 0.07}
    """
    loss = misfit(result, summaries, replicates=replicates)
    with loss.precisely():
        parameters = loss.parameters(free, positive)
        expected, derivatives = loss.differentiator(parameters)(parameters)
        predict = loss.predictor(parameters)
        loss.require_usable(parameters, expected, derivatives)
        best = [
            _best_alone(loss, parameters, k, expected, derivatives.values[:, k], predict)
            for k in range(len(parameters.names))
        ]
    values, remaining, se, is_settled = np.array(best).T
    total, names = float(loss.loss_of(expected)), pd.Index(parameters.names, name="parameter")
    table = pd.DataFrame(
        {"value": parameters.values, "shift": values - parameters.values, "se": se, "best": values}, names
    )
    table = table.assign(
        explained=1 - remaining / (total or 1) if total else 0.0,
        mimicked_by=pd.Series(_mimics(loss.whitening @ derivatives.values, names), names),
    )
    table, cells = table.sort_values("explained", ascending=False, kind="stable"), pd.Index(loss.cells, name="cell")

    unsettled = listed(list(names[is_settled == 0]), ", ")
    notes = [f"The loss has no minimum within reach in {unsettled}: “best” is where the search ended."] * bool(
        unsettled
    )

    def framed(part: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(part.T, names, cells).loc[table.index]

    return Sensitivity(
        table,
        loss.table(expected),
        framed(0 - derivatives.values),
        framed(derivatives.se),
        framed(derivatives.methods),
        loss=total,
        notes=(*notes, *loss.cautions(), *parameters.cautions()),
        model=result.settings.model,
    )


def _best_alone(
    loss: Misfit,
    parameters: Parameters,
    k: int,
    expected: np.ndarray,
    derivative: np.ndarray,
    predict: Callable[..., Any],
) -> tuple[float, float, float, bool]:
    """One parameter's best value, the loss there, its error, and whether it settled: by steps along secants."""
    residual = loss.residuals_of(expected)
    slope = loss.whitening @ derivative * parameters.slopes(parameters.values)[k]
    if not slope.any():
        return parameters.values[k], residual @ residual, np.inf, True
    unit = 1.0 if parameters.is_positive[k] else max(parameters.sizes[k], min(10 / np.sqrt(slope @ slope), 1))
    reach = _REACH if parameters.is_positive[k] else np.exp(_REACH) * unit
    move, radius, is_settled = 0.0, unit, False
    for _ in range(_SEARCH_STEPS):
        wanted = slope @ residual / (slope @ slope)
        if is_settled := (wanted**2 * slope @ slope < 1e-3 * (residual @ residual + 1)):
            break
        step = np.clip(move + np.clip(wanted, -radius, radius), -reach, reach) - move
        if step == 0:
            break
        moved = attempt(predict, parameters.values_with(k, move + step))
        new = np.nan * residual if moved is None else loss.residuals_of(np.asarray(moved, float))
        if new @ new < residual @ residual:
            move, slope, residual, radius = move + step, (residual - new) / step, new, max(radius, 2 * abs(step))
        elif abs(step) * np.sqrt(slope @ slope) < 0.3:  # The minimum is within a third of a standard error.
            is_settled = abs(step) < unit
            break
        else:
            radius = abs(step) / 3
    values = parameters.values_with(k, move)
    return values[k], residual @ residual, parameters.slopes(values)[k] / np.sqrt(slope @ slope), is_settled


def _mimics(effects: np.ndarray, names: pd.Index) -> list[tuple[str, ...]]:
    """For each column of `effects[cell, parameter]`, the fewest others that nearly reproduce it, found greedily."""
    directions = effects / np.maximum(np.linalg.norm(effects, axis=0), 1e-300)
    mimics = []
    for k in range(len(names)):
        rest, chosen = directions, list[str]()
        while len(chosen) < _MIMICS and rest[:, k] @ rest[:, k] > 1 - _MIMIC_SHARE:
            unit = rest / np.maximum(np.linalg.norm(rest, axis=0), 1e-6)
            other = int(
                np.argmax(np.abs(rest[:, k] @ unit) * (np.arange(len(names)) != k) - (np.arange(len(names)) == k))
            )
            rest = rest - np.outer(unit[:, other], unit[:, other] @ rest) * (other != k)
            chosen.append(names[other])
        mimics.append(tuple(chosen) if rest[:, k] @ rest[:, k] <= 1 - _MIMIC_SHARE else ())
    return mimics
