"""Check a GPU against the CPU for every feature, and time four workloads beside plain JAX and CuPy.

`make gpu` runs this. `--cpu` is a small rehearsal on the CPU, with NumPy in the place of CuPy; its times mean little.
"""

import argparse
import importlib.util
import statistics
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import km_baselines as km
import numpy as np
import ode
import visits
from features import FEATURES
from harness import timed

import jaxppc as ppc

EDGES = np.array([0.0, 5, 10, 15, 20, 25])
DESIGN = km.make_design([250] * 4)
DOSE = np.resize([50.0, 100, 200], 500)


class Draws(NamedTuple):
    """An array library, with its float32 samplers `(stream, shape) -> values`."""

    xp: Any
    exponential: Callable[[int, tuple], Any]
    normal: Callable[[int, tuple], Any]


class Workload(NamedTuple):
    ours: Callable[[int], Any]
    plain: Callable[[Draws, int], Any]  # The same summaries, `[replicate, ...]`.
    values: int  # For each replicate.
    replicates: int


def outcomes(draws: Draws, replicates: int) -> tuple[Any, Any]:
    """`[replicate, stratum, subject]`."""
    scale = draws.xp.asarray(
        km.SCALE * np.exp(-km.SLOPE / km.SHAPE * DESIGN.exposure[np.array(DESIGN.members)]), "float32"
    )
    onset = scale * draws.exponential(0, (replicates, *scale.shape)) ** (1 / km.SHAPE)
    dropout = draws.exponential(1, onset.shape) / km.DROPOUT_RATE
    return draws.xp.minimum(onset, dropout), onset <= dropout


def plain_km(draws: Draws, replicates: int) -> Any:
    xp, (time, event) = draws.xp, outcomes(draws, replicates)
    event = xp.take_along_axis(event, xp.argsort(time, axis=-1), axis=-1)
    curve = xp.cumprod(1 - event / xp.arange(time.shape[-1], 0, -1, dtype="float32"), axis=-1)
    departed = (time[:, :, None] <= xp.asarray(km.TIMES[:, None], "float32")).sum(axis=-1, dtype="int32")
    return xp.where(departed > 0, xp.take_along_axis(curve, xp.maximum(departed - 1, 0), axis=-1), 1)


def plain_counts(draws: Draws, replicates: int) -> Any:
    xp, (time, event) = draws.xp, outcomes(draws, replicates)
    return xp.diff(
        xp.stack([(event & (time <= float(edge))).sum(axis=(1, 2), dtype="int32") for edge in EDGES], axis=1), axis=1
    )


def plain_visits(draws: Draws, replicates: int) -> Any:
    xp, shape = draws.xp, (replicates, 1, len(DOSE))
    subjects = {name: sd * draws.normal(k, shape) for k, (name, sd) in enumerate(visits.EFFECTS.items())}
    values = visits.concentration(
        xp,
        visits.PARAMS,
        subjects | {"dose": xp.asarray(DOSE, "float32")},
        xp.asarray(visits.HOURS[:, None], "float32"),
    )
    values = xp.sort(values * xp.exp(visits.RESIDUAL * draws.normal(3, values.shape)), axis=-1)
    position = (visits.PROBABILITIES * (len(DOSE) - 1)).tolist()
    return xp.stack([values[..., int(k)] * (1 - k % 1) + values[..., int(k) + 1] * (k % 1) for k in position], axis=1)


def plain_ode(draws: Draws, replicates: int) -> Any:
    effects = {
        name: sd * draws.normal(k, (replicates * len(DOSE),)) for k, (name, sd) in enumerate(ode.EFFECTS.items())
    }
    cumulative = jax.vmap(lambda subject: ode.cumulative(None, jnp.asarray(ode.GRID), subject))(effects)
    onset = jax.vmap(lambda draw, own: jnp.interp(draw, own, ode.GRID, right=jnp.inf))(
        draws.exponential(3, (len(cumulative),)), cumulative
    )
    return jnp.diff((onset.reshape(replicates, -1, 1) <= EDGES).sum(axis=1))


def simulating(model: Any, data: Any, summary: Any) -> Callable[[int], Any]:
    # One device, as the others have.
    return lambda replicates: ppc.simulate(model, data, {"": summary}, replicates, devices=jax.local_devices()[:1])[""]


def workloads() -> dict[str, Workload]:
    hazard = ppc.Proportional(ppc.Weibull(km.SHAPE, km.SCALE), {"auc": km.SLOPE})
    events = ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(km.DROPOUT_RATE)))
    subjects, counts = {"auc": DESIGN.exposure, "stratum": DESIGN.stratum}, ppc.IntervalCounts(EDGES)
    pk = ppc.chain(
        ppc.RandomEffects(visits.EFFECTS),
        ppc.Simulator(visits.patient, visits.PARAMS),
        ppc.ResidualError("y", lognormal=visits.RESIDUAL),
    )
    dosed = {"dose": DOSE, "hour": np.tile(visits.HOURS, (len(DOSE), 1))}
    solved = ppc.chain(ppc.RandomEffects(ode.EFFECTS), ppc.Events(ode.HAZARD), ppc.FollowUp(28))
    return {
        "KM": Workload(
            simulating(events, subjects, ppc.by(ppc.KaplanMeier(km.TIMES), "stratum")), plain_km, 1000, 2**19
        ),
        "Counts": Workload(simulating(events, subjects, counts), plain_counts, 1000, 2**21),
        "Visits": Workload(simulating(pk, dosed, ppc.Quantiles("y", visits.PROBABILITIES)), plain_visits, 5000, 2**17),
        "ODE": Workload(simulating(solved, dosed, counts), plain_ode, 500, 2**13),
    }


