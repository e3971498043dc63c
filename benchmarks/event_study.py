"""How often `check_events` raises an alarm, in simulated studies whose truth is known.

The trials are drawn with NumPy, apart from jaxppc's own simulation. Run `make study`.
"""

import numpy as np
import pandas as pd

import jaxppc as ppc

SHAPE, SCALE, SLOPE = 1.3, 28.0, 0.4
ARMS = np.repeat([0, 1, 2, 3], 75)
MODEL = ppc.Proportional(ppc.Weibull(SHAPE, SCALE), {"auc": SLOPE})
# The true shape, scale and slope. Both errors keep about the model's total number of events.
TRUTHS = {
    "The model": (SHAPE, SCALE, SLOPE),
    "Events later": (1.9, 26.0, SLOPE),
    "Steeper exposure effect": (SHAPE, 42.0, 0.9),
    "Every hazard doubled": (SHAPE, SCALE / 2 ** (1 / SHAPE), SLOPE),
}


def draw_trial(seed: int, shape: float, scale: float, slope: float) -> dict[str, np.ndarray]:
    """300 subjects in four arms, with dropout and staggered entry. Under the model, half are censored."""
    generator = np.random.default_rng(seed)
    auc = 0.65 * ARMS * generator.lognormal(0, 0.25, ARMS.size)
    onset = scale * (generator.exponential(size=ARMS.size) / np.exp(slope * auc)) ** (1 / shape)
    end = np.minimum(generator.exponential(36, ARMS.size), generator.uniform(15, 30, ARMS.size))
    return {"arm": ARMS, "auc": auc, "time": np.minimum(onset, end), "event": onset <= end}


def run_studies(truth: str, studies: int, joint: str = "rank") -> pd.DataFrame:
    """One row for each study."""
    rows = []
    for seed in range(studies):
        trial = draw_trial(seed, *TRUTHS[truth])
        result = ppc.check_events(MODEL, trial, horizons=[5, 10, 20], edges=[0, 5, 10, 20, np.inf], by="arm",
                                  replicates=499, key=seed, joint=joint)  # fmt: skip
        total = result["cumulative_counts"]
        rows.append(
            {
                "censored": 1 - trial["event"].mean(),
                "excess events per 100": 100 * (total.mean[0, -1] - total.observed[0, -1]) / ARMS.size,
                "all summaries": result.joint_tail <= 0.05,
                **{name: result[name].joint_tail <= 0.05 for name in ("survival", "counts", "trend", "ratio_trend")},
                "any pointwise": result["survival"].outside.any(),
            }
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    table = {truth: run_studies(truth, 2000 if truth == "The model" else 500).mean() for truth in TRUTHS}
    table["The model, max_z"] = run_studies("The model", 2000, "max_z").mean()
    print(pd.DataFrame(table).T.round(3).to_string())
