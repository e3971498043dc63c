"""Time a check of a hazard driven by fixed exposure histories, beside a Weibull model and dense grids in NumPy.

Each subject has a new exposure every day for 28 days. The summary is that of the KM workload.
"""

import statistics

import km_baselines as baseline
import numpy as np
import pandas as pd
from harness import plain_compare, print_table, require_same_mean, timed

import jaxppc as ppc

DAYS, STEPS_PER_DAY = 28, 24
CASES = {"1,000": (1_000, 10_000), "200": (200, 10_000), "10,000": (10_000, 1_999)}
GRID_REPLICATES = 200


def step_by_step(generator: np.random.Generator, increments: np.ndarray, replicates: int) -> np.ndarray:
    """The usual dense-grid simulation: one draw for each subject and hour."""
    happens = generator.random((replicates, *increments.shape)) < -np.expm1(-increments)
    return np.where(happens.any(axis=2), happens.argmax(axis=2), np.inf)


def by_inversion(generator: np.random.Generator, increments: np.ndarray, replicates: int) -> np.ndarray:
    """A better one: one draw for each subject, looked up in their cumulative hazard on the grid."""
    cumulative, targets = increments.cumsum(axis=1), generator.standard_exponential((len(increments), replicates))
    steps = np.array([row.searchsorted(own) for row, own in zip(cumulative, targets, strict=True)]).T
    return np.where(steps < increments.shape[1], steps, np.inf)


def run_case(subjects: int, replicates: int, rounds: int) -> dict[str, str]:
    generator, design = np.random.default_rng(0), baseline.make_design([subjects // 4] * 4)
    daily = design.exposure[:, None] * generator.lognormal(0, 0.3, (subjects, DAYS))
    grid = np.linspace(0, DAYS, DAYS * STEPS_PER_DAY + 1)
    increments = np.diff((grid / baseline.SCALE) ** baseline.SHAPE) * np.exp(
        baseline.SLOPE * daily.repeat(STEPS_PER_DAY, 1)
    )

    def outcomes(method, count: int) -> tuple[np.ndarray, np.ndarray]:
        onset = (method(generator, increments, count) + generator.random((count, subjects))) / STEPS_PER_DAY
        end = np.minimum(generator.exponential(1 / baseline.DROPOUT_RATE, onset.shape), DAYS)
        return np.minimum(onset, end), onset <= end

    def curves(time: np.ndarray, event: np.ndarray) -> np.ndarray:
        return np.stack([baseline.plain_curves(time[:, rows], event[:, rows]) for rows in design.members], axis=1)

    time, event = outcomes(by_inversion, 1)
    data = {
        "id": range(subjects),
        "auc": design.exposure,
        "stratum": design.stratum,
        "time": time[0],
        "event": event[0],
    }
    records = pd.DataFrame(
        {"id": np.arange(subjects).repeat(DAYS), "day": np.tile(range(DAYS), subjects), "conc": daily.ravel()}
    )
    weibull = ppc.Weibull(baseline.SHAPE, baseline.SCALE)

    def check(has_history: bool, count: int = replicates) -> ppc.Comparison:
        trial = ppc.with_history(data, records, "conc", time="day", extend="last") if has_history else data
        hazard = (
            ppc.TimeVarying(weibull, {"conc": baseline.SLOPE})
            if has_history
            else ppc.Proportional(weibull, {"auc": baseline.SLOPE})
        )
        model = ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(baseline.DROPOUT_RATE)), ppc.FollowUp(DAYS))
        return ppc.check(model, trial, {"km": ppc.by(ppc.KaplanMeier(baseline.TIMES), "stratum")}, count)["km"]

    def on_grid(method, count: int, chunk: int) -> np.ndarray:
        return np.concatenate([curves(*outcomes(method, chunk)) for _ in range(count // chunk)])

    cold, result = timed(lambda: check(True))
    check(False)
    calls = [lambda: check(True), lambda: check(True, 39), lambda: check(False), lambda: check(False, 39)]
    warm, setup, plain, plain_setup = map(
        statistics.median, zip(*([timed(call)[0] for call in calls] for _ in range(rounds)), strict=True)
    )
    inversion, inverted = timed(lambda: on_grid(by_inversion, replicates, 500))
    comparison, _ = timed(lambda: plain_compare(result.observed, inverted))
    stepping, stepped = timed(lambda: on_grid(step_by_step, GRID_REPLICATES, max(2000 // subjects, 1)))
    for other in (inverted, stepped):
        require_same_mean(result, ppc.compare(result.observed, other))
    return {
        "Replicates": f"{replicates:,}",
        "Cold": f"{cold:.1f} s",
        "Warm": f"{1e3 * warm:.0f} ms",
        "Of which fixed": f"{1e3 * setup:.0f} ms",
        "A replicate over a Weibull one": f"{(warm - setup) / (plain - plain_setup):.2f}",
        "Hourly draws": f"{(stepping * replicates / len(stepped) + comparison) / warm:.0f}x",
        "Hourly inversion": f"{(inversion * replicates / len(inverted) + comparison) / warm:.1f}x",
    }


if __name__ == "__main__":
    print_table("Subjects", CASES, run_case)
