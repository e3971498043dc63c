"""Whole processes: one `check_events` beside loops in lifelines and R, each command, and how compiling scales."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import has_r_package, process
from plain import DROPOUT, END, SCALE, SHAPE, SLOPE, Subjects
from suite_tables import measured

REPLICATES = 1999
OURS = f"""
import sys, numpy as np, pandas as pd, jaxppc as ppc
data, (strata, horizons, replicates) = pd.read_csv(sys.argv[1]), map(int, sys.argv[2:])
hazard = ppc.Proportional(ppc.Weibull({SHAPE}, {SCALE}), {{"auc": {SLOPE}}})
by = "stratum" if strata == 4 else ppc.ExposureQuantiles("auc", strata, None)
result = ppc.check_events(hazard, data, horizons=np.linspace(21 / horizons, 21, horizons), by=by, replicates=replicates)
print(result["risk"].mean[1, -1])
"""
COMPILING = """
import atexit, jax
seconds = []
listen = jax.monitoring.register_event_duration_secs_listener
listen(lambda name, x, **_: seconds.append(x * ("backend_compile" in name)))
atexit.register(lambda: print(sum(seconds)))
"""
LIFELINES = f"""
import sys, numpy as np, pandas as pd
from lifelines import KaplanMeierFitter
data, rng, risks = pd.read_csv(sys.argv[1]), np.random.default_rng(0), []
groups = [data.index, *data.groupby("stratum").indices.values()]
for _ in range({REPLICATES}):
    onset = {SCALE} * (rng.exponential(size=len(data)) / np.exp({SLOPE} * data["auc"].to_numpy())) ** (1 / {SHAPE})
    end = np.minimum(rng.exponential(1 / {DROPOUT}, len(data)), {END})
    fits = (KaplanMeierFitter().fit(np.minimum(onset, end)[rows], (onset <= end)[rows]) for rows in groups)
    risks.append([1 - fit.survival_function_at_times([7, 14, 21]).to_numpy() for fit in fits])
np.quantile(risks, [0.025, 0.5, 0.975], axis=0)
print(np.mean(risks, axis=0)[1, -1])
"""
SURVFIT = f"""
library(survival); data <- read.csv(commandArgs(TRUE)[1]); n <- nrow(data); set.seed(1)
group <- factor(c(rep(-1, n), data$stratum))
risks <- replicate({REPLICATES}, {{
  onset <- {SCALE} * (rexp(n) / exp({SLOPE} * data$auc))^(1 / {SHAPE}); end <- pmin(rexp(n, {DROPOUT}), {END})
  fit <- survfit(Surv(rep(pmin(onset, end), 2), rep(onset <= end, 2)) ~ group, se.fit = FALSE)
  1 - summary(fit, times = c(7, 14, 21), extend = TRUE)$surv
}})
bands <- apply(risks, 1, quantile, c(0.025, 0.5, 0.975)); cat(mean(risks[6, ]), "\\n")
"""
PLAN = f"""
[data]
file = "trial.csv"
[hazard]
family = "Weibull"
parameters = {{ shape = {SHAPE}, scale = {SCALE} }}
proportional = {{ auc = {SLOPE} }}
[events]
by = "stratum"
"""


def median_process(*command: object) -> tuple[float, float, str]:
    return sorted(process(*command) for _ in range(3))[1]


def main() -> None:
    pd.DataFrame(Subjects(1000).trial()).to_csv("trial.csv", index=False)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    seconds, peak, risk = median_process(sys.executable, "-c", OURS, "trial.csv", 4, 3, REPLICATES)
    print("| Process | Time | Over jaxppc's | Peak memory |\n|---|---|---|---|")
    print(f"| `check_events` | {seconds:.1f} s | | {peak:.0f} MB |")
    Path("loop.R").write_text(SURVFIT)
    peers = {
        "lifelines loop": [sys.executable, "-c", LIFELINES],
        "R `survfit` loop": has_r_package("survival") and ["Rscript", "loop.R"],
    }
    for name, command in peers.items():
        if not command:
            print(f"| {name} | not run | | |")
            continue
        theirs, peak, their_risk = process(*command, "trial.csv")
        np.testing.assert_allclose(float(risk), float(their_risk), atol=0.005)
        print(f"| {name} | {theirs:.1f} s | {theirs / seconds:.1f}x | {peak:.0f} MB |", flush=True)

    print("\n| Strata | Horizons | Replicates | Compiling |\n|---|---|---|---|")
    for shape in ((4, 3, 1999), (40, 3, 1999), (4, 30, 1999), (4, 3, 19999)):
        runs = (process(sys.executable, "-c", COMPILING + OURS, "trial.csv", *shape)[2] for _ in range(3))
        seconds = statistics.median(float(x.split()[1]) for x in runs)
        print(
            f"| {shape[0]} | {shape[1]} | {shape[2]:,} | {seconds:.1f} s |",
            flush=True,
        )

    del os.environ["JAX_ENABLE_COMPILATION_CACHE"]
    Path("plan.toml").write_text(PLAN)
    for name, table in zip(("obs.csv", "sim.csv"), measured(100), strict=True):
        table.to_csv(name, index=False)
    print("\n| Command | Empty cache | Again | Peak memory |\n|---|---|---|---|")
    for k, line in enumerate(
        ["--help", "check plan.toml -o result.json", "check plan.toml", "vpc obs.csv sim.csv", "demo"]
    ):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.abspath(f"cache{k}")
        (first, peak, _), (again, *_) = (process(sys.executable, "-m", "jaxppc", *line.split()) for _ in range(2))
        print(f"| `jaxppc {line}` | {first:.1f} s | {again:.1f} s | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
