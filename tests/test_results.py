"""Summary tables, against SciPy and plain loops."""

import csv
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from synthetic import fail, synthetic

import jlsvi
from jlsvi.results import estimates, scaling, tables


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
    expected = stats.ttest_1samp(values, 0).confidence_interval(confidence)
    _, low, high = estimates.interval(np.append(values, np.nan), confidence)
    assert (low, high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seeds", [3, 5, 10, 100])
def test_intervals_cover_the_true_mean_and_difference_as_often_as_they_say(seeds):
    ds = synthetic(seeds + 1, [1], agent=["a", "b"], beta=np.arange(4000.0))
    luck, a, b = np.random.default_rng(2).normal(size=(3, 4000, seeds + 1, 1))
    ds.cumulative_regret[:] = np.stack([luck + a, 5 + luck + 2 * b])
    table = jlsvi.summary(fail(ds, seed=0)).query("agent == 'b'")
    assert 0.93 < np.mean((table.low < 5) & (table.high > 5)) < 0.97
    assert 0.93 < np.mean((table.difference_low < 5) & (table.difference_high > 5)) < 0.97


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
    ds = synthetic(3, [30, 60, 90, 100])
    regret = ds.cumulative_regret.mean("seed").values
    assert jlsvi.summary(ds, "return")["mean"].item() == pytest.approx(1 - regret[3] / 100)
    final = jlsvi.summary(ds, "final-return")["mean"].item()
    assert final == pytest.approx(1 - (regret[3] - regret[1]) / 40)


def test_a_late_slice_of_episodes_has_its_own_mean_return():
    late = synthetic().sel(episode=slice(81, 100))
    assert jlsvi.summary(late, "return")["mean"].item() == pytest.approx(late.returns.mean().item())


@pytest.mark.parametrize(
    ("cut", "has_last_fifth"),
    [(np.s_[:6], True), (np.s_[5:], True), (np.s_[::-1], True), (np.s_[-2:], False),
     (np.s_[::3], False), (np.s_[1::2], False), ([0, 1, 10], False), ([2, 0, 2], True),
     (7, False), (-1, False), (1, True)],
)  # fmt: skip
def test_any_cut_by_episode_has_its_own_scores_or_is_refused(cut, has_last_fifth):
    ends = np.array([*range(10, 101, 10), 104])
    by_episode = np.random.default_rng(0).random(104)
    windows = {end: by_episode[(end - 1) // 10 * 10 : end] for end in ends}
    ds = synthetic(3, ends)
    ds.returns[:] = [window.mean() for window in windows.values()]
    part, held = ds.isel(episode=cut), np.unique(ends[cut])

    def score(metric):
        return jlsvi.summary(part, metric)["mean"].item()

    assert score("regret") == pytest.approx(ds.cumulative_regret.loc[:, held[-1]].mean().item())
    assert score("return") == pytest.approx(np.concatenate([windows[end] for end in held]).mean())
    default = jlsvi.summary(part.drop_vars("cumulative_regret")).metric.item()
    assert default == ("final-return" if has_last_fifth else "return")
    if has_last_fifth:
        start = int(0.8 * held[-1]) // 10 * 10
        assert score("final-return") == pytest.approx(by_episode[start : held[-1]].mean())
    else:
        with pytest.raises(ValueError, match="last fifth"):
            score("final-return")


def mixed():
    """Agents with both keys, with one each, and with none."""
    unused = {"both": [], "b": ["epsilon"], "e": ["beta"], "none": ["beta", "epsilon"]}
    return synthetic(unused=unused, agent=list(unused), beta=[1.0, 2.0], epsilon=[0.1, 0.2, 0.3])


def test_an_agent_has_rows_only_for_the_keys_that_it_has():
    ds = mixed()
    table = jlsvi.summary(ds)
    assert table.agent.tolist() == ["both"] * 6 + ["b"] * 2 + ["e"] * 3 + ["none"]
    np.testing.assert_array_equal(table.beta[6:], [1, 2, *[np.nan] * 4])
    np.testing.assert_array_equal(table.epsilon[6:], [np.nan, np.nan, 0.1, 0.2, 0.3, np.nan])
    means = ds.cumulative_regret[..., -1].mean("seed")
    assert table["mean"].tolist() == pytest.approx(np.unique(means))
    assert jlsvi.summary(ds.sel(agent="e")).epsilon.tolist() == [0.1, 0.2, 0.3]
    assert len(jlsvi.summary(ds.sel(beta=[2.0]).transpose("epsilon", ...))) == 3 + 1 + 3 + 1


@pytest.mark.parametrize("values", [[False, True], [1, 8], ["range", "none"], [np.nan, 0.5]])
def test_labels_of_any_type_stay_as_they_are_beside_an_agent_that_lacks_their_key(values):
    ds = synthetic(unused={"b": ["key"]}, agent=["a", "b"], key=values)
    *own, lacking = jlsvi.summary(ds).key
    assert list(map(str, own)) == list(map(str, values))
    assert pd.isna(lacking)


def test_along_a_key_that_it_lacks_an_agent_meets_the_baselines_best():
    ds = mixed()
    ds.cumulative_regret.loc["both", 2.0, 0.2] -= 100
    fail(ds, agent="both", beta=1.0, epsilon=0.1)
    table = jlsvi.summary(ds)
    at = ["epsilon=0.2"] * 2 + ["beta=2", "beta=2", "beta=1", "beta=2, epsilon=0.2"]
    assert table.baseline_at.tolist() == [""] * 6 + at
    means = table["mean"].values
    assert table.difference[6:].tolist() == pytest.approx(means[6:] - means[[1, 4, 3, 4, 2, 4]])
    plain = jlsvi.summary(ds, baseline="none")
    assert "baseline_at" not in plain
    np.testing.assert_allclose(plain.difference, means - means[-1])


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
        (lambda ds: jlsvi.summary(ds.isel(episode=-1, drop=True)), "slice of episodes"),
        (lambda ds: jlsvi.summary(ds.coarsen(episode=10).mean()), "slice of episodes"),
        (lambda ds: jlsvi.summary(ds.where(ds.episode > 50, drop=True)), "with sel, not where"),
        (lambda ds: jlsvi.summary(ds.isel(episode=[0, 9]).drop_attrs(), "return"), "attrs"),
        (lambda ds: jlsvi.summary(ds.drop_vars("cumulative_regret"), "regret"), "no regret"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(synthetic(agent=["a", "b"]))


def test_labels_stay_text_in_a_csv(tmp_path):
    formulas, plain = ["=1+1", "+x", "-x", "@x", " =x"], ['a,"b"', "β", "two\nlines"]
    table = jlsvi.summary(synthetic(agent=formulas + plain), baseline="@x")
    tables.write_csv(table, tmp_path / "table.csv")
    with open(tmp_path / "table.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["agent"] for row in rows] == [f"'{label}" for label in formulas] + plain
    assert rows[0]["baseline"] == "'@x"
    assert float(rows[0]["difference"]) == table.difference[0] < 0


def test_what_cannot_be_printed_is_escaped_in_a_table_and_its_csv(tmp_path):
    table = jlsvi.summary(synthetic(agent=["\x1b[2J", "caf\udce9"], env=["\x9b"]))
    tables.write_csv(table, tmp_path / "table.csv")
    for found in table, pd.read_csv(tmp_path / "table.csv"):
        assert found.agent.tolist() == [r"\x1b[2J", r"caf\udce9"]
        assert (found.env[0], found.baseline[0]) == (r"\x9b", r"\x1b[2J")


def test_the_power_law_ignores_the_first_tenth():
    episodes = np.arange(1, 1001)
    regret = np.where(episodes < 100, 0, 2 * episodes**0.7)
    assert scaling.power_law(episodes, regret) == pytest.approx((0.7, 2))
    assert np.isnan(scaling.power_law(episodes, 0 * regret).exponent)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (70.4, "70.40"), (999.97, "1,000"), (-12345.6, "-12,346"), (np.nan, "-")],
)
def test_figures_are_rounded_for_reading(value, text):
    assert tables.rounded(value) == text
