"""Checks that simulate. Both sides draw their own replicates, so their means must agree within Monte Carlo error."""

from functools import partial
from typing import Any

import numpy as np
import plain
from harness import plain_compare
from plain import DROPOUT, EDGES, END, HORIZONS, OTHER_RATE, SCALE, SHAPE, SLOPE, TIMES, Case, Subjects, censored

import jaxppc as ppc

FOLLOWS_PRECISION = True
HAZARD = ppc.Proportional(ppc.Weibull(SHAPE, SCALE), {"auc": SLOPE})
LEAVING = ppc.Dropout(ppc.Exponential(DROPOUT))
FRAILTY = 0.5


def compared(replicates: np.ndarray) -> np.ndarray:
    """The baseline's comparison. What it is compared with does not change the work."""
    plain_compare(replicates[0], replicates)
    return replicates


def same_mean(ours: list[ppc.Comparison], theirs: np.ndarray) -> None:
    mean, sd, defined = (
        np.concatenate([np.ravel(getattr(x, name)) for x in ours]) for name in ("mean", "sd", "defined")
    )
    theirs = theirs.reshape(len(theirs), -1)
    usable = (defined > 0.99 * len(theirs)) & (np.isnan(theirs).mean(axis=0) < 0.01)
    error = np.maximum(sd[usable], np.nanstd(theirs[:, usable], axis=0)) * np.sqrt(2 / len(theirs))
    assert usable.any() and np.all(abs(mean[usable] - np.nanmean(theirs[:, usable], axis=0)) <= 6 * error + 1e-4)


def checking(subjects: Subjects, model: Any, data: Any, summaries: list, summarise: Any, values: int = 1) -> Case:
    named = {str(k): ppc.by(summary, "stratum") for k, summary in enumerate(summaries)}
    return Case(
        lambda: list(ppc.check(model, data, named, subjects.replicates).values()),
        lambda: compared(subjects.replicated(summarise, values)),
        same_mean,
    )


def side_by_side(*summaries: np.ndarray) -> np.ndarray:
    return np.concatenate([x.reshape(len(x), -1) for x in summaries], axis=1)


def curves(n: int) -> Case:
    s = Subjects(n)

    def summarise(count: int) -> np.ndarray:
        return s.by_stratum(plain.kaplan_meier, *censored(s.onsets(count), s.dropouts(count)))

    return checking(s, ppc.chain(ppc.Events(HAZARD), LEAVING), s.trial(), [ppc.KaplanMeier(TIMES)], summarise)


def counts_by(time: np.ndarray, edges: np.ndarray = EDGES) -> np.ndarray:
    return np.diff(np.stack([np.count_nonzero(time <= edge, axis=1) for edge in edges], axis=1))


def counts(n: int) -> Case:
    s = Subjects(n)
    data = s.columns | {"time": s.onsets(1)[0], "event": np.ones(n, bool)}
    return checking(
        s, ppc.Events(HAZARD), data, [ppc.IntervalCounts(EDGES)], lambda count: s.by_stratum(counts_by, s.onsets(count))
    )


def simulated_curves(n: int) -> Case:
    s, model = Subjects(n), ppc.chain(ppc.Events(HAZARD), LEAVING)
    summaries = {"km": ppc.by(ppc.KaplanMeier(TIMES), "stratum")}
    return Case(
        lambda: np.asarray(ppc.simulate(model, s.columns, summaries, s.replicates)["km"]),
        lambda: s.replicated(
            lambda count: s.by_stratum(plain.kaplan_meier, *censored(s.onsets(count), s.dropouts(count)))
        ),
        lambda ours, theirs: same_mean([ppc.compare(ours[0], ours)], theirs),
    )


def whole_check(n: int, shares: np.ndarray = plain.UNEQUAL, has_ties: bool = False) -> Case:
    """The baseline has the same censoring scheme, curves and counts, but not the hazard, median or trends."""
    s = Subjects(n, shares)
    data = s.trial()
    data["time"] = np.ceil(data["time"]) if has_ties else data["time"]
    times, options = (np.arange(1.0, 26), {"visits": np.arange(1, END + 1)}) if has_ties else (TIMES, {})

    def baseline() -> np.ndarray:
        laws = []
        for rows in s.members:
            (time,), (event,) = plain.in_order(data["time"][None, rows], data["event"][None, rows])
            uncensored, drawn = np.cumprod(1 - ~event / np.arange(len(rows), 0, -1)), rows[data["event"][rows]]
            laws.append(
                (
                    drawn,
                    np.append(time, time[-1]),
                    -uncensored,
                    np.append(1, uncensored)[time.searchsorted(data["time"][drawn])],
                )
            )

        def summarise(count: int) -> np.ndarray:
            end = np.tile(data["time"], (count, 1))
            for drawn, knots, falling, reach in laws:
                end[:, drawn] = knots[falling.searchsorted(-reach * s.rng.random((count, len(drawn))))]
            time, event = censored(np.ceil(s.onsets(count)) if has_ties else s.onsets(count), end)
            curve = partial(plain.kaplan_meier, times=times)
            events = s.by_stratum(counts_by, np.where(event, time, np.inf))
            return side_by_side(curve(time, event), s.by_stratum(curve, time, event), events.sum(axis=1), events)

        return compared(s.replicated(summarise))

    def ours() -> list[ppc.Comparison]:
        result = ppc.check_events(
            HAZARD, data, horizons=HORIZONS, by="stratum", replicates=s.replicates, times=times, edges=EDGES, **options
        )
        return [result["survival"], result["counts"]]

    return Case(ours, baseline, same_mean)


