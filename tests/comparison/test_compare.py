import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppc as ppc

each_rule = pytest.mark.parametrize("joint", ["rank", "max_z"])


def awkward_rows(seed, rows=60, cells=5):
    """Ties, gaps and a constant cell."""
    generator = np.random.default_rng(seed)
    values = generator.poisson(generator.uniform(0.2, 30, cells), (rows, cells)).astype(float)
    values[generator.random(values.shape) < 0.1] = np.nan
    values[:, 0] = 3
    return values


def rank_tails(rows):
    """Each row's joint tail, straight from the definition."""

    def score(value, cell):
        return 1 if np.isnan(value) else min(np.sum(cell <= value), np.sum(cell >= value)) / np.sum(~np.isnan(cell))

    scores = [sorted(map(score, row, rows.T)) for row in rows]
    return np.array([sum(other <= own for other in scores) for own in scores]) / len(rows)


def test_pointwise_statistics_agree_with_numpy():
    replicates = np.random.default_rng(0).gamma(2, size=(500, 2, 3))
    observed = replicates[7] + 0.5
    result = ppc.compare(observed, replicates, level=0.9)
    np.testing.assert_allclose(
        [result.lower, result.median, result.upper], np.quantile(replicates, [0.05, 0.5, 0.95], 0)
    )
    np.testing.assert_allclose(result.z, (observed - replicates.mean(0)) / replicates.std(0, ddof=1))
    np.testing.assert_allclose(result.upper_tail, (replicates >= observed).mean(0))
    np.testing.assert_allclose(result.lower_tail, (replicates <= observed).mean(0))
    assert len(result.to_frame()) == 6


def test_tails_are_inclusive_and_carry_their_error():
    result = ppc.compare(0.68, np.repeat([0.55, 0.68, 0.7], [1982, 10, 8]))
    assert result.upper_tail == 0.009
    assert result.upper_tail_se == pytest.approx(0.002111752826445368)
    assert "< 1/100" in repr(ppc.compare(500, np.arange(100)))


def test_a_tie_survives_rounding():
    rates = np.arange(101, dtype=np.float32) * np.float32(0.01)
    for k in range(101):
        assert ppc.compare(k / 100, rates).upper_tail == (101 - k) / 101


def test_infinite_replicates_are_kept():
    result = ppc.compare(np.inf, np.append(np.arange(60.0), np.full(40, np.inf)))
    assert (result.median, result.upper, result.upper_tail, result.defined) == (49.5, np.inf, 0.4, 100)
    assert not result.outside


@each_rule
def test_a_constant_is_unremarkable(joint):
    result = ppc.compare([0.1, 0.1], np.full((50, 2), 0.1), joint=joint)
    assert (result.z.tolist(), result.sd.tolist(), result.joint_tail) == ([0, 0], [0, 0], 1)


@given(st.integers(0, 10**6), st.sampled_from([(40, 5), (60, 5), (200, 5), (80, 100)]))
def test_rank_rule_follows_its_definition(seed, shape):
    rows = awkward_rows(seed, *shape)
    result, tails = ppc.compare(rows[0], rows[1:]), rank_tails(rows)
    kept = rows[tails > 0.05 + 1e-12]
    assert result.joint_tail == tails[0]
    np.testing.assert_array_equal([result.joint_lower, result.joint_upper], [np.nanmin(kept, 0), np.nanmax(kept, 0)])
    np.testing.assert_array_equal(result.defined, np.sum(~np.isnan(rows[1:]), axis=0))


@each_rule
@pytest.mark.parametrize("seed", range(3))
def test_no_more_than_5_percent_of_exchangeable_rows_are_flagged(joint, seed):
    rows = awkward_rows(seed)
    results = [ppc.compare(rows[k], np.delete(rows, k, axis=0), joint=joint) for k in range(len(rows))]
    assert sum(result.joint_tail <= 0.05 for result in results) <= 3
    assert all(result.joint_tail <= 0.05 for result in results if result.joint_outside.any())


@each_rule
def test_jit_agrees_with_the_host(joint):
    compiled = jax.jit(lambda rows: ppc.compare(rows[0], rows[1:], joint=joint))
    for rows in map(awkward_rows, range(4)):
        pair = map(jax.tree.leaves, (compiled(rows), ppc.compare(rows[0], rows[1:], joint=joint)))
        for traced, host in zip(*pair, strict=True):
            np.testing.assert_allclose(traced, host, rtol=1e-4, atol=1e-5)


def test_z_has_a_gradient_beside_a_constant_cell():
    noise = jnp.stack([jnp.linspace(-1, 1, 51), jnp.zeros(51)], axis=1)
    gradient = jax.grad(lambda shift: ppc.compare(jnp.array([0.5, 0]), noise + shift).z.sum())(jnp.zeros(2))
    np.testing.assert_allclose(gradient, [-1 / noise[:, 0].std(ddof=1), 0], rtol=1e-5)


@pytest.mark.parametrize(("joint", "name"), [("rank", "erl_two_sided"), ("max_z", "st_two_sided")])
def test_global_envelopes_agree_with_get(reference, joint, name):
    data, expected = reference("global_envelope/no_ties")
    rows, expected = data.drop(columns="curve").to_numpy(), expected["tests"][name]
    result = ppc.compare(rows[0], rows[1:], joint=joint)
    assert result.joint_tail == pytest.approx(expected["p"])
    np.testing.assert_allclose([result.joint_lower, result.joint_upper], [expected["lo"], expected["hi"]])
    assert (np.flatnonzero(result.joint_outside) + 1).tolist() == expected["outside"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, np.zeros(38)), "too few for level=0.95. Use at least 39"),
        ((0, np.zeros(100), 0.99), "at least 199"),
        ((0, np.zeros(100), 95), "level must lie between 0 and 1"),
        ((0, np.zeros(100), 0.95, "bonferroni"), "joint must be"),
        ((np.zeros(3), np.zeros((3, 100))), "replicates must be shaped"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ppc.compare(*arguments)
