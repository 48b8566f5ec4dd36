"""Scaling exponents, against plain fits and curves whose slope is known."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from synthetic import fail, noisy_powers, synthetic

import jlsvi


def study():
    """Regret is dim·√horizon·√episode, and "other" has neither number."""
    sizes = [(2, 5), (4, 5), (8, 5), (4, 20), (4, 80)]
    envs = [f"linear dim={dim} horizon={horizon}" for dim, horizon in sizes]
    dim, horizon = np.transpose([*sizes, (np.nan, np.nan)])
    ds = synthetic(agent=["a", "b"], env=[*envs, "other"])
    ds = ds.assign_coords(dim=("env", dim), horizon=("env", horizon))
    scale = (ds.dim * np.sqrt(ds.horizon)).fillna(1)
    return ds.assign(cumulative_regret=ds.cumulative_regret.isel(env=0, drop=True) * scale)


@pytest.mark.parametrize("seeds", [5, 32])
@pytest.mark.parametrize("along", ["episode", "size"])
def test_intervals_cover_the_true_slope(along, seeds):
    table = jlsvi.exponents(noisy_powers(3000, seeds, along, 0.7), along)
    assert 0.93 <= ((table.low < 0.7) & (table.high > 0.7)).mean() <= 0.97


def test_the_fit_and_its_interval_are_those_of_a_plain_jackknife():
    ds = fail(noisy_powers(1, 6, "size", 0.7), size=4, seed=2).isel(size=[2, 0, 3, 1])
    regret = ds.cumulative_regret.squeeze()

    def slope(runs):
        return np.polyfit(np.log(ds["size"]), np.log(runs.mean("seed")), 1)[0]

    partial = [slope(regret.drop_sel(seed=seed)) for seed in range(6)]
    margin = stats.t.ppf(0.9, 5) * np.sqrt(5 * np.var(partial))
    row = jlsvi.exponents(ds, "size", confidence=0.8).iloc[0]
    assert [row.low, row.exponent, row.high] == pytest.approx(slope(regret) + margin * np.r_[-1:2])
    assert (row.points, row.runs, row.failed) == (4, 23, 1)


def test_environments_that_differ_only_in_a_number_are_one_row():
    for along, env, exponent in ("dim", "linear horizon=5", 1), ("horizon", "linear dim=4", 0.5):
        table = jlsvi.exponents(study(), along)
        assert table[["env", "agent", "points"]].values.tolist() == [[env, x, 3] for x in "ab"]
        assert table.exponent.tolist() == pytest.approx([exponent] * 2)
    own = study().isel(env=[0, 2]).assign_coords(env=["small", "large"])
    assert jlsvi.exponents(own, "dim").env.tolist() == ["small, large"] * 2


def test_what_lacks_a_key_has_no_exponent_along_it():
    ds = synthetic(
        unused={"b": ["beta"]}, agent=["a", "b"], env=["x", "y"], beta=[1, 2], size=[3, 4]
    )
    ds.attrs["unused_by_env"] = '{"y": ["size"]}'
    assert set(jlsvi.exponents(ds, "beta").agent) == {"a"}
    assert set(jlsvi.exponents(ds, "size").env) == {"x"}
    assert len(jlsvi.exponents(ds)) == len(jlsvi.summary(ds)) == 9


def test_no_regret_has_no_exponent_and_one_seed_no_interval():
    ds = synthetic(1, agent=["a", "perfect"])
    ds.cumulative_regret.loc["perfect"] = 0
    table = jlsvi.exponents(ds)
    assert table.exponent.tolist() == pytest.approx([0.5, np.nan], nan_ok=True)
    assert table.low.isna().all()


@pytest.mark.parametrize(
    ("ds", "along", "message"),
    [
        (study(), "dmi", "did you mean 'dim'"),
        (study(), "agent", "choose from"),
        (study().isel(env=[0, 3]), "dim", "differ only in dim"),
        (study().isel(episode=[-1]), "episode", "at two values"),
        (study().drop_vars("cumulative_regret"), "episode", "no regret"),
        (synthetic(beta=[0.0, 1.0]), "beta", "must be positive"),
    ],
)
def test_bad_input_is_named(ds, along, message):
    with pytest.raises(ValueError, match=message):
        jlsvi.exponents(ds, along)


def test_the_figure_has_the_theorems_slope_beside_the_measured_one():
    figure = jlsvi.plot.scaling_laws(study(), Figure())
    wanted = {"episode": (0.5, 0.5), "dim": (1, 1.5), "horizon": (0.5, 2)}
    assert [ax.get_xlabel() for ax in figure.axes] == list(wanted)
    for ax, (measured, theorem) in zip(figure.axes, wanted.values(), strict=True):
        assert ax.lines[0].get_label() == f"a: {measured:.2f} ± 0.00"
        assert np.polyfit(*np.log(ax.lines[-1].get_data()), 1)[0] == pytest.approx(theorem)
    assert figure.axes[0].get_title() == "linear dim=4 horizon=5 (8 seeds)"
