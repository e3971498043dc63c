import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

import jaxppc as ppc
from jaxppc.core.parameters import Parameters

MODEL = ppc.chain(
    ppc.RandomEffects({"eta": 0.3}),
    ppc.Simulator(print, {"scale": 2.0, "weights": np.array([[1.0, -2.0]]), "stages": 3}),
    ppc.Events(ppc.Proportional(ppc.PiecewiseConstant([1, 2], [0.1, 0, 0.3]), {"auc": -0.5}), visits=[1, 2]),
    ppc.Dropout(ppc.Weibull(1, 50)),
    ppc.FollowUp(28),
)


def test_names_are_short_and_leave_out_the_design():
    parameters = Parameters.of(MODEL)
    assert dict(zip(parameters.names, parameters.is_positive, strict=True)) == {
        "sd.eta": True, "params.scale": False, "weights[0, 0]": False, "weights[0, 1]": False,
        "rates[0]": True, "rates[2]": True, "auc": False, "shape": True, "hazard.scale": True,
    }  # fmt: skip
    assert "stages" in parameters.cautions()[0]
    assert Parameters.of(MODEL, ["rates", "coef"]).names == ("rates[0]", "rates[2]", "auc")


@pytest.mark.parametrize(
    ("free", "message"), [("scale", "could be any of"), ("stages", "integer"), ("breaks", "unknown")]
)
def test_bad_names(free, message):
    with pytest.raises(ValueError, match=message):
        Parameters.of(MODEL, free)


@hypothesis.given(st.sets(st.sampled_from(Parameters.of(MODEL).names), min_size=1), st.floats(0.1, 0.4))
def test_moving_some_parameters_leaves_the_others(free, move):
    before, chosen = Parameters.of(MODEL), Parameters.of(MODEL, free)
    after = Parameters.of(chosen.moved_to(chosen.coordinates + move).model)
    np.testing.assert_allclose(
        after.coordinates - before.coordinates, move * np.isin(before.names, list(free)), atol=1e-12
    )
