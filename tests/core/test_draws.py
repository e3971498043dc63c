import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxppc.core import draws


def test_exponential_draws_follow_their_law():
    values = draws.exponential(draws.replicate_key(draws.key_words(0), 0), 200_000)
    assert stats.kstest(values, "expon").pvalue > 0.01


def test_both_tails_are_resolved_in_float32(monkeypatch):
    bits = np.array([0, 1, 42, 2**31 - 1, 2**31, 2**32 - 43, 2**32 - 1], dtype=np.uint32)
    monkeypatch.setattr(draws, "random_bits", lambda *arguments: jnp.asarray(bits))
    key = jax.random.wrap_key_data(np.array([0, 2**31], np.uint32))
    np.testing.assert_allclose(draws.exponential(key, len(bits)), -np.log1p(-(bits + 0.5) / 2**32), rtol=1e-6)


@pytest.mark.parametrize("probability", [1e-7, 1e-8, 1e-10])
def test_rare_events_have_their_probability_in_float32(probability, monkeypatch):
    """Every value of the bits that could give an event, in each of many replicates."""
    keys = jax.vmap(lambda index: draws.replicate_key(draws.key_words(0), index))(np.arange(20_000))
    monkeypatch.setattr(draws, "random_bits", lambda *arguments: jnp.arange(500, dtype=jnp.uint32))
    events = np.sum(jax.vmap(lambda key: draws.exponential(key, 500))(keys) <= probability, axis=1)
    assert events.mean() == pytest.approx(probability * 2**32, abs=4 * 0.5 / np.sqrt(len(keys)))


def test_steps_and_replicates_are_uncorrelated():
    keys = [draws.step_key(draws.replicate_key(draws.key_words(0), i), step) for i in range(4) for step in range(4)]
    correlation = np.corrcoef([draws.uniform(key, 40_000) for key in keys])
    assert np.abs(correlation - np.eye(16)).max() < 4.5 / np.sqrt(40_000)


@pytest.mark.parametrize("key", [jax.random.key(7), jax.random.PRNGKey(7), np.int64(7), jnp.array(7)])
def test_a_seed_and_its_key_are_the_same(key):
    np.testing.assert_array_equal(draws.key_words(key), draws.key_words(7))


@pytest.mark.parametrize("key", [-1, 1.5, None, "seed", jax.random.split(jax.random.key(0), 3)])
def test_bad_keys(key):
    with pytest.raises(ValueError, match="key must be"):
        draws.key_words(key)


def test_normal_draws_follow_their_law_and_are_independent():
    values = np.asarray(draws.normal(draws.replicate_key(draws.key_words(0), 0), 5, 200_000))
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef([*values, *values**2]), np.eye(10), atol=0.01)
    assert np.mean(np.abs(values) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.15)
