"""What a sweep saves, how it continues, and what it refuses to touch."""

import errno
import json
import os
import signal
import zipfile

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from sweep_job import Bandit, Trail, standard_sweep, tied_env
from sweep_watch import Watch, contents

import jlsvi
from jlsvi.sweeps import archive, folder, workers


def bandits(out=None, **options):
    return standard_sweep("bandit", out=out, **{"batch_size": 4} | options)


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


def test_the_folder_describes_itself_and_xarray_opens_it(tmp_path):
    out = tmp_path / "new" / "folder [1]"
    found = bandits(out)
    xr.testing.assert_identical(found, bandits())
    xr.testing.assert_identical(jlsvi.load(str(out)), found)
    xr.testing.assert_identical(jlsvi.load(out / "result.nc"), found)
    xr.testing.assert_identical(xr.load_dataset(out / "result.nc"), found)
    manifest = json.loads((out / "sweep.json").read_text())
    assert manifest["jlsvi_format"] == 2
    assert manifest["versions"][0]["jax"] == jax.__version__
    assert manifest["configuration"]["grid['rate']"] == [0.1, 0.5]
    assert manifest["configuration"]["env.mean_rewards"].startswith("float64[1, 3, 5] sha256:")


def test_labels_and_odd_grid_values_survive_saving(tmp_path):
    class Flagged(Bandit):
        flag: bool = eqx.field(default=False, static=True)
        cap: float | None = eqx.field(default=None, static=True)

    agents = dict.fromkeys(["../β $x$", "=1+1", "1", ""], Flagged())
    grid = {"flag": [True], "cap": [None, 2]}
    found = jlsvi.sweep(agents, {10: tied_env()}, episodes=3, seeds=1, grid=grid, out=tmp_path)
    loaded = jlsvi.load(tmp_path)
    xr.testing.assert_identical(loaded, found)
    assert loaded.agent.values.tolist() == list(agents)
    assert loaded.sel(env=10, flag=True, cap=np.nan).status.shape == (4, 1)


def test_labels_that_are_not_utf_8_are_kept_as_escapes(tmp_path, watch):
    def main():
        agents, envs = {"caf\udce9": Bandit(), "café\x1b": Bandit(0.1)}, {"a\0": tied_env()}
        grid = {"spread": {"\ud83d": 0.5}}
        return jlsvi.sweep(agents, envs, episodes=3, seeds=1, grid=grid, out=tmp_path / "\udce9")

    found = main()
    assert found.agent.values.tolist() == [r"caf\udce9", "café\x1b"]
    assert (found.env.item(), found.spread.item()) == (r"a\x00", r"\ud83d")
    xr.testing.assert_identical(jlsvi.load(tmp_path / "\udce9"), found)
    xr.testing.assert_identical(main(), found)
    assert watch.played == 2 * 3


def test_an_agent_that_lacks_a_key_with_a_none_finds_its_runs_again(tmp_path, watch):
    class Capped(Bandit):
        cap: float | None = None

    def main():
        agents, grid = {"capped": Capped(), "plain": Bandit()}, {"cap": [2.0, None]}
        return jlsvi.sweep(agents, tied_env(), episodes=3, seeds=1, grid=grid, out=tmp_path)

    xr.testing.assert_identical(main(), main())
    assert watch.played == 3 * 3


def test_only_new_seeds_are_played(tmp_path, watch, compilations):
    whole = bandits(seeds=9)
    bandits(tmp_path)
    (tmp_path / "summary.csv").write_text("kept")
    watch.counts.clear()
    xr.testing.assert_identical(bandits(tmp_path, seeds=9), whole)
    assert watch.played == 2 * 2 * 60
    with pytest.warns(UserWarning, match="now leaves out 7 seeds"):
        xr.testing.assert_identical(bandits(tmp_path, seeds=[8, 0]), whole.sel(seed=[8, 0]))
    xr.testing.assert_identical(bandits(tmp_path, seeds=9), whole)
    assert watch.played == 2 * 2 * 60
    assert (tmp_path / "summary.csv").read_text() == "kept"


@pytest.mark.parametrize("agent", ["lsvi", "bandit"])
def test_a_sweep_continues_inside_a_run_bit_for_bit(agent, tmp_path, watch, monkeypatch):
    whole = standard_sweep(agent)
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.counts.clear()
    for _ in range(3):
        watch.crash(150, lambda: standard_sweep(agent, out=tmp_path))
    with pytest.raises(ValueError, match="unfinished"):
        jlsvi.load(tmp_path)
    xr.testing.assert_identical(standard_sweep(agent, out=tmp_path), whole)
    assert watch.played == 14 * 60
    assert list((tmp_path / "checkpoints").iterdir()) == []


