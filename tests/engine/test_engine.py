import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppc as ppc
from jaxppc.engine import driver, progress

SUMMARIES = {"km": ppc.by(ppc.KaplanMeier([5, 15]), "arm"), "counts": ppc.IntervalCounts([0, 5, 15])}


def model(shape=1.3, slope=0.5, dropout=0.02):
    hazard = ppc.Proportional(ppc.Weibull(shape, 20), {"auc": slope})
    return ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(dropout)))


def assert_same(left, right):
    for name in left:
        np.testing.assert_allclose(left[name], right[name][: len(left[name])], rtol=1e-6)


@pytest.mark.parametrize(("replicates", "chunk_size"), [(150, 1), (150, 7), (300, 64), (33, None)])
def test_a_replicate_depends_on_the_key_and_its_index_alone(trial, replicates, chunk_size):
    whole = ppc.simulate(model(), trial, SUMMARIES, 9000, key=3)
    assert_same(ppc.simulate(model(), trial, SUMMARIES, replicates, key=3, chunk_size=chunk_size), whole)
    assert len(np.unique(whole["km"], axis=0)) == 9000


def test_the_number_of_cores_changes_nothing(trial, monkeypatch):
    results = []
    for cores in (1, 5):
        monkeypatch.setattr(driver, "available_cores", lambda cores=cores: cores)
        results.append(ppc.simulate(model(), trial, SUMMARIES, 9000))
    assert_same(*results)


def test_check_and_jit_see_the_same_replicates(trial):
    plain = ppc.simulate(model(), trial, SUMMARIES, 99, key=3)
    compiled = jax.jit(lambda model, key: ppc.simulate(model, trial, SUMMARIES, 99, key))
    assert_same(compiled(model(), jax.random.key(3)), plain)
    np.testing.assert_allclose(ppc.check(model(), trial, SUMMARIES, 99, key=3)["km"].mean, plain["km"].mean(0), 1e-5)


def test_parameters_can_be_vmapped(trial):
    def run(slope):
        return ppc.simulate(model(slope=slope), trial, SUMMARIES, 70)

    swept = jax.vmap(run)(jnp.array([0.25, 0.5]))
    assert_same({name: values[1] for name, values in swept.items()}, run(0.5))


def test_event_times_have_a_pathwise_gradient():
    def mean_time(rate):
        return ppc.simulate(ppc.Events(ppc.Exponential(rate)), {"id": range(9)}, {"t": lambda t: t["time"]}, 50)[
            "t"
        ].mean()

    np.testing.assert_allclose(jax.grad(mean_time)(0.5), -mean_time(0.5) / 0.5, rtol=1e-5)


def test_new_values_keys_and_replicate_counts_compile_nothing(trial, compilations):
    def run(shape, key, replicates):
        ppc.check(model(shape, shape / 3, shape / 50), trial, SUMMARIES, replicates, key)
        hazard = ppc.Proportional(ppc.Weibull(shape, 20), {"auc": shape / 3})
        ppc.check_events(hazard, trial, horizons=[shape, 10], by="arm", replicates=replicates, key=key)

    run(1, 0, 99)
    assert compilations
    compilations.clear()
    run(1.7, 12345, 5000)
    assert not compilations


def test_one_failed_subject_in_one_replicate_is_an_error():
    def rarely_nan(key, trial):
        time = jnp.where(jax.random.uniform(key, (20,)) < 1e-4, jnp.nan, 1.0)
        return {"time": time, "event": jnp.ones(20)}

    def run(key):
        return ppc.simulate(rarely_nan, {"id": range(20)}, {"n": ppc.CumulativeCounts(2)}, 5000, key)["n"]

    traced = np.ravel(jax.jit(run)(jax.random.key(0)))
    assert 0 < np.isnan(traced).sum() < 30
    with pytest.raises(ValueError, match=f"Replicate {np.isnan(traced).argmax()} failed.* 1 of 20 subjects"):
        run(0)


def test_a_request_too_large_to_store_is_refused(trial):
    with pytest.raises(ValueError, match=r"exceed the limit.*Use at most"):
        ppc.simulate(model(), trial, SUMMARIES, 10**9)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(trial, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    ppc.simulate(model(), trial, SUMMARIES, 9000)
    assert "Simulating" in stream.getvalue() if is_terminal else stream.getvalue() == ""


def test_work_that_no_draw_feeds_is_done_once():
    calls = []

    def model(key, trial):
        jax.debug.callback(calls.append, trial["x"])
        return {"y": jnp.sort(trial["x"]) + jax.random.uniform(key, (2,))}

    means = ppc.simulate(model, {"x": [3.0, 1.0]}, {"y": lambda trial: trial["y"]}, 100_000)["y"].mean(axis=0)
    np.testing.assert_allclose(means, [1.5, 3.5], atol=0.01)
    assert len(calls) == 1
