import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, require_gymnax

import jlsvi

gymnax = require_gymnax()

from gymnax.environments import environment, spaces  # noqa: E402
from gymnax.wrappers import FlattenObservationWrapper, LegacyStepAPIWrapper  # noqa: E402
from gymnax.wrappers.purerl import GymnaxWrapper  # noqa: E402

from jlsvi.envs import from_gymnax  # noqa: E402
from jlsvi.envs.gymnax import _known_reward_range  # noqa: E402
from jlsvi.envs.gymnax_facts import FACTS  # noqa: E402

KEY = jax.random.key(0)
NAMES = [name for name in gymnax.registered_envs if "MNIST" not in name]  # which downloads data


class Corridor(environment.Environment):
    """Every step pays 1 and moves one cell on. Action 1 ends the episode."""

    default_params = environment.EnvParams(max_steps_in_episode=2)

    def reset_env(self, key, params):
        return jnp.int32(0), environment.EnvState(jnp.int32(0))

    def step_env(self, key, state, action, params):
        return state.time + 1, environment.EnvState(state.time + 1), 1.0, action == 1, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Discrete(3)


class Sensors(Corridor):
    """Observations are a dictionary, with infinite, constant and discrete parts."""

    def sense(self, key, time):
        speed = 100 + 10 * jax.random.normal(key, (2,), np.float32)
        return {"speed": speed, "rest": (time, jnp.float32(7))}

    def reset_env(self, key, params):
        time, state = super().reset_env(key, params)
        return self.sense(key, time), state

    def step_env(self, key, state, action, params):
        time, *rest = super().step_env(key, state, action, params)
        return self.sense(key, time), *rest

    def observation_space(self, params):
        rest = spaces.Tuple([spaces.Discrete(5), spaces.Box(7, 7, ())])
        return spaces.Dict(
            {"speed": spaces.Box(np.array([0, -np.inf]), np.inf, (2,)), "rest": rest}
        )


class Always(eqx.Module):
    action: int

    def act(self, state, h, obs, key):
        return self.action


@pytest.mark.parametrize("wrap", [lambda env: env, LegacyStepAPIWrapper])
def test_termination_and_truncation_keep_the_true_last_observation(wrap, x64):
    env = from_gymnax(wrap(Corridor()), 4, reward_range=(0, 1))
    assert (env.spec.num_states, env.spec.horizon) == (3, 2)
    cut, ended = (jlsvi.rollout(Always(action), None, env, KEY) for action in (0, 1))
    assert np.asarray(cut.obs).tolist() == [0, 1, 2]
    assert np.asarray(cut.truncated).tolist() == [False, True]
    assert not np.any(cut.terminated)
    assert np.asarray(cut.rewards).tolist() == [1, 1]
    assert np.asarray(ended.obs)[:2].tolist() == [0, 1]
    assert ended.terminated[0]
    assert np.asarray(ended.rewards).tolist() == [1, 0]


def test_a_horizon_past_the_time_limit_gives_the_problem_at_the_limit():
    params = gymnax.make("FourRooms-misc")[1].replace(max_steps_in_episode=40)
    at, past = (from_gymnax("FourRooms-misc", horizon, params=params) for horizon in (40, 80))
    with jax.enable_x64(True):
        assert eqx.tree_equal(at, past)


def test_no_value_lies_past_a_traced_time_limit():
    def first_value(limit):
        env = from_gymnax(Corridor(), 5, reward_range=(0, 1), max_steps_in_episode=limit)
        agent = jlsvi.lsvi_ucb(0.0, 1e-9)
        state = agent.observe(agent.init(env.spec), jlsvi.rollout(Always(0), None, env, KEY))
        state = agent.observe(state, jlsvi.Episode(np.full(6, 2), np.zeros(5, int), np.ones(5)))
        return agent.q_values(agent.plan(state, KEY), 0, 0)[0]

    assert_close(jax.jit(first_value)(2), 2, 1e-6)


