import json
import os
from pathlib import Path

import hypothesis
import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest

# Most tests spend their time compiling, and most of that optimising. Set XLA_FLAGS, even to nothing, to optimise all.
IS_QUICK = "XLA_FLAGS" not in os.environ or "PYTEST_QUICK_COMPILE" in os.environ
if IS_QUICK:
    os.environ["PYTEST_QUICK_COMPILE"] = "1"  # For the workers of xdist, which inherit the flags.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
matplotlib.use("Agg")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def quick_compilation(request):
    jax.config.update("jax_disable_most_optimizations", IS_QUICK and not request.node.get_closest_marker("slow"))


@pytest.fixture(scope="session")
def reference_folder():
    folder = os.environ.get("JAXPPC_REFERENCE")
    if not folder:
        pytest.skip("JAXPPC_REFERENCE does not name the folder of reference values")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(reference_folder):
    """The input and the expected values of one reference case."""

    def load(case):
        folder = reference_folder / case
        data = pd.read_csv(folder / "input.csv", float_precision="round_trip")
        return data, json.loads((folder / "expected.json").read_text())

    return load


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one each time XLA compiles a program."""
    seen = []

    def listen(event, duration, **kwargs):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def trial():
    """Simulated: 240 subjects in three arms, from Proportional(Weibull(1.3, 20), {"auc": 0.5}), censored by day 25."""
    generator = np.random.default_rng(0)
    arm = generator.permutation(np.repeat([0, 1, 2], [60, 83, 97]))
    auc = arm * generator.lognormal(-0.5, 0.3, arm.size)
    onset = 20 * (generator.exponential(size=arm.size) / np.exp(0.5 * auc)) ** (1 / 1.3)
    end = np.minimum(generator.exponential(40, arm.size), 25)
    labels = pd.Categorical.from_codes(arm, ["placebo", "low", "high"], ordered=True)
    return pd.DataFrame({"arm": labels, "auc": auc, "time": np.minimum(onset, end), "event": onset <= end})


def pytest_collection_modifyitems(items):
    """The docs hold the longest tests. Run last, they would leave a core idle."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")
