"""Find which of the ten parameters of a diffrax model is wrong, and put it right.

A drug suppresses a marker, which drives the hazard. The trial is simulated. In it the marker turns over in about ten
days, and in the model in two and a half, so the model's benefit comes too early.
"""

import diffrax
import jax.numpy as jnp
import numpy as np

import jaxppc as ppc

TRUE = {
    "clearance": 20.0, "volume": 15.0, "weight_power": 0.75, "ic50": 1.0, "imax": 0.9, "turnover": 0.1,
    "base_rate": 0.06, "ageing": -0.01, "marker_effect": 3.0, "severity_effect": 0.5,
}  # fmt: skip


def cumulative_hazard(params, times, subject):
    clearance = params["clearance"] * (subject["weight"] / 70) ** params["weight_power"]

    def rates(t, state, args):
        concentration, marker, _ = state
        inhibition = params["imax"] * concentration / (params["ic50"] + concentration)
        effects = params["ageing"] * t + params["marker_effect"] * (marker - 1)
        return jnp.array(
            [
                (subject["dose"] - clearance * concentration) / params["volume"],
                params["turnover"] * (1 - inhibition - marker),
                params["base_rate"] * jnp.exp(effects + params["severity_effect"] * subject["severe"]),
            ]
        )

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(rates),
        diffrax.Tsit5(),
        t0=0,
        t1=times[-1],
        dt0=0.1,
        y0=jnp.array([0.0, 1.0, 0.0]),
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-7),
        max_steps=256,
    )
    return solution.ys[:, 2]


def hazard(params):
    return ppc.CumulativeHazard(cumulative_hazard, params, grid=np.linspace(0, 28, 57))


rng = np.random.default_rng(0)
dose = np.repeat([0.0, 20, 200], 600)
trial = {"dose": dose, "weight": rng.normal(70, 10, dose.size), "severe": rng.integers(0, 2, dose.size)}
days = np.linspace(0, 28, 281)
curves = np.asarray(ppc.cumulative_hazard(hazard(TRUE), trial, days))
onset = np.array([np.interp(rng.exponential(), curve, days, right=np.inf) for curve in curves])
trial |= {"time": np.minimum(onset, 28), "event": onset <= 28}

result = ppc.check_events(hazard(TRUE | {"turnover": 0.4}), trial, horizons=[2, 5, 10, 28], by=["dose", "severe"])
explanation = ppc.sensitivity(result, positive=["clearance", "volume", "ic50", "turnover", "base_rate"])
print(explanation)

suspect = explanation.parameters.index[0]
mended = ppc.recalibrate(result, free=[suspect], positive=[suspect])
print(mended)
ppc.report([explanation, mended, result], "planted_error.html")
