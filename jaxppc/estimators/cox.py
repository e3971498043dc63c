"""How censoring depends on covariates: a stratified Cox model with Efron's rule for ties, on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxppc.core.outcome import just_after
from jaxppc.core.trial import Trial

MAX_TERMS = 50
_MOST_STEPS = 30


class CensoringLikelihood:
    """The partial likelihood of the censorings, for covariates `[subject, term]`."""

    def __init__(self, time: np.ndarray, event: np.ndarray, x: np.ndarray, stratum: np.ndarray, entry: Any = None):
        # One integer scale holds stratum after stratum. At a tie, events leave first and entries come last.
        times, ranks = np.unique(time, return_inverse=True)
        origin = np.asarray(stratum, np.int64) * 2 * (len(times) + 1)
        self._exit = origin + 2 * ranks + 1 + ~event
        self._entry = origin + (0 if entry is None else 2 * times.searchsorted(just_after(entry), side="right"))
        self.x = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
        censored = np.flatnonzero(~event)
        _, tie, sizes = np.unique(self._exit[censored], return_inverse=True, return_counts=True)
        # Where all who are at risk leave together, as at the end of a study, nothing tells them apart.
        censored = censored[sizes[tie] < self._at_risk(np.ones((len(x), 1)), self._exit[censored])[:, 0]]
        self._censored = censored[np.argsort(self._exit[censored])]

    def derivatives(self, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information."""
        rows, terms = self._censored, len(beta)
        if not len(rows):
            return 0 * beta, np.eye(terms)
        powers = np.c_[np.ones(len(self.x)), self.x, (self.x[:, :, None] * self.x[:, None]).reshape(len(self.x), -1)]
        powers *= np.exp(self.x @ beta)[:, None]
        _, first, tie, sizes = np.unique(self._exit[rows], return_index=True, return_inverse=True, return_counts=True)
        gone = ((np.arange(len(rows)) - first[tie]) / sizes[tie])[:, None] * np.add.reduceat(powers[rows], first)[tie]
        sums = self._at_risk(powers, self._exit[rows]) - gone
        means, squares = np.split(sums[:, 1:] / sums[:, :1], [terms], axis=1)
        return (self.x[rows] - means).sum(axis=0), squares.sum(axis=0).reshape(terms, terms) - means.T @ means

    def step(self, beta: np.ndarray) -> tuple[np.ndarray, float]:
        """Newton's step, and the score statistic. A term that never varies in a risk set stays as it is."""
        score, information = self.derivatives(beta)
        step = np.linalg.solve(information + 1e-9 * len(self.x) * np.eye(len(beta)), score)
        return step, float(step @ score)

    def _at_risk(self, values: np.ndarray, at: np.ndarray) -> np.ndarray:
        def from_then(times: np.ndarray) -> np.ndarray:
            order = np.argsort(times)
            return np.cumsum(np.r_[0 * values[:1], values[order[::-1]]], axis=0)[
                len(times) - times[order].searchsorted(at)
            ]

        return from_then(self._exit) - from_then(self._entry)


def relative_censoring(trial: Trial, covariates: Sequence[str], time: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """`[subject]`, each one's fitted hazard of censoring over that of a typical subject. Text counts as categories."""
    terms = []
    for name in covariates:
        if name in ("time", "event"):
            raise ValueError(f"Censoring cannot be modelled on {name!r}, which is the outcome. Use baseline columns.")
        trial.require_covariate(name)
        is_text = name in trial.levels
        terms += (
            [trial[name] == x for x in np.unique(trial[name])[: MAX_TERMS + 1]]
            if is_text
            else [trial.finite_numbers(name)]
        )
    if len(terms) > MAX_TERMS:
        raise ValueError(f"The covariates of censoring, {list(covariates)}, have over {MAX_TERMS} terms. Use fewer.")
    likelihood = CensoringLikelihood(time, trial["event"], np.array(terms, float).T, stratum)
    beta = np.zeros(len(terms))
    for _ in range(_MOST_STEPS):
        step, statistic = likelihood.step(beta)
        beta = beta + step / max(np.abs(step).max(), 1)
        # A category in which nobody is censored has no finite coefficient, but its weights settle at 1.
        if statistic < 1e-6 and np.ptp(logs := likelihood.x @ beta) < 30:
            return np.exp(logs)
    raise ValueError(
        f"The model of censoring on {list(covariates)} did not converge: they foretell who is censored almost exactly. "
        "Leave some out, or group their values."
    )


def covariate_names(covariates: Any, argument: str) -> tuple[str, ...]:
    names = () if covariates is None else (covariates,) if isinstance(covariates, str) else covariates
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"{argument} must list the columns that censoring depends on, but is {covariates!r}.")
    return tuple(names)
