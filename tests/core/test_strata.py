import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppc as ppc


@pytest.mark.parametrize(
    ("column", "labels", "ordered"),
    [
        ([100, 5, 20, 5], ("x=5", "x=20", "x=100"), True),
        (["low", "high", "none", "low"], ("high", "low", "none"), False),
        (pd.Categorical(["b", "c", "a", "b"], ["c", "b", "a"]), ("c", "b", "a"), True),
        (pl.Series(["b", "c", "a", "b"], dtype=pl.Enum(["c", "b", "a"])), ("c", "b", "a"), True),
        (["all", "some", "all", "some"], ("x=all", "some"), False),
    ],
)
def test_labels_and_order(column, labels, ordered):
    strata = ppc.stratify({"x": column}, "x")
    assert (strata.labels, strata.ordered) == (labels, ordered)


def test_crossed_columns_list_only_the_combinations_present():
    strata = ppc.stratify({"arm": ["a", "a", "b", "a"], "sex": [0, 1, 1, 1]}, ["arm", "sex"])
    assert strata.labels == ("a, sex=0", "a, sex=1", "b, sex=1")
    assert strata.sizes.tolist() == [1, 2, 1]


def test_a_value_on_a_cut_point_falls_below_it():
    strata = ppc.stratify({"auc": [0, 5, 10, 11, 20, 21]}, ppc.ExposureCuts("auc", [10, 20]))
    assert strata.labels == ("placebo", "auc ≤ 10", "10 < auc ≤ 20", "auc > 20")
    assert strata.codes.tolist() == [0, 1, 1, 2, 2, 3]
    assert strata.cuts["auc"].tolist() == [10, 20]


def test_placebo_takes_no_part_in_the_quantiles():
    exposure = np.random.default_rng(0).lognormal(size=80)
    strata = ppc.stratify({"auc": np.append(np.zeros(50), exposure)}, ppc.ExposureQuantiles("auc"))
    expected, cuts = pd.qcut(exposure, 4, labels=False, retbins=True)
    np.testing.assert_array_equal(strata.codes, np.append(np.zeros(50), expected + 1))
    np.testing.assert_allclose(strata.cuts["auc"], cuts[1:-1])


def test_zero_among_lower_values_is_ambiguous():
    with pytest.raises(ValueError, match="placebo=None"):
        ppc.stratify({"x": [-1, 0, 1, 2]}, ppc.ExposureQuantiles("x", 2))
    assert ppc.stratify({"x": [-1, 0, 1, 2]}, ppc.ExposureQuantiles("x", 2, placebo=None)).sizes.tolist() == [2, 2]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=30), st.integers(1, 8))
def test_quantiles_keep_ties_together_and_leave_no_stratum_empty(values, groups):
    strata = ppc.stratify({"x": values}, ppc.ExposureQuantiles("x", groups))
    assert strata.sizes.min() > 0
    assert len(strata.labels) <= groups
    assert len(set(zip(values, strata.codes, strict=True))) == len(set(values))


@pytest.mark.parametrize(
    ("column", "by", "message"),
    [
        ([1, 2], "y", "no column 'y'"),
        (["a", None], "x", "'x' has a missing value.* row 1"),
        ([1.0, np.nan], "x", "'x' has a missing.* row 1"),
        ([1.0, np.nan], ppc.ExposureQuantiles("x"), "'x' has a missing.* row 1"),
        ([1, 2, 3], ppc.ExposureCuts("x", [2, 1]), "strictly increasing"),
        ([1, 2, 3], ppc.ExposureCuts("x", [5]), "No subject falls in the stratum 'x > 5'"),
        (np.linspace(0, 1, 50), "x", "ExposureQuantiles"),
        (pd.Categorical(["a"], ["a", "b"]), "x", "stratum 'b', so it is empty.*unused categories"),
        ([[1, 2]], "x", "varies between a subject's visits"),
        ([1, 2], 3, "by takes a column name"),
    ],
)
def test_bad_strata(column, by, message):
    with pytest.raises(ValueError, match=message):
        ppc.stratify({"x": column}, by)
