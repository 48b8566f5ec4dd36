"""Figures show the numbers of the dataset, and labels as they were written."""

import io
import xml.etree.ElementTree as ET

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from synthetic import fail, synthetic

import jlsvi
from jlsvi import plot


@pytest.fixture
def ax():
    return Figure().subplots()


def labels(ax):
    return ax.get_legend_handles_labels()[1]


def test_regret_ends_at_the_mean_and_interval_of_the_table(ax):
    ds = fail(synthetic(episodes=range(1, 1001), beta=[0.1, 1.0]), beta=1.0, seed=2)
    assert plot.regret(ds, ax) is ax
    assert labels(ax) == ["beta=0.1", "beta=1 (1 of 8 failed)"]
    rows = jlsvi.summary(ds).itertuples()
    for row, line, band in zip(rows, ax.lines, ax.collections, strict=True):
        x, y = line.get_data()
        expected = ds.cumulative_regret.sel(beta=row.beta, episode=x).mean("seed")
        np.testing.assert_allclose(y, expected)
        corners = band.get_paths()[0].vertices
        ends = corners[corners[:, 0] == 1000, 1]
        assert (ends.min(), ends.max()) == pytest.approx((row.low, row.high))


@pytest.mark.parametrize("episodes", [[7], [4, 8, 9], range(1, 1001), [*range(3, 1000, 3), 1000]])
def test_returns_are_averaged_over_windows_that_cover_every_episode(ax, episodes):
    ds = synthetic(episodes=episodes)
    x, y = plot.returns(ds, ax).lines[0].get_data()
    assert len(x) == min(len(episodes), 50)
    regret = ds.cumulative_regret.sel(episode=x).mean("seed")
    np.testing.assert_allclose(np.cumsum((1 - y) * np.diff(x, prepend=0)), regret)


def test_returns_of_a_cut_are_those_of_the_windows_that_it_holds(ax):
    ds = synthetic(episodes=range(1, 1001)).sel(episode=[*range(100, 0, -2), *range(510, 1001, 10)])
    y = plot.returns(ds, ax).lines[0].get_ydata()
    held = ds.returns.mean("seed").sortby("episode").values
    np.testing.assert_allclose(y, held.reshape(50, 2).mean(axis=1))


def test_a_band_that_reaches_below_zero_is_still_drawn_on_log_axes(ax):
    ds = synthetic(3)
    ds.cumulative_regret[0] *= 20
    row = jlsvi.summary(ds).iloc[0]
    (band,) = plot.loglog(ds, ax).collections[0].get_paths()
    assert band.vertices[:, 1].max() == pytest.approx(row.high)
    assert row.low < 0 < ax.get_ylim()[0]


def test_no_figure_labels_an_agent_with_a_key_that_it_lacks():
    unused = {"a": ["epsilon"], "b": ["beta", "ridge"]}
    grid = {"beta": [1.0, 2.0], "ridge": [1.0, 2.0], "epsilon": [0.1, 0.2, 0.3]}
    ds = synthetic(unused=unused, agent=["a", "b"], **grid)
    of_a = [f"a, beta={beta}, ridge={ridge}" for beta in (1, 2) for ridge in (1, 2)]
    of_b = [f"b, epsilon={epsilon}" for epsilon in grid["epsilon"]]
    assert labels(plot.regret(ds, Figure().subplots())) == of_a + of_b
    one = plot.regret(ds.sel(agent="b", beta=2.0), Figure().subplots())
    assert (one.get_title(), len(one.lines)) == ("b (8 seeds)", 3)
    maps = [
        x for x in plot.panels(ds, plot.heatmap, Figure(), by=["agent", "epsilon"]).axes if x.images
    ]
    assert [x.get_title() for x in maps] == [f"{title} (8 seeds)" for title in ["a", *of_b]]
    assert [text.get_text() for text in maps[1].get_xticklabels()] == ["not used"]
    crowded = synthetic(unused={"b": ["beta"]}, agent=["a", "b"], beta=np.arange(12.0))
    assert labels(plot.regret(crowded, Figure().subplots())) == ["a, beta=0", "b"]


def test_loglog_states_the_exponent(ax):
    ds = synthetic(agent=["root", "linear", "perfect"])
    ds.cumulative_regret.loc["linear"] **= 2
    ds.cumulative_regret.loc["perfect"] = 0
    plot.loglog(ds, ax)
    assert labels(ax) == ["root: exponent 0.50", "linear: exponent 1.00", "perfect: no exponent"]
    assert ax.get_xscale() == ax.get_yscale() == "log"


