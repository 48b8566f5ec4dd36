"""The proof through `sweep`, as a table and as a figure."""

import io
import re

import numpy as np
import pytest

import jlsvi
from jlsvi import theory

EPISODES = 250


@pytest.fixture(scope="module")
def env():
    return jlsvi.envs.river_swim(4, 5)


@pytest.fixture(scope="module")
def sound(env):
    return theory.check(lambda key: env, episodes=EPISODES, seeds=1000)


@pytest.fixture(scope="module")
def timid(env):
    agent = theory.agent(env, EPISODES, c=0.01)
    return theory.check(lambda key: env, agent, episodes=EPISODES, seeds=1000)


@pytest.mark.slow
def test_the_theorem_holds_on_1000_seeds_of_a_tabular_mdp(sound):
    assert not sound.unmet
    assert max(sound.failed.values()) <= 50
    assert {row[-1] for row in sound.rows} == {"yes"}
    assert "Every assumption of the proof holds." in sound.notes
    assert set(sound.constants) == {"concentration", "martingale", "theorem"}
    assert max(sound.constants.values()) < 1


@pytest.mark.slow
def test_thinning_loses_no_failure(timid):
    assert timid.dataset.sizes["episode"] < EPISODES
    assert (timid.dataset.optimism_failures.isel(episode=-1) == EPISODES).all()


def test_the_table_shows_the_worst_seed_and_what_does_not_apply(timid):
    rows = {row[0]: dict(zip(timid.columns, row, strict=True)) for row in timid.rows}
    last = timid.dataset.isel(episode=-1)
    assert (rows["optimism"]["fails"], rows["optimism"]["applies"]) == ("1000/1000", "no")
    assert (rows["trace"]["fails"], rows["trace"]["applies"]) == ("0/1000", "yes")
    assert rows["theorem"]["left"] == f"{float(last.cumulative_regret.max()):.4g}"
    bound = theory.regret_bound(8, 5, EPISODES)
    assert timid.constants["theorem"] == pytest.approx(float(last.cumulative_regret.max()) / bound)
    assert timid.smallest_c > 0.01
    assert "the bonus is below the theorem's" in str(timid)
    assert max(map(len, str(timid).splitlines())) <= 90


def test_each_statement_has_the_name_that_papers_use(timid):
    assert re.search(r"potential_upper +elliptical potential +Lemma D.2", str(timid))
    assert re.search(r"martingale +Azuma–Hoeffding", str(timid))


def test_the_figure_has_both_sides_of_every_statement(timid):
    figure = timid.draw()
    figure.savefig(io.BytesIO(), dpi=30)
    for ax, row in zip(figure.axes, timid.rows, strict=False):
        assert row[0] in ax.get_title()
        assert tuple(f"{line.get_ydata()[-1]:.4g}" for line in ax.lines) == row[2:4]
    assert len(figure.axes) == len(timid.rows) + 1


def test_failed_runs_are_left_out_and_said_to_be(timid):
    dataset = timid.dataset.isel(seed=slice(3)).copy(deep=True)
    for name, variable in dataset.data_vars.items():
        variable[0] = jlsvi.Status.NON_FINITE if name == "status" else np.nan
    report = theory.Report(dataset)
    assert report.failed["optimism"] == 2
    assert "Left out: 1 of 3 runs" in str(report)
    with pytest.raises(ValueError, match="every run failed"):
        theory.Report(dataset.isel(seed=[0]))


@pytest.mark.parametrize(
    ("least", "advised"), [(0.02161, "0.0217"), (0.02169, "0.0217"), (0.1, "0.1"), (9.991, "10")]
)
def test_advice_is_rounded_up_so_that_it_covers_the_errors(timid, least, advised):
    level = 0 * timid.dataset.smallest_c + least
    report = theory.Report(timid.dataset.assign(smallest_c=level, smallest_beta=level))
    assert f"every error is {advised}, or β = {advised}." in str(report)


def test_the_advised_c_passes(env):
    first = theory.check(env, episodes=3, seeds=2)
    assert float(f"{first.smallest_c:.3g}") < first.smallest_c  # so the nearest figure would fail
    advised = float(re.search(r"every error is (\S+),", str(first))[1])
    again = theory.check(env, theory.agent(env, 3, c=advised), episodes=3, seeds=2)
    assert not again.failed["error"]


def test_a_report_of_episodes_in_another_order_is_the_same(timid):
    assert theory.Report(timid.dataset.isel(episode=np.s_[::-1])).rows == timid.rows


def test_other_datasets_are_refused(timid):
    with pytest.raises(ValueError, match="sweep with diagnostics"):
        theory.Report(timid.dataset[["returns", "status"]])
    with pytest.raises(ValueError, match="keep only seed and episode"):
        theory.Report(timid.dataset.expand_dims(beta=[1.0]))
