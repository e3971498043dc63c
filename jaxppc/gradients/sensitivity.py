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
from jaxppc.gradients.loss import Misfit, attempt
from jaxppc.gradients.misfit import REPLICATES, misfit
from jaxppc.gradients.simulated import Derivatives, require_finite

_SEARCH_STEPS = 8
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
        mimics = [f"{name} from {' with '.join(x)}" for name, x in self.parameters["mimicked_by"].items() if x]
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
    """
    loss = misfit(result, summaries, replicates=replicates)
    with loss.precisely():
        parameters = loss.parameters(free, positive)
        expected, derivatives = loss.differentiator(parameters)(parameters)
        predict = loss.predictor(parameters)
        require_usable(loss, parameters, expected, derivatives, predict)
        best = [
            _best_alone(loss, parameters, k, expected, derivatives.values[:, k], predict)
            for k in range(len(parameters.names))
        ]
    values, remaining, se = np.array(best).T
    total, names = float(loss.loss_of(expected)), pd.Index(parameters.names, name="parameter")
    table = pd.DataFrame(
        {"value": parameters.values, "shift": values - parameters.values, "se": se, "best": values}, names
    )
    table = table.assign(
        explained=1 - remaining / (total or 1) if total else 0.0,
        mimicked_by=pd.Series(_mimics(loss.whitening @ derivatives.values, names), names),
    )
    table, cells = table.sort_values("explained", ascending=False, kind="stable"), pd.Index(loss.cells, name="cell")

    def framed(part: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(part.T, names, cells).loc[table.index]

    return Sensitivity(
        table,
        loss.table(expected),
        framed(0 - derivatives.values),
        framed(derivatives.se),
        framed(derivatives.methods),
        loss=total,
        notes=(*loss.cautions(), *parameters.cautions()),
        model=result.settings.model,
    )


def require_usable(
    loss: Misfit, parameters: Parameters, expected: np.ndarray, derivatives: Derivatives, predict: Callable[..., Any]
) -> None:
    """Raise unless the loss and its derivatives at the starting values can be believed."""
    for k in np.flatnonzero(~np.isfinite(expected))[:1]:
        raise ValueError(f"The loss is not finite: the model gives {expected[k]} for “{loss.cells[k]}”.")
    require_finite(derivatives.values, loss.cells, parameters.names)
    for k in np.flatnonzero(~derivatives.values.any(axis=0) & loss.is_exact).tolist():
        moved = attempt(predict, _values_with(parameters, k, 0.1 * parameters.sizes[k]))
        if moved is not None and np.abs(loss.whitening @ (moved - expected)).max() > 0.01:
            raise ValueError(
                f"The hazard changes with {parameters.names[k]!r}, but its derivative is zero, as when it sets the "
                "time of a jump. List that time in breaks, or in the solver's jump_ts. Or leave it out of free=, and "
                "use sweep."
            )


def _values_with(parameters: Parameters, k: int, move: float) -> np.ndarray:
    values = parameters.values.copy()
    values[k] = values[k] * np.exp(move) if parameters.is_positive[k] else values[k] + move
    return values


def _best_alone(
    loss: Misfit,
    parameters: Parameters,
    k: int,
    expected: np.ndarray,
    derivative: np.ndarray,
    predict: Callable[..., Any],
) -> tuple[float, float, float]:
    """The best value of one parameter, the loss there, and its error: by Gauss-Newton steps along secants."""
    residual = loss.whitening @ (loss.observed - expected)
    slope = loss.whitening @ derivative * parameters.slopes(parameters.values)[k]
    if not slope.any():
        return parameters.values[k], residual @ residual, np.inf
    # A parameter with little effect would be sent absurdly far, where the model may take for ever to solve.
    reach = (
        3.0 if parameters.is_positive[k] else max(20 * parameters.sizes[k], 20 / np.sqrt(slope @ slope) * loss.is_exact)
    )
    move, radius = 0.0, 1.0 if parameters.is_positive[k] else reach
    for _ in range(_SEARCH_STEPS):
        step = np.clip(np.clip(slope @ residual / (slope @ slope), -radius, radius) + move, -reach, reach) - move
        if step * slope @ (2 * residual - step * slope) < 1e-3 * (residual @ residual) + 1e-3:
            break
        moved = attempt(predict, _values_with(parameters, k, move + step))
        new = np.nan * residual if moved is None else loss.whitening @ (loss.observed - np.asarray(moved, float))
        if new @ new < residual @ residual:
            move, slope, residual = move + step, (residual - new) / step, new
        else:
            radius = abs(step) / 3
    values = _values_with(parameters, k, move)
    return values[k], residual @ residual, parameters.slopes(values)[k] / np.sqrt(slope @ slope)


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
