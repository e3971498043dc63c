"""Checks of simulated tables, beside R's vpc package. Without Rscript and vpc on the path, R is listed as not run."""

import io
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import has_r_package, plain_compare, print_table, process, timed

import jaxppc as ppc

EDGES = [0, 0.75, 1.5, 3, 6, 10, 18, 40]
NOMINAL = [0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24]
MOST_ROWS_FOR_R = 10**7
NOT_RUN = "not run"


def draw(design: pd.DataFrame, generator: np.random.Generator, replicates: int) -> pd.DataFrame:
    """Oral PK, rounded to the five digits of a NONMEM table."""
    table = pd.DataFrame({name: np.tile(column, replicates) for name, column in design.items()})
    noise = generator.lognormal(0, 0.3, len(table) // len(NOMINAL)).repeat(len(NOMINAL)) * generator.lognormal(
        0, 0.2, len(table)
    )
    scale = 10 ** (4 - np.floor(np.log10(values := table["PRED"] * noise)))
    return table.assign(DV=np.round(values * scale) / scale)


def write_nonmem(path: Path, table: pd.DataFrame, rows: int, replicates: int) -> None:
    """The table's replicates, over and over."""
    texts = []
    for start in range(0, len(table), rows):
        np.savetxt(
            text := io.BytesIO(),
            table[start : start + rows],
            "%12.4E",
            "",
            header=f"TABLE NO.  1\n {'  '.join(table)}",
            comments="",
        )
        texts.append(text.getvalue())
    with path.open("wb") as file:
        file.writelines(texts[k % len(texts)] for k in range(replicates))


def in_r(task: str, folder: Path) -> tuple[float, pd.DataFrame]:
    seconds, *_ = process(
        "Rscript", Path(__file__).with_suffix(".R"), task, *(folder / x for x in ("obs", "sim", "r.csv"))
    )
    return seconds, pd.read_csv(folder / "r.csv")


def median_time(function: Callable[[], object], rounds: int) -> float:
    return statistics.median(timed(function)[0] for _ in range(rounds))


def plain_vpc(obs: pd.DataFrame, sim: pd.DataFrame) -> dict[str, np.ndarray]:
    """It checks the order of the rows, where jaxppc would also repair it."""
    for name in ("ID", "TIME"):
        assert (sim[name].to_numpy().reshape(-1, len(obs)) == obs[name].to_numpy()).all()
    values, bins = np.vstack([obs["DV"], sim["DV"].to_numpy().reshape(-1, len(obs))]), np.digitize(obs["TIME"], EDGES)
    found = np.stack([np.quantile(values[:, bins == k], [0.05, 0.5, 0.95], axis=1).T for k in np.unique(bins)], axis=1)
    return plain_compare(found[0], found[1:])


