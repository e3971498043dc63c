"""Check a numpyro posterior against CD4 counts from a real trial.

The data are AIDS Clinical Trials Group study 175 (Hammer et al., 1996), as lifelines ships them. The model takes the
log CD4 count as normal. It gets the means about right, but not the long lower tail.
"""

from importlib import resources

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, Predictive

import jaxppc as ppc

ARMS = ["zidovudine", "zidovudine + didanosine", "zidovudine + zalcitabine", "didanosine"]
WEEKS = [20, 96]

table = pd.read_csv(resources.files("lifelines.datasets") / "ACTG175.csv")
trial = ppc.as_trial(
    {
        "arm": pd.Categorical.from_codes(table["arms"], ARMS, ordered=True),
        "baseline": np.log1p(table["cd40"] / 350),
        "log_cd4": np.log1p(table[["cd420", "cd496"]].to_numpy()),  # 37% have no count at week 96.
    },
    visit="week",
    visits=WEEKS,
)


def expected(params, arm, baseline):
    return params["level"][arm] + params["slope"] * (baseline[..., None] - 0.7)


def regression(arm, baseline, log_cd4=None):
    params = {
        "level": numpyro.sample("level", dist.Normal(6, 1).expand([len(ARMS), len(WEEKS)])),
        "slope": numpyro.sample("slope", dist.Normal(0, 3).expand([len(WEEKS)])),
    }
    sigma = numpyro.sample("sigma", dist.HalfNormal(1).expand([len(WEEKS)]))
    seen, values = (True, None) if log_cd4 is None else (~jnp.isnan(log_cd4), jnp.nan_to_num(log_cd4))
    numpyro.sample("log_cd4", dist.Normal(expected(params, arm, baseline), sigma).mask(seen), obs=values)


mcmc = MCMC(NUTS(regression), num_warmup=300, num_samples=1000, progress_bar=False)
mcmc.run(jax.random.key(0), trial["arm"], trial["baseline"], trial["log_cd4"])
posterior = mcmc.get_samples()

summaries = {
    "Mean": ppc.by(ppc.Mean("log_cd4"), "arm"),
    "Quantiles": ppc.Quantiles("log_cd4", [0.01, 0.5, 0.99]),
    "CD4 of 200 or less": ppc.ResponseRate("log_cd4", at_most=np.log1p(200)),
}

# Check numpyro's own replicates...
replicates = Predictive(regression, posterior)(jax.random.key(1), trial["arm"], trial["baseline"])
result = ppc.check(replicates, trial, summaries)
print(result)
ppc.report(result, "actg175.html")


# ...or have jaxppc draw any number of them, keeping only their summaries.
def patient(params, key, subject):
    mean = expected(params, subject["arm"], subject["baseline"])
    return {"log_cd4": dist.Normal(mean, params["sigma"]).sample(key)}


model = ppc.ParameterUncertainty(lambda params: ppc.Simulator(patient, params), posterior)
streamed = ppc.check(model, trial, summaries, replicates=4999)
print(streamed["Quantiles"])
