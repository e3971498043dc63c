"""The GPU's code path, without a GPU: it must lower for CUDA, and on a CPU give the CPU path's answers."""

import contextlib
import importlib
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxppc as ppc
from jaxppc.calibration.estimation import _at_points
from jaxppc.core.platform import platform
from jaxppc.engine import program

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
features, gpu = map(importlib.import_module, ("features", "gpu"))
sys.path.pop(0)
# Its value is part of every cache key in JAX, so no trace made for a CPU, or with diffrax's callback, is used again.
TRACED_FOR = jax.make_user_context("cpu")


@contextlib.contextmanager
def as_for_a_gpu():
    jax.tree.map(
        lambda name: importlib.import_module(name), ["jaxppc.checks.events.check", "jaxppc.gradients.sensitivity"]
    )
    with pytest.MonkeyPatch.context() as patch, TRACED_FOR("gpu"):
        # diffrax raises its errors through a callback, which only a machine with a GPU can lower.
        patch.setattr("equinox._errors.EQX_ON_ERROR", "nan")
        for name, module in list(sys.modules.items()):
            if (
                name.startswith("jaxppc.")
                and name != "jaxppc.core.platform"
                and vars(module).get("platform") is platform
            ):
                patch.setattr(module, "platform", lambda: "gpu")
        yield


def for_cuda(function, *arguments):
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search("callback|infeed|outfeed|stablehlo.send|stablehlo.recv", text)
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)
    return text


@pytest.mark.parametrize("name", features.PURE)
def test_every_feature_lowers_for_cuda(name):
    with as_for_a_gpu():
        assert "stablehlo" in for_cuda(features.PURE[name])


def test_fits_and_refits_lower_for_cuda_and_a_chunk_has_no_loop(monkeypatch):
    chunks, compile_chunk = [], program.Program._compile

    def lower_too(self, device, chunking):
        if (device, chunking) not in self._compiled:
            each = lambda arrays, done, words, first: program.run_chunk(  # noqa: E731
                lambda *varying: self.split.each(arrays, done, *varying), words, first, first + 99, *chunking
            )
            chunks.append(for_cuda(each, *self._inputs(device), 0))
        return compile_chunk(self, device, chunking)

    monkeypatch.setattr(program.Program, "_compile", lower_too)
    trial = features.trial()
    with as_for_a_gpu():
        ppc.check_events(features.WEIBULL, trial, horizons=[5], by="arm", replicates=39)
        fit = ppc.fit(features.WEIBULL, trial)
        result = ppc.check_events(fit, trial, horizons=[5], by="arm", replicates=39)
        for_cuda(jax.hessian(ppc.misfit(result, ["risk", "counts"])), features.WEIBULL)
        for_cuda(lambda points: _at_points(fit.maximum.likelihood, trial, points), np.ones((7, 3)))
    assert ["stablehlo.while" in text for text in chunks] == [False, True]


@pytest.mark.parametrize("name", ["Weibull events", "repeated measures", "estimators"])
def test_the_gpu_path_gives_the_same_answers(name):
    with as_for_a_gpu():
        theirs = features.PURE[name]()
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=2e-5, atol=1e-6), theirs, features.PURE[name]())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is a GPU")
def test_the_gpu_command_says_when_there_is_none(capsys):
    assert gpu.main([]) == 0
    assert "no GPU" in capsys.readouterr().out