def vpc_case(subjects: int, replicates: int, rounds: int) -> dict[str, str]:
    generator = np.random.default_rng(0)
    time = (np.tile(NOMINAL, subjects) * generator.lognormal(0, 0.05, subjects * len(NOMINAL))).round(3)
    design = pd.DataFrame({"ID": np.arange(1.0, subjects + 1).repeat(len(NOMINAL)), "TIME": time, "MDV": 0.0})
    design["PRED"] = 20 * (np.exp(-0.12 * time) - np.exp(-1.5 * time))
    obs, sim = draw(design, generator, 1), draw(design, generator, min(replicates, 1000))
    is_small = len(obs) * replicates <= MOST_ROWS_FOR_R
    row = dict.fromkeys(["In memory", "Plain NumPy", "R vpc"], NOT_RUN)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_nonmem(folder / "obs", obs, len(obs), 1)
        write_nonmem(folder / "sim", sim, len(obs), replicates)
        command = (
            sys.executable,
            "-m",
            "jaxppc",
            "vpc",
            folder / "obs",
            folder / "sim",
            "--bins",
            ",".join(map(str, EDGES)),
        )
        runs = [process(*command, "-o", folder / "ours.csv")[:2] for _ in range(min(rounds, 3 if is_small else 1))]
        (seconds, peak), page = np.median(runs, axis=0), process(*command, "-o", folder / "ours.html")[0]
        row |= {
            "Process": f"{seconds:.1f} s",
            "With HTML": f"{page:.1f} s",
            "Peak": f"{peak:.0f} MB",
            "R process": NOT_RUN,
        }
        bands = pd.read_csv(folder / "ours.csv")[["lower", "median", "upper"]].to_numpy()
        if is_small:
            np.testing.assert_allclose(
                ppc.vpc(obs, sim, bins=EDGES).to_frame()[["lower", "median", "upper"]], bands, rtol=1e-9
            )
            np.testing.assert_allclose(plain_vpc(obs, sim)["lower"], bands[:, 0], rtol=1e-9)
            warm = median_time(lambda: ppc.vpc(obs, sim, bins=EDGES), rounds)
            row |= {
                "In memory": f"{1e3 * warm:.0f} ms",
                "Plain NumPy": f"{median_time(lambda: plain_vpc(obs, sim), rounds) / warm:.1f}x",
            }
        if is_small and has_r_package("vpc"):
            whole, theirs = in_r("once", folder)
            np.testing.assert_allclose(theirs.drop(columns="seconds").to_numpy().reshape(-1, 3), bands, rtol=1e-9)
            row |= {
                "R vpc": f"{in_r('warm', folder)[1]['seconds'][0] / warm:.0f}x",
                "R process": f"{whole / seconds:.1f}x",
            }
    return row


def events_case(subjects: int, replicates: int, with_r: bool, rounds: int) -> dict[str, str]:
    generator = np.random.default_rng(0)

    def events(count: int) -> pd.DataFrame:
        onset = np.ceil(generator.weibull(1.3, count * subjects) * 60)
        ids = {"sim": np.arange(1, count + 1).repeat(subjects), "id": np.tile(np.arange(1, subjects + 1), count)}
        return pd.DataFrame(ids | {"time": np.minimum(onset, 100), "dv": 1 * (onset <= 100)})

    obs, sim = events(1).drop(columns="sim"), events(replicates)

    def ours() -> ppc.EventResult:
        return ppc.vpc_events(obs, sim, replicate="sim", times=np.arange(1, 101), level=0.9)

    bands, warm = ours()["survival"].to_frame().set_index("time"), median_time(ours, rounds)
    row = {"Warm": f"{1e3 * warm:.0f} ms", "Per row": f"{1e9 * warm / len(sim):.0f} ns", "R vpc_tte": NOT_RUN}
    if with_r and has_r_package("vpc"):
        with tempfile.TemporaryDirectory() as name:
            obs.to_csv(os.path.join(name, "obs"), index=False)
            sim.to_csv(os.path.join(name, "sim"), index=False)
            theirs = in_r("events", Path(name))[1].query("bin_max > 0").set_index("bin_max")
        np.testing.assert_allclose(
            theirs[["qmin", "qmed", "qmax"]], bands.loc[theirs.index, ["lower", "median", "upper"]], atol=1e-9
        )
        row["R vpc_tte"] = f"{theirs['seconds'].iloc[0] / warm:,.0f}x"
    return row


VPC_CASES = {f"{10 * n:,} \N{MULTIPLICATION SIGN} {k:,}": (n, k) for n, k in ((500, 1000), (50, 500), (500, 10000))}
EVENT_CASES = {f"1,000 \N{MULTIPLICATION SIGN} {k:,}": (1000, k, k == 100) for k in (100, 1000, 10000)}

if __name__ == "__main__":
    print_table("Observations \N{MULTIPLICATION SIGN} replicates", VPC_CASES, vpc_case)
    print()
    print_table("Subjects \N{MULTIPLICATION SIGN} replicates", EVENT_CASES, events_case)
