"""Estimators, predictions and fitting, called as users call them: with NumPy data, and outside `jit`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import plain
from harness import plain_compare
from plain import EDGES, HORIZONS, SCALE, SHAPE, SLOPE, TIMES, Case, Subjects, close

import jaxppc as ppc

FOLLOWS_PRECISION = True
HAZARD = ppc.Proportional(ppc.Weibull(SHAPE, SCALE), {"auc": SLOPE})
CASES: dict[str, Callable[[int], Case]] = {}


def case(name: str) -> Callable:
    """Register a function of the subjects and their trial."""

    def register(build: Callable[[Subjects, dict], Case]) -> None:
        CASES[name] = lambda n: build(subjects := Subjects(n), subjects.trial())

    return register


def each_close(ours: list, theirs: list, tolerance: float = 2e-4) -> None:
    for pair in zip(ours, theirs, strict=True):
        close(*pair, tolerance)


@case("`kaplan_meier`, `reverse_kaplan_meier`, `nelson_aalen`, `event_quantiles`, `restricted_mean`")
def _(s: Subjects, data: dict) -> Case:
    outcome = data["time"], data["event"]

    def ours() -> list:
        curves = [f(*outcome, TIMES) for f in (ppc.kaplan_meier, ppc.reverse_kaplan_meier, ppc.nelson_aalen)]
        typical = ppc.event_quantiles(*outcome).time, ppc.restricted_mean(*outcome, 20).mean
        return [
            np.asarray(x)
            for x in (curves[0].survival, curves[0].se, curves[1].survival, curves[2].cumulative_hazard, *typical)
        ]

    def estimate(reverse: bool = False) -> tuple:
        time, event = plain.in_order(*(x[None] for x in outcome))
        event, at_risk = event ^ reverse, np.arange(s.n, 0, -1)
        variance = np.cumsum(event / at_risk / np.maximum(at_risk - 1, 1), axis=1)
        return time, np.cumprod(1 - event / at_risk, axis=1), variance, event / at_risk

    def baseline() -> list:
        time, survival, variance, _ = estimate()
        curve, variance = plain.read_off(time, survival, 1)[0], plain.read_off(time, variance, 0)[0]
        reverse, (time, *_, steps) = plain.read_off(*estimate(True)[:2], 1)[0], estimate()
        hazard, (time, survival, *_) = plain.read_off(time, steps.cumsum(axis=1), 0)[0], estimate()
        median, (time, survival, *_) = time[survival <= 0.5][:1], estimate()
        area = np.append(1, survival) @ np.diff(np.minimum(time[0], 20), prepend=0, append=20)
        return [curve, curve * np.sqrt(variance), reverse, hazard, median, [area]]

    return Case(ours, baseline, each_close)


@case("`cumulative_incidence`")
def _(s: Subjects, data: dict) -> Case:
    cause = data["event"] * s.rng.integers(1, 3, s.n)
    return Case(
        lambda: np.asarray(ppc.cumulative_incidence(data["time"], cause, TIMES).incidence),
        lambda: plain.incidence(data["time"][None], cause[None])[0],
    )


@case("`mean_cumulative_count`")
def _(s: Subjects, data: dict) -> Case:
    onsets, end = s.onsets(6).cumsum(axis=0).T / 2, np.minimum(s.dropouts(1)[0], 28)
    onsets = np.where(onsets <= end[:, None], onsets, np.inf)

    def baseline() -> list:
        subject, times = np.nonzero(onsets < np.inf)[0], onsets[onsets < np.inf]
        order = np.argsort(times)
        subject, times = subject[order], times[order]
        shares = 1 / (s.n - np.sort(end).searchsorted(times))
        squares, by_end = np.append(0, np.cumsum(shares**2)), times.searchsorted(end, "right")
        stops = times.searchsorted(HORIZONS, "right")
        own = [np.bincount(subject[:k], shares[:k], s.n) - squares[np.minimum(by_end, k)] for k in stops]
        return [shares.cumsum()[stops - 1], np.linalg.norm(own, axis=1)]

    return Case(
        lambda: list(map(np.asarray, vars(ppc.mean_cumulative_count(onsets, end, HORIZONS)).values()))[:2],
        baseline,
        each_close,
    )


@case("`turnbull`")
def _(s: Subjects, data: dict) -> Case:
    visits, onset = np.arange(4.0, 29, 4) + s.rng.integers(-1, 2, (s.n, 7)), s.onsets(1).T
    left, right = np.where(visits < onset, visits, 0).max(axis=1), np.where(visits >= onset, visits, np.inf).min(axis=1)

    def baseline() -> np.ndarray:
        grid = np.unique(np.append(0, visits))
        survival = plain.turnbull(grid.searchsorted(left)[None], grid.searchsorted(right)[None], len(grid) - 1, 1e-10)
        return survival[0, grid.searchsorted([9, 17]) - 1]

    return Case(
        lambda: np.asarray(ppc.turnbull(left, right, [9, 17]).most),
        baseline,
        lambda x, y: close(x, y, 0.05 if s.n < 1000 else 1e-4),
    )


@case("`risk`, `survival`, `cumulative_hazard`, `hazard_rate`, `interval_probabilities`, `expected_events`")
def _(s: Subjects, data: dict) -> Case:
    functions = (
        ppc.risk,
        ppc.survival,
        ppc.cumulative_hazard,
        ppc.hazard_rate,
        ppc.interval_probabilities,
        ppc.expected_events,
    )
    formulas = [lambda H: -np.expm1(-H), lambda H: np.exp(-H), np.asarray, lambda H: H * SHAPE / TIMES]
    formulas += [lambda H: -np.diff(np.exp(-H)), np.asarray]
    return Case(
        lambda: [np.asarray(f(HAZARD, data, TIMES)) for f in functions],
        lambda: [f(s.cumulative(TIMES)) for f in formulas],
        each_close,
    )


@case("`risk` with a frailty")
def _(s: Subjects, data: dict) -> Case:
    frail, effects = ppc.Proportional(HAZARD, {"eta": 1}), ppc.RandomEffects({"eta": 1.0})

    def baseline() -> np.ndarray:
        nodes, H = np.linspace(-6.5, 6.5, 49), s.cumulative(EDGES[1:])
        weights = np.exp(-(nodes**2) / 2)
        return (
            1
            - sum(weight * np.exp(-H * np.exp(node)) for node, weight in zip(nodes, weights, strict=True))
            / weights.sum()
        )

    return Case(lambda: np.asarray(ppc.risk(frail, data, EDGES[1:], effects=effects)), baseline)


@case("`risk_discrepancy`, `contrast`, `trend`, `observed_over_expected`, `log_likelihood`")
def _(s: Subjects, data: dict) -> Case:
    sizes = np.bincount(s.stratum)

    def ours() -> list:
        D, ratio = (
            ppc.risk_discrepancy(HAZARD, data, HORIZONS[:1], "stratum"),
            ppc.observed_over_expected(HAZARD, data, "stratum"),
        )
        return [
            np.asarray(x) for x in (ppc.contrast(D), ppc.trend(D, sizes), ratio.ratio, ppc.log_likelihood(HAZARD, data))
        ]

    def baseline() -> list:
        time, event = data["time"], data["event"]
        curves = s.by_stratum(lambda *x: plain.kaplan_meier(*x, times=HORIZONS[:1]), time[None], event[None])[0]
        D = np.array([np.exp(-s.cumulative(HORIZONS[:1])[rows]).mean(axis=0) for rows in s.members]) - curves
        H = (time / s.scale) ** SHAPE
        slope = np.polyfit(range(len(D)), D, 1, w=np.sqrt(sizes))[0]
        return [
            D[1:] - D[0],
            slope,
            np.bincount(s.stratum, event) / np.bincount(s.stratum, H),
            event * np.log(H * SHAPE / time) - H,
        ]

    return Case(ours, baseline, each_close)


@case("`expected_counts`")
def _(s: Subjects, data: dict) -> Case:
    censoring = ppc.chain(ppc.Dropout(ppc.Exponential(plain.DROPOUT)), ppc.FollowUp(28))

    def baseline() -> np.ndarray:
        nodes = np.linspace(0, 25, 101)
        seen = -np.diff(np.exp(-s.cumulative(nodes))) * np.exp(-plain.DROPOUT * (nodes[1:] + nodes[:-1]) / 2)
        return np.array([seen[rows].sum(axis=0).reshape(5, -1).sum(axis=1) for rows in s.members])

    return Case(lambda: np.asarray(ppc.expected_counts(HAZARD, data, EDGES, "stratum", censoring=censoring)), baseline)


@case("`compare`, of as many replicates")
def _(s: Subjects, data: dict) -> Case:
    observed, replicates = s.rng.normal(size=50), s.rng.normal(size=(s.n, 50))
    return Case(
        lambda: ppc.compare(observed, replicates).joint_upper,
        lambda: plain_compare(observed, replicates)["joint_upper"],
    )


@case("`fit`, `residuals`")
def _(s: Subjects, data: dict) -> Case:
    start = ppc.Proportional(ppc.Weibull(1, 10), {"auc": 0})

    def baseline() -> np.ndarray:
        from scipy.optimize import minimize

        log_time, event = np.log(data["time"]), data["event"]

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            z = np.exp(x[0]) * (log_time - x[1])
            H = np.exp(z + x[2] * s.auc)
            rest = H - event
            gradient = rest @ z - event.sum(), -np.exp(x[0]) * rest.sum(), rest @ s.auc
            return (H.sum() - event @ (x[0] + z + x[2] * s.auc)) / s.n, np.array(gradient) / s.n

        x = minimize(loss, [0, np.log(10), 0], jac=True, options={"gtol": 1e-7}).x
        np.linalg.inv([loss(x + step)[1] - loss(x - step)[1] for step in 1e-5 * np.eye(3)])  # The covariance.
        return np.exp(np.exp(x[0]) * (log_time - x[1]) + x[2] * s.auc)

    return Case(lambda: ppc.residuals(ppc.fit(start, data), data).cox_snell, baseline)


def checked(s: Subjects, data: dict) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """A result, and its whitened discrepancies in NumPy, as a function of log shape, log scale and slope."""
    result = ppc.check_events(HAZARD, data, horizons=[4, 8, 12], by="stratum", replicates=99)
    loss = ppc.misfit(result)

    def residuals(x: np.ndarray) -> np.ndarray:
        risks = -np.expm1(-np.outer(np.exp(x[2] * s.auc), (result.horizons / np.exp(x[1])) ** np.exp(x[0])))
        return loss.whitening @ (loss.observed - np.ravel([risks[rows].mean(axis=0) for rows in s.members]))

    return result, residuals


START = np.array([np.log(SHAPE), np.log(SCALE), SLOPE])


@case("`sensitivity`")
def _(s: Subjects, data: dict) -> Case:
    result, residuals = checked(s, data)

    def baseline() -> list[float]:
        from scipy.optimize import least_squares

        least = [
            2 * least_squares(lambda move, way=way: residuals(START + move * way), [0.0]).cost for way in np.eye(3)
        ]
        return sorted(1 - np.array(least) / np.sum(residuals(START) ** 2))

    return Case(
        lambda: sorted(ppc.sensitivity(result).parameters["explained"]),
        baseline,
        lambda x, y: np.testing.assert_allclose(x, y, atol=0.01),
    )


@case("`recalibrate`")
def _(s: Subjects, data: dict) -> Case:
    result, residuals = checked(s, data)

    def baseline() -> float:
        from scipy.optimize import least_squares

        return 2 * least_squares(residuals, START).cost

    return Case(lambda: ppc.recalibrate(result).loss, baseline, lambda x, y: close(x, y, 1e-3))


@case("`sweep`, of 100 points")
def _(s: Subjects, data: dict) -> Case:
    (result, residuals), slopes = checked(s, data), np.linspace(0, 1, 100)
    return Case(
        lambda: ppc.sweep(result, {"auc": slopes})["loss"],
        lambda: [np.sum(residuals([*START[:2], slope]) ** 2) for slope in slopes],
    )


@case("`gradient`, of a simulated mean")
def _(s: Subjects, data: dict) -> Case:
    model = ppc.chain(ppc.RandomEffects({"eta": 0.3}), ppc.Simulator(patient, {"slope": 0.5}))

    def baseline() -> float:
        def summarise(count: int) -> np.ndarray:
            effects = 0.3 * s.rng.standard_normal((count, s.n))
            high, low = (np.exp(effects + slope * s.auc).mean(axis=1) for slope in (0.501, 0.499))
            return (high - low) / 0.002

        return s.replicated(summarise).mean()

    return Case(
        lambda: ppc.gradient(model, s.columns, {"y": ppc.Mean("y")}, s.replicates, free=["slope"])["derivative"].iloc[
            0
        ],
        baseline,
        lambda x, y: close(x, y, 0.01),
    )


def patient(params: dict, key: Any, subject: Any) -> dict:
    import jax.numpy as jnp

    return {"y": jnp.exp(subject["eta"] + params["slope"] * subject["auc"])}
