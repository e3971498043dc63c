import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxppc as ppc
from jaxppc.checks import running
from jaxppc.engine import driver
from jaxppc.engine.program import Program

WORKER = Path(__file__).with_name("worker.py")
worker = runpy.run_path(str(WORKER))
check, numbers = worker["check"], worker["numbers"]


@pytest.fixture(autouse=True)
def few_are_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(running, "KEPT_REPLICATES", worker["KEPT"])
    monkeypatch.chdir(tmp_path)


def assert_same(found, expected):
    """Tails are counts over counts, so they must be equal."""
    for name, values in expected.items():
        np.testing.assert_allclose(
            found[name], values, rtol=0 if "tail" in name or "defined" in name else 1e-6, err_msg=name
        )


def start(*arguments, **environment):
    command = [sys.executable, WORKER, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def two_hosts(checkpoint, **second_environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    return start("0.npz", checkpoint, address, 0), start("1.npz", checkpoint, address, 1, **second_environment)


def errors_of(*processes):
    try:
        return [process.communicate(timeout=90)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_totals_use_every_replicate_and_bands_the_first(monkeypatch):
    bounded, first = check(), check(replicates=worker["KEPT"])
    monkeypatch.setattr(running, "KEPT_REPLICATES", 10**6)
    exact = check()
    is_band = ("lower", "upper", "joint_lower", "joint_tail")
    assert_same(numbers(bounded), {x: numbers(first if x.split()[1] in is_band else exact)[x] for x in numbers(exact)})
    assert (bounded["km"].replicates, bounded["km"].band_replicates) == (40_000, 3000)
    assert bounded["km"].level_se == pytest.approx((0.95 * 0.05 / 3000) ** 0.5)
    assert "first 3,000 replicates" in bounded.about()["Bands"] and "first" not in exact.about()["Bands"]


def test_totals_with_ties_undefined_infinite_and_constant_cells(monkeypatch):
    def model(key, trial):
        return {"y": 1.0 * jax.random.bernoulli(key, 0.3, (10,))}

    def summary(trial):
        share, first = trial["y"].mean(), trial["y"][0]
        return jnp.array(
            [
                share,
                jnp.where(first, jnp.nan, share),
                share / first,
                0.1 + 0 * share,
                jnp.where(share == 0.3, jnp.nan, 1),
            ]
        )

    def run():
        return numbers(ppc.check(model, {"y": np.arange(10) >= 7}, {"s": summary}, 20_000))

    bounded = run()
    monkeypatch.setattr(running, "KEPT_REPLICATES", 10**6)
    assert_same(
        bounded,
        {
            name: x
            for name, x in run().items()
            if name.split()[1] in ("mean", "sd", "lower_tail", "upper_tail", "defined")
        },
    )


def test_refitted_events_past_the_budget(trial, monkeypatch):
    def run():
        return ppc.check_events(ppc.fit(ppc.Exponential(1), trial), trial, horizons=[5, 10], by="arm", replicates=4000)

    bounded = run()
    monkeypatch.setattr(running, "KEPT_REPLICATES", 10**6)
    for name, exact in run().items():
        np.testing.assert_array_equal(bounded[name].upper_tail, exact.upper_tail)


def test_a_run_stops_at_its_precision_whatever_the_chunks():
    results = [check(0.07, replicates=None, precision=0.003, chunk_size=size) for size in (None, 100)]
    largest = max(comparison.upper_tail_se.max() for comparison in results[0].values())
    assert 0.0025 < largest <= 0.003
    assert results[0].settings.replicates == results[1].settings.replicates
    assert "did not reach" in check(0.07, replicates=2500, precision=0.003).cautions()[0]


def test_three_devices_give_the_same():
    errors = errors_of(start("out.npz", JAX_NUM_CPU_DEVICES="3"))
    assert np.load("out.npz")["devices"] == 3, errors
    assert_same(np.load("out.npz"), numbers(check()))


@pytest.mark.slow
def test_a_lost_host_ends_the_run_and_two_hosts_resume_it():
    first, second = two_hosts("run.ppc", KILLED_AT="15000")
    assert "A host was lost" in errors_of(first, second)[0] and first.returncode != 0
    assert 3000 < np.load("run.ppc")["position"][0] < 40_000
    errors = errors_of(*two_hosts("run.ppc", JAX_NUM_CPU_DEVICES="2"))
    for host in (0, 1):
        assert Path(f"{host}.npz").exists(), errors
        assert_same(np.load(f"{host}.npz"), numbers(check()))


def test_a_killed_run_resumes_to_the_same_result(monkeypatch):
    killed = start("out.npz", "run.ppc", KILLED_AT="20000")
    errors_of(killed)
    done, expected = np.load("run.ppc")["position"][0], numbers(check())
    assert killed.returncode == -9 and 3000 < done < 40_000
    starts = before_each_chunk(monkeypatch, lambda first, chunking: None)
    assert_same(numbers(check(checkpoint="run.ppc")), expected)
    assert sorted(starts)[:2] == [-1, done]  # Only the first few are simulated again, to check them.


def before_each_chunk(monkeypatch, action):
    starts, start_program = [], Program.start

    def watched(program, device, chunking):
        run = start_program(program, device, chunking)
        return lambda first, last: (starts.append(first), action(first, chunking), run(first, last))[-1]

    monkeypatch.setattr(Program, "start", watched)
    return starts


def test_an_interrupt_stops_the_work_and_saves_it(monkeypatch):
    def interrupt(first, chunking):
        if first > 20_000:
            raise KeyboardInterrupt

    expected = numbers(check())
    with monkeypatch.context() as patch:
        patch.setattr(running, "SEGMENT_SECONDS", 0)
        starts = before_each_chunk(patch, interrupt)
        with pytest.raises(KeyboardInterrupt):
            check(replicates=10**9, checkpoint="run.ppc")
    assert max(starts) < 10**6 and 0 < np.load("run.ppc")["position"][0] < 40_000
    assert_same(numbers(check(checkpoint="run.ppc")), expected)


def test_a_checkpoint_is_refused_for_anything_else():
    def run(shift=1.0, data=1.0, key=0, replicates=99, path="run.ppc"):
        model = ppc.Simulator(
            lambda _, key, subject: {"y": jax.random.normal(key) + jax.jit(lambda: jnp.sum(shift * np.ones(9)))()}
        )
        return ppc.check(model, {"y": [data, 2.0]}, {"mean": ppc.Mean("y")}, replicates, key, checkpoint=path)

    assert run()["mean"].mean == run()["mean"].mean
    for change in ({"shift": 1.001}, {"data": 1.5}, {"key": 1}):
        with pytest.raises(ValueError, match="belongs to another model, data set"):
            run(**change)
    with pytest.raises(ValueError, match="holds 99 replicates"):
        run(replicates=50)
    with open("later.ppc", "wb") as file:
        np.savez(file, **dict(np.load("run.ppc", allow_pickle=False)) | {"format": 2})
    Path("notes.txt").write_text("mine")
    Path("cut.ppc").write_bytes(Path("run.ppc").read_bytes()[:300])
    for path, message in (("later.ppc", "format 2"), ("notes.txt", "no checkpoint"), ("cut.ppc", "damaged")):
        with pytest.raises(ValueError, match=message):
            run(path=path)
    assert Path("notes.txt").read_text() == "mine"


def test_a_checkpoint_is_refused_for_what_the_host_does_differently():
    def run(shift, contrast):
        def model(key, trial):
            draws = jax.random.normal(key, (4,))
            return {"y": jax.pure_callback(lambda x: x + shift, draws, draws, vmap_method="expand_dims")}

        data = {"y": [1.0, 2, 3, 4], "arm": [0, 0, 1, 1]}
        return ppc.check(model, data, {"y": contrast(ppc.Quantiles("y"), "arm")}, 99, checkpoint="run.ppc")

    assert run(9, ppc.Ratio).joint_tail == run(9, ppc.Ratio).joint_tail
    for change in ((9, ppc.Difference), (5, ppc.Ratio)):
        with pytest.raises(ValueError, match="belongs to another model"):
            run(*change)


def test_chunks_shrink_when_memory_runs_out(monkeypatch):
    def exhaust(first, chunking):
        if first > 9000 and chunking.lanes > 128:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    expected = numbers(check())
    before_each_chunk(monkeypatch, exhaust)
    assert_same(numbers(check()), expected)


def test_chunks_follow_the_memory_and_what_cannot_fit_is_refused(monkeypatch):
    expected, lanes = numbers(check(replicates=999)), set()
    before_each_chunk(monkeypatch, lambda first, chunking: lanes.add(chunking.lanes))
    monkeypatch.setattr(driver, "memory_of", lambda device=None: 10**9 if device is None else 10**6)
    assert_same(numbers(check(replicates=999)), expected)
    assert max(lanes) < 128
    monkeypatch.undo()
    with pytest.raises(ValueError, match=r"single replicate needs 4,000\.0 GB.*smaller"):
        ppc.check(
            ppc.Events(ppc.Exponential(1)),
            {"time": [1], "event": [1]},
            {"all": lambda x: x["time"] * jnp.ones((10**6, 10**6))},
        )
    with pytest.raises(ValueError, match="above the limit"):
        check(replicates=10**10)


def test_risk_and_its_gradient_in_blocks(monkeypatch):
    monkeypatch.setattr("jaxppc.hazards.evaluation._BLOCK_VALUES", 14)
    x = np.linspace(0, 1, 101)
    value, slope = jax.value_and_grad(
        lambda beta: ppc.risk(ppc.Proportional(ppc.Exponential(0.5), {"x": beta}), {"x": x}, [1, 2]).sum()
    )(0.3)
    cumulative = np.outer(np.exp(0.3 * x), [0.5, 1])
    np.testing.assert_allclose(
        [value, slope], [-np.expm1(-cumulative).sum(), np.sum(x[:, None] * cumulative * np.exp(-cumulative))], rtol=1e-5
    )
