"""Check a lifelines Weibull fit of a real trial, and find its early timing error.

The data are the German Breast Cancer Study Group's GBSG2 trial (Schumacher et al., 1994), as lifelines ships them.
"""

import numpy as np
from lifelines import WeibullAFTFitter
from lifelines.datasets import load_gbsg2

import jaxppc as ppc

trial = load_gbsg2().assign(
    years=lambda frame: frame["time"] / 365.25,
    therapy=lambda frame: frame["horTh"].map({"yes": "hormonal therapy", "no": "no hormonal therapy"}),
    hormonal=lambda frame: (frame["horTh"] == "yes").astype(float),
    log_nodes=lambda frame: np.log(frame["pnodes"]),
)
# In this data set, `cens` is 1 for a recurrence or death.
fit = WeibullAFTFitter().fit(trial, "years", "cens", formula="hormonal + log_nodes")

coefficients = fit.params_["lambda_"]
baseline = ppc.Weibull(shape=np.exp(fit.params_["rho_", "Intercept"]), scale=np.exp(coefficients["Intercept"]))
hazard = ppc.Accelerated(baseline, coefficients.drop("Intercept"))

result = ppc.check_events(hazard, trial, time="years", event="cens", horizons=[0.5, 1, 2, 3, 5], by="therapy")
print(result)
ppc.report(result, "gbsg2.html")
ppc.plot(result).savefig("gbsg2.png", dpi=130)
