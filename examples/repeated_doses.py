"""Take a diffrax PK model with repeated doses to a hazard, and check it for both targets. The trial is simulated.

The model states too little variation in clearance. Given each subject's estimated clearance it predicts well; for new
subjects it does not.
"""

import diffrax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxppc as ppc

DOSE_DAYS, INFUSION_DAYS, LAST_DAY = 7.0 * np.arange(4), 1.0, 28
PARAMS = {"clearance": 10.0, "volume": 20.0, "rate": 0.002, "slope": 0.008}
TRUE_SD, MODEL_SD = 1.2, 0.2


def cumulative_hazard(params, times, subject):
    clearance = params["clearance"] * jnp.exp(subject["eta"])

    def rates(t, state, args):
        concentration, _ = state
        is_infusing = jnp.any((t >= DOSE_DAYS) & (t < DOSE_DAYS + INFUSION_DAYS))
        inflow = is_infusing * subject["dose"] / INFUSION_DAYS
        return (inflow - clearance * concentration) / params["volume"], params["rate"] + params[
            "slope"
        ] * concentration**2

    controller = diffrax.PIDController(rtol=1e-5, atol=1e-7)
    jumps = jnp.sort(jnp.append(DOSE_DAYS[1:], DOSE_DAYS + INFUSION_DAYS))
    return diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Tsit5(),
        t0=0,
        t1=times[-1],
        dt0=0.1,
        y0=(0.0, 0.0),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.ClipStepSizeController(controller, jump_ts=jumps),
    ).ys[1]


hazard = ppc.CumulativeHazard(cumulative_hazard, PARAMS, grid=np.linspace(0, LAST_DAY, 4 * LAST_DAY + 1))

# The column "eta" stands for each subject's effect, as estimated from their PK samples.
design = {"dose": np.repeat([20, 40], 100), "eta": np.random.default_rng(0).normal(0, TRUE_SD, 200)}
outcome = {"time": lambda trial: trial["time"], "event": lambda trial: trial["event"]}
drawn = ppc.simulate(ppc.chain(ppc.Events(hazard), ppc.FollowUp(LAST_DAY)), design, outcome, replicates=1, key=2)
trial = design | {name: values[0] for name, values in drawn.items()}

options = {"horizons": [7, 14, 28], "by": "dose", "replicates": 199}
conditional = ppc.check_events(hazard, trial, **options)
population = ppc.check_events(hazard, trial, effects=ppc.RandomEffects({"eta": MODEL_SD}), **options)

figure, axes = plt.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
for result, ax in zip((conditional, population), axes, strict=True):
    print(result.settings.target, *result.findings(), sep="\n  - ")
    ppc.plot(result, ax=ax)
figure.savefig("repeated_doses.png", dpi=130)
