import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxppc as ppc

EVENTS = ppc.Events(ppc.Exponential(0.05))


def test_a_step_and_a_summary_of_ones_own():
    def seizures(key, trial):
        return {"n": jax.random.poisson(key, 2.0, (trial.n_subjects,))}

    result = ppc.check(seizures, {"n": np.repeat([2, 3], [21, 9])}, {"mean": lambda trial: trial["n"].mean()}, 40_000)
    assert result["mean"].upper_tail == pytest.approx(stats.poisson(60).sf(68), abs=0.007)
    assert result["mean"].lower_tail == pytest.approx(stats.poisson(60).cdf(69), abs=0.007)


def test_the_joint_tail_covers_all_summaries(trial):
    summaries = {"early": ppc.CumulativeCounts([2, 4]), "late": ppc.KaplanMeier([15])}
    model = ppc.chain(EVENTS, ppc.ObservedCensoring())
    result, replicates = ppc.check(model, trial, summaries, 499), ppc.simulate(model, trial, summaries, 499)
    observed = np.concatenate([result[name].observed for name in summaries])
    assert result.joint_tail == ppc.compare(observed, np.concatenate(list(replicates.values()), axis=1)).joint_tail


@pytest.mark.parametrize(
    ("model", "summaries", "message"),
    [
        (EVENTS, {"auc": lambda trial: trial["auc"].mean()}, "compared with itself"),
        (lambda key, trial: {"y": trial["auc"]}, {"km": ppc.KaplanMeier(5)}, "compared with itself"),
        (ppc.FollowUp(10), {"km": ppc.KaplanMeier(5)}, "no earlier step simulates"),
        (ppc.Exponential(1), {"km": ppc.KaplanMeier(5)}, r"use Events\(hazard\)"),
        (EVENTS, [ppc.KaplanMeier(5)], "summaries must be a dict"),
        (EVENTS, {"km": ppc.by(ppc.KaplanMeier(5), "event")}, "fixed by the design"),
        (lambda key, trial: {"auc": jnp.zeros(3)}, {"auc": lambda trial: trial["auc"].mean()}, "240 subjects"),
        (lambda key, trial: trial["auc"], {"auc": lambda trial: trial["auc"].mean()}, "dict of columns"),
    ],
)
def test_bad_models_and_summaries(trial, model, summaries, message):
    with pytest.raises(ValueError, match=message):
        ppc.check(model, trial, summaries)


def test_arrays_that_a_users_code_holds_stay_usable(trial):
    weights, doses = np.linspace(0, 1, len(trial)), np.arange(3.0)
    hazard = ppc.HazardFunction(lambda params, t, subject: 0.01 * jnp.sum(t > doses), breaks=doses)
    summaries = {
        "weighted": lambda trial: (weights * trial["time"]).mean(),
        "plain": lambda trial: trial["time"].mean(),
    }
    closed_over = jax.jit(lambda t: ppc.risk(EVENTS.hazard, trial, t))
    closed_over(1.0)
    for _ in range(2):
        result = ppc.check(ppc.chain(EVENTS, ppc.ObservedCensoring()), trial, summaries, 39)
        assert result["plain"].observed == pytest.approx(trial["time"].mean(), rel=1e-14)
        assert result["weighted"].observed == pytest.approx(np.mean(weights * trial["time"]), rel=1e-6)
        for model, cumulative in ((hazard, 0.12), (EVENTS.hazard, 0.25)):
            assert ppc.check_events(model, trial, horizons=5, replicates=39).predicted_risk == pytest.approx(
                -np.expm1(-cumulative), 1e-5
            )
