"""Logs in D4RL's columns, episodes of unequal length and pandas, against the reference."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from helpers import assert_close, env_of, table

import jlsvi
from jlsvi import Episode

HORIZON, BETA, RIDGE = 4, 0.1, 0.5
PROBLEM = reference.random_problem(0, 6, 2, 3, HORIZON, ends=True)


def ragged(count=60):
    """Episodes cut at a random length or where they terminate, with no padding."""
    episodes, rng = [], np.random.default_rng(1)
    for obs, actions, rewards, terminated in reference.random_episodes(PROBLEM, count, 2):
        n = min(rng.integers(1, HORIZON + 2), np.append(terminated, True).argmax() + 1, HORIZON)
        episodes.append(Episode(obs[: n + 1], actions[:n], rewards[:n], terminated[:n]))
    return episodes


def flat(episodes):
    parts = [
        {
            "observations": obs[:-1],
            "actions": actions,
            "rewards": rewards,
            "terminals": terminated,
            "timeouts": (np.arange(len(actions)) == len(actions) - 1) & ~terminated,
            "next_observations": obs[1:],
        }
        for obs, actions, rewards, terminated, _ in episodes
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def without(log, *names):
    return {name: values for name, values in log.items() if name not in names}


def frame(log):
    """With an index that says nothing of the order."""
    return pd.DataFrame(log, index=np.arange(len(log["actions"]))[::-1] + 7)


def assert_fits(log, episodes, shared=False):
    agent = jlsvi.lsvi_ucb(BETA, RIDGE, shared=shared)
    state = jlsvi.fit(agent, env_of(PROBLEM).spec, log)
    expected, _ = reference.lsvi(PROBLEM, episodes, BETA, RIDGE, shared=shared)
    assert_close(table(agent, state), expected)


FORMS = {
    "list": lambda episodes: episodes,
    "Series of episodes": pd.Series,
    "episode of lists": lambda episodes: Episode(*list(zip(*episodes, strict=True))[:4]),
    "list of Series": lambda episodes: [
        Episode(*(pd.Series(x, np.arange(len(x)) + 5) for x in episode[:4])) for episode in episodes
    ],
    "Series of lists": lambda episodes: Episode(
        *(pd.Series(x, np.arange(len(x))[::-1]) for x in list(zip(*episodes, strict=True))[:4])
    ),
    "dict": flat,
    "dict of lists": lambda episodes: {name: x.tolist() for name, x in flat(episodes).items()},
    "dict of float columns": lambda episodes: {
        name: 1.0 * x[:, None] for name, x in flat(episodes).items()
    },
    "dict of Series": lambda episodes: dict(frame(flat(episodes))),
    "DataFrame": lambda episodes: frame(flat(episodes)).assign(notes="unread"),
    "nullable DataFrame": lambda episodes: frame(flat(episodes)).convert_dtypes(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_references_values(form):
    episodes = ragged()
    assert {len(episode.actions) for episode in episodes} == {1, 2, 3, 4}
    assert_fits(FORMS[form](episodes), episodes)


@pytest.mark.parametrize("shared", [False, True])
def test_a_successor_that_the_log_lacks_is_not_invented(shared):
    episodes = ragged()
    log = without(flat(episodes), "next_observations")
    log["timeouts"][-1] = False  # a log may just stop

    def usable(episode):
        needs_none = episode.terminated[-1] or (len(episode.actions) == HORIZON and not shared)
        return episode if needs_none else [x[:-1] for x in episode[:4]]

    assert_fits(log, [usable(episode) for episode in episodes], shared)


def test_a_time_out_is_no_termination_and_a_terminal_state_needs_no_observation():
    episodes = ragged()
    log = flat(episodes)
    log["next_observations"] = np.where(log["terminals"], np.nan, log["next_observations"])
    log["timeouts"] |= log["terminals"]
    assert_fits(log, episodes, shared=True)


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.compiles
def test_observations_may_be_vectors_or_pytrees(as_dict):
    def seen(states):
        vectors = np.eye(6)[states]
        return {"where": vectors, "noise": states} if as_dict else vectors

    def phi(obs, action):
        vector = obs["where"] if as_dict else obs
        return jnp.dot(vector, jnp.asarray(features)[:, action], precision="highest")

    features = PROBLEM.features[0].astype(np.float32)
    spec = jlsvi.Spec(HORIZON, 2, phi, PROBLEM.reward_range, obs=seen(0))
    episodes, agent = ragged(), jlsvi.lsvi_ucb(BETA, RIDGE)
    log = flat(episodes)
    for name in "observations", "next_observations":
        log[name] = seen(log[name]) if as_dict else list(seen(log[name]))
    state = jlsvi.fit(agent, spec, log if as_dict else frame(log))
    expected, _ = reference.lsvi(PROBLEM, episodes, BETA, RIDGE)
    assert_close(table(agent, state, observations=seen(np.arange(6))), expected, 1e-6)


def test_any_other_agent_gets_padded_episodes_with_their_ends_flagged():
    class Keeper(eqx.Module):
        def init(self, spec, capacity):
            return jnp.zeros((3, HORIZON + 1), jnp.int32)

        def plan(self, state, key):
            return state

        def observe(self, state, episode):
            flags = jnp.pad(jnp.stack([episode.terminated, episode.truncated]), [(0, 0), (0, 1)])
            return state + jnp.vstack([episode.obs, flags])

    log = {
        "observations": [1, 2, 3, 4],
        "actions": [0] * 4,
        "rewards": [0.5] * 4,
        "terminals": [0] * 4,
        "timeouts": [0, 0, 1, 1],
    }
    obs, terminated, truncated = jlsvi.fit(Keeper(), env_of(PROBLEM).spec, log).tolist()
    assert (obs, terminated, truncated) == ([1, 2, 3, 0, 0], [0] * 5, [0, 1, 0, 0, 0])


LOG = {
    "observations": [0, 1, 2, 3, 4],
    "actions": [0, 1, 0, 1, 0],
    "rewards": [0.5] * 5,
    "terminals": [0, 1, 0, 0, 0],
    "timeouts": [0] * 5,
}


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (without(LOG, "timeouts"), "the log lacks timeouts"),
        ({name: [] for name in LOG}, "the log is empty"),
        (LOG | {"terminals": [0, 1, np.nan, 0, 0]}, "row 2: terminals is nan"),
        (LOG | {"timeouts": [0, 0, 0, 2, 0]}, "row 3: timeouts is 2"),
        (LOG | {"timeouts": pd.array([0, 0, 0, None, 0], "boolean")}, "none missing"),
        (LOG | {"terminals": [0] * 5}, "rows 0 to 4 are one episode, longer than the horizon of 4"),
        (LOG | {"terminals": [0] * 5, "timeouts": [1] * 5}, "no whole transition"),
        (LOG | {"next_observations": [1, 5, 3, 0, 1]}, "row 3: next_observations is 0, but must"),
        (LOG | {"observations": [0, 1, 2, 3, 6]}, "row 4: observations is 6"),
        (LOG | {"observations": [0, 1, 2, 3, 4, 5]}, r"observations has shape \(6,\)"),
        (LOG | {"actions": [0, 1, 0.5, 1, 0]}, "row 2: actions is 0.5"),
        (LOG | {"actions": [[0.1, 0.2]] * 5}, r"actions has shape \(5, 2\)"),
        (LOG | {"rewards": [0, [1, 1], 0, 0, 0]}, "rewards is ragged"),
        (LOG | {"rewards": [0, np.inf, 0, 0, 0]}, "row 1: rewards is inf"),
        ([Episode([0] * 6, [0] * 5, [0.5] * 5)], "episode 0 has 5 actions"),
        ([Episode([0, 1], [0], [0.5]), Episode([0], [], [])], "episode 1 has 0 actions"),
        (Episode([0, 1], [0], [0.5]), "an entry for each episode, and each of its steps"),
    ],
)
def test_a_bad_log_is_refused_with_its_cause(log, message):
    with pytest.raises(ValueError, match=message):
        jlsvi.fit(jlsvi.pevi(BETA, RIDGE), env_of(PROBLEM).spec, log)


@pytest.mark.parametrize("has_next", [False, True])
def test_a_stationary_agent_takes_episodes_longer_than_the_horizon(has_next):
    rng, rows = np.random.default_rng(0), np.arange(30)
    obs, actions, rewards = rng.integers(6, size=31), rng.integers(2, size=30), rng.random(30)
    log = {"observations": obs[:-1], "actions": actions, "rewards": rewards}
    log |= {"terminals": rows == 10, "timeouts": rows == 19}
    log |= {"next_observations": obs[1:]} if has_next else {}
    agent = jlsvi.lsvi_ucb(BETA, RIDGE, stationary=True, discount=0.5, iterations=60)
    spec, known = (
        jlsvi.Spec(HORIZON, 2, None, (0, 1), num_states=6),
        has_next | ~np.isin(rows, [19, 29]),
    )
    loose = agent.observe_steps(
        agent.init(spec), 0, obs[:-1], actions, rewards, obs[1:], rows == 10, known
    )
    expected = table(agent, agent.plan(loose, jax.random.key(0)))
    assert_close(table(agent, jlsvi.fit(agent, spec, log)), expected)
