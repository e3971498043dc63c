import itertools

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from jaxppc.core.bins import in_ranges

VALUES = st.lists(st.integers(0, 40), min_size=1, max_size=12).map(lambda x: np.array(x) / 4)


def squares(x, codes):
    return sum(np.var(x[codes == code]) * np.sum(codes == code) for code in set(codes))


@hypothesis.given(VALUES, st.integers(1, 4))
def test_clusters_are_the_best_of_all_divisions(x, count):
    values = np.unique(x)
    cuts = itertools.combinations(values[1:], min(count, len(values)) - 1)
    best = min(squares(x, np.searchsorted(cut, x, side="right")) for cut in cuts)
    assert squares(x, in_ranges(x, count, "clusters").codes) <= best + 1e-9


@hypothesis.given(VALUES, st.sampled_from([None, 1, 3, 20]), st.sampled_from(["count", "ntile", "width", "clusters"]))
def test_no_bin_is_empty_and_ties_stay_together(x, count, binning):
    bins = in_ranges(x, count, binning)
    assert np.bincount(bins.codes).all() and len(set(bins.labels)) == bins.codes.max() + 1 <= (count or 1)
    assert len(set(zip(x, bins.codes, strict=True))) == len(set(x))
    assert np.all((bins.low[bins.codes] <= x) & (x <= bins.high[bins.codes]))


@pytest.mark.parametrize("subjects", [40, 150])
def test_the_default_finds_nominal_times_and_leaves_no_straggler_alone(subjects):
    nominal = np.tile([0.5, 1, 2, 4, 8, 24], subjects)
    x = np.append(nominal * np.random.default_rng(0).lognormal(0, 0.05, nominal.size), 70)
    assert in_ranges(x, None, "count").codes.tolist() == [*range(6)] * subjects + [5]


@pytest.mark.parametrize("subjects", [40, 60, 80])
def test_chance_gaps_do_not_divide_a_nominal_time_that_lies_far_apart(subjects):
    nominal = np.repeat([0.5, 1, 2, 4, 8, 12, 24], subjects)
    for seed in range(30):
        x = nominal * np.random.default_rng(seed).uniform(0.9, 1.1, nominal.size)
        assert np.array_equal((codes := in_ranges(x, None, "count").codes) == codes.max(), nominal == 24)
