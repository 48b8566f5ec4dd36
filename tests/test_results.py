"""Summary tables, against SciPy and plain loops."""

import csv
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from synthetic import fail, synthetic

import jlsvi
from jlsvi import estimates, results


@pytest.mark.parametrize("seeds", [1, 2, 3, 4, 7, 32])
def test_each_row_holds_the_statistics_of_its_own_runs(seeds):
    ds = synthetic(seeds, agent=["a", "b"], env=["x", "y", "z"], beta=[0.1, 1.0])
    table = jlsvi.summary(ds)
    assert len(table) == 12
    for row in table.itertuples():
        runs = ds.cumulative_regret.sel(agent=row.agent, env=row.env, beta=row.beta)[:, -1].values
        assert row.mean == pytest.approx(runs.mean())
        assert row.iqm == pytest.approx(stats.trim_mean(runs, 0.25))
        assert (row.metric, row.runs, row.failed) == ("regret", seeds, 0)
        assert np.isnan(row.low) if seeds == 1 else row.low < row.mean < row.high


def test_failed_runs_are_counted_and_never_averaged_in():
    ds = synthetic(agent=["a", "b", "c"])
    final = ds.cumulative_regret[..., -1].values.copy()
    fail(fail(ds, agent="a", seed=[0, 5]), agent="c")
    ds.status.loc["b", 1] = 8  # its numbers stay, and must not count either
    a, b, c = jlsvi.summary(ds).itertuples()
    assert [(row.runs, row.failed) for row in (a, b, c)] == [(6, 2), (7, 1), (0, 8)]
    assert a.mean == pytest.approx(np.delete(final[0], [0, 5]).mean())
    assert b.iqm == pytest.approx(stats.trim_mean(np.delete(final[1], 1), 0.25))
    assert b.difference == pytest.approx(np.delete(final[1] - final[0], [0, 1, 5]).mean())
    assert np.isnan([c.mean, c.low, c.high, c.iqm, c.difference]).all()


def test_differences_are_paired_by_seed():
    ds = synthetic(agent=["a", "b", "c"])
    table = jlsvi.summary(ds, baseline="b")
    # Seeds differ widely, but each by exactly the same amount between agents.
    assert (table.high - table.low > 1).all()
    for column in ("difference", "difference_low", "difference_high"):
        assert table[column].tolist() == pytest.approx([-10, 0, 10])
    assert set(table.baseline) == {"b"}


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_the_interval_agrees_with_scipy(confidence):
    values = np.random.default_rng(1).exponential(size=50)
    _, low, high = estimates.bootstrap(values, confidence)
    expected = stats.bootstrap(
        (values,), np.mean, confidence_level=confidence, method="percentile", rng=0
    ).confidence_interval
    assert (low, high) == pytest.approx(tuple(expected), abs=0.05 * (high - low))


@pytest.mark.parametrize("seeds", [100, 5001])
def test_the_interval_covers_the_true_mean_as_often_as_it_says(seeds):
    values = np.random.default_rng(2).normal(size=(600, seeds))
    values[:, ::7] = np.nan
    _, low, high = estimates.bootstrap(values)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.975


def test_many_seeds_need_little_memory():
    ds = synthetic(100_000, [500, 1000], agent=["a", "b"])
    tracemalloc.start()
    row = jlsvi.summary(ds).iloc[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    error = ds.cumulative_regret[0, :, -1].std().item() / np.sqrt(100_000)
    assert row.high - row.low == pytest.approx(2 * 1.96 * error, rel=0.08)


def test_returns_weigh_windows_by_their_length():
    ds = synthetic(3, [40, 80, 95, 100])
    regret = ds.cumulative_regret.mean("seed").values
    assert jlsvi.summary(ds, "return")["mean"].item() == pytest.approx(1 - regret[3] / 100)
    final = jlsvi.summary(ds, "final-return")["mean"].item()
    assert final == pytest.approx(1 - (regret[3] - regret[1]) / 20)


def test_a_late_slice_of_episodes_has_its_own_mean_return():
    late = synthetic().sel(episode=slice(81, 100))
    assert jlsvi.summary(late, "return")["mean"].item() == pytest.approx(late.returns.mean().item())


def test_an_environment_without_regret_is_scored_by_its_return():
    ds = synthetic(env=["model", "none"])
    ds.cumulative_regret.loc["none"] = np.nan
    table = jlsvi.summary(ds)
    assert table.metric.tolist() == ["regret", "final-return"]
    assert table.runs.tolist() == [8, 8]
    assert set(jlsvi.summary(ds.drop_vars("cumulative_regret")).metric) == {"final-return"}


def test_a_selection_is_summarised_like_a_whole_sweep():
    ds = synthetic(agent=["a", "b"], beta=[0.1, 1.0])
    one = jlsvi.summary(ds.sel(agent="b", beta=0.1, seed=3, episode=slice(None, 50)))
    assert one["mean"].item() == ds.cumulative_regret.loc["b", 0.1, 3, 50]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: jlsvi.summary(ds, "regert"), "did you mean 'regret'"),
        (lambda ds: jlsvi.summary(ds, baseline="c"), "unknown baseline 'c'"),
        (lambda ds: jlsvi.summary(ds.isel(agent=0), baseline="a"), "several agents"),
        (lambda ds: jlsvi.summary(ds, confidence=95), "such as 0.95"),
        (lambda ds: jlsvi.summary(ds.returns), "dataset from jlsvi.sweep"),
        (lambda ds: jlsvi.summary(ds.isel(seed=[])), "no runs"),
        (lambda ds: jlsvi.summary(ds.isel(episode=-1)), "slice of episodes"),
        (lambda ds: jlsvi.summary(ds.drop_vars("cumulative_regret"), "regret"), "no regret"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(synthetic(agent=["a", "b"]))


def test_labels_stay_text_in_a_csv(tmp_path):
    formulas, plain = ["=1+1", "+x", "-x", "@x", " =x"], ['a,"b"', "β", "two\nlines"]
    table = jlsvi.summary(synthetic(agent=formulas + plain), baseline="@x")
    results.write_csv(table, tmp_path / "table.csv")
    with open(tmp_path / "table.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["agent"] for row in rows] == [f"'{label}" for label in formulas] + plain
    assert rows[0]["baseline"] == "'@x"
    assert float(rows[0]["difference"]) == table.difference[0] < 0


def test_the_power_law_ignores_the_first_tenth():
    episodes = np.arange(1, 1001)
    regret = np.where(episodes < 100, 0, 2 * episodes**0.7)
    assert results.power_law(episodes, regret) == pytest.approx((0.7, 2))
    assert np.isnan(results.power_law(episodes, 0 * regret).exponent)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (70.4, "70.40"), (999.97, "1,000"), (-12345.6, "-12,346"), (np.nan, "-")],
)
def test_figures_are_rounded_for_reading(value, text):
    assert results.rounded(value) == text
