"""One small call of every compiled feature, for `gpu.py` to run on two devices and compare."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import ode

import jaxppc as ppc

N, TIMES, DAYS = 120, np.array([4.0, 9, 17]), np.array([0.0, 7, 14, 21])
WEIBULL = ppc.Proportional(ppc.Weibull(1.3, 20), {"auc": 0.5})


def trial() -> ppc.Trial:
    generator = np.random.default_rng(0)
    auc, onset, end = generator.uniform(0, 2, N), generator.exponential(15, N), generator.uniform(10, 28, N)
    y = np.where(generator.random((N, len(DAYS))) < 0.1, np.nan, generator.lognormal(size=(N, len(DAYS))))
    columns = {
        "id": np.arange(N),
        "auc": auc,
        "arm": (auc > 1.3) * 1,
        "time": np.minimum(onset, end),
        "event": onset <= end,
    }
    records = {"id": np.arange(N).repeat(2), "time": np.tile([0, 6], N), "level": np.outer(auc, [1, 0.4]).ravel()}
    return ppc.with_history(ppc.as_trial(columns | {"y": y}, visit="day", visits=DAYS), records, "level", extend="last")


def delayed_trial() -> ppc.Trial:
    data = trial()
    return ppc.as_trial(data.with_columns({"entry": data["time"] / 4, "cause": data["event"] * 2}), entry="entry")


def interval_trial() -> ppc.Trial:
    left = np.minimum(trial()["time"] // 7 * 7, 21)
    return ppc.interval_events(
        {"auc": trial()["auc"], "left": left, "right": np.where(left < 21, left + 7, np.inf)}, DAYS[1:]
    )


def patient(weights: Any, key: Any, subject: ppc.Trial) -> dict[str, Any]:
    return {"y": jnp.exp(subject["eta"] + subject["size"] + weights @ subject["day"] / 21)}


HAZARDS = {
    "Weibull": WEIBULL,
    "Gompertz": ppc.Gompertz(-0.05, 0.08),
    "log-logistic": ppc.Accelerated(ppc.LogLogistic(2, 15), {"auc": -0.2}),
    "log-normal": ppc.LogNormal(2.5, 1),
    "generalised gamma": ppc.GeneralizedGamma(2.5, 1, 0.4),
    "piecewise": ppc.PiecewiseConstant([5, 10], [0.1, 0.02, 0.05]),
    "history": ppc.TimeVarying(ppc.Exponential(0.04), {"level": 1.0}, lag=1, link=ppc.Emax(1)),
    "formula": ppc.HazardFunction(lambda p, t, subject: p * jnp.sqrt(t), 0.02),
    "integral": ppc.CumulativeHazard(lambda p, t, subject: p * t**2, 0.003, np.arange(29)),
}
EVENT_SUMMARIES = {
    "km": ppc.by(ppc.KaplanMeier(TIMES), "arm"),
    "counts": ppc.by(ppc.IntervalCounts([0, *TIMES]), "arm"),
    "rates": ppc.HazardRates([0, *TIMES]),
    "median": ppc.EventQuantiles(0.3),
    "at risk": ppc.MeanAtRisk("auc", TIMES),
}
VISIT_SUMMARIES = {
    "quantiles": ppc.by(ppc.Quantiles("y"), "arm"),
    "sd": ppc.SD("y"),
    "change": ppc.Difference(ppc.Mean(ppc.Change("y")), "arm"),
    "rate": ppc.ResponseRate("y", at_least=1),
    "own": lambda trial: jnp.nanmax(trial["y"]),
}


def replicates(*steps: Any, summaries: dict = EVENT_SUMMARIES, data: Callable = trial) -> Callable[[], Any]:
    return lambda: {name: x.mean(axis=0) for name, x in ppc.simulate(ppc.chain(*steps), data(), summaries, 200).items()}


def estimates() -> Any:
    time, event = (jnp.asarray(trial()[name]) for name in ("time", "event"))
    curves = (ppc.kaplan_meier, ppc.reverse_kaplan_meier, ppc.nelson_aalen, ppc.restricted_mean)
    return jax.jit(
        lambda time, event: [*(f(time, event, TIMES) for f in curves), ppc.event_quantiles(time, event, 0.3)]
    )(time, event)


def predictions(hazard: ppc.Hazard) -> Any:
    data = trial()
    effects = {"hazard": ppc.Proportional(hazard, {"eta": 1}), "effects": ppc.RandomEffects({"eta": 0.5})}
    return [
        ppc.risk(data=data, times=TIMES, **effects),
        ppc.hazard_rate(hazard, data, TIMES),
        ppc.expected_counts(hazard, data, [0, *TIMES], "arm"),
        ppc.risk_discrepancy(hazard, data, TIMES, "arm"),
        ppc.observed_over_expected(hazard, data, "arm"),
        ppc.log_likelihood(hazard, data),
    ]


def refitted() -> Any:
    fit = ppc.fit(WEIBULL, trial())
    result = ppc.check_events(fit, trial(), horizons=TIMES, by="arm", replicates=199)
    return (
        fit.to_frame().to_numpy(),
        result["risk"].mean,
        result["risk"].sd,
        ppc.sensitivity(result).derivatives.to_numpy(),
    )


VISITS = (
    ppc.VirtualPopulation({"size": np.linspace(-0.2, 0.2, 9)}),
    ppc.RandomEffects(["eta", "other"], [[0.09, 0.03], [0.03, 0.04]]),
    ppc.Simulator(patient, np.eye(len(DAYS)) / 2 + 0.01),
    ppc.ResidualError("y", proportional=0.1),
    ppc.VisitDropout(lambda p, subject: p * jnp.ones(len(DAYS)), 0.05),
)
UNCERTAIN = ppc.ParameterUncertainty(
    lambda p: ppc.Events(ppc.Exponential(jnp.exp(p[0]))), mean=[-3], covariance=[[0.01]]
)

PURE: dict[str, Callable[[], Any]] = {
    **{f"{name} events": replicates(ppc.Events(x), ppc.ObservedCensoring("arm")) for name, x in HAZARDS.items()},
    "dropout, visits": replicates(ppc.Events(WEIBULL, DAYS[1:]), ppc.Dropout(ppc.Exponential(0.02)), ppc.FollowUp(28)),
    "competing risks, delayed entry": replicates(
        ppc.Events({1: WEIBULL, 2: HAZARDS["Gompertz"]}),
        ppc.ObservedCensoring("arm"),
        summaries={"incidence": ppc.by(ppc.CumulativeIncidence(TIMES), "arm")},
        data=delayed_trial,
    ),
    "weights": replicates(
        ppc.Events(WEIBULL),
        ppc.ObservedCensoring(covariates="auc"),
        summaries={"km": ppc.KaplanMeier(TIMES, ipcw="auc")},
    ),
    "repeated events": replicates(
        ppc.RepeatedEvents(WEIBULL, "gap"),
        ppc.FollowUp(20),
        summaries={"mean": ppc.MeanCumulativeCount(TIMES), "k": ppc.TimeToEvent(TIMES), "shares": ppc.CountShares()},
    ),
    "intervals": replicates(ppc.Events(WEIBULL), summaries={"turnbull": ppc.Turnbull(TIMES)}, data=interval_trial),
    "parameter uncertainty": replicates(UNCERTAIN, ppc.FollowUp(28)),
    "repeated measures": replicates(*VISITS, summaries=VISIT_SUMMARIES),
    "ODE": replicates(ppc.RandomEffects(ode.EFFECTS), ppc.Events(ode.HAZARD), ppc.FollowUp(28)),
    "estimators": estimates,
    "predictions": lambda: jax.jit(predictions)(WEIBULL),
    "gradients": lambda: jax.jit(jax.grad(lambda x: ppc.risk_discrepancy(x, trial(), TIMES).sum()))(HAZARDS["history"]),
    "comparison": lambda: jax.jit(ppc.compare)(jnp.ones(3), jnp.linspace(0, 3, 297).reshape(99, 3)),
}
"""These can be traced as a whole."""

FEATURES = PURE | {"fit, refits, sensitivity": refitted}
