"""A user's own hazard, which states H and nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxppc as ppc


class Quadratic(ppc.Hazard):
    bend: jax.Array

    def cumulative(self, times, subject):
        return times + self.bend * subject["x"] * times**2


def test_the_numerical_inverse_and_its_gradient(x64):
    targets = jnp.array([1e-9, 0.3, 25.0])

    def exact(bend):
        return 2 * targets / (1 + jnp.sqrt(1 + 4 * bend * targets))

    def searched(bend):
        return Quadratic(bend).inverse(targets, {"x": 1.0})

    np.testing.assert_allclose(searched(0.4), exact(0.4), rtol=1e-13)
    np.testing.assert_allclose(jax.jacrev(searched)(0.4), jax.jacrev(exact)(0.4), rtol=1e-9)


def test_a_subclass_does_not_inherit_a_wrong_inverse():
    class Doubled(ppc.Exponential):
        def cumulative(self, times, subject):
            return 2 * super().cumulative(times, subject)

    np.testing.assert_allclose(Doubled(0.5).inverse(jnp.array([3.0]), {}), [3], rtol=1e-6)


@pytest.mark.parametrize(("bend", "fault"), [(-0.2, "negative"), (np.nan, "NaN")])
def test_a_hazard_that_turns_invalid_is_an_error_everywhere(bend, fault):
    hazard = Quadratic(jnp.array(bend))
    data = {"x": [0, 1.0], "time": [4.0, 4.0], "event": [1, 0]}
    with pytest.raises(ValueError, match=f"hazard is {fault}"):
        ppc.risk(hazard, data, [2, 4])
    with pytest.raises(ValueError, match=f"hazard is .*{fault}"):
        ppc.check_events(hazard, data, horizons=[4])
    with pytest.raises(ValueError, match="hazard is NaN or negative"):
        ppc.simulate(ppc.Events(hazard), data, {"n": ppc.CumulativeCounts(4)})


def test_a_categorical_dose_keeps_its_value():
    data = {"x": pd.Categorical([0, 50])}
    assert ppc.cumulative_hazard(Quadratic(jnp.array(1.0)), data, 1).tolist() == [[1], [51]]


class BySex(ppc.Hazard):
    def cumulative(self, times, subject):
        return jnp.where(subject["x"] == "F", 3, 1) * times


class RateByMistake(ppc.Hazard):
    def cumulative(self, times, subject):
        return 0.1 + 0 * times


@pytest.mark.parametrize(
    ("hazard", "x", "message"),
    [
        (Quadratic(jnp.array(1.0)), [1, np.nan], "'x' has a missing value"),
        (Quadratic(jnp.array(1.0)), ["1.5", "."], "'x' holds labels"),
        (BySex(), ["F", "M"], "holds codes"),
        (RateByMistake(), [1, 2], "not zero at time 0"),
    ],
)
def test_quiet_mistakes_are_errors(hazard, x, message):
    with pytest.raises(ValueError, match=message):
        ppc.check_events(hazard, {"x": x, "time": [1, 2], "event": [1, 0]})


def test_a_subclass_of_a_numerical_hazard_does_not_draw_from_its_parent():
    class Doubled(ppc.HazardFunction):
        def cumulative(self, times, subject):
            return 2 * super().cumulative(times, subject)

    hazard = Doubled(lambda params, t, subject: 0.5)
    times = jax.jit(lambda: hazard.inverse_until(jnp.array([3.0]), {}, jnp.array(10.0)))()
    np.testing.assert_allclose(times, [3], rtol=1e-5)
