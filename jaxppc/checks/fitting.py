"""Fit a hazard by maximum likelihood."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
import pandas as pd

from jaxppc.calibration.estimation import Likelihood, Maximum, maximise
from jaxppc.calibration.likelihood import prepared
from jaxppc.checks.events.times import recording_times
from jaxppc.checks.settings import versions
from jaxppc.comparison.result import show, show_range
from jaxppc.core.conversion import as_trial
from jaxppc.core.module import Module
from jaxppc.core.outcome import visits_of, with_event_flag
from jaxppc.core.parameters import Parameters
from jaxppc.core.precision import float64, new_views
from jaxppc.core.readable import Readable
from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.targets import for_target, held_by_default, split_target
from jaxppc.simulation.uncertainty import ParameterUncertainty


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Readable):
    """A fitted hazard. Pass it to `check_events` or `residuals`."""

    maximum: Maximum
    time: str
    event: str | None
    censored: str | None
    entry: str | None
    outcome: np.ndarray  # [2, subject], in order of time, to recognise the data by.
    covariates: dict[str, float]  # The sum of each, likewise.
    is_exact: bool  # Whether the times of events were taken to be.

    @property
    def hazard(self) -> Hazard:
        return split_target(self.parameters.model)[0]

    @property
    def effects(self) -> Any:
        """The `RandomEffects`, with their fitted standard deviations, or `None`."""
        return split_target(self.parameters.model)[1]

    @property
    def parameters(self) -> Parameters:
        return self.maximum.likelihood.parameters

    @property
    def log_likelihood(self) -> float:
        return float(self.maximum.log_likelihood)

    @property
    def aic(self) -> float:
        return 2 * (len(self.parameters.names) - self.log_likelihood)

    @property
    def covariance(self) -> pd.DataFrame:
        """The inverse of the observed information, for the parameters as the hazard states them."""
        slopes, names = self.parameters.slopes(self.parameters.values), list(self.parameters.names)
        return pd.DataFrame(self.maximum.covariance * np.outer(slopes, slopes), names, names)

    @property
    def uncertainty(self) -> ParameterUncertainty:
        """The hazard with normal errors in its parameters, or the logs of positive ones: for a check on other data."""
        build = _HazardAt(self.maximum.likelihood, self.entry)
        return ParameterUncertainty(build, mean=self.parameters.coordinates, covariance=self.maximum.covariance)

    def to_frame(self) -> pd.DataFrame:
        """Each estimate, its standard error and 95% Wald limits. Those of a positive parameter come from its log."""
        parameters = self.parameters
        margin = NormalDist().inv_cdf(0.975) * np.sqrt(np.diag(self.maximum.covariance))
        lower, upper = (parameters.values_at(parameters.coordinates + side * margin) for side in (-1, 1))
        columns = {"estimate": parameters.values, "se": np.sqrt(np.diag(self.covariance))}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, pd.Index(parameters.names, name="parameter"))

    def figures(self) -> dict[str, Any]:
        return {"log_likelihood": self.log_likelihood, "covariance": self.covariance}

    def title(self) -> str:
        return f"Maximum-likelihood fit: {self.outcome.shape[1]:,} subjects, {self.outcome[1].sum():,.0f} events"

    def findings(self) -> list[str]:
        return [f"The log-likelihood is {self.log_likelihood:.3f}, and AIC {self.aic:.2f}."]

    def cautions(self) -> list[str]:
        return self.parameters.cautions() + coarse_times(self.outcome[0], self.outcome[1] == 1) * self.is_exact

    def tables(self) -> dict[str, pd.DataFrame]:
        text = self.to_frame().reset_index().map(show)
        limits = show_range(text.pop("lower"), text.pop("upper"))
        return {"Estimates": text.assign(**{"95% limits": limits})}

    def about(self) -> dict[str, str]:
        effects = {} if self.effects is None else {"Random effects": self.effects.describe()}
        return {"Model": self.hazard.describe(), **effects, "Versions": versions()}

    def is_of(self, trial: Trial) -> bool:
        """Whether the trial has the outcomes and covariates that this was fitted to, in any order."""
        outcome, sums = _sorted_outcome(trial), _covariate_sums(self.parameters.model, trial)
        is_same = outcome.shape == self.outcome.shape and np.allclose(outcome, self.outcome, rtol=1e-6, atol=0)
        return is_same and all(
            np.isclose(sums.get(name, np.nan), x, rtol=1e-5, atol=0) for name, x in self.covariates.items()
        )


class _HazardAt(Module):
    likelihood: Likelihood
    entry: str | None = eqx.field(static=True)

    def __call__(self, coordinates: Any) -> Hazard:
        return split_target(self.likelihood.hazard_at(coordinates))[0]


def fit(
    hazard: Hazard,
    data: Any,
    time: str = "time",
    event: str | None = None,
    *,
    censored: str | None = None,
    entry: str | None = None,
    free: Any = None,
    positive: Any = (),
    effects: Any = None,
    visits: Any = None,
) -> Fit:
    """Estimate a hazard's parameters from censored times, starting from their present values.

    Args:
        event, censored: as in `check_events`.
        entry: the column of times of delayed entry.
        free: the names of the parameters to estimate, such as `["scale", "auc"]`. By default, all.
        positive: those of your own parameters that must stay above zero. Built-in ones do anyway.
        effects: `RandomEffects` to integrate over. Their standard deviations are parameters too, such as "sd.eta".
        visits: the times at which events are found, if each lies somewhere since the visit before.

    >>> import jaxppc as ppc
    >>> print(fit(ppc.Exponential(1.0), {"time": [2, 3, 5], "event": [1, 1, 0]}).hazard)
    Exponential(rate=0.2)
    """
    target = for_target(require_hazard(hazard), effects)
    Parameters.of(target, free, positive)  # A misspelt name fails before anything compiles.
    trial, flag = with_event_flag(as_trial(data, entry=entry), event, censored)
    with float64(not target.runs_user_code):
        target, trial, visits = prepared(new_views(target), new_views(trial), time, flag, new_views(visits))
        if not trial["event"].any():
            raise ValueError(f"Column {flag!r} has no events, so no hazard can be fitted.")
        parameters = Parameters.of(target, free, positive, held_by_default(target))
        maximum = maximise(Likelihood(parameters, visits), trial)
    return Fit(
        new_views(maximum),
        time,
        event,
        censored,
        trial.design.entry,
        _sorted_outcome(trial),
        _covariate_sums(new_views(target), trial),
        visits_of(trial, visits) is None,
    )


class Arguments(NamedTuple):
    """Those that a `Fit` supplies, unless they are stated."""

    hazard: Any
    time: str
    event: str | None
    censored: str | None
    entry: str | None
    effects: Any
    visits: Any

    @staticmethod
    def of(hazard: Any, *stated: Any) -> "Arguments":
        defaults: tuple = ("time", None, None, getattr(getattr(hazard, "build", None), "entry", None), None, None)
        if isinstance(fit := hazard, Fit):
            flags = (None, None) if any(stated[1:3]) else (fit.event, fit.censored)
            hazard, defaults = fit.hazard, (fit.time, *flags, fit.entry, fit.effects, fit.maximum.likelihood.visits)
        return Arguments(hazard, *(default if x is None else x for x, default in zip(stated, defaults, strict=True)))


def covariates_of(hazard: Hazard, trial: Trial) -> list[str]:
    """The columns that a hazard reads."""
    reads: set[str] = set()
    hazard.validate(trial.recording(reads))
    return [name for name in trial if name in reads]


def coarse_times(time: np.ndarray, event: np.ndarray) -> list[str]:
    """A caution if so many events tie that taking their times as exact matters."""
    if (units := recording_times(time, event, [])) is None:
        return []
    return [
        f"Times are multiples of {units[0]:g} and many events tie, but they are taken as exact. If they were rounded "
        "up, that makes the hazard seem to rise: pass those multiples as visits=."
    ]


def _covariate_sums(hazard: Hazard, trial: Trial) -> dict[str, float]:
    return {name: np.nansum(np.abs(trial.floats(name))) for name in covariates_of(hazard, trial)}


def _sorted_outcome(trial: Trial) -> np.ndarray:
    outcome = np.stack([trial["time"], trial["event"]])
    return outcome[:, np.lexsort(outcome[::-1])]
