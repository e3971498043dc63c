import jax
import numpy as np
import pytest

import jaxppc as ppc
from jaxppc.core.groups import Groups
from jaxppc.core.ordering import sort_within
from jaxppc.core.search import count_below
from jaxppc.core.sums import running_sum

SIZES = [[1], [2, 1], [64], [65, 3, 1, 31], [437, 291, 183, 89]]


def layout(sizes, lanes):
    groups = Groups.of(ppc.stratify({"g": np.repeat(np.arange(len(sizes)), sizes)}, "g"))
    values = np.random.default_rng(0).integers(0, 200, (sum(sizes), lanes), dtype=np.int32)
    return groups, values, np.split(values, np.cumsum(sizes)[:-1])


@pytest.mark.parametrize("lanes", [3, 64])
@pytest.mark.parametrize("sizes", SIZES)
def test_sort_agrees_with_numpy(sizes, lanes):
    groups, values, parts = layout(sizes, lanes)
    expected = np.concatenate([np.sort(part, axis=0) for part in parts])
    np.testing.assert_array_equal(jax.jit(sort_within)(values, groups), expected)
    np.testing.assert_array_equal(sort_within(values, groups), expected)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["host", "compiled"])
@pytest.mark.parametrize("sizes", SIZES)
def test_running_sums_and_searches_agree_with_numpy(sizes, transform):
    groups, values, parts = layout(sizes, 3)
    expected = np.concatenate([part.cumsum(axis=0) for part in parts])
    np.testing.assert_array_equal(transform(running_sum)(values, groups), expected)
    ordered, limits = np.concatenate([np.sort(part, axis=0) for part in parts]), np.array([-1, 0, 77, 199, 200])
    counts = transform(lambda *arguments: count_below(*arguments, inclusive=True))(ordered, groups, limits)
    np.testing.assert_array_equal(counts, [[(part <= limit).sum(axis=0) for limit in limits] for part in parts])