def test_the_heat_map_has_beta_across_and_ridge_up(ax):
    ds = synthetic(agent=["a"], beta=[0.1, 0.3, 1.0], ridge=[1e-6, 1.0])
    plot.heatmap(fail(ds, beta=1.0, ridge=1.0, seed=0), ax)
    expected = ds.cumulative_regret[0, ..., -1].mean("seed").T
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["0.1", "0.3", "1"]
    assert [text.get_position() for text in ax.texts if text.get_weight() == "bold"] == [(0, 0)]
    assert ax.texts[-1].get_text().endswith("1 failed")


def test_agents_stand_side_by_side_in_a_panel_for_each_environment():
    ds = synthetic(agent=["a", "b", "c"], env=["x", "y"])
    figure = plot.panels(ds, plot.compare, Figure())
    table = jlsvi.summary(ds)
    assert [ax.get_title() for ax in figure.axes] == ["x (8 seeds)", "y (8 seeds)"]
    widths = [bar.get_width() for ax in figure.axes for bar in ax.patches]
    assert widths == pytest.approx(table["mean"].tolist())
    (legend,) = plot.panels(ds, plot.regret, Figure()).legends
    assert [text.get_text() for text in legend.get_texts()] == ["a", "b", "c"]


def test_a_crowded_plot_keeps_the_best_and_says_so():
    ds = synthetic(agent=["a", "b"], beta=np.arange(12.0))
    ds.cumulative_regret.loc["b", 7] = 0
    both, one = (plot.regret(part, Figure().subplots()) for part in (ds, ds.sel(agent="a")))
    assert labels(both) == ["a, beta=0", "b, beta=7"]
    assert labels(one) == [f"beta={beta}" for beta in range(10)]
    assert "best settings only" in both.get_title()


@pytest.mark.parametrize("draw", [plot.regret, plot.compare])
def test_labels_stay_text(ax, draw):
    written = ["_hidden", "$x^$", r"$5 or \$6", "<b>&"]
    draw(synthetic(agent=written, env=[r"$\oops$"]), ax)
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    shown = {text.lstrip("\N{ZERO WIDTH SPACE}") for text in ET.XML(file.getvalue()).itertext()}
    assert {*written, r"$\oops$ (8 seeds)"} <= shown


@pytest.mark.parametrize("fonts", ["none", "path"])
def test_what_cannot_be_printed_is_escaped_in_a_figure(ax, fonts):
    plot.regret(synthetic(agent=["\x1b[2J", "caf\udce9", "a--b\uffff"], env=["\x07"]), ax)
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": fonts}):
        ax.figure.savefig(file, format="svg")
    assert ET.XML(file.getvalue()).tag.endswith("svg")
    assert labels(ax) == [r"\x1b[2J", r"caf\udce9", r"a--b\uffff"]


@pytest.mark.compiles
def test_saved_figures_suit_the_sweep_and_no_label_names_a_file(tmp_path):
    ds = synthetic(2, [5, 10], agent=["../a", "b/c"], beta=[0.1, 1.0], ridge=[0.1, 1.0])
    paths = plot.save_figures(fail(ds, agent="b/c"), tmp_path / "figures")
    assert [path.stem for path in paths] == ["regret", "loglog", "returns", "agents", "heatmap"]
    assert set(tmp_path.rglob("*.*")) == set(paths)
    plain = synthetic().drop_vars("cumulative_regret")
    assert plot.save_figures(plain, tmp_path, "svg") == [tmp_path / "returns.svg"]


def test_a_sweep_in_which_every_run_failed_is_still_drawn(tmp_path):
    assert len(plot.save_figures(fail(synthetic(), seed=slice(None)), tmp_path)) == 3


def test_many_panels_go_on_several_pages(tmp_path, monkeypatch):
    monkeypatch.setattr("jlsvi.plot.figures.MAX_PANELS", 2)
    ds = synthetic(env=["x", "y", "z"]).drop_vars("cumulative_regret")
    assert [path.stem for path in plot.save_figures(ds, tmp_path)] == ["returns", "returns-2"]
    with pytest.raises(ValueError, match="select some"):
        plot.panels(ds, plot.returns, Figure())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds, ax: plot.heatmap(ds, ax), r"ds.sel\(agent="),
        (lambda ds, ax: plot.heatmap(ds, ax, y="clip"), "two dimensions of the sweep"),
        (lambda ds, ax: plot.regret(ds.drop_vars("cumulative_regret"), ax), "no regret"),
        (lambda ds, ax: plot.panels(ds, by="bta"), "did you mean 'beta'"),
    ],
)
def test_bad_input_is_named(ax, call, message):
    with pytest.raises(ValueError, match=message):
        call(synthetic(agent=["a", "b"], beta=[0.1, 1.0], ridge=[0.1, 1.0]), ax)
