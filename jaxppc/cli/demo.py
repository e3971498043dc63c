"""A simulated exposure-response trial, and a model of it with a known flaw."""

import numpy as np
import pandas as pd

from jaxppc.checks.event_result import EventResult
from jaxppc.checks.events import check_events
from jaxppc.core.strata import ExposureQuantiles
from jaxppc.hazards.covariates import Proportional
from jaxppc.hazards.families import Weibull

SHAPE, TRUE_SCALE, TRUE_SLOPE = 1.4, 60.0, 0.6
MODEL_SCALE, MODEL_SLOPE = 43.0, 0.25
INTRODUCTION = (
    f"The trial is simulated, with a log hazard ratio of {TRUE_SLOPE} per unit of exposure (auc).\n"
    f"The model under check has about the right number of events, but a ratio of only {MODEL_SLOPE}."
)


def simulated_trial() -> pd.DataFrame:
    """600 subjects on placebo or one of three doses, followed for 28 days, with dropout."""
    generator = np.random.default_rng(1)
    dose = np.repeat([0, 50, 100, 200], 150)
    auc = dose / 75 * generator.lognormal(0, 0.3, dose.size)
    event_day = TRUE_SCALE * (generator.exponential(size=dose.size) / np.exp(TRUE_SLOPE * auc)) ** (1 / SHAPE)
    last_day = np.minimum(generator.exponential(90, dose.size), 28)
    return pd.DataFrame({"auc": auc, "days": np.minimum(event_day, last_day), "event": event_day <= last_day})


def check_flawed_model() -> EventResult:
    """Check a model whose exposure effect is too weak."""
    hazard = Proportional(Weibull(SHAPE, MODEL_SCALE), {"auc": MODEL_SLOPE})
    return check_events(hazard, simulated_trial(), time="days", horizons=[7, 14, 28], by=ExposureQuantiles("auc", 3))
