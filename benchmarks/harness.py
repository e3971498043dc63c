"""Time a check beside the same work in NumPy, and require that their answers agree."""

import argparse
import platform
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxppc as ppc
from jaxppc.core.threads import available_cores


class Race(NamedTuple):
    columns: dict[str, str]
    result: "ppc.Comparison"
    warm: float
    plain_comparison: float


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def process(*command: object) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output. A small parent starts it, because a child inherits its parent's peak."""
    code = "import os, subprocess, sys; _, status, use = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0); "
    code += "print(use.ru_maxrss); sys.exit(status > 0)"
    parent = [sys.executable, "-c", code, *map(str, command)]
    seconds, run = timed(lambda: subprocess.run(parent, check=True, stdout=subprocess.PIPE, text=True))
    *output, peak = run.stdout.splitlines()
    return seconds, int(peak) / (2**20 if sys.platform == "darwin" else 2**10), "\n".join(output)


def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    return bool(shutil.which("Rscript")) and not subprocess.run(command, capture_output=True).returncode


def race(
    ours: Callable[[], ppc.Comparison],
    observed: Callable[[], np.ndarray],
    plain: Callable[[], np.ndarray],
    expert: Callable[[], np.ndarray],
    rounds: int,
) -> Race:
    """`plain` and `expert` give replicates of the summary that `observed` gives for the trial."""
    cold, result = timed(ours)
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", "simulate", "compare", "expert")}
    for _ in range(rounds):  # Taking turns spreads any drift in the machine's speed over all of them.
        seconds["ours"].append(timed(ours)[0])
        elapsed, replicates = timed(plain)
        seconds["simulate"].append(elapsed)
        elapsed, plain_result = timed(lambda replicates=replicates: plain_compare(observed(), replicates))
        seconds["compare"].append(elapsed)
        # jaxppc compares in NumPy, and no faster NumPy comparison is known, so the expert gets to use it.
        elapsed, expert_result = timed(lambda: ppc.compare(observed(), expert()))
        seconds["expert"].append(elapsed)

    same_replicates = ppc.compare(observed(), replicates)
    for name, values in plain_result.items():
        if "tail" not in name:  # SciPy ranks values that differ by rounding apart; jaxppc ties them.
            np.testing.assert_allclose(np.ravel(getattr(same_replicates, name)), values, atol=0.01, err_msg=name)
    np.testing.assert_allclose(result.observed, observed(), atol=1e-10)
    require_same_mean(result, same_replicates)
    require_same_mean(result, expert_result)

    warm, simulate, compare, expert_time = map(statistics.median, seconds.values())
    columns = {
        "Replicates": f"{result.replicates:,}",
        "Cold": f"{cold:.1f} s",
        "Warm": f"{1e3 * warm:.0f} ms",
        "Plain NumPy": f"{(simulate + compare) / warm:.1f}x",
        "Its simulation alone": f"{simulate / warm:.1f}x",
        "Expert NumPy": f"{expert_time / warm:.2f}x",
    }
    return Race(columns, result, warm, compare)


def require_same_mean(ours: ppc.Comparison, other: ppc.Comparison) -> None:
    """The means agree within Monte Carlo error, wherever nearly every replicate defines them."""
    usable = ours.defined > 0.99 * ours.replicates
    error = ours.sd * np.sqrt(1 / ours.replicates + 1 / other.replicates)
    assert usable.any()
    assert np.all((np.abs(ours.mean - other.mean) <= 7 * error)[usable]), "a baseline simulates something else"


def plain_compare(observed: np.ndarray, replicates: np.ndarray, level: float = 0.95) -> dict[str, np.ndarray]:
    """Pointwise statistics and the extreme-rank-length band, with NumPy and SciPy."""
    from scipy.stats import rankdata  # Its import must not count towards a cold time.

    rows = np.concatenate([observed[None], replicates]).reshape(len(replicates) + 1, -1)
    observed, replicates = rows[0], rows[1:]
    undefined = np.isnan(rows)
    defined = (~undefined).sum(axis=0)
    at_most, at_least = (rankdata(np.where(undefined, np.inf, sign * rows), "max", axis=0) for sign in (1, -1))
    scores = np.sort(np.where(undefined, 1, np.minimum(at_most, at_least) / np.maximum(defined, 1)), axis=1)
    order = np.lexsort(scores.T[::-1])
    position = np.empty(len(rows), int)
    position[order] = np.append(0, np.cumsum(np.any(np.diff(scores[order], axis=0), axis=1)))
    tails = rankdata(position, "max") / len(rows)
    kept = rows[tails > 1 - level + 1e-12]
    lower, median, upper = np.nanquantile(replicates, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    return {
        "mean": np.nanmean(replicates, axis=0),
        "sd": np.nanstd(replicates, axis=0, ddof=1),
        "lower": lower,
        "median": median,
        "upper": upper,
        "lower_tail": (at_most[0] - 1) / (defined - 1),
        "upper_tail": (at_least[0] - 1) / (defined - 1),
        "joint_tail": tails[0],
        "joint_lower": np.nanmin(kept, axis=0),
        "joint_upper": np.nanmax(kept, axis=0),
    }


def print_table(heading: str, cases: Mapping[str, tuple], run_case: Callable[..., dict[str, str]]) -> None:
    """Run each case with the command line's options, and print a Markdown row for it."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=5, help="timings of each implementation; the median is shown")
    parser.add_argument("--cases", type=int, default=len(cases), help="run only the first few cases")
    arguments = parser.parse_args()
    print(
        f"JAX {jax.__version__} on {jax.default_backend()}, NumPy {np.__version__}, "
        f"Python {platform.python_version()}, {available_cores()} cores. Ratios are their time over jaxppc's, warm.\n"
    )
    for position, (name, case) in enumerate(list(cases.items())[: arguments.cases]):
        row = {heading: name} | run_case(*case, arguments.rounds)
        if position == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)
