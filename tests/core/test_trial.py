import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxppc as ppc

COLUMNS = {"arm": ["b", "a", "b"], "auc": [0.1, 0.2, 0.3], "flag": [True, False, True]}


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, lambda c: pd.DataFrame(c).convert_dtypes()])
def test_every_container_gives_the_same_trial(container):
    trial = ppc.as_trial(container(COLUMNS))
    assert trial.levels["arm"].labels == ("a", "b")
    assert trial["arm"].tolist() == [1, 0, 1]
    assert trial["auc"].tolist() == [0.1, 0.2, 0.3]
    assert trial["flag"].tolist() == [True, False, True]
    assert trial.code("arm", "b") == 1


def test_large_ids_stay_distinct_under_jit():
    trial = ppc.as_trial({"id": np.array([1, 2**32 + 1])})
    assert jax.jit(lambda trial: trial["id"][0] != trial["id"][1])(trial)
    assert trial.levels["id"].labels == (1, 2**32 + 1)


def test_unused_awkward_columns_do_no_harm(trial):
    data = trial.assign(
        date=pd.Timestamp("2020-01-01"), note=None, mixed=["a", 1] * 120, wait=pd.Timedelta("1D"), lists=[[1]] * 240
    )
    hazard = ppc.Exponential(0.05)
    np.testing.assert_array_equal(ppc.risk_discrepancy(hazard, data, 5), ppc.risk_discrepancy(hazard, trial, 5))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "data frame or a dict"),
        ({}, "no subjects"),
        ({"a": []}, "no subjects"),
        ({"a": [1, 2], "b": [1]}, "one row per subject"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns called 'a'"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        ppc.as_trial(data)
