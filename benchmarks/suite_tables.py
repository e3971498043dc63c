"""Tables, files and figures. They work in float64 on the host, whatever JAX's precision."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import plain
from harness import plain_compare
from plain import HORIZONS, TIMES, Case, Subjects, censored, close
from tables import EDGES, NOMINAL, draw, plain_vpc

import jaxppc as ppc

FOLLOWS_PRECISION = False
FOLDER = tempfile.TemporaryDirectory()


def replicates_for(n: int) -> int:
    return 500 if n <= 1000 else 20


def measured(n: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Ten samples of each subject, observed and simulated."""
    generator = np.random.default_rng(0)
    time = (np.tile(NOMINAL, n) * generator.lognormal(0, 0.05, n * len(NOMINAL))).round(3)
    design = pd.DataFrame(
        {
            "ID": np.arange(n).repeat(len(NOMINAL)),
            "TIME": time,
            "PRED": 20 * (np.exp(-0.12 * time) - np.exp(-1.5 * time)),
        }
    )
    return draw(design, generator, 1), draw(design, generator, replicates_for(n))


def vpc(n: int) -> Case:
    obs, sim = measured(n)
    return Case(lambda: ppc.vpc(obs, sim, bins=EDGES)["quantiles"].lower.ravel(), lambda: plain_vpc(obs, sim)["lower"])


def npde(n: int) -> Case:
    obs, sim = measured(n)

    def baseline() -> np.ndarray:
        from scipy import stats

        order = np.argsort(obs["TIME"].to_numpy().reshape(n, -1), axis=1, kind="stable")[..., None]
        values = np.take_along_axis(
            np.vstack([obs["DV"], sim["DV"].to_numpy().reshape(-1, len(obs))]).T.reshape(n, 10, -1), order, 1
        )
        values = values - values[..., 1:].mean(axis=2, keepdims=True)
        white = np.linalg.inv(np.linalg.cholesky(values[..., 1:] @ values[..., 1:].swapaxes(1, 2))) @ values
        least = 0.5 / replicates_for(n)
        npde, npd = (
            stats.norm.ppf(np.mean(x[..., 1:] < x[..., :1], axis=2).clip(least, 1 - least)).ravel()
            for x in (white, values)
        )
        for x in (npde, npd):
            stats.ttest_1samp(x, 0), stats.shapiro(x[:5000])
        return [npde.mean(), npde.var(ddof=1)]

    return Case(
        lambda: ppc.npde(obs, sim).tests.loc["npde", ["mean", "variance"]], baseline, partial(close, tolerance=0.01)
    )


def npc(n: int) -> Case:
    (obs, sim), coverage = measured(n), np.array([0.5, 0.8, 0.9])

    def baseline() -> np.ndarray:
        values = np.vstack([obs["DV"], sim["DV"].to_numpy().reshape(-1, len(obs))])
        low, high = np.split(np.quantile(values, np.append(1 - coverage, 1 + coverage) / 2, axis=0), 2)
        shares = np.array([*((values < x).mean(axis=1) for x in low), *((values > x).mean(axis=1) for x in high)]).T
        plain_compare(shares[0], shares[1:])
        return shares[0, :3]

    return Case(
        lambda: ppc.npc(obs, sim, intervals=coverage)["below"].observed[0], baseline, partial(close, tolerance=0.01)
    )


def vpc_events(n: int) -> Case:
    s, count = Subjects(n), replicates_for(n)
    obs, (time, event) = pd.DataFrame(s.trial()), censored(s.onsets(count), np.minimum(s.dropouts(count), 28))
    sim = pd.DataFrame(
        {
            "REP": np.arange(count).repeat(n),
            "id": np.tile(obs["id"], count),
            "time": time.ravel(),
            "event": event.ravel(),
        }
    )

    def baseline() -> np.ndarray:
        assert (sim["id"].to_numpy().reshape(count, n) == obs["id"].to_numpy()).all()
        outcome = [np.vstack([obs[name], sim[name].to_numpy().reshape(count, n)]) for name in ("time", "event")]
        curves = np.concatenate(
            [plain.kaplan_meier(*outcome)[:, None], s.by_stratum(plain.kaplan_meier, *outcome)], axis=1
        )
        return plain_compare(curves[0], curves[1:])["median"]

    return Case(lambda: ppc.vpc_events(obs, sim, by="stratum", times=TIMES)["survival"].median.ravel(), baseline)


