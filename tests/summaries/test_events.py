import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lifelines import KaplanMeierFitter

import jaxppc as ppc

TIMES = np.array([0, 2, 5, 9.5, 12, 40])


def model(hazard):
    """Whole days, so that events tie with each other, with censorings and with the times above."""

    def whole_days(key, trial):
        return {"time": jnp.floor(trial["time"])}

    return ppc.chain(ppc.Events(hazard), ppc.Dropout(ppc.Exponential(0.05)), whole_days)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("sizes", [[1, 37, 12], [32000, 3, 1500]], ids=["small", "large"])
def test_each_replicate_is_summarised_as_lifelines_would(sizes, double):
    arm = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], sizes))
    summaries = {
        "time": lambda trial: trial["time"],
        "event": lambda trial: trial["event"],
        "km": ppc.by(ppc.KaplanMeier(TIMES), "arm"),
        "intervals": ppc.by(ppc.IntervalCounts(TIMES), "arm"),
        "cumulative": ppc.by(ppc.CumulativeCounts(TIMES), "arm"),
        "quantile": ppc.by(ppc.EventQuantiles(0.4321), "arm"),
        "longest": ppc.by(lambda trial: trial["time"].max(), "arm"),
    }
    with jax.enable_x64(double):
        values = jax.device_get(ppc.simulate(model(ppc.Exponential(0.1)), {"arm": arm}, summaries, 70))
    for replicate, stratum in np.ndindex(70, 3) if sizes[0] == 1 else [(0, 0), (69, 0), (33, 1), (64, 2)]:
        time, event = (values[name][replicate, arm == stratum] for name in ("time", "event"))
        ours = {name: value[replicate, stratum] for name, value in values.items()}
        fitted = KaplanMeierFitter().fit(time, event)
        survival = fitted.survival_function_at_times(TIMES).to_numpy()
        survival = np.where((time.max() < TIMES) & (survival > 0), np.nan, survival)
        np.testing.assert_allclose(ours["km"], survival, rtol=1e-5)
        cumulative = [event[time <= limit].sum() for limit in TIMES]
        assert ours["cumulative"].tolist() == cumulative
        assert ours["intervals"].tolist() == np.diff([0, *cumulative[1:]]).tolist()
        assert ours["quantile"] == min(
            fitted.survival_function_.query("KM_estimate <= 1 - 0.4321").index, default=np.inf
        )
        assert ours["longest"] == time.max()


def test_the_gradient_of_a_count_raises_and_names_the_alternative():
    def count(rate):
        events = ppc.Events(ppc.Exponential(rate))
        return ppc.simulate(events, {"id": range(9)}, {"n": ppc.CumulativeCounts(2)}, 5)["n"].mean()

    with pytest.raises(ValueError, match=r"silent zero.*expected_counts"):
        jax.grad(count)(0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppc.IntervalCounts([0, 5, 2]), "edges must be strictly increasing, but 2 follows 5"),
        (lambda: ppc.IntervalCounts([5]), "at least two"),
        (lambda: ppc.KaplanMeier([-1]), "times must not be negative"),
        (lambda: ppc.EventQuantiles(50), "between 0 and 1"),
        (lambda: ppc.by(ppc.by(ppc.KaplanMeier(1), "a"), "b"), "cannot be nested"),
        (lambda: ppc.by(ppc.KaplanMeier, "a"), "function of a trial"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
