"""Scores across environments, against SciPy and plain resampling."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from synthetic import fail, synthetic

from jlsvi import plot, results
from jlsvi.results import across


@pytest.fixture
def ds():
    """Whole numbers, for ties, and of another size in each environment."""
    ds = synthetic(9, [10], agent=["a", "b", "c"], env=["x", "y", "z"])
    regret = np.random.default_rng(1).integers(0, 12, (3, 3, 9)) + 2 * np.arange(3)[:, None, None]
    ds.cumulative_regret[..., 0] = regret * np.array([1, 10, 1000])[:, None]
    return ds


def plain_scores(ds):
    regret = ds.cumulative_regret.values[..., 0]
    best, worst = regret.min((0, 2), keepdims=True), regret.max((0, 2), keepdims=True)
    return (worst - regret) / (worst - best)


def chance(own, other):
    return np.mean(stats.mannwhitneyu(own, other, axis=1).statistic) / own.shape[1] ** 2


def test_estimates_are_scipys(ds):
    scores, table = plain_scores(ds), results.aggregate(ds, baseline="b")
    np.testing.assert_allclose(results.normalised(ds).transpose("agent", ...), scores)
    assert table.iqm.tolist() == pytest.approx([stats.trim_mean(x, 0.25, None) for x in scores])
    assert table.improvement.tolist() == pytest.approx([chance(x, scores[1]) for x in scores])
    shares = results.profiles(ds, thresholds=[0, 0.4, 1]).share.values.reshape(3, 3)
    np.testing.assert_allclose(shares, (scores[..., None] > [0, 0.4, 1]).mean((1, 2)))


@pytest.mark.parametrize("seed", range(3))
def test_counts_stand_for_the_sample_that_they_count(ds, seed):
    own, other, _ = plain_scores(ds)
    drawn = np.random.default_rng(seed).integers(9, size=(3, 8))
    counts = np.concatenate([np.bincount(row, minlength=9) for row in drawn])[:, None]
    x, y = (np.take_along_axis(scores, drawn, 1) for scores in (own, other))
    assert across.interquartile_mean(own)(counts) == pytest.approx(stats.trim_mean(x, 0.25, None))
    assert across.improvement(own, other)(counts) == pytest.approx(chance(x, y))
    assert across.shares_above(own, np.array([0.5]))(counts) == pytest.approx(np.mean(x > 0.5))


@pytest.mark.parametrize("lucks", [5, 1], ids=["independent", "one luck on all environments"])
def test_the_bootstrap_is_stratified_and_covers_the_truth(lucks):
    rng, levels = np.random.default_rng(0), np.linspace(-1, 1, 5)[:, None]
    scores = levels + rng.normal(size=(600, lucks, 16))
    _, low, high = across.bootstrap(across.interquartile_mean, list(scores), 0.95)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98
    _, low, high = across.bootstrap(across.interquartile_mean, [levels + np.zeros((5, 16))], 0.95)
    assert low == high  # no seed differs, and environments are not drawn


def test_bounds_and_failures(ds):
    fail(ds, agent="a", env="y", seed=0)
    scores = results.normalised(ds, bounds={"x": (100, 0)})
    np.testing.assert_allclose(scores.sel(env="x"), 1 - ds.cumulative_regret[:, 0, :, 0] / 100)
    assert scores.sel(agent="a", env="y", seed=0) == 0
    assert results.aggregate(ds)[["runs", "failed"]].values.tolist() == [[26, 1], [27, 0], [27, 0]]
    for bounds, message in ({"x": (0, 100)}, "worst, best"), ({"w": (1, 0)}, "unknown environment"):
        with pytest.raises(ValueError, match=message):
            results.aggregate(ds, bounds=bounds)


def test_an_environment_without_regret_is_scored_by_its_returns(ds):
    ds.cumulative_regret.loc[:, "z"] = np.nan
    best = results.normalised(ds).sel(env="z").argmax(...)
    assert best["agent"] == ds.returns.sel(env="z").argmax(...)["agent"] == 0
    with pytest.raises(ValueError, match="an environment lacks"):
        results.aggregate(ds, "regret")


def test_an_unfinished_sweep_has_no_aggregate(ds):
    ds.cumulative_regret[0, 0, 0] = np.nan
    assert not across.suits(ds, None)
    with pytest.raises(ValueError, match="unfinished"):
        results.aggregate(ds)


def test_the_baseline_is_at_its_best_setting():
    ds = synthetic(unused={"b": ["beta"]}, agent=["a", "b"], env=["x", "y"], beta=[1.0, 2.0])
    table = results.aggregate(ds.isel(beta=[1, 0]))
    assert table.baseline.tolist() == ["a, beta=1"] * 3
    assert table.improvement.tolist() == [0, 0.5, 0]
    assert results.aggregate(ds.isel(env=0, seed=0, agent=0, beta=0)).low.isna().all()


def test_figures_show_the_tables(ds):
    table = results.aggregate(ds)
    for draw, column in (plot.aggregate, "iqm"), (plot.improvement, "improvement"):
        bars = draw(ds, Figure().subplots()).patches
        assert [bar.get_width() for bar in bars] == pytest.approx(table[column].tolist())
    lines = plot.profiles(ds, Figure().subplots()).lines
    assert np.ravel([x.get_ydata() for x in lines]) == pytest.approx(results.profiles(ds).share)


@pytest.mark.parametrize("draw", [plot.aggregate, plot.profiles, plot.improvement])
@pytest.mark.parametrize("named", [False, True])
def test_an_environments_key_is_drawn_as_environments(ds, draw, named):
    def drawn(ds):
        ax = draw(ds, Figure().subplots())
        return [x.get_xydata().tolist() for x in ax.lines], ax.dataLim.bounds

    sized = ds.rename(env="size").assign_coords(size=[1, 2, 3]).assign_attrs(env_keys='["size"]')
    assert drawn(sized.expand_dims(env=["sea"]) if named else sized) == drawn(ds)