def test_a_time_limit_that_is_not_kept_does_not_lower_the_horizon():
    class Endless(Corridor):
        def is_truncated(self, state, params):
            return jnp.bool_(False)

    assert from_gymnax(Endless(), 4, reward_range=(0, 1)).spec.horizon == 4
    with pytest.raises(ValueError, match="give horizon"):
        from_gymnax(Endless(), reward_range=(0, 1))


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("Catch-bsuite", {}, 9),
        ("Catch-bsuite", {"rows": 5, "max_steps_in_episode": 3}, 3),
        ("DeepSea-bsuite", {"size": 3, "action_mapping_key": KEY}, 3),
        ("MemoryChain-bsuite", {"memory_length": 3}, 4),
        ("UmbrellaChain-bsuite", {}, 10),
        ("SimpleBandit-bsuite", {}, 1),
    ],
)
def test_the_default_horizon_is_the_length_of_an_episode(name, options, length):
    env = from_gymnax(name, features=jnp.ravel, **options)
    episode = jlsvi.rollout(Always(0), None, env, KEY)
    assert np.flatnonzero(episode.terminated | episode.truncated).tolist() == [length - 1]
    assert env.spec.horizon == length


class Viewed(GymnaxWrapper):
    """Applies `view` to observations, and `edit` to all that a step returns."""

    def __init__(self, view, edit=lambda *result: result):
        super().__init__(Corridor())
        self.view, self.edit = view, edit

    def reset(self, key, params):
        obs, state = self._env.reset(key, params)
        return self.view(obs), state

    def step(self, *arguments):
        obs, *rest = self._env.step(*arguments)
        return self.edit(self.view(obs), *rest)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Viewed(lambda x: x // 2), r"Viewed changes the observation .* not info\["),
        (Viewed(lambda x: {"cell": x}), "Viewed changes the observation"),
        (Viewed(lambda x: x, lambda *result: (*result[:4], {})), "Viewed gives 5 values"),
        (Viewed(lambda x: x, lambda *result: (*result[:5], {})), r"no info\['final_observation"),
    ],
)
@pytest.mark.parametrize("traced", [False, True])
def test_other_conventions_are_refused_by_name(env, message, traced):
    def make(params):
        return from_gymnax(env, 2, reward_range=(0, 1), params=params)

    with pytest.raises(ValueError, match=message):
        (jax.jit(make) if traced else make)(env.default_params)


def test_a_whole_observation_wrapper_is_applied_throughout():
    def edit(*result):
        return *result[:5], {"final_observation": 2 - result[5]["final_observation"]}

    env = from_gymnax(Viewed(lambda x: 2 - x, edit), reward_range=(0, 1))
    assert np.asarray(jlsvi.rollout(Always(0), None, env, KEY).obs).tolist() == [2, 1, 0]


def test_memory_chain_hides_its_step_and_so_cannot_share():
    env = from_gymnax("MemoryChain-bsuite", features=jnp.ravel)
    obs = np.asarray(jlsvi.rollout(Always(0), None, env, KEY).obs)
    assert obs[0].tolist() == obs[1].tolist() != obs[2].tolist()
    with pytest.raises(ValueError, match="use shared=False"):
        jlsvi.lsvi_ucb(0.3, 1.0, shared=True).init(env.spec, 1)


def test_cartpole_follows_gymnax_until_the_pole_falls():
    raw, params = gymnax.make("CartPole-v1")
    env = from_gymnax((raw, params.replace(force_mag=20.0)), 12)
    episode = jax.device_get(jlsvi.rollout(Always(1), None, env, KEY))
    end = int(np.argmax(episode.terminated))
    assert 3 < end < 10
    assert episode.rewards.sum() == end + 1
    state, _ = env.reset(jax.random.split(KEY, 25)[0])
    for h in range(end + 1):
        obs, state, *_ = raw.step_env(KEY, state, 1, params.replace(force_mag=20.0))
        assert_close(episode.obs[h + 1], obs, 1e-5)
    assert abs(episode.obs[end + 1, 2]) > params.theta_threshold_radians


