"""The cost of the loss's gradient, and of refitting in every replicate."""

import statistics
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import print_table, timed
from lifelines import WeibullAFTFitter
from lifelines.datasets import load_gbsg2

import jaxppc as ppc

HORIZONS = np.array([4.0, 8, 12, 16, 20])
LIFELINES_FITS = 20


class Regression(ppc.Hazard):
    """A Weibull hazard with a vector of coefficients."""

    baseline: ppc.Weibull
    coef: jax.Array

    def cumulative(self, times: jax.Array, subject: Any) -> jax.Array:
        return self.baseline.cumulative(times, subject) * jnp.exp(self.coef @ subject["x"])


def median_seconds(functions: list[Callable[[], Any]], rounds: int, calls: int = 20) -> list[float]:
    seconds = [
        [timed(lambda f=f: [jax.block_until_ready(f()) for _ in range(calls)])[0] for f in functions]
        for _ in range(rounds)
    ]
    return [statistics.median(column) / calls for column in zip(*seconds, strict=True)]


def gradient_case(parameters: int, subjects: int, as_vector: bool, rounds: int) -> dict[str, str]:
    generator = np.random.default_rng(0)
    x, coef = (
        generator.normal(size=(subjects, parameters - 2)),
        generator.normal(0, 0.5 / parameters**0.5, parameters - 2),
    )
    onset, arm = (
        25 * (generator.exponential(size=subjects) / np.exp(x @ coef)) ** (1 / 1.3),
        np.arange(subjects) * 4 // subjects,
    )
    columns = {"x": x} if as_vector else {f"x{k:03}": column for k, column in enumerate(x.T)}
    baseline = ppc.Weibull(1.1, 22)
    hazard = (
        Regression(baseline, coef) if as_vector else ppc.Proportional(baseline, dict(zip(columns, coef, strict=True)))
    )
    trial = columns | {"arm": arm, "time": np.minimum(onset, 28), "event": onset <= 28}
    misfit = ppc.misfit(ppc.check_events(hazard, trial, horizons=HORIZONS, by="arm", replicates=499))
    precision, hazard = np.linalg.inv(misfit.covariance), jax.device_put(hazard)

    def numpy_loss(values: np.ndarray) -> float:
        risk = -np.expm1(-np.outer(np.exp(x @ values[2:]), (HORIZONS / values[1]) ** values[0]))
        discrepancy = misfit.observed - risk.reshape(4, -1, len(HORIZONS)).mean(axis=1).ravel()
        return discrepancy @ precision @ discrepancy

    def differences() -> np.ndarray:
        values = np.array([1.1, 22, *coef])
        return (
            np.array([numpy_loss(values + step) - numpy_loss(values - step) for step in 1e-5 * np.eye(parameters)])
            / 2e-5
        )

    value, gradient = jax.jit(misfit), jax.jit(jax.grad(misfit))
    cold, ours = timed(lambda: np.hstack(jax.tree.leaves(gradient(hazard))))
    np.testing.assert_allclose(ours, differences(), atol=1e-3 * np.abs(ours).max())
    np.testing.assert_allclose(value(hazard), numpy_loss(np.array([1.1, 22, *coef])), rtol=1e-3)
    value_time, gradient_time = median_seconds([lambda: value(hazard), lambda: gradient(hazard)], rounds, 200)
    return {
        "Cold": f"{cold:.1f} s",
        "Value": f"{1e6 * value_time:.0f} µs",
        "Gradient": f"{1e6 * gradient_time:.0f} µs",
        "Gradient over value": f"{gradient_time / value_time:.1f}",
        "NumPy central differences": f"{median_seconds([differences], rounds, 2)[0] / gradient_time:.0f}x",
    }


def refit_case(rounds: int) -> dict[str, str]:
    data = load_gbsg2()
    trial = data.assign(hormonal=1.0 * (data["horTh"] == "yes"), log_nodes=np.log(data["pnodes"]), event=data["cens"])
    trial = trial[["hormonal", "log_nodes", "event"]].assign(time=data["time"] / 365.25)
    fit = ppc.fit(ppc.Accelerated(ppc.Weibull(1, 1), {"hormonal": 0, "log_nodes": 0}), trial)
    model = ppc.chain(ppc.Events(fit.hazard), ppc.ObservedCensoring("hormonal"))
    drawn = ppc.simulate(
        model, trial, {name: lambda x, name=name: x[name] for name in ("time", "event")}, LIFELINES_FITS
    )
    replicates = [
        trial.assign(time=time, event=event)
        for time, event in zip(*(np.asarray(x, float) for x in drawn.values()), strict=True)
    ]

    def ours() -> ppc.EventResult:
        return ppc.check_events(fit, trial, horizons=[1, 3, 5], by="hormonal")

    def lifelines() -> list[float]:
        return [WeibullAFTFitter().fit(replicate, "time", "event").log_likelihood_ for replicate in replicates]

    cold, result = timed(ours)
    assert result.settings.failed_refits == 0
    np.testing.assert_allclose([ppc.fit(fit.hazard, x).log_likelihood for x in replicates], lifelines(), atol=1e-3)
    warm, loop = median_seconds([ours, lifelines], rounds, 1)
    loop *= 1999 / LIFELINES_FITS
    return {
        "Cold": f"{cold:.1f} s",
        "Warm": f"{1e3 * warm:.0f} ms",
        "lifelines loop": f"{loop:.0f} s",
        "Ratio": f"{loop / warm:.0f}x",
    }


CASES = {
    f"{parameters}, {'one array' if as_vector else 'named'}; {subjects:,}": (parameters, subjects, as_vector)
    for subjects, as_vector in ((1000, False), (1000, True), (20000, True))
    for parameters in (5, 50, 500)
}

if __name__ == "__main__":
    print_table("Parameters; subjects", CASES, gradient_case)
    print()
    print_table("Refits", {"1,999 of GBSG2": ()}, refit_case)
