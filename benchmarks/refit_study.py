"""False alarms and power of a check on the data that the model was fitted to, with and without refitting.

The trials are drawn with NumPy, and each gets a Weibull fit. Run `make study`.
"""

import numpy as np
import pandas as pd

import jaxppc as ppc

ARMS = np.repeat([0, 1, 2, 3], 75)
START = ppc.Proportional(ppc.Weibull(1, 20), {"auc": 0.0})
# The event time, from a standard exponential draw and the exposure.
TRUTHS = {
    "Weibull": lambda draw, auc: 28 * (draw / np.exp(0.4 * auc)) ** (1 / 1.3),
    "Log-logistic baseline": lambda draw, auc: 16 * np.expm1(draw / np.exp(0.4 * auc)) ** (1 / 2.2),
    "Saturating exposure effect": lambda draw, auc: 36 * (draw / np.exp(1.2 * auc / (0.3 + auc))) ** (1 / 1.3),
}


def draw_trial(seed: int, truth: str) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    auc = 0.65 * ARMS * generator.lognormal(0, 0.25, ARMS.size)
    onset = TRUTHS[truth](generator.exponential(size=ARMS.size), auc)
    end = np.minimum(generator.exponential(36, ARMS.size), generator.uniform(15, 30, ARMS.size))
    return {"arm": ARMS, "auc": auc, "time": np.minimum(onset, end), "event": onset <= end}


def run_studies(truth: str, studies: int, replicates: int = 499, refits: tuple = (True, False)) -> pd.DataFrame:
    """One row for each study and check."""
    rows = []
    for seed in range(studies):
        trial = draw_trial(seed, truth)
        fit = ppc.fit(START, trial)
        for refit in refits:
            result = ppc.check_events(
                fit, trial, horizons=[5, 10, 20], by="arm", replicates=replicates, key=seed, refit=refit
            )
            alarms = {name: result[name].joint_tail <= 0.05 for name in ("risk", "survival", "counts", "ratio_trend")}
            failed = result.settings.failed_refits / replicates
            rows.append(
                {"truth": truth, "refit": refit, "all summaries": result.joint_tail <= 0.05, **alarms, "failed": failed}
            )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    table = pd.concat(run_studies(truth, 1000 if truth == "Weibull" else 300) for truth in TRUTHS)
    print(table.groupby(["truth", "refit"], sort=False).mean().round(4).to_string())
