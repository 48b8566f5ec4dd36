"""Ordinary problems for judging how well an agent learns: fixed ones, and families to draw from."""

from typing import Any, NamedTuple

import jax
import numpy as np

import jlsvi

# Below this lead, no agent can tell the best arm from the next in 10,000 noisy pulls.
LEAST_LEAD = 0.05


class Tables(NamedTuple):
    """The arguments of `jlsvi.envs.finite`, kept so that a problem can be varied."""

    transitions: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A]
    horizon: int
    features: Any = None
    transition_rewards: Any = None
    reward_noise: Any = None
    reward_range: Any = None

    def env(self):
        return jlsvi.envs.finite(**self._asdict())

    def with_penalty(self, penalty):
        """With one more action, which moves as action 0 does and costs `penalty`."""
        features = self.features
        if features is not None:
            features = np.pad(features, ((0, 0), (0, 1), (0, 1)))
            features[:, -1] = features[:, 0]
            features[:, -1, -1] = 1
        return self._replace(
            transitions=np.concatenate([self.transitions, self.transitions[:, :1]], axis=1),
            rewards=np.column_stack([self.rewards, self.rewards[:, 0] - penalty]),
            features=features,
            reward_range=None,
        )

    def with_units(self, factor):
        """With the first feature column multiplied by `factor`."""
        states, actions = self.rewards.shape
        features = self.features
        if features is None:
            features = np.eye(states * actions).reshape(states, actions, -1)
        units = np.where(np.arange(features.shape[-1]) == 0, factor, 1)
        return self._replace(features=features * units)

    def with_wider_range(self, factor):
        """With a stated range of rewards that is `factor` times too wide on each side."""
        reach = factor * float(self.env().spec.reward_scale)
        return self._replace(reward_range=(-reach, reach))


def bandit(means, sure=None):
    """Coins with these means, after an arm that always pays `sure` if there is one."""
    heads = np.array([0.0] * (sure is not None) + list(means))
    rewards = np.zeros((2, len(heads)))
    rewards[:, 0] = sure or 0
    transitions = np.tile(np.column_stack([1 - heads, heads]), (2, 1, 1))
    return Tables(transitions, rewards, 1, transition_rewards=[0.0, 1.0], reward_range=(0, 1))


def gaussian_bandit(means, noise):
    return Tables(np.ones((1, len(means), 1)), np.array([means]), 1, reward_noise=noise)


def linear_bandit(arms, dim, noise, seed):
    """Arms and θ are uniform on the sphere."""
    rng = np.random.default_rng(seed)
    features, theta = rng.normal(size=(1, arms, dim)), rng.normal(size=dim)
    features /= np.linalg.norm(features, axis=-1, keepdims=True)
    rewards = features @ theta / np.linalg.norm(theta)
    return Tables(np.ones((1, arms, 1)), rewards, 1, features, reward_noise=noise)


def random_mdp(states, actions, branches, horizon, seed, noise=None):
    """Each state and action leads to `branches` random states, and pays a uniform reward."""
    rng, transitions = np.random.default_rng(seed), np.zeros((states, actions, states))
    for row in transitions.reshape(-1, states):
        row[rng.choice(states, branches, replace=False)] = rng.dirichlet(np.ones(branches))
    return Tables(transitions, rng.uniform(size=(states, actions)), horizon, reward_noise=noise)


def linear_mdp(states, actions, dim, horizon, seed, noise=None):
    rng = np.random.default_rng(seed)
    features = rng.dirichlet(np.full(dim, 0.3), (states, actions))
    transitions = features @ rng.dirichlet(np.full(states, 0.1), dim)
    rewards = features @ rng.uniform(size=dim)
    return Tables(transitions, rewards, horizon, features, reward_noise=noise)


def river(states=6, horizon=20, noise=None):
    transitions, rewards = map(np.asarray, jlsvi.envs.river_swim(states, 1).tables())
    return Tables(transitions[0], rewards[0], horizon, reward_noise=noise)


TABLES = {
    "two coins": lambda: bandit([0.4, 0.6]),
    "sure arm and coin": lambda: bandit([0.5], sure=0.3),
    "ten coins": lambda: bandit(np.linspace(0.05, 0.95, 10)),
    "rare wins": lambda: bandit([0.02, 0.05, 0.15]),
    "linear bandit, noisy": lambda: linear_bandit(20, 5, 0.5, 0),
    "random MDP 5": lambda: random_mdp(5, 2, 2, 3, 0),
    "random MDP 6, noisy": lambda: random_mdp(6, 3, 3, 5, 1, noise=0.3),
    "random MDP 20": lambda: random_mdp(20, 4, 3, 10, 2),
    "RiverSwim": river,
    "RiverSwim, noisy": lambda: river(noise=0.3),
    "linear MDP": lambda: linear_mdp(40, 5, 8, 8, 0),
    "linear MDP, noisy": lambda: linear_mdp(40, 5, 8, 8, 0, noise=0.5),
}


def fixed():
    """The 15 problems on which constants are settled."""
    return {name: make().env() for name, make in TABLES.items()} | {
        "DeepSea 14": jlsvi.envs.deep_sea(14, jax.random.key(0)),
        "combination lock": jlsvi.envs.combination_lock(),
        "FrozenLake": jlsvi.envs.from_gymnasium("FrozenLake-v1", 20),
    }


def fresh(seed):
    """One problem of each family, with its sizes and its numbers drawn from `seed`."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return int(rng.integers(low, high + 1))

    def instance():
        return between(0, 2**31)

    def means(count):
        drawn = rng.uniform(0.05, 0.9, count)
        drawn[drawn.argmax()] += LEAST_LEAD
        return drawn

    def clear_linear_bandit(arms, dim, noise):
        while True:
            problem = linear_bandit(arms, dim, noise, instance())
            second, best = np.sort(problem.rewards[0])[-2:]
            if best - second >= LEAST_LEAD:
                return problem

    arms, noise = between(2, 12), round(rng.uniform(0.2, 1), 2)
    sure, *coins = means(between(2, 4))
    tables = {
        f"{arms} coins": bandit(means(arms)),
        f"sure arm and {len(coins)} coins": bandit(coins, sure),
        f"{arms} Gaussian arms, noisy": gaussian_bandit(means(arms), noise),
    }
    for ending, noise in [("", None), (", noisy", round(rng.uniform(0.1, 0.6), 2))]:
        arms, dim = between(5, 40), between(2, 8)
        tables[f"linear bandit A={arms} d={dim}{ending}"] = clear_linear_bandit(arms, dim, noise)
        S, A, H = between(4, 16), between(2, 4), between(2, 8)
        problem = random_mdp(S, A, between(2, 4), H, instance(), noise)
        tables[f"random MDP S={S} A={A} H={H}{ending}"] = problem
        S, A, dim, H = between(10, 40), between(2, 5), between(3, 10), between(3, 8)
        problem = linear_mdp(S, A, dim, H, instance(), noise)
        tables[f"linear MDP S={S} A={A} d={dim} H={H}{ending}"] = problem
        S = between(4, 8)
        H = between(3 * S, 4 * S)
        tables[f"RiverSwim S={S} H={H}{ending}"] = river(S, H, noise)
    size = between(6, 18)
    sea = jlsvi.envs.deep_sea(size, jax.random.key(between(0, 2**30)))
    return {name: problem.env() for name, problem in tables.items()} | {f"DeepSea {size}": sea}