def competing(n: int) -> Case:
    s = Subjects(n)

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        end, first, second = s.dropouts(count), s.onsets(count), s.rng.exponential(1 / OTHER_RATE, (count, n))
        time = np.minimum(np.minimum(first, second), end)
        return time, (time == first) + 2 * (time == second)

    (time,), (cause,) = draw(1)
    model = ppc.chain(ppc.Events({1: HAZARD, 2: ppc.Exponential(OTHER_RATE)}), LEAVING)
    data = s.columns | {"time": time, "cause": cause}
    return checking(
        s, model, data, [ppc.CumulativeIncidence(TIMES)], lambda count: s.by_stratum(plain.incidence, *draw(count))
    )


def delayed(n: int) -> Case:
    s = Subjects(n)
    entry = s.rng.uniform(0, 10, n) * (s.rng.random(n) < 0.6)
    spent = (entry / s.scale) ** SHAPE

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        return censored(s.onsets(count, spent), entry + s.dropouts(count))

    (time,), (event,) = draw(1)
    data = ppc.as_trial(s.columns | {"time": time, "event": event, "entry": entry}, entry="entry")
    model = ppc.chain(ppc.Events(HAZARD), LEAVING)
    return checking(
        s, model, data, [ppc.KaplanMeier(TIMES)], lambda count: s.by_stratum(plain.kaplan_meier, *draw(count), entry)
    )


def weighted(n: int) -> Case:
    """The baseline is handed the fitted coefficient."""
    from jaxppc.estimators.cox import relative_censoring

    s = Subjects(n)

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        return censored(s.onsets(count), s.dropouts(count) / np.exp(0.5 * s.auc))

    (time,), (event,) = draw(1)
    data = ppc.as_trial(s.columns | {"time": time, "event": event})
    relative = relative_censoring(data, ["auc"], time, s.stratum)
    model = ppc.chain(ppc.Events(HAZARD), ppc.Dropout(ppc.Proportional(LEAVING.hazard, {"auc": 0.5})))
    summary = ppc.by(ppc.KaplanMeier(TIMES, ipcw="auc"), "stratum")
    return Case(
        lambda: [ppc.compare(summary(data), ppc.simulate(model, data, {"km": summary}, s.replicates)["km"])],
        lambda: compared(s.replicated(lambda count: s.by_stratum(plain.weighted_survival, *draw(count), relative))),
        same_mean,
    )


