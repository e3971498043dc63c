"""Time the Visits workload through `ppc.check`, comparison included, beside the same work in NumPy.

Oral one-compartment PK with three random effects and residual error; three quantiles at each of ten visits.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.numpy as jnp
import numpy as np
from harness import print_table, race

import jaxppc as ppc

HOURS = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24])
PARAMS = {"absorption": 2.5, "clearance": 4.0, "volume": 40.0}
EFFECTS = {"eta_absorption": 0.3, "eta_clearance": 0.25, "eta_volume": 0.2}
RESIDUAL, PROBABILITIES = 0.15, np.array([0.05, 0.5, 0.95])
# Subjects, subgroups, the share of visits missed, replicates.
CASES = {
    "500": (500, 1, 0.0, 2_000),
    "500 in 10 subgroups": (500, 10, 0.0, 2_000),
    "500, 15% of visits missed": (500, 1, 0.15, 2_000),
    "60": (60, 1, 0.0, 2_000),
    "20,000": (20_000, 1, 0.0, 200),
}


def concentration(xp: Any, params: dict[str, Any], subject: Any, hours: Any) -> Any:
    absorption, clearance, volume = (params[name] * xp.exp(subject[f"eta_{name}"]) for name in PARAMS)
    elimination = clearance / volume
    amplitude = subject["dose"] / volume * absorption / (absorption - elimination)
    return amplitude * (xp.exp(-elimination * hours) - xp.exp(-absorption * hours))


def patient(params: dict[str, Any], key: Any, subject: ppc.Trial) -> dict[str, Any]:
    return {"y": concentration(jnp, params, subject, subject["hour"])}


def draw(generator: np.random.Generator, dose: np.ndarray, replicates: int) -> np.ndarray:
    """`[replicate, visit, subject]`, in the precision of `dose`."""
    subjects = {
        name: sd * generator.standard_normal((replicates, 1, dose.size), dose.dtype) for name, sd in EFFECTS.items()
    }
    values = concentration(np, PARAMS, subjects | {"dose": dose}, HOURS[:, None].astype(dose.dtype))
    return values * np.exp(RESIDUAL * generator.standard_normal(values.shape, dose.dtype))


def plain_quantiles(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """`[replicate, quantile, visit]`. Selecting the subjects seen is far faster than np.nanquantile."""
    if seen.all():
        return np.quantile(values, PROBABILITIES, axis=2).swapaxes(0, 1)
    return np.array([np.quantile(values[:, k, rows], PROBABILITIES, axis=1) for k, rows in enumerate(seen)]).T


def expert_quantiles(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    values[:, ~seen] = np.inf
    values.sort(axis=2)
    position = PROBABILITIES[:, None] * (seen.sum(axis=1) - 1)
    low, high = (values[:, np.arange(len(HOURS)), side(position).astype(int)] for side in (np.floor, np.ceil))
    return low + (position % 1).astype(values.dtype) * (high - low)


def run_case(subjects: int, subgroups: int, missed: float, replicates: int, rounds: int) -> dict[str, str]:
    generator = np.random.default_rng(0)
    dose, subgroup = generator.choice([50.0, 100, 200], subjects), generator.integers(subgroups, size=subjects)
    y, seen = draw(generator, dose, 1), generator.random((len(HOURS), subjects)) >= missed
    data = {"dose": dose, "subgroup": subgroup, "y": np.where(seen, y[0], np.nan).T}
    members = [np.flatnonzero(subgroup == code) for code in range(subgroups)]

    def ours() -> ppc.Comparison:
        model = ppc.chain(
            ppc.RandomEffects(EFFECTS), ppc.Simulator(patient, PARAMS), ppc.ResidualError("y", lognormal=RESIDUAL)
        )
        summary = ppc.by(ppc.Quantiles("y", PROBABILITIES), "subgroup")
        return ppc.check(model, ppc.as_trial(data, visit="hour", visits=HOURS), {"q": summary}, replicates)["q"]

    def observed() -> np.ndarray:
        return np.concatenate([plain_quantiles(y[..., rows], seen[:, rows]) for rows in members])

    def chunks(quantiles: Any, doses: np.ndarray, mapper: Any) -> np.ndarray:
        size = max(2**17 * subgroups // y.size, 1)

        def run_chunk(start: int) -> np.ndarray:
            source, count = np.random.Generator(np.random.SFC64([1, start])), min(size, replicates - start)
            return np.stack([quantiles(draw(source, doses[rows], count), seen[:, rows]) for rows in members], axis=1)

        return np.concatenate(list(mapper(run_chunk, range(0, replicates, size))))

    def expert() -> np.ndarray:
        with ThreadPoolExecutor(2) as threads:
            return chunks(expert_quantiles, dose.astype(np.float32), threads.map)

    outcome = race(ours, observed, lambda: chunks(plain_quantiles, dose, map), expert, rounds)
    return outcome.columns | {"Per value": f"{1e9 * outcome.warm / y.size / replicates:.1f} ns"}


if __name__ == "__main__":
    print_table("Subjects", CASES, run_case)
