"""Time the ODE workload through `ppc.check`, with new random effects in each replicate, beside rxode2.

A four-state PK/PD model drives the hazard. rxode2 only solves it, with whichever of its settings is fastest among those
at least as accurate; jaxppc also draws the events, summarises and compares them. It needs Rscript with rxode2.
"""

import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import diffrax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from harness import has_r_package, print_table, timed
from scipy.integrate import solve_ivp

import jaxppc as ppc
from jaxppc.core.threads import available_cores

EFFECTS = {"eta_absorption": 0.3, "eta_clearance": 0.3, "eta_volume": 0.2}
GRID = np.linspace(0, 28, 57)
CASES = {"500": (500, 199), "60": (60, 1_999)}
PEER_SUBJECTS, ACCURACY_SUBJECTS = 20_000, 200


def rates(xp: Any, state: Any, subject: Any) -> tuple:
    depot, central, marker, _ = state
    absorbed, concentration = (
        1.5 * xp.exp(subject["eta_absorption"]) * depot,
        central / (40 * xp.exp(subject["eta_volume"])),
    )
    return (
        -absorbed,
        absorbed - 6 * xp.exp(subject["eta_clearance"]) * concentration,
        0.3 * (1 - concentration / (1 + concentration) - marker),
        0.01 * xp.exp(2 * (1 - marker)),
    )


def cumulative(params: None, times: Any, subject: ppc.Trial) -> Any:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, state, args: rates(jnp, state, subject)),
        diffrax.Tsit5(),
        t0=0,
        t1=times[-1],
        dt0=0.1,
        y0=(100.0, 0.0, 1.0, 0.0),
        saveat=diffrax.SaveAt(ts=times, fn=lambda t, state, args: state[3]),
        stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-7),
    ).ys


HAZARD = ppc.CumulativeHazard(cumulative, grid=GRID)


def rxode2_runs(effects: pd.DataFrame, exact: np.ndarray) -> pd.DataFrame:
    """The seconds per subject and the largest error in H, for each method and tolerance."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        effects.to_csv(folder / "effects.csv", index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, str(len(GRID)), str(available_cores())]
        subprocess.run(command, check=True, capture_output=True)
        runs = pd.read_csv(folder / "runs.csv")
        solutions = (np.fromfile(folder / f"{row}.bin", count=exact.size).reshape(exact.shape) for row in runs.index)
        return runs.assign(error=[np.abs(H - exact).max() for H in solutions], seconds=runs["seconds"] / len(effects))


def run_case(subjects: int, replicates: int, rounds: int) -> dict[str, str]:
    generator, hazard = np.random.default_rng(0), HAZARD
    effects = pd.DataFrame({name: generator.normal(0, sd, PEER_SUBJECTS) for name, sd in EFFECTS.items()})
    sample = effects[:ACCURACY_SUBJECTS]
    exact = np.array(
        [
            solve_ivp(
                lambda t, y, row=row: rates(np, y, row), (0, 28), [100, 0, 1, 0], "DOP853", GRID, rtol=1e-10, atol=1e-12
            ).y[3]
            for row in sample.to_dict("records")
        ]
    )
    error = np.abs(ppc.cumulative_hazard(hazard, sample, GRID) - exact).max()
    onset = generator.exponential(50, subjects)
    data = {"time": np.minimum(onset, 28), "event": onset <= 28}
    model = ppc.chain(ppc.RandomEffects(EFFECTS), ppc.Events(hazard), ppc.FollowUp(28))

    def ours() -> ppc.Comparison:
        return ppc.check(model, data, {"km": ppc.KaplanMeier(GRID[1:])}, replicates)["km"]

    cold, result = timed(ours)
    np.testing.assert_allclose(result.mean, np.exp(-exact[:, 1:]).mean(axis=0), atol=0.01)
    per_subject = statistics.median(timed(ours)[0] for _ in range(rounds)) / subjects / replicates
    row = {
        "Replicates": f"{replicates:,}",
        "Cold": f"{cold:.1f} s",
        "Per subject": f"{1e6 * per_subject:.1f} µs",
        "Error in H": f"{error:.0e}",
    }
    if not has_r_package("rxode2"):
        return row | {"rxode2": "not run"}
    runs = rxode2_runs(effects, exact)
    best = runs.loc[runs.query("error <= @error")["seconds"].idxmin()]
    return row | {
        "rxode2": f"{best.seconds / per_subject:.2f}x",
        "Its settings": f"{best.method}, rtol {best.rtol:.0e}, error {best.error:.0e}",
    }


if __name__ == "__main__":
    print_table("Subjects", CASES, run_case)