def test_default_features_cope_with_any_bounds():
    env = from_gymnax(Sensors(), 3, reward_range=(0, 1))
    low, span = np.asarray(env.spec.features.box.low), np.asarray(env.spec.features.box.span)
    assert_close(low, [0, 7, 0, 60], 0.05)  # "rest" sorts before "speed"
    assert_close(low + span, [4, 14, 140, 140], 0.05)
    out = jlsvi.run(jlsvi.lsvi_ucb(beta=0.3), env, KEY, 100)
    assert out.status == 0
    assert out.regret is None
    assert np.asarray(out.returns)[-20:].mean() > 1.8  # at random, 1.5


def test_a_name_gives_the_same_episode_with_x64_on_and_off():
    def play():
        env = from_gymnax("BernoulliBandit-misc", 20, features=lambda obs: obs)
        return jax.jit(jax.vmap(lambda key: jlsvi.rollout(Always(0), None, env, key)))(KEY[None])

    off = play()
    with jax.enable_x64(True):
        on = play()
    assert on.obs.dtype == np.float32
    assert np.any(on.rewards)
    chex.assert_trees_all_equal(on, off)


@pytest.mark.parametrize("name", NAMES)
def test_every_bundled_environment_steps_or_is_refused(name):
    raw, params = gymnax.make(name)
    if not isinstance(raw.action_space(params), spaces.Discrete):
        with pytest.raises(ValueError, match="continuous or compound actions"):
            from_gymnax(name, 4)
        return
    options = {}
    if type(raw).__name__ not in FACTS:
        with pytest.raises(ValueError, match="give reward_range"):
            from_gymnax(name, 4)
        options = {"reward_range": (0, 1)}
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):  # gymnax promotes ranks
        episode = jax.eval_shape(
            lambda: jlsvi.rollout(Always(0), None, from_gymnax(name, 4, **options), KEY)
        )
    assert (episode.rewards.shape, episode.rewards.dtype) == ((4,), np.float64)


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("DeepSea-bsuite", {"unscaled_move_cost": 0.8}, (-0.1, 1)),
        ("Snake-misc", {"reward_step": -0.5, "reward_apple": 3.0}, (-1.5, 2.5)),
        ("MetaMaze-misc", {"punishment": -2.0}, (-2, 10)),
    ],
)
def test_known_reward_ranges_follow_the_parameters(name, changes, expected):
    raw, params = gymnax.make(name)
    assert_close(_known_reward_range(raw, params.replace(**changes)), expected)


def test_unknown_rewards_are_not_guessed():
    sea, params = gymnax.make("DeepSea-bsuite")
    subclass = type("DeepSea", (type(sea),), {})()
    wrapped = FlattenObservationWrapper(sea)
    for env in ((sea, params.replace(deterministic=False)), subclass, wrapped, Corridor()):
        with pytest.raises(ValueError, match=r"give reward_range=\(low, high\)"):
            from_gymnax(env, 4)


def test_bad_arguments():
    with pytest.raises(ValueError, match="did you mean 'CartPole-v1'"):
        from_gymnax("Cartpole-v1", 4)
    with pytest.raises(ValueError, match="id_or_env must be"):
        from_gymnax(Corridor, 4)
    with pytest.raises(ValueError, match="horizon must be"):
        from_gymnax("CartPole-v1", 0)
    with pytest.raises(ValueError, match="did you mean 'rows'"):
        from_gymnax("Catch-bsuite", row=4)


def test_one_name_gives_one_structure_and_so_one_compilation():
    first, second = (jax.tree.structure(from_gymnax("FrozenLake-misc", 4)) for _ in range(2))
    assert first == second


@pytest.mark.slow
def test_default_features_for_images_learn_catch():
    env = from_gymnax("Catch-bsuite")
    out = jlsvi.run(jlsvi.lsvi_ucb(beta=0.3, shared=True), env, KEY, 300)
    assert out.status == 0
    assert np.asarray(out.returns)[-40:].mean() > 0.8  # at random, −0.6
