import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppc as ppc

LONG = {
    "id": ["b", "a", "a", "b", "b"],
    "day": [0, 29, -1, 27, 58],
    "arm": ["x", "p", "p", "x", "x"],
    "y": [1, 2, 3, 4, 5],
}
WINDOWS = {0: (-3, 0), 28: (21, 35), 56: (49, 63)}


@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 2, 12])), min_size=1, unique=True))
def test_pivot_agrees_with_pandas_in_any_row_order(cells):
    long = pd.DataFrame(cells, columns=["id", "week"]).assign(
        y=lambda frame: frame.index / 7, dose=lambda frame: frame["id"] * 5
    )
    trial, wide = (
        ppc.as_trial(long, id="id", visit="week", repeated="y"),
        long.pivot(index="id", columns="week", values="y"),
    )
    np.testing.assert_array_equal(trial["y"], wide)
    np.testing.assert_array_equal(trial["dose"], wide.index * 5)
    assert trial.design.visits == tuple(wide.columns)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_windows(container):
    trial = ppc.as_trial(container(LONG), id="id", visit="day", visits=WINDOWS)
    np.testing.assert_array_equal(trial["y"], [[3, 2, np.nan], [1, 4, 5]])
    assert trial["day"].tolist() == [[0, 28, 56]] * 2
    assert trial["actual_day"].tolist() == [[-1, 29, 56], [0, 27, 58]]
    assert trial["arm"].tolist() == [0, 1]


def test_unscheduled_rows_are_dropped_only_on_request_and_counted():
    long = pd.concat([pd.DataFrame(LONG), pd.DataFrame({"id": "a", "day": [22, 40], "arm": "p", "y": 9})])
    with pytest.raises(ValueError, match=r"belong to no visit.* subject 'a' at day 40"):
        ppc.as_trial(long, id="id", visit="day", visits=WINDOWS)
    with pytest.raises(ValueError, match=r"Rows 1 and 5 .* unscheduled='drop'"):
        ppc.as_trial(long[:-1], id="id", visit="day", visits=WINDOWS)
    trial = ppc.as_trial(long, id="id", visit="day", visits=WINDOWS, unscheduled="drop")
    np.testing.assert_array_equal(trial["y"][0], [3, 2, np.nan])
    result = ppc.check({"y": np.ones((39, 2, 3))}, trial, {"mean": ppc.Mean("y")})
    assert "2 unscheduled rows were left out." in result.cautions()


def test_named_visits_keep_their_stated_order():
    long = {"id": [1, 1, 1], "visit": ["Week 12", "Baseline", "Week 4"], "y": [3, 1, 2]}
    order = ["Baseline", "Week 4", "Week 12"]
    assert ppc.as_trial(long, id="id", visit="visit", visits=order)["y"].tolist() == [[1, 2, 3]]
    categorical = long | {"visit": pd.Categorical(long["visit"], order)}
    assert ppc.as_trial(categorical, id="id", visit="visit").design.visits == tuple(order)
    with pytest.raises(ValueError, match="List them in order"):
        ppc.as_trial(long, id="id", visit="visit")


def test_a_value_recorded_at_one_visit_is_not_spread_over_the_others():
    trial = ppc.as_trial({"id": [1, 1], "day": [0, 7], "biopsy": [np.nan, 2]}, id="id", visit="day")
    np.testing.assert_array_equal(trial["biopsy"], [[np.nan, 2]])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"day": [0, 29, -1, 0, 58]}, {}, "Rows 0 and 3 .* duplicates of one visit: subject 'b' at day 0"),
        ({"day": [0, 29, -1, 0, 58]}, {"visits": WINDOWS, "unscheduled": "drop"}, "duplicates"),
        ({"day": [0, 29, np.nan, 27, 58]}, {}, "'day' has a missing value.* row 2"),
        ({"id": ["b", None, "a", "b", "b"]}, {}, "'id' has a missing value"),
        ({}, {"visits": {0: (-3, 21), 28: (21, 70)}}, "overlap"),
        ({}, {"visits": {0: (1, 3)}}, "window .* that holds it"),
        ({}, {"visits": [28, 0]}, "strictly increasing"),
        ({}, {"visit": None}, "both id= and visit="),
        ({}, {"repeated": ["z"]}, "no column 'z'"),
    ],
)
def test_bad_long_data(changes, options, message):
    with pytest.raises(ValueError, match=message):
        ppc.as_trial(LONG | changes, **{"id": "id", "visit": "day"} | options)


def test_actual_times_need_windows():
    with pytest.raises(ValueError, match="seems to hold actual times"):
        ppc.as_trial({"id": np.arange(200) // 4, "day": np.linspace(0, 9, 200)}, id="id", visit="day")


def test_a_constant_may_be_recorded_once_and_a_full_row_beats_a_nearer_empty_one():
    long = {"id": [1, 1, 1], "day": [0, 28, 30], "weight": [70, np.nan, np.nan], "y": [1, np.nan, 3]}
    trial = ppc.as_trial(long, id="id", visit="day", visits=WINDOWS, constant="weight", unscheduled="drop")
    assert trial["weight"].tolist() == [70]
    np.testing.assert_array_equal(trial["y"], [[1, 3, np.nan]])
    with pytest.raises(ValueError, match="'y' is not constant: subject 1"):
        ppc.as_trial(long, id="id", visit="day", constant="y")
