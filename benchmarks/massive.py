"""Memory against replicates, and time against subjects. Each case runs in a process of its own."""

import json
import sys

import jax
import numpy as np
from harness import print_table, process, timed
from scipy import stats

import jaxppc as ppc

TAIL = stats.binom.cdf(24, 100, -np.expm1(-0.4))
TIMES = np.array([2.0, 5, 10, 20])


def many_replicates(replicates: int) -> dict[str, str]:
    """24 of 100 subjects have the event by time 2, under a hazard of 0.2."""
    trial = {"time": np.repeat([1.0, 3, 9], [24, 39, 37]), "event": np.ones(100)}
    summaries = {"counts": ppc.IntervalCounts([0, 2, 5, np.inf])}
    seconds, result = timed(lambda: ppc.check(ppc.Events(ppc.Exponential(0.2)), trial, summaries, replicates)["counts"])
    tail, se = result.lower_tail[0], result.lower_tail_se[0]
    assert abs(tail - TAIL) < 4 * se
    return {"Time": f"{seconds:.1f} s", f"Tail (exactly {TAIL:.7f})": f"{tail:.7f} ± {se:.7f}"}


def many_subjects(subjects: int) -> dict[str, str]:
    generator = np.random.default_rng(0)
    auc = generator.uniform(0, 2, subjects)
    onset, end = (
        25 * (generator.exponential(size=subjects) / np.exp(0.4 * auc)) ** (1 / 1.3),
        generator.exponential(60, subjects),
    )
    trial = {"auc": auc, "arm": (2 * auc).astype(int), "time": np.minimum(onset, end), "event": onset <= end}
    hazard = ppc.Proportional(ppc.Weibull(1.3, 25), {"auc": 0.4})
    model, curve = ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(1 / 60))), ppc.KaplanMeier(TIMES)
    slope = jax.jit(jax.grad(lambda hazard, auc: ppc.risk(hazard, {"auc": auc}, TIMES).mean()))
    jobs = {
        "Kaplan-Meier": lambda: ppc.kaplan_meier(trial["time"], trial["event"], TIMES).survival,
        "Gradient of risk": lambda: slope(hazard, auc).coef["auc"],
        "A replicate by stratum": lambda: ppc.simulate(model, trial, {"km": ppc.by(curve, "arm")}, 40)["km"],
    }
    results = {name: np.asarray(job()) for name, job in jobs.items()}
    seconds = {name: timed(lambda job=job: jax.block_until_ready(job()))[0] for name, job in jobs.items()}
    seconds["A replicate by stratum"] /= 40

    cumulative = np.outer(np.exp(0.4 * auc), (TIMES / 25) ** 1.3)
    np.testing.assert_allclose(
        results["Gradient of risk"], np.mean(auc[:, None] * cumulative * np.exp(-cumulative)), rtol=1e-4
    )
    order = np.argsort(trial["time"])
    exact = np.cumprod(1 - trial["event"][order] / np.arange(subjects, 0, -1))[
        trial["time"][order].searchsorted(TIMES) - 1
    ]
    compiled = jax.jit(lambda time, event: ppc.kaplan_meier(time, event, TIMES).survival)(trial["time"], trial["event"])
    error = np.abs(np.array([results["Kaplan-Meier"], compiled]) - exact).max()
    return {name: f"{1e9 * x / subjects:.0f} ns" for name, x in seconds.items()} | {
        "Error of the curve": f"{error:.0e}"
    }


def run_case(function: str, size: int, rounds: int) -> dict[str, str]:
    _, peak, output = process(sys.executable, __file__, "--one", function, size)
    return json.loads(output) | {"Peak": f"{peak:,.0f} MB"}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(globals()[sys.argv[2]](int(sys.argv[3]))))
    else:
        print_table("Replicates", {f"{10**k:,}": ("many_replicates", 10**k) for k in (6, 7, 8)}, run_case)
        print()
        print_table("Subjects", {f"{10**k:,}": ("many_subjects", 10**k) for k in (4, 5, 6, 7)}, run_case)
