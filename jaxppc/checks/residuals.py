"""Each subject's share in a hazard's misfit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxppc.calibration.likelihood import deviance
from jaxppc.calibration.ratio import hazard_at_risk
from jaxppc.checks.events.design import last_time
from jaxppc.checks.events.times import curve_times
from jaxppc.checks.fitting import Arguments, Fit, coarse_times, covariates_of
from jaxppc.checks.settings import versions
from jaxppc.comparison.result import show
from jaxppc.core.conversion import as_trial
from jaxppc.core.outcome import require_single, visits_of, with_event_flag, with_outcome
from jaxppc.core.readable import Readable
from jaxppc.core.trial import Trial
from jaxppc.hazards.base import Hazard, require_hazard
from jaxppc.hazards.evaluation import evaluate
from jaxppc.hazards.targets import for_target

_LARGEST = 10


@dataclass(frozen=True, eq=False, repr=False)
class Residuals(Readable):
    """Residuals `[subject]`, in the order of the data.

    Attributes:
        cox_snell: H at the subject's own time. Under the model, a censored sample of standard exponential values.
        covariates: the numeric columns that the hazard reads.
    """

    cox_snell: np.ndarray
    trial: Trial
    covariates: tuple[str, ...]
    time_name: str
    model: str
    expected_by_time: tuple[np.ndarray, np.ndarray]  # Times, and the sum of H over subjects up to each.
    is_fitted: bool  # To these data.
    has_visits: bool

    @property
    def martingale(self) -> np.ndarray:
        """The event, 0 or 1, minus H. Its mean is zero at every value of a covariate."""
        return self.trial["event"] - self.cox_snell

    @property
    def deviance(self) -> np.ndarray:
        """The martingale residual, made more symmetric. It is positive for an event that came early."""
        return deviance(self.cox_snell, self.trial["event"])

    def to_frame(self) -> pd.DataFrame:
        """One row per subject."""
        outcome = {name: self.trial[name] for name in (*self.covariates, "time", "event")}
        return pd.DataFrame(outcome | {name: getattr(self, name) for name in ("cox_snell", "martingale", "deviance")})

    def title(self) -> str:
        return f"Residuals of {self.trial.n_subjects:,} subjects"

    def findings(self) -> list[str]:
        return [
            f"There are {self.trial['event'].sum():,} events, and {show(self.cox_snell.sum())} are expected. "
            f"{np.sum(abs(self.deviance) > 3):,} subjects have a deviance residual beyond 3."
        ]

    def cautions(self) -> list[str]:
        return [] if self.has_visits else coarse_times(self.trial["time"], self.trial["event"])

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = np.argsort(-abs(self.deviance))[:_LARGEST]
        table = self.to_frame().iloc[rows].astype({"event": int}).map(show)
        table.insert(0, "subject", list(map(self.trial.name_subject, rows)), allow_duplicates=True)
        return {"Largest residuals": table}

    def about(self) -> dict[str, str]:
        return {"Model": self.model, "Versions": versions()}


def residuals(
    hazard: Hazard | Fit,
    data: Any,
    time: str | None = None,
    event: str | None = None,
    *,
    censored: str | None = None,
    entry: str | None = None,
    effects: Any = None,
    visits: Any = None,
) -> Residuals:
    """Cox-Snell, martingale and deviance residuals, each `[subject]`. The arguments are those of `check_events`."""
    model, time, *flags, entry, effects, visits = Arguments.of(hazard, time, event, censored, entry, effects, visits)
    target = for_target(require_hazard(model), effects)
    trial, event = with_event_flag(as_trial(data, entry=entry), *flags)
    require_single(trial, "residuals", "interval")
    covariates = tuple(x for x in covariates_of(target, trial) if x not in trial.levels and trial[x].ndim == 1)
    trial = with_outcome(trial, time, event)
    visits = visits_of(trial, visits)
    times = np.append(0, curve_times(last_time(trial), visits if np.ndim(visits) < 2 else None))
    own = hazard_at_risk(target, trial, visits)
    # H never falls, so its value at the earlier of two times is the smaller of its two values.
    expected = np.minimum(evaluate(target, trial, times), own[:, None]).sum(axis=0)
    return Residuals(
        own,
        trial,
        covariates,
        time,
        model.describe(),
        (times, expected),
        isinstance(hazard, Fit) and hazard.is_of(trial),
        visits is not None,
    )
