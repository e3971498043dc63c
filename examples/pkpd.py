"""Check a diffrax PK/PD model against a simulated trial with a biomarker and a responder endpoint.

The drug inhibits the biomarker's production. In the trial the biomarker turns over more slowly than in the model.
"""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxppc as ppc

DAYS = np.array([0.0, 2, 4, 7, 14, 21])
TRUE = {"clearance": 5.0, "volume": 40.0, "ic50": 1.5, "turnover": 0.15, "baseline": 100.0}


def patient(params, key, subject):
    """One virtual patient on a steady daily dose."""
    clearance = params["clearance"] * jnp.exp(subject["eta_clearance"])
    baseline = params["baseline"] * jnp.exp(subject["eta_baseline"])

    def rates(t, state, args):
        concentration, marker = state
        inhibition = concentration / (params["ic50"] + concentration)
        return (
            (subject["dose"] - clearance * concentration) / params["volume"],
            params["turnover"] * (baseline * (1 - inhibition) - marker),
        )

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Tsit5(),
        t0=0,
        t1=subject["day"][-1],
        dt0=0.1,
        y0=(0.0, baseline),
        saveat=diffrax.SaveAt(ts=subject["day"]),
        stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
    )
    _, marker = solution.ys
    chance = jax.nn.sigmoid(2 - 4 * marker[-1] / baseline)
    return {"marker": marker, "responder": jax.random.bernoulli(key, chance)}


def model(params):
    return ppc.chain(
        ppc.RandomEffects(["eta_clearance", "eta_baseline"], covariance=[[0.09, 0.02], [0.02, 0.04]]),
        ppc.Simulator(patient, params),
        ppc.ResidualError("marker", proportional=0.08),
    )


# One replicate of the true model stands in for the trial, as a long table in which a tenth of the visits are missed.
dose = np.repeat([0, 10, 30], 50)
design = {"dose": dose, "day": np.tile(DAYS, (len(dose), 1))}
outcomes = {"marker": lambda trial: trial["marker"], "responder": lambda trial: trial["responder"]}
drawn = ppc.simulate(model(TRUE), design, outcomes, replicates=1, key=2024)
subjects = pd.DataFrame({"id": range(len(dose)), "dose": dose, "responder": drawn["responder"][0]})
table = subjects.merge(pd.DataFrame({"day": DAYS}), how="cross").assign(marker=np.ravel(drawn["marker"]))
trial = ppc.as_trial(table.sample(frac=0.9, random_state=0), id="id", visit="day")

summaries = {
    "Marker": ppc.by(ppc.Quantiles("marker", [0.1, 0.5, 0.9]), "dose"),
    "Change (%)": ppc.by(ppc.Mean(ppc.PercentChange("marker")), "dose"),
    "Response over placebo": ppc.Difference(ppc.ResponseRate("responder"), "dose"),
}
result = ppc.check(model(TRUE | {"turnover": 0.3}), trial, summaries, replicates=999)
print(result)
ppc.report(result, "pkpd.html")
