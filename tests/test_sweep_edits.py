"""A folder takes an edited script only if its stored runs are what that script gives."""

import json
import os
import random
import re
import shutil
import sys
import types

import jax
import pytest
import xarray as xr
from sweep_job import tied_env
from sweep_watch import Watch, contents

import jlsvi
from jlsvi.sweeps import digests, folder, replay, workers
from jlsvi.sweeps.description import is_all_ours
from jlsvi.sweeps.design import Design
from jlsvi.sweeps.hardware import Hardware, kernel_for

# JLSVI_TEST_EDITS=5 tries that many times as many edits.
ROUNDS = int(os.environ.get("JLSVI_TEST_EDITS", "1"))

PACKAGE = "def damped(x): return x * 0.75"
SCRIPT = """
from typing import NamedTuple
import equinox as eqx, jax, jax.numpy as jnp, numpy as np
import jlsvi, installed

SPREAD = 1.5
PRIOR = np.linspace(0, 0.25, 3, dtype=np.float32)
THREEFRY = True

class Settings:
    decay = 0.875

@jax.jit
def shrunk(x):
    return x * 0.5

class Memory(NamedTuple):
    means: jax.Array
    noise: jax.Array
    count: jax.Array

class Learner(eqx.Module):
    rate: float = 0.5
    tilt: float = 1.25

    def init(self, spec, capacity):
        return Memory(jnp.asarray(PRIOR), jnp.zeros(3), jnp.zeros((), int))

    def plan(self, state, key):
        return state._replace(noise=jax.random.uniform(key, (3,)))

    def policy(self, state, h, obs):
        scores = self.tilt * state.means + SPREAD * state.noise
        return jax.nn.softmax(scores)

    def act(self, state, h, obs, key):
        return jax.random.categorical(key, jnp.log(self.policy(state, h, obs)))

    def observe(self, state, episode):
        gain = shrunk(installed.damped(episode.rewards[0])) * self.rate
        means = (state.means * Settings.decay).at[episode.actions[0]].add(gain)
        return Memory(means, state.noise, state.count + 1)

def drawn(key):
    seed = int(jax.random.key_data(key)[1])
    return jlsvi.envs.finite(np.ones((1, 3, 1)), [[0.125, 0.625, seed / 16]], 1)

def main(**options):
    with jax.threefry_partitionable(THREEFRY):
        usual = dict(episodes=30, seeds=8, log_every=4, grid={"rate": [0.5, 1.0]}, batch_size=4)
        return jlsvi.sweep(Learner(), drawn, **usual | options)
"""

# What to replace, and with what. X is a random number, K a late episode and I a late seed.
EDITS = {
    "a constant of the module": ("SPREAD = 1.5", "SPREAD = 1.5 + X"),
    "an array of the module": ("0, 0.25, 3", "0, 0.25 + X, 3"),
    "a configuration object": ("decay = 0.875", "decay = 0.875 - X"),
    "a jitted helper": ("x * 0.5", "x * (0.5 + X)"),
    "an installed package": ("x * 0.75", "x * (0.75 + X)"),
    "an operator": ("+ SPREAD", "- SPREAD"),
    "a setting of JAX": ("THREEFRY = True", "THREEFRY = False"),
    "a setting of the agent": ("tilt: float = 1.25", "tilt: float = 1.25 + X"),
    "the environment of one seed": ("seed / 16", "seed / 16 + X * (seed == I)"),
    "only late episodes": ("softmax(scores)", "softmax(scores * (1 + (state.count >= K)))"),
    "only one cell": ("* self.rate", "* jnp.minimum(self.rate, 1 - X)"),
    "a branch that is never taken": ("softmax(scores)", "softmax(scores * (1 + (h > K)))"),
    "the order of a product": ("SPREAD * state.noise", "state.noise * SPREAD"),
}
NAMES = ("scores", "gain", "shrunk", "damped", "SPREAD", "Learner", "Memory", "means", "tilt")