def test_checkpoints_outlive_a_change_of_seeds_and_batch_size(tmp_path, watch, monkeypatch):
    whole = bandits(seeds=9)
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.counts.clear()
    watch.crash(100, lambda: bandits(tmp_path))
    bandits(tmp_path, seeds=[3, 1], batch_size=1)
    xr.testing.assert_allclose(bandits(tmp_path, seeds=9), whole, rtol=1e-12)
    assert watch.played == 18 * 60


def test_ctrl_c_loses_nothing_and_leaves_the_handler_as_it_was(tmp_path, watch):
    whole = bandits(episodes=300)
    watch.counts.clear()
    watch.limit, watch.action = 50, lambda: signal.raise_signal(signal.SIGINT)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="its work is saved"):
            bandits(tmp_path, episodes=300)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert watch.played < 14 * 300
    xr.testing.assert_identical(bandits(tmp_path, episodes=300), whole)
    assert watch.played == 14 * 300


@pytest.mark.parametrize("kind", ["parts", "checkpoints"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
@pytest.mark.compiles
def test_a_damaged_file_is_set_aside_and_made_good(kind, damage, tmp_path, watch, monkeypatch):
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.crash(600, lambda: bandits(tmp_path))
    path = min((tmp_path / kind).iterdir())
    whole = path.read_bytes()
    at = whole.index(b"\n", whole.index(b"result/returns")) + 5
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    path.write_bytes({"cut": whole[:-30], "flipped": flipped, "empty": b""}[damage])
    with pytest.warns(RuntimeWarning, match=f"{path.name} is damaged"):
        found = bandits(tmp_path)
    xr.testing.assert_identical(found, bandits())
    assert path.with_suffix(".damaged").exists()
    xr.testing.assert_identical(bandits(tmp_path), found)


def test_a_damaged_result_is_named_and_rebuilt(tmp_path):
    found = bandits(tmp_path)
    whole = (tmp_path / "result.nc").read_bytes()
    at = whole.index(found.returns.values.tobytes()[:16])
    for damaged in (whole[:1000], whole[:at] + b"rot" + whole[at + 3 :]):
        (tmp_path / "result.nc").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"result\.nc is damaged"):
            jlsvi.load(tmp_path)
    bandits(tmp_path)
    xr.testing.assert_identical(jlsvi.load(tmp_path), found)


def test_a_full_disk_harms_nothing_saved(tmp_path, monkeypatch):
    def fill_up(file, **arrays):
        file.write(b"half of a file")
        raise OSError(errno.ENOSPC, "No space left on device")

    bandits(tmp_path, seeds=2)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(archive.np, "savez", fill_up)
        with pytest.raises(OSError, match="No space left on device; what is saved is intact"):
            bandits(tmp_path)
    assert contents(tmp_path) == before
    xr.testing.assert_identical(bandits(tmp_path), bandits())


def test_a_second_writer_is_refused(tmp_path, watch):
    def intrude():
        with pytest.raises(ValueError, match="another sweep is writing"):
            bandits(tmp_path)

    watch.limit, watch.action = 50, intrude
    xr.testing.assert_identical(bandits(tmp_path), bandits())
    assert watch.action is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_every": 2}, "log_every is 1 there but 2 here"),
        ({"regret": False}, "regret is True there but False here"),
        ({"agent": Bandit(spread=2.0)}, r"agent.spread is 1.0 there but 2.0 here"),
        ({"agent": jlsvi.lsvi_ucb(0.3)}, "agent is 'Bandit' there but 'LSVI' here, and seed 0"),
        ({"env": jlsvi.envs.river_swim()}, "env.spec.horizon is 3 there but 20 here"),
        ({"env": lambda key: tied_env()}, "env is drawn for each seed is False there"),
        ({"env": "one reward"}, "env.mean_rewards is 'float64.1, 3, 5. sha256:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_sweep_is_refused_by_its_difference(options, message, tmp_path):
    usual = {"agent": Bandit(), "env": tied_env(), "episodes": 3, "seeds": 1, "out": tmp_path}
    if isinstance(options.get("env"), str):
        rewards = np.array(usual["env"].mean_rewards)
        rewards[0, 2, 4] += 1e-12
        changed = eqx.tree_at(lambda env: env.mean_rewards, usual["env"], rewards)
        options = {"env": jlsvi.astype(changed, np.float64)}
    jlsvi.sweep(**usual)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"holds another sweep: .*{message}"):
        jlsvi.sweep(**usual | options)
    assert contents(tmp_path) == before


def test_new_library_versions_are_recorded(tmp_path, monkeypatch):
    bandits(tmp_path, seeds=2)
    newer = folder.versions() | {"jax": "99"}
    monkeypatch.setattr(folder, "versions", lambda: newer)
    with pytest.warns(RuntimeWarning, match="other library versions.*'99' here"):
        found = bandits(tmp_path)
    assert [entry["jax"] for entry in json.loads(found.versions)] == [jax.__version__, "99"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("thesis.tex", "", "holds thesis.tex and is not a sweep's folder"),
        ("result.nc", "", "holds result.nc and is not a sweep's folder"),
        (".git", "", "holds .git"),
        ("sweep.json", "[1]", "not written by jlsvi"),
        ("sweep.json", '{"jlsvi_format": 3}', "has format 3.*upgrade"),
    ],
)
def test_what_is_not_ours_is_never_touched(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        bandits(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        bandits(tmp_path / name)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


def test_load_says_what_is_wrong(tmp_path):
    with pytest.raises(ValueError, match="holds no sweep"):
        jlsvi.load(tmp_path / "missing")
    for attributes, message in [({}, "not written by jlsvi"), ({"jlsvi_format": 3}, "format 3")]:
        xr.Dataset(attrs=attributes).to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            jlsvi.load(tmp_path)


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", ".gitkeep", "._sweep"])
def test_what_a_file_manager_leaves_is_no_obstacle(name, tmp_path):
    (tmp_path / name).write_text("theirs")
    found = bandits(tmp_path)
    (tmp_path / "parts" / "._part.npz").write_text("theirs")
    xr.testing.assert_identical(bandits(tmp_path), found)
    assert (tmp_path / name).read_text() == "theirs"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_every": 8}, "belongs to another sweep"),
        ({"diagnostics": None}, r"in parts/copied.npz logs \['cumulative_regret', 'returns'\]"),
        ({"spread": 0.01}, 'of {"rate": 0..} in parts/copied.npz has other'),
    ],
)
def test_a_part_of_another_sweep_is_refused(options, message, tmp_path):
    usual = {"episodes": 60, "log_every": 7, "grid": {"rate": [0.1, 0.5]}, "diagnostics": Trail()}
    asked = usual | {"seeds": [8, 9], "batch_size": 4} | options
    jlsvi.sweep(Bandit(spread=asked.pop("spread", 1.0)), tied_env(), out=tmp_path / "a", **asked)
    bandits(tmp_path / "b")
    min((tmp_path / "a" / "parts").iterdir()).rename(tmp_path / "b" / "parts" / "copied.npz")
    before = contents(tmp_path / "b")
    with pytest.raises(ValueError, match=message):
        bandits(tmp_path / "b")
    assert contents(tmp_path / "b") == before