def check_predictions(n: int) -> Case:
    """The baseline is that of `check_events`, which knows the hazard."""
    from suite_checks import whole_check

    s, times = Subjects(n), np.arange(1.0, 26)
    obs = pd.DataFrame(s.trial())
    table = pd.DataFrame(
        {
            "id": obs["id"].repeat(25).to_numpy(),
            "time": np.tile(times, n),
            "survival": np.exp(-s.cumulative(times)).ravel(),
        }
    )
    return Case(
        lambda: ppc.check_predictions(obs, table, by="stratum", replicates=s.replicates)["survival"].mean[0],
        whole_check(n).plain,
        lambda ours, theirs: np.testing.assert_allclose(ours, np.nanmean(theirs[:, 1:50:2], axis=0), atol=0.01),
    )


def read_table(n: int) -> Case:
    measured(n)[0].to_csv(path := Path(FOLDER.name, "table.csv"), index=False)
    return Case(lambda: ppc.read_table(path), lambda: pd.read_csv(path))


def long_format(n: int) -> Case:
    table = measured(n)[0].assign(TIME=np.tile(NOMINAL, n)).sample(frac=0.85, random_state=0)
    return Case(
        lambda: ppc.as_trial(table, id="ID", visit="TIME")["DV"],
        lambda: table.pivot(index="ID", columns="TIME")["DV"].to_numpy(),
    )


def records_of(n: int) -> pd.DataFrame:
    s = Subjects(n)
    events = pd.DataFrame({"id": np.tile(np.arange(n), 4), "time": s.onsets(4).cumsum(axis=0).ravel() / 2, "event": 1})
    return pd.concat([events.query("time < 28"), pd.DataFrame({"id": range(n), "time": 28.0, "event": 0})]).sort_values(
        ["id", "time"]
    )


def event_tables(n: int) -> Case:
    records = records_of(n)

    def baseline() -> np.ndarray:
        events, end = records[records["event"] == 1], records.groupby("id")["time"].max()
        onsets = events.assign(k=events.groupby("id").cumcount()).pivot(index="id", columns="k", values="time")
        return np.c_[
            events.groupby("id")["time"].min().reindex(end.index).fillna(end), onsets.reindex(end.index).fillna(np.inf)
        ]

    return Case(lambda: np.c_[ppc.first_events(records)["time"], ppc.repeated_events(records)["onsets"]], baseline)


def histories(n: int) -> Case:
    s = Subjects(n)
    records = pd.DataFrame(
        {"id": np.arange(n).repeat(8), "time": np.tile(np.arange(8.0), n), "conc": s.rng.random(8 * n)}
    )

    def ours() -> np.ndarray:
        trial = ppc.with_history(s.columns, records, "conc")
        trial = trial.with_columns({"area": ppc.exposure_summary(trial, "conc", "area", (0, 7))})
        return ppc.stratify(trial, ppc.ExposureQuantiles("area", 4)).codes

    def baseline() -> np.ndarray:
        width = records.groupby("id")["time"].diff(-1).abs()
        return pd.qcut((records["conc"] * width).groupby(records["id"]).sum(), 4, labels=False).to_numpy()

    return Case(ours, baseline)


def figures(n: int, write: Callable[[ppc.EventResult], object]) -> Case:
    """matplotlib does nearly all of the work, so there is no baseline."""
    import matplotlib
    from suite_checks import HAZARD

    matplotlib.use("Agg")
    matplotlib.rcParams["figure.max_open_warning"] = 0
    result = ppc.check_events(HAZARD, Subjects(n).trial(), horizons=HORIZONS, by="stratum", replicates=99)
    return Case(lambda: write(result), None)


CASES = {
    "`vpc`": vpc,
    "`npde`": npde,
    "`npc`": npc,
    "`vpc_events`": vpc_events,
    "`check_predictions`": check_predictions,
    "`read_table`": read_table,
    "`as_trial`, from long format": long_format,
    "`first_events`, `repeated_events`": event_tables,
    "`with_history`, `exposure_summary`, `stratify`": histories,
    "`plot`": partial(figures, write=lambda result: ppc.plot(result).savefig(Path(FOLDER.name, "plot.png"))),
    "`report`": partial(figures, write=lambda result: ppc.report(result, Path(FOLDER.name, "report.html"))),
}
