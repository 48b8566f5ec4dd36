"""Draws from running totals, against NumPy's search."""

import jax
import numpy as np
import pytest

from jlsvi.agents.greedy import draw_action
from jlsvi.kernels.sampling import pick


@pytest.mark.parametrize("outcomes", [1, 2, 17, 258, 1000, 9001, 20_000])
def test_pick_finds_what_a_sorted_search_does(outcomes, arranged):
    rng = np.random.default_rng(outcomes)
    weights = rng.integers(3, size=outcomes) * (rng.random(outcomes) < 0.7)
    weights[rng.integers(outcomes)] += 2**14 - weights.sum()  # so that every boundary is exact
    totals, targets = np.cumsum(weights).astype(np.float32), np.arange(2**14, dtype=np.float32)
    found = jax.jit(jax.vmap(pick, (None, 0)))(totals, targets / 2**14)
    np.testing.assert_array_equal(found, np.searchsorted(totals, targets, side="right"))
    rows = np.stack([np.ones_like(totals), totals])
    in_table = jax.jit(jax.vmap(pick, (None, 0, None)))(rows, targets / 2**14, 1)
    np.testing.assert_array_equal(in_table, found)


@pytest.mark.parametrize("odds", [[1], [0, 1, 0, 3], [0] * 17 + [1, 1, 0]])
def test_actions_are_drawn_in_proportion(odds, arranged):
    odds, keys = np.float32(odds), jax.random.split(jax.random.key(0), 4000)
    actions = jax.jit(jax.vmap(draw_action, (None, 0)))(odds, keys)
    shares = np.bincount(actions, minlength=len(odds)) / len(keys)
    np.testing.assert_allclose(shares, odds / odds.sum(), rtol=0.1)