def test_a_run_is_known_by_its_labels_whatever_the_grid_and_batches(tmp_path, watch):
    whole = bandits()
    bandits(tmp_path / "all", seeds=1)
    bandits(tmp_path / "some", grid={"rate": [0.5]}, batch_size=1)
    for part in (tmp_path / "some" / "parts").iterdir():
        assert np.load(part)["cells"].tolist() == ['{"rate": 0.5}']
        part.rename(tmp_path / "all" / "parts" / part.name)
    watch.counts.clear()
    xr.testing.assert_allclose(bandits(tmp_path / "all"), whole, rtol=1e-12)
    assert watch.played == 6 * 60


def test_a_checkpoints_states_are_read_only_by_whoever_plays_them(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.crash(50, lambda: bandits(tmp_path))
    read, names = zipfile.ZipFile.read, []
    monkeypatch.setattr(zipfile.ZipFile, "read", lambda f, n: names.append(n) or read(f, n))
    bandits(tmp_path, seeds=[9])
    assert "seed.npy" in names
    assert not [name for name in names if name.startswith("state/")]


def test_sigterm_during_compilation_stops_the_sweep(tmp_path, watch, monkeypatch, capsys):
    compile_, theirs = jax.stages.Lowered.compile, []

    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return compile_(*arguments)

    monkeypatch.setattr(jax.stages.Lowered, "compile", interrupted)
    # Like the one that `jax.distributed` installs, this handler only takes note.
    before = signal.signal(signal.SIGTERM, lambda number, frame: theirs.append(number))
    try:
        with pytest.raises(SystemExit) as stop:
            bandits(tmp_path, episodes=61)  # which no other test has compiled
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (stop.value.code, theirs, watch.played) == (143, [signal.SIGTERM], 0)
    assert "stopped by SIGTERM" in capsys.readouterr().err


def test_a_float32_sweep_continues_with_its_sums_intact(tmp_path, watch, monkeypatch):
    env = jlsvi.astype(tied_env(), np.float32)
    options = {"episodes": 60, "seeds": 2, "log_every": 7}
    whole = jlsvi.sweep(Bandit(), env, **options)
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.crash(50, lambda: jlsvi.sweep(Bandit(), env, out=tmp_path, **options))
    xr.testing.assert_identical(jlsvi.sweep(Bandit(), env, out=tmp_path, **options), whole)
