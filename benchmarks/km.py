"""Time the KM workload through `ppc.check`, comparison included, beside the same work done in other ways.

Run `make bench`. Every baseline's answers are checked against jaxppc's before its time is shown.
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import km_baselines as baseline
import numpy as np
import pandas as pd

import jaxppc as ppc
from jaxppc.core.threads import available_cores

CASES = {
    "4 x 250": ([250] * 4, 10_000),
    "437, 291, 183, 89": ([437, 291, 183, 89], 10_000),
    "40 x 25": ([25] * 40, 10_000),
    "4 x 25": ([25] * 4, 10_000),
    "4 x 5,000": ([5_000] * 4, 1_999),
    "4 x 25,000": ([25_000] * 4, 499),
}
LIFELINES_REPLICATES = 50


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_case(sizes: list[int], replicates: int, rounds: int) -> dict[str, str]:
    design = baseline.make_design(sizes)
    (times,), (events,) = baseline.draw(np.random.default_rng(4), design.exposure, 1)
    data = pd.DataFrame({"auc": design.exposure, "stratum": design.stratum, "time": times, "event": events})

    def observed() -> np.ndarray:
        return np.concatenate([baseline.plain_curves(times[None, rows], events[None, rows]) for rows in design.members])

    def ours() -> ppc.Comparison:
        hazard = ppc.Proportional(ppc.Weibull(baseline.SHAPE, baseline.SCALE), {"auc": baseline.SLOPE})
        model = ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(baseline.DROPOUT_RATE)))
        return ppc.check(model, data, {"km": ppc.by(ppc.KaplanMeier(baseline.TIMES), "stratum")}, replicates)["km"]

    cold, result = timed(ours)
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", "simulate", "compare", "expert")}
    for _ in range(rounds):  # Taking turns spreads any drift in the machine's speed over all of them.
        seconds["ours"].append(timed(ours)[0])
        elapsed, plain = timed(lambda: baseline.plain_numpy(design, replicates))
        seconds["simulate"].append(elapsed)
        elapsed, plain_result = timed(lambda plain=plain: baseline.plain_compare(observed(), plain))
        seconds["compare"].append(elapsed)
        # jaxppc compares in NumPy, and no faster NumPy comparison is known, so the expert gets to use it.
        elapsed, expert = timed(lambda: ppc.compare(observed(), baseline.expert_numpy(design, replicates)))
        seconds["expert"].append(elapsed)
    loop, looped = timed(lambda: baseline.lifelines_loop(design, LIFELINES_REPLICATES))

    same_replicates = ppc.compare(observed(), plain)
    for name, values in plain_result.items():
        if "tail" not in name:  # SciPy ranks values that differ by rounding apart; jaxppc ties them.
            np.testing.assert_allclose(np.ravel(getattr(same_replicates, name)), values, atol=0.01, err_msg=name)
    np.testing.assert_allclose(result.observed, observed(), atol=1e-10)
    for other in (same_replicates, expert, ppc.compare(observed(), looped)):
        require_same_mean(result, other)

    warm, simulate, compare, expert_time = map(statistics.median, seconds.values())
    return {
        "Replicates": f"{replicates:,}",
        "jaxppc cold": f"{cold:.1f} s",
        "jaxppc warm": f"{1e3 * warm:.0f} ms",
        "Plain NumPy": f"{(simulate + compare) / warm:.1f}x",
        "Its simulation alone": f"{simulate / warm:.1f}x",
        "Expert NumPy": f"{expert_time / warm:.2f}x",
        "lifelines loop": f"{(loop * replicates / LIFELINES_REPLICATES + compare) / warm:,.0f}x",
    }


def require_same_mean(ours: ppc.Comparison, other: ppc.Comparison) -> None:
    """The mean curves agree within Monte Carlo error, wherever nearly every replicate defines them."""
    usable = ours.defined > 0.99 * ours.replicates
    error = ours.sd * np.sqrt(1 / ours.replicates + 1 / other.replicates)
    assert usable.any()
    assert np.all((np.abs(ours.mean - other.mean) <= 7 * error)[usable]), "a baseline simulates something else"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timings of each implementation; the median is shown")
    parser.add_argument("--cases", type=int, default=len(CASES), help="run only the first few cases")
    arguments = parser.parse_args()
    print(
        f"JAX {jax.__version__} on {jax.default_backend()}, NumPy {np.__version__}, "
        f"Python {platform.python_version()}, {available_cores()} cores. Ratios are their time over jaxppc's, warm.\n"
    )
    for position, (name, (sizes, replicates)) in enumerate(list(CASES.items())[: arguments.cases]):
        row = {"Strata": name} | run_case(sizes, replicates, arguments.rounds)
        if position == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