def repeated(n: int, clock: str) -> Case:
    """The baseline draws only for subjects who are still followed."""
    s = Subjects(n)
    end = np.minimum(s.dropouts(1)[0], END)

    def draw(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each round, the positions in `[replicate, subject]` that have an event, and its time."""
        scale = (s.scale * np.exp(-FRAILTY / SHAPE * s.rng.standard_normal((count, n)))).ravel()
        cell, total, ends, rounds = np.arange(count * n), 0.0, np.tile(end, count), []
        while len(cell):
            draws = s.rng.standard_exponential(len(cell))
            total = total + (draws if clock == "calendar" else scale[cell] * draws ** (1 / SHAPE))
            time = scale[cell] * total ** (1 / SHAPE) if clock == "calendar" else total
            is_seen = time <= ends[cell]
            cell, total = cell[is_seen], total[is_seen]
            rounds.append((cell, time[is_seen]))
        return rounds

    def summarise(count: int) -> np.ndarray:
        rounds, firsts = draw(count), np.full((3, count * n), np.inf)
        for row, (cell, time) in zip(firsts, rounds, strict=False):
            row[cell] = time
        cell, time = map(np.concatenate, zip(*rounds, strict=True))
        means = []
        for code, rows in enumerate(s.members):
            own = s.stratum[cell % n] == code
            places, followed = (
                cell[own] // n * 51 + TIMES.searchsorted(time[own]),
                len(rows) - np.sort(end[rows]).searchsorted(time[own]),
            )
            means.append(np.bincount(places, 1 / followed, count * 51).reshape(count, -1).cumsum(axis=1)[:, :-1])
        kth = [s.by_stratum(plain.kaplan_meier, *censored(x.reshape(count, n), end)) for x in firsts]
        return side_by_side(np.stack(means, axis=1), np.stack(kth, axis=2))

    subject, time = map(np.concatenate, zip(*draw(1), strict=True))
    rows = np.append(subject, np.arange(n))
    records = {name: x[rows] for name, x in s.columns.items()} | {
        "time": np.append(time, end),
        "event": np.arange(len(rows)) < len(time),
    }
    events = ppc.RepeatedEvents(ppc.Proportional(HAZARD, {"eta": 1}), clock)
    model = ppc.chain(ppc.RandomEffects({"eta": FRAILTY}), events, ppc.ObservedCensoring())
    return checking(
        s, model, ppc.repeated_events(records), [ppc.MeanCumulativeCount(TIMES), ppc.TimeToEvent(TIMES)], summarise
    )


def intervals(n: int) -> Case:
    """Seven visits, each up to a day early or late. The baseline stops at the tolerance that jaxppc has."""
    s, days = Subjects(n), np.arange(4.0, 29, 4)
    visits = days + s.rng.integers(-1, 2, (n, 7))
    grid, onset = np.unique(np.append(0, visits)), s.onsets(1).T
    cells = np.c_[np.zeros(n, int), grid.searchsorted(visits), np.full(n, len(grid))]
    ends = {
        "left": np.where(visits < onset, visits, 0).max(axis=1),
        "right": np.where(visits >= onset, visits, np.inf).min(axis=1),
    }
    estimate = partial(plain.turnbull, cells=len(grid) - 1, tolerance=1e-4)

    def summarise(count: int) -> np.ndarray:
        passed = (visits < s.onsets(count)[..., None]).sum(axis=2)
        found = s.by_stratum(estimate, cells[np.arange(n), passed], cells[np.arange(n), passed + 1])
        return found[..., grid.searchsorted(days[:-1] + 1) - 1]

    trial = ppc.interval_events(s.columns | ends | {"visits": visits}, "visits")
    case = checking(s, ppc.Events(HAZARD), trial, [ppc.Turnbull(days[:-1] + 1)], summarise)
    # In a small stratum the two settle differently where the likelihood is flat.
    return case._replace(
        agree=lambda ours, theirs: np.testing.assert_allclose(
            ours[0].mean, theirs.mean(axis=0), atol=0.1 if n < 1000 else 0.01
        )
    )


def repeated_measures(n: int, kind: str) -> Case:
    """The Visits workload, with 15% of visits missed."""
    import visits

    s = Subjects(n)
    dose, seen = s.rng.choice([50.0, 100, 200], n), s.rng.random((len(visits.HOURS), n)) >= 0.15
    y = np.where(seen, visits.draw(s.rng, dose, 1)[0], np.nan).T
    trial = ppc.as_trial(s.columns | {"dose": dose, "y": y}, visit="hour", visits=visits.HOURS)
    effects, error = ppc.RandomEffects(visits.EFFECTS), ppc.ResidualError("y", lognormal=visits.RESIDUAL)
    model = ppc.chain(effects, ppc.Simulator(visits.patient, visits.PARAMS), error)

    def moments(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        sizes = np.where(seen.any(axis=1), seen.sum(axis=1), np.nan)
        mean = (values * seen).sum(axis=2) / sizes
        sd = np.sqrt(((values - mean[..., None]) ** 2 * seen).sum(axis=2) / np.where(sizes > 1, sizes - 1, np.nan))
        return np.stack([mean, sd, ((values >= 2) & seen).sum(axis=2) / sizes], axis=1)

    def summarise(count: int) -> np.ndarray:
        values = s.by_stratum(
            visits.plain_quantiles if kind == "quantiles" else moments, visits.draw(s.rng, dose, count), seen
        )
        return values if kind == "quantiles" else values.swapaxes(1, 2)

    summaries = (
        [ppc.Quantiles("y")] if kind == "quantiles" else [ppc.Mean("y"), ppc.SD("y"), ppc.ResponseRate("y", at_least=2)]
    )
    return checking(s, model, trial, summaries, summarise, len(visits.HOURS))


CASES = {
    "`check`: KM": curves,
    "`check`: Counts": counts,
    "`check`: Visits, 15% missed": partial(repeated_measures, kind="quantiles"),
    "`check`: means, SDs, rates": partial(repeated_measures, kind="moments"),
    "`check`: competing risks": competing,
    "`check`: delayed entry": delayed,
    "`check`: repeated, calendar": partial(repeated, clock="calendar"),
    "`check`: repeated, gap": partial(repeated, clock="gap"),
    "`check`: intervals": intervals,
    "`simulate`, `compare`: weights": weighted,
    "`simulate`: KM": simulated_curves,
    "`check_events`": whole_check,
    "`check_events`: 40 strata": partial(whole_check, shares=np.full(40, 1 / 40)),
    "`check_events`: heavy ties": partial(whole_check, has_ties=True),
}
