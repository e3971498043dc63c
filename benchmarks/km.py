"""Time the KM workload through `ppc.check`, comparison included, beside the same work done in other ways.

Run `make bench`. Every baseline's answers are checked against jaxppc's before its time is shown.
"""

import km_baselines as baseline
import numpy as np
import pandas as pd
from harness import print_table, race, require_same_mean, timed

import jaxppc as ppc

CASES = {
    "4 x 250": ([250] * 4, 10_000),
    "437, 291, 183, 89": ([437, 291, 183, 89], 10_000),
    "40 x 25": ([25] * 40, 10_000),
    "4 x 25": ([25] * 4, 10_000),
    "4 x 5,000": ([5_000] * 4, 1_999),
    "4 x 25,000": ([25_000] * 4, 499),
}
LIFELINES_REPLICATES = 50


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

    plain, expert = (lambda run=run: run(design, replicates) for run in (baseline.plain_numpy, baseline.expert_numpy))
    outcome = race(ours, observed, plain, expert, rounds)
    loop, looped = timed(lambda: baseline.lifelines_loop(design, LIFELINES_REPLICATES))
    require_same_mean(outcome.result, ppc.compare(observed(), looped))
    ratio = (loop * replicates / LIFELINES_REPLICATES + outcome.plain_comparison) / outcome.warm
    return outcome.columns | {"lifelines loop": f"{ratio:,.0f}x"}


if __name__ == "__main__":
    print_table("Strata x subjects", CASES, run_case)
