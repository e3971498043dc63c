"""Time every public function and command, each in a process of its own, beside plain NumPy or pandas.

    python benchmarks/suite.py [--sizes 100 1000] [--floats 32] [PART OF A NAME ...]

A row is shown only if the two answers agree.
"""

import argparse
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time

GROUPS = ("suite_checks", "suite_arrays", "suite_tables")
SIZES = (100, 1_000, 100_000)
_SECONDS = 0.6  # For the rounds of one side, after which a single round has to do.


def median_seconds(function, rounds=25):
    seconds = []
    while len(seconds) < rounds and sum(seconds) < _SECONDS:
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def measure(group: str, name: str, subjects: int, started: float) -> dict[str, float | None]:
    """Cold is from the start of the process to the first result. Peak memory is taken before the baseline runs."""
    case = importlib.import_module(group).CASES[name](subjects)
    case.ours()
    cold = time.time() - started
    warm, ours = median_seconds(case.ours)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    if case.plain is None:
        return {"cold": cold, "warm": warm, "peak": peak, "ratio": None}
    importlib.import_module("scipy.stats")  # The baseline is timed warm too.
    plain, theirs = median_seconds(case.plain)
    case.agree(ours, theirs)
    return {"cold": cold, "warm": warm, "peak": peak, "ratio": plain / warm}


def in_process(group: str, name: str, subjects: int, bits: int) -> dict[str, float | None]:
    settings = {"JAX_ENABLE_X64": str(int(bits == 64)), "JAX_ENABLE_COMPILATION_CACHE": "0"}
    command = [sys.executable, __file__, "--measure", json.dumps([group, name, subjects, time.time()])]
    return json.loads(subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE).stdout)


def cell(figures: dict) -> str:
    warm, ratio = figures["warm"], figures["ratio"]
    speed = "" if ratio is None else f", **{ratio:.{0 if ratio >= 20 else 1 if ratio >= 0.2 else 2}f}x**"
    shown = f"{warm:.1f} s" if warm >= 1 else f"{1e3 * warm:.{0 if warm >= 0.01 else 1}f} ms"
    return f"{shown}{speed}; {figures['cold']:.1f} s, {figures['peak']:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--floats", nargs="+", type=int, default=(32, 64))
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    print("Each cell: warm time, the baseline's time over it; cold time, peak memory.")
    for group in GROUPS:
        # A child inherits its parent's peak memory, so this process imports none of them.
        listing = f"import json, {group} as x; print(json.dumps([list(x.CASES), x.FOLLOWS_PRECISION]))"
        folder = os.path.dirname(os.path.abspath(__file__))
        names, follows = json.loads(subprocess.check_output([sys.executable, "-c", listing], cwd=folder))
        sizes = " | ".join(f"{size:,} subjects" for size in arguments.sizes)
        print(f"\n| Call | Bits | {sizes} |\n|---|---|{'---|' * len(arguments.sizes)}")
        for name in (name for name in names if any(part in name for part in arguments.names or [""])):
            for bits in arguments.floats if follows else [64]:
                cells = (cell(in_process(group, name, size, bits if follows else 32)) for size in arguments.sizes)
                print(f"| {name} | {bits} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