def script(package=PACKAGE, source=SCRIPT):
    """Its `main`, with classes of its own as in a new process."""
    installed, module = types.ModuleType("installed"), types.ModuleType("experiment")
    exec(package, vars(installed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "installed", installed)
        patch.setitem(sys.modules, "experiment", module)
        exec(source, vars(module))
    return module.main


def edited(old, new, chance):
    numbers = {
        "X": chance.uniform(0.01, 0.2),
        "K": chance.randint(27, 29),
        "I": chance.randint(5, 7),
    }
    new = re.sub(r"\b[XKI]\b", lambda letter: str(numbers[letter[0]]), new)
    assert old in PACKAGE + SCRIPT
    return PACKAGE.replace(old, new), SCRIPT.replace(old, new)


def reworded(texts, chance):
    """With some new names, and comments on some lines."""
    for name in chance.sample(NAMES, 5):
        new = f"{chance.choice('az')}_{name}"
        texts = [re.sub(rf"\b{name}\b", new, text) for text in texts]
    return [re.sub("\n", lambda _: chance.choice(["\n", "  # why\n\n"]), text) for text in texts]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    return out, script()(out=out)


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy")


@pytest.fixture
def watch(monkeypatch):
    return Watch(monkeypatch)


@pytest.mark.parametrize("round_", range(ROUNDS))
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.compiles
def test_an_edit_is_accepted_only_if_it_changes_no_result(edit, round_, original, out):
    chance = random.Random(f"{edit} {round_}")
    main = script(*reworded(edited(*EDITS[edit], chance), chance))
    fresh, before = main(), contents(out)
    assert fresh.equals(original[1]) == (edit in list(EDITS)[-2:])
    if fresh.equals(original[1]):
        xr.testing.assert_identical(main(out=out), fresh)
        return
    with pytest.raises(ValueError, match="holds another sweep"):
        main(out=out, seeds=chance.choice([8, 12, [8, 9, 10, 11]]))
    assert contents(out) == before


@pytest.mark.parametrize("round_", range(3 * ROUNDS))
def test_new_names_and_comments_cost_no_replay(round_, original, out, watch):
    main = script(*reworded([PACKAGE, SCRIPT], random.Random(round_)))
    xr.testing.assert_equal(main(out=out), original[1])
    assert watch.played == 0


def test_runs_are_replayed_once_for_an_edit_that_changes_nothing(out, watch):
    main = script(*edited(*EDITS["the order of a product"], random.Random(0)))
    main(out=out, seeds=10)
    assert watch.played == (16 + 4) * 30
    main(out=out, seeds=10)
    assert watch.played == (16 + 4) * 30


def test_a_checkpoint_outlives_a_swap_of_the_names_in_its_state(
    original, tmp_path, watch, monkeypatch
):
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.crash(50, lambda: script()(out=tmp_path))
    swapped = re.sub("means|noise", lambda x: "noise" if x[0] == "means" else "means", SCRIPT)
    xr.testing.assert_equal(script(source=swapped)(out=tmp_path), original[1])
    assert watch.played == 16 * 30


def test_a_checkpoint_of_another_program_lends_no_state(tmp_path, watch, monkeypatch):
    """The edit shows in the state at once, but in the results only after the checkpoint."""
    late = SCRIPT.replace("softmax(scores)", "softmax(scores * (1 + (state.count >= 29)))")
    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    watch.crash(50, lambda: script(source=late)(out=tmp_path))
    main = script(source=late.replace("jnp.zeros((), int)", "jnp.full((), 3)"))
    xr.testing.assert_identical(main(out=tmp_path), main())


def test_a_callbacks_code_is_never_taken_on_trust(tmp_path):
    source = SCRIPT.replace(
        "installed.damped(episode.rewards[0])",
        "jax.pure_callback(installed.damped, gain, gain, vmap_method='expand_dims')",
    ).replace("        gain =", "        gain = episode.rewards[0]\n        gain =")
    main = script(source=source)
    found = main(out=tmp_path)
    xr.testing.assert_identical(main(out=tmp_path), found)
    with pytest.raises(ValueError, match="has other cumulative_regret by episode 4"):
        script(PACKAGE.replace("0.75", "0.5"), source)(out=tmp_path)


def test_a_result_without_parts_is_not_replaced_by_another_programs(out):
    shutil.rmtree(out / "parts")
    with pytest.raises(ValueError, match="no parts to compare"):
        script(PACKAGE.replace("0.75", "0.5"))(out=out)


def upgrade(monkeypatch):
    newer = folder.versions() | {"jax": "99"}
    monkeypatch.setattr(folder, "versions", lambda: newer)


def test_an_upgrade_does_not_hide_an_edit(out, monkeypatch):
    upgrade(monkeypatch)
    monkeypatch.setattr(replay, "SAMPLED_SEEDS", 1)
    rare = ("softmax(scores)", "softmax(scores * (1 + (state.means[2] > 0.5)))")
    with pytest.raises(ValueError, match=r"seed [1-7] .* is played again"):
        script(*edited(*rare, random.Random(0)))(out=out)


@pytest.mark.slow
@pytest.mark.parametrize(("is_upgraded", "replayed"), [(True, 4), (False, 12)])
def test_only_an_upgrade_of_our_own_parts_gets_by_with_a_sample(
    is_upgraded, replayed, tmp_path, watch, monkeypatch, recwarn
):
    def main():
        options = {"episodes": 60, "seeds": 12, "batch_size": 12, "out": tmp_path}
        return jlsvi.sweep(jlsvi.lsvi_ucb(0.3, 0.1), tied_env(), **options)

    found = main()
    monkeypatch.setattr("jlsvi.sweeps.kernel.Kernel.digest", lambda kernel: "other")
    if is_upgraded:
        upgrade(monkeypatch)
    watch.counts.clear()
    xr.testing.assert_equal(main(), found)
    assert watch.played == replayed * 60
    assert list(json.loads((tmp_path / "sweep.json").read_text())["programs"]) == ["other"]


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (jlsvi.lsvi_phe, lambda: jlsvi.envs.random_linear(jax.random.key(0))),
        (jlsvi.lmc_lsvi, jlsvi.envs.river_swim),
        (jlsvi.ucrl_vtr, jlsvi.envs.river_swim),
        (jlsvi.lsvi_ucb, lambda: jlsvi.envs.continuous_linear(jax.random.key(0))),
    ],
)
@pytest.mark.compiles
def test_our_own_programs_can_be_read_and_do_not_depend_on_the_batch(agent, env):
    design = Design(agent(), env(), 10, 4, None, True, 1, None)
    (family,) = design.families
    one, other = (kernel_for(design, family, Hardware.detect(), n, True).digest() for n in (1, 4))
    assert one == other != digests.OPAQUE
    assert is_all_ours(family)


def test_stamps_take_no_trace_or_compilation_of_their_own(tmp_path, compilations):
    counted = "traces = []\n" + SCRIPT.replace("        gain =", "        traces.append(1); gain =")
    script()()  # for what any first sweep compiles
    costs = []
    for out in (None, tmp_path):
        main = script(source=counted)
        compilations.clear()
        main(out=out)
        costs.append((len(main.__globals__["traces"]), len(compilations)))
    assert costs[0] == costs[1] > (0, 0)


def test_a_sweep_without_out_takes_no_digest(monkeypatch):
    monkeypatch.delattr(digests, "of_programs")
    monkeypatch.delattr(digests, "of_arrays")
    assert not script()(seeds=1).status.any()
