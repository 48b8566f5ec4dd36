"""A Gymnasium table is used only if the environment really follows it."""

import pickle
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from helpers import assert_close

import jlsvi
from jlsvi.envs import from_gymnasium


def lake(**options):
    return gymnasium.make("FrozenLake-v1", **options)


class Changed(gymnasium.Wrapper):
    """`change` is given the number of steps so far, and all that a step returns."""

    def __init__(self, env, change=lambda steps, *result: result):
        super().__init__(env)
        self.change = change

    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        self.steps += 1
        return self.change(self.steps, *self.env.step(action))


def halved(steps, obs, reward, *rest):
    return obs, reward / 2, *rest


class HalvedLake(FrozenLakeEnv):
    def step(self, action):
        return halved(0, *super().step(action))


class FirmerLake(FrozenLakeEnv):
    """Every outcome is listed, but the intended one is likelier than the table says."""

    def step(self, action):
        if self.np_random.random() < 0.75:
            return super().step(action)
        _, self.s, reward, ended = self.P[self.s][action][1]
        return self.s, reward, ended, False, {}


class HeadStart(FrozenLakeEnv):
    def reset(self, **options):
        super().reset(**options)
        self.s = 14
        return self.s, {}


def locked():
    env = Changed(lake())
    env.lock = threading.Lock()
    return env


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Changed(lake(map_name="8x8"), halved), r"was \(63, 0.5, True\)"),
        (lambda: HalvedLake(is_slippery=False), r"was \(15, 0.5, True\)"),
        (lambda: wrappers.NormalizeReward(lake()), "not listed"),
        (lambda: wrappers.TransformAction(lake(), lambda a: 3 - a, None), "not listed"),
        (lambda: wrappers.StickyAction(lake(), 0.25), "not listed"),
        (lambda: Changed(lake(), lambda n, x, r, *rest: (x, r - (n > 30), *rest)), "not listed"),
        (lambda: Changed(lake(), lambda n, x, r, _, *rest: (x, r, False, *rest)), "not listed"),
        (lambda: wrappers.TransformObservation(lake(), lambda x: x // 4, None), "one to one"),
        (FirmerLake, "listed probabilities"),
        (HeadStart, "the first state was 14"),
        (locked, "playing a copy raised"),
    ],
)
def test_a_departure_from_the_table_is_refused(make, cause):
    with pytest.raises(ValueError, match=f"does not behave as its table.*{cause}"):
        from_gymnasium(make(), 50)


@pytest.mark.skipif(not hasattr(wrappers, "RepeatAction"), reason="needs a later gymnasium")
def test_repeated_actions_are_refused():
    with pytest.raises(ValueError, match="not listed"):
        from_gymnasium(wrappers.RepeatAction(lake(), 2), 20)


@pytest.mark.parametrize(
    "wrap",
    [
        Changed,
        wrappers.RecordEpisodeStatistics,
        wrappers.FlattenObservation,
        wrappers.Autoreset,
        lambda env: wrappers.ClipReward(env, 0, 1),
        lambda env: Changed(wrappers.TimeLimit(env, 5)),
    ],
)
def test_harmless_wrappers_are_accepted(wrap):
    assert_close(jlsvi.optimal_value(from_gymnasium(wrap(lake()), 20)), 0.1991327008348632)


def test_the_users_environment_is_neither_played_nor_drawn(monkeypatch):
    monkeypatch.setattr(FrozenLakeEnv, "render", lambda self: "")
    env = wrappers.RecordEpisodeStatistics(FrozenLakeEnv(render_mode="human"))
    env.reset(seed=3)
    env.step(1)
    before = pickle.dumps(env)
    monkeypatch.setattr(FrozenLakeEnv, "render", None)
    from_gymnasium(env, 20)
    assert pickle.dumps(env) == before


class Ladder(gymnasium.Env):
    """States from `first` up, and actions −1 and 0. Action 0 climbs, and pays 1 at the top."""

    def __init__(self, first):
        self.observation_space = spaces.Discrete(3, start=first)
        self.action_space = spaces.Discrete(2, start=-1)
        self.first, self.initial_state_distrib = first, np.array([1.0, 0, 0])
        self.P = {
            s: {-1: [(1, first, 0, False)], 0: [(1, min(s + 1, first + 2), s == first + 2, False)]}
            for s in range(first, first + 3)
        }

    def reset(self, seed=None, options=None):
        self.rung = self.first
        return self.rung, {}

    def step(self, action):
        ((_, self.rung, reward, ended),) = self.P[self.rung][action]
        return self.rung, reward, ended, False, {}


@pytest.mark.parametrize("first", [1, -2])
def test_spaces_need_not_start_at_zero(first):
    env = from_gymnasium(Ladder(first), 5)
    assert float(jlsvi.optimal_value(env)) == 3
    assert np.asarray(env.tables()[1])[0].tolist() == [[0, 0], [0, 0], [0, 1]]