def in_jax(workload: Workload, chunk: int) -> Callable[[int], np.ndarray]:
    @jax.jit
    def run(key: Any) -> Any:
        def sampler(draw: Any) -> Any:
            return lambda stream, shape: draw(jax.random.fold_in(key, stream), shape, jnp.float32)

        return workload.plain(Draws(jnp, sampler(jax.random.exponential), sampler(jax.random.normal)), chunk)

    return lambda replicates: np.concatenate([run(jax.random.key(k)) for k in range(replicates // chunk)])


def in_arrays(workload: Workload, chunk: int, xp: Any) -> Callable[[int], np.ndarray]:
    generator, to_host = xp.random.default_rng(0), getattr(xp, "asnumpy", np.asarray)
    draws = Draws(
        xp,
        *(
            lambda _, shape, draw=draw: draw(size=shape, dtype=xp.float32)
            for draw in (generator.standard_exponential, generator.standard_normal)
        ),
    )
    return lambda replicates: np.concatenate(
        [to_host(workload.plain(draws, chunk)) for _ in range(replicates // chunk)]
    )


def warm_seconds(function: Callable[[], Any], rounds: int) -> tuple[float, np.ndarray]:
    result = np.asarray(function())
    return statistics.median(timed(lambda: jax.block_until_ready(function()))[0] for _ in range(rounds)), result


def bandwidth(size: int) -> float:
    """Bytes a second, read and written, in a pass over a large array."""
    values, add = jnp.zeros(size, jnp.float32), jax.jit(lambda values: values + 1)
    add(values).block_until_ready()
    return 8 * size / min(timed(lambda: add(values).block_until_ready())[0] for _ in range(10))


def check_features(names: list[str]) -> bool:
    """Both devices draw the same bits. Rounding can move single subjects across a threshold, and no more."""
    print("| Feature | Largest difference from the CPU |\n|---|---|")
    gaps = []
    for name in names:
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jax.tree.map(np.asarray, jax.tree.leaves(FEATURES[name]()))
        pairs = [
            (np.asarray(x, float), np.asarray(y, float))
            for x, y in zip(jax.tree.leaves(FEATURES[name]()), expected, strict=True)
        ]
        with np.errstate(invalid="ignore"):
            errors = [np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, abs(x - y) / (1 + abs(y))) for x, y in pairs]
        gaps.append(np.max(np.concatenate([error.ravel() for error in errors])))
        print(f"| {name} | {gaps[-1]:.0e}{'' if gaps[-1] < 2e-3 else ', FAILED'} |", flush=True)
    return bool(np.all(np.array(gaps) < 2e-3))


def time_workloads(xp: Any, is_small: bool) -> None:
    rate = bandwidth(2**22 if is_small else 2**28)
    print(f"\nMemory bandwidth, measured: {rate / 1e9:,.0f} GB/s. Ratios are their time over jaxppc's, warm.\n")
    peer = "NumPy" if xp is np else "CuPy"
    print(f"| Workload | Values a second | Bytes that could move for each | Plain JAX | {peer} |\n{'|---' * 5}|")
    for name, workload in workloads().items():
        replicates = 32 if is_small else workload.replicates
        chunk = min(replicates, 2 ** int(np.log2((2**19 if name == "ODE" else 2**25) // workload.values)))
        seconds, ours = warm_seconds(lambda workload=workload, n=replicates: workload.ours(n), 1 if is_small else 3)
        ratios = []
        for other in (in_jax(workload, chunk), None if xp is None or name == "ODE" else in_arrays(workload, chunk, xp)):
            if other is None:
                ratios.append("not run")
                continue
            their_seconds, theirs = warm_seconds(lambda other=other, n=replicates: other(n), 1 if is_small else 2)
            gap, error = (
                np.nanmean(ours, 0, float) - theirs.mean(0, float),
                theirs.std(0, float) * (2 / replicates) ** 0.5,
            )
            assert np.all(np.abs(gap) <= 7 * error + 0.03 * is_small + 1e-4 * np.abs(theirs).mean()), (
                f"a baseline of {name} simulates something else"
            )
            ratios.append(f"{their_seconds / seconds:.2f}x")
        speed = replicates * workload.values / seconds
        print(f"| {name} | {speed:.2g} | {rate / speed:,.0f} | {' | '.join(ratios)} |", flush=True)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse on the CPU, with small sizes and three features")
    is_small, device = parser.parse_args(arguments).cpu, jax.local_devices()[0]
    if device.platform == "cpu" and not is_small:
        print("JAX finds no GPU, so nothing was checked or timed. To rehearse: make gpu GPU=--cpu")
        return 0
    print(f"JAX {jax.__version__} on {device.device_kind}.\n")
    is_right = check_features(["Weibull events", "repeated measures", "comparison"] if is_small else list(FEATURES))
    xp = np if is_small else importlib.import_module("cupy") if importlib.util.find_spec("cupy") else None
    time_workloads(xp, is_small)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
