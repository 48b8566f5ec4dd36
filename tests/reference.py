"""Algorithm 1 and policy evaluation in plain NumPy, written from the paper. No jlsvi here."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular


class Problem(NamedTuple):
    transitions: np.ndarray  # [H, S, A, S]
    rewards: np.ndarray  # [H, S, A]
    features: np.ndarray  # [H, S, A, d]
    terminal: np.ndarray  # [S]
    allowed: Any = True  # [H, S, A]

    @property
    def reward_range(self):
        paid = self.rewards[
            np.broadcast_to(self.allowed & ~self.terminal[:, None], self.rewards.shape)
        ]
        return paid.min(), paid.max()


def random_problem(
    seed, states, actions, dim, horizon, *, successors=None, ends=False, varies=False
):
    """`dim=None` gives one-hot features. With `varies`, every table depends on the step."""
    rng = np.random.default_rng(seed)
    steps = horizon if varies else 1
    weights = rng.random((steps, states, actions, states))
    if successors:
        weights *= weights >= np.sort(weights)[..., [-successors]]
    if dim is None:
        features = np.eye(states * actions).reshape(1, states, actions, -1)
    else:
        features = rng.dirichlet(np.full(dim, 0.5), (steps, states, actions))
    tables = (
        weights / weights.sum(-1, keepdims=True),
        rng.random((steps, states, actions)),
        features,
    )
    terminal = ends & (np.arange(states) == states - 1)
    return Problem(*(np.broadcast_to(x, (horizon, *x.shape[1:])) for x in tables), terminal)


def allowed_at(problem, h):
    return np.broadcast_to(problem.allowed, problem.rewards.shape)[h]


def with_masks(problem, seed, varies=False):
    """About half of the actions are barred, and at least one is left in every state."""
    horizon, states, actions = problem.rewards.shape
    draws = np.random.default_rng(seed).random((horizon if varies else 1, states, actions))
    allowed = (draws > 0.5) | (draws == draws.max(-1, keepdims=True))
    return problem._replace(allowed=np.broadcast_to(allowed, problem.rewards.shape))


def random_episodes(problem, count, seed):
    """(obs, actions, rewards, terminated) of a uniformly random policy from random states."""
    rng = np.random.default_rng(seed)
    horizon, states, actions = problem.rewards.shape
    episodes = []
    for _ in range(count):
        obs, taken = [rng.integers(np.sum(~problem.terminal))], rng.integers(actions, size=horizon)
        for h in range(horizon):
            while not allowed_at(problem, h)[obs[h], taken[h]]:
                taken[h] = rng.integers(actions)
            obs.append(rng.choice(states, p=problem.transitions[h, obs[h], taken[h]]))
        obs = np.array(obs)
        rewards = problem.rewards[np.arange(horizon), obs[:-1], taken]
        episodes.append((obs, taken, rewards, problem.terminal[obs[1:]]))
    return episodes


def transitions_of(episodes):
    """Rows (h, state, action, reward, next state, terminated), up to each episode's end."""
    rows = []
    for obs, actions, rewards, terminated, *truncated in episodes:
        for h, action in enumerate(actions):
            rows.append((h, obs[h], action, rewards[h], obs[h + 1], terminated[h]))
            if terminated[h] or (truncated and truncated[0] is not None and truncated[0][h]):
                break
    return np.array(rows, float).reshape(-1, 6)


def default_ridge(features, relative=1e-6):
    """One λ for each column."""
    squares = features.reshape(-1, features.shape[-1]) ** 2
    sizes = squares.max(axis=0)
    return relative * sizes * np.max(np.sum(squares / sizes, axis=1))


def ridge_fit(design, targets, ridge, queries):
    """Predictions and widths at `queries`, by QR of the design with its ridge rows."""
    dim = design.shape[1]
    q, r = np.linalg.qr(np.vstack([design, np.sqrt(ridge) * np.eye(dim)]))
    weights = solve_triangular(r, q[: len(design)].T @ targets)
    whitened = solve_triangular(r, queries.reshape(-1, dim).T, trans="T")
    return queries @ weights, np.linalg.norm(whitened, axis=0).reshape(queries.shape[:-1])


def lsvi(problem, episodes, beta, ridge, *, clip="range", shared=False, discount=1.0, backup=1.0):
    """Q and the unclipped scores, both [H, S, A]. `backup=0` leaves the bonus out of Q."""
    horizon, states, _ = problem.rewards.shape
    low, high = problem.reward_range
    rows = transitions_of(episodes)
    values, q, scores = np.zeros(states), [], []
    for h in reversed(range(horizon)):
        data = rows if shared else rows[rows[:, 0] == h]
        _, state, action, _, following, ended = data.T.astype(int)
        targets = data[:, 3] + discount * np.where(ended, 0, values[following])
        fit, width = ridge_fit(
            problem.features[h, state, action], targets, ridge, problem.features[h]
        )
        lengths = np.cumsum(discount ** np.arange(horizon - h))
        bounds = {
            "range": ((low * lengths).min(), (high * lengths).max()),
            "horizon": (-np.inf, horizon),
            "none": (-np.inf, np.inf),
        }
        barred = np.where(allowed_at(problem, h), 0, -np.inf)
        q.append(np.clip(fit + backup * beta * width, *bounds[clip]) + barred)
        scores.append(fit + beta * width + barred)
        values = q[-1].max(axis=1)
    return np.array(q[::-1]), np.array(scores[::-1])


def first_values(problem, policy=None):
    """V at the first step, [S], of a policy [H, S, A], or of the best one."""
    values = np.zeros(len(problem.terminal))
    for h in reversed(range(len(problem.rewards))):
        q = problem.rewards[h] + problem.transitions[h] @ np.where(problem.terminal, 0, values)
        best = q.max(axis=1, where=allowed_at(problem, h), initial=-np.inf)
        values = best if policy is None else (policy[h] * q).sum(axis=1)
    return values


def greedy_policy(scores, scale=1.0):
    top = scores.max(axis=-1, keepdims=True)
    best = scores >= top - 1e-9 * np.maximum(np.abs(top), scale)
    return best / best.sum(axis=-1, keepdims=True)
