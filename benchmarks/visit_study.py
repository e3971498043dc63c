"""How often `check` covers the truth, in simulated studies with missing visits.

The trials are drawn with NumPy, apart from jaxppc's own simulation. Run `make study`.
"""

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxppc as ppc

WEEKS, ARM = np.array([0, 2, 4, 8, 12]), np.repeat([0, 1], 60)
COVARIANCE, RESIDUAL, EFFECT = np.array([[1.0, 0.03], [0.03, 0.01]]), 0.7, 0.15
SUMMARIES = {
    "mean": ppc.by(ppc.Mean("y"), "arm"),
    "quantiles": ppc.Quantiles("y", [0.1, 0.5, 0.9]),
    "sd": ppc.SD("y"),
    "response": ppc.Difference(ppc.ResponseRate(ppc.Change("y"), at_most=-1, visit=12), "arm"),
}
# Whether real dropout depends on the outcome, whether the model simulates it, the analysis rule, and the true effect.
SCENARIOS = {
    "Missing at random": (False, False, "observed", EFFECT),
    "The same, non-responder imputation": (False, False, "non-responder", EFFECT),
    "The same, carried forward": (False, False, "locf", EFFECT),
    "High values drop out; simulated": (True, True, "observed", EFFECT),
    "High values drop out; pattern copied": (True, False, "observed", EFFECT),
    "Missing at random; true effect halved": (False, False, "observed", EFFECT / 2),
}


def patient(effect, key, subject):
    return {"y": 10 + subject["level"] + (subject["slope"] - effect * subject["arm"]) * subject["week"]}


def leaves_if_high(params, subject):
    return jax.nn.sigmoid(subject["y"] - 13)


def draw_trial(seed: int, is_informative: bool, effect: float) -> ppc.Trial:
    """Two arms of 60, with dropout, who also skip a tenth of their visits."""
    generator = np.random.default_rng(seed)
    level, slope = generator.multivariate_normal([0, 0], COVARIANCE, (ARM.size, 1)).transpose(2, 0, 1)
    y = 10 + level + (slope - effect * ARM[:, None]) * WEEKS + generator.normal(0, RESIDUAL, (ARM.size, WEEKS.size))
    leaves = generator.random(y.shape) < (expit(y - 13) if is_informative else 0.08)
    skipped = (generator.random(y.shape) < 0.1) & (WEEKS > 0)
    y[skipped | (leaves.cumsum(axis=1) - leaves > 0)] = np.nan
    return ppc.as_trial({"arm": ARM, "y": y}, visit="week", visits=WEEKS)


def run_studies(scenario: str, studies: int) -> pd.DataFrame:
    """One row for each study."""
    is_informative, is_simulated, rule, effect = SCENARIOS[scenario]
    model = ppc.chain(
        ppc.RandomEffects(["level", "slope"], COVARIANCE),
        ppc.Simulator(patient, EFFECT),
        ppc.ResidualError("y", additive=RESIDUAL),
        *[ppc.VisitDropout(leaves_if_high)] * is_simulated,
    )
    rows = []
    for seed in range(studies):
        trial = draw_trial(seed, is_informative, effect)
        result = ppc.check(model, trial, SUMMARIES, replicates=499, key=seed, missing=rule)
        outside = np.concatenate([np.ravel(comparison.outside) for comparison in result.values()])
        rows.append(
            {"missing": np.isnan(trial["y"]).mean(), "covered": 1 - outside.mean(), "alarm": result.joint_tail <= 0.05}
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    print(pd.DataFrame({name: run_studies(name, 1000).mean() for name in SCENARIOS}).T.round(3).to_string())
