"""What a sweep saves, how it continues, and what it refuses to touch."""

import errno
import json
import signal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from sweep_job import Bandit, standard_sweep, tied_env

import jlsvi
from jlsvi.sweeps import archive, batches, folder, workers
from jlsvi.sweeps.description import configuration_of, differences
from jlsvi.sweeps.design import Design


def bandits(out=None, **options):
    return standard_sweep("bandit", out=out, **{"batch_size": 4} | options)


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


class Watch:
    """Counts the episodes played, one to a call, and does `action` once `limit` are reached."""

    def __init__(self, monkeypatch):
        self.counts, self.limit, self.action = [], None, None
        play = batches.Batch.play

        def watched(batch):
            if self.action and self.played >= self.limit:
                action, self.action = self.action, None
                action()
            count = play(batch)
            self.counts.append(count)
            return count

        monkeypatch.setattr(batches.Batch, "play", watched)
        monkeypatch.setattr(batches, "STRETCH_SECONDS", 0)
        monkeypatch.setattr(workers, "WATCH_SECONDS", 0.001)

    @property
    def played(self):
        return sum(self.counts)

    def crash(self, after, call):
        def fail():
            raise ZeroDivisionError

        self.limit, self.action = self.played + after, fail
        with pytest.raises(ZeroDivisionError):
            call()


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
    assert manifest["jlsvi_format"] == 1
    assert manifest["versions"][0]["jax"] == jax.__version__
    assert manifest["configuration"]["grid['rate']"] == [0.1, 0.5]
    assert manifest["configuration"]["digest of env"].startswith("sha256:")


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
        ({"episodes": 4}, "episodes is 3 there but 4 here"),
        ({"log_every": 2}, "log_every is 1 there but 2 here"),
        ({"regret": False}, "regret is True there but False here"),
        ({"agent": Bandit(spread=2.0)}, r"agent.spread is 1.0 there but 2.0 here"),
        ({"agent": jlsvi.lsvi_ucb(0.3)}, "agent is 'Bandit with .* there but 'LSVI' here;"),
        ({"agent": {"a": Bandit()}}, r"names of agent is None there but \['a'\] here"),
        ({"grid": {"rate": [0.5]}}, r"grid is \[\] there but \['rate'\] here"),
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


def test_a_users_code_and_what_it_captures_are_part_of_the_configuration():
    def rule(source):
        namespace = {"jlsvi": jlsvi, "__name__": "experiment"}
        exec(f"class Rule(jlsvi.Exploration):\n{source}", namespace)
        return jlsvi.lsvi(namespace["Rule"]())

    def scaled(scale):
        return lambda obs: jnp.ones(2) * scale * obs

    def described(agent, features):
        spec = jlsvi.Spec(3, 3, features, (0, 1), obs=0)
        env = eqx.tree_at(lambda env: env.spec, tied_env(), spec)
        return configuration_of(Design(agent, env, 5, 1, None, False, 1, None))

    source = "  def values(self, fit, width, step): return fit, fit + width"
    usual = described(rule(source), scaled(1.0))
    assert json.loads(json.dumps(usual)) == usual
    assert differences(usual, described(rule(f"\n{source}  # a remark"), scaled(1.0))) == ""
    edited = described(rule(source.replace("+", "-")), scaled(1.0))
    assert differences(usual, edited).startswith("agent.exploration is 'Rule with code")
    assert ".scale is 1.0 there but 2.0" in differences(usual, described(rule(source), scaled(2.0)))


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
        ("sweep.json", '{"jlsvi_format": 2}', "has format 2.*upgrade"),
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
    for attributes, message in [({}, "not written by jlsvi"), ({"jlsvi_format": 2}, "format 2")]:
        xr.Dataset(attrs=attributes).to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
        with pytest.raises(ValueError, match=message):
            jlsvi.load(tmp_path)


@pytest.mark.parametrize(
    "body",
    [
        "def values(self, fit, width, step): return [fit * (lambda: NUMBER)()] * 2",
        "def values(self, fit, width, step, c=NUMBER): return [fit * c] * 2",
        "SCALE = NUMBER",
    ],
)
def test_every_number_that_a_users_rule_reads_is_in_the_configuration(body):
    def configuration(number):
        names = {"jlsvi": jlsvi, "NUMBER": number, "__name__": __name__}
        exec(f"class Rule(jlsvi.Exploration):\n    {body}", names)
        agent, env = jlsvi.lsvi(names["Rule"]()), jlsvi.envs.river_swim(2, 2)
        return configuration_of(Design(agent, env, 5, 1, None, True, 1, None))

    assert configuration(1.0) == configuration(1.0) != configuration(2.0)
