"""UCRL-VTR in plain NumPy, one seed at a time. It shares no code with jlsvi."""

import numpy as np


def tabular_kernels(states, actions, steps=1):
    """One indicator kernel for each step, state, action and next state, [steps, d, S, A, S]."""
    size = steps * states * actions * states
    return np.eye(size).reshape(size, steps, states, actions, states).swapaxes(0, 1)


class Dense:
    """The regression as the paper writes it: one d × d matrix, inverted for every plan."""

    def __init__(self, kernels, ridge=1.0):
        self.kernels, self.ridge = kernels, ridge
        self.gram, self.moments = ridge * np.eye(kernels.shape[1]), np.zeros(kernels.shape[1])

    def fit(self):
        self.inverse = np.linalg.inv(self.gram)
        return np.linalg.slogdet(self.gram / self.ridge)[1]

    def kernels_at(self, h):
        return self.kernels[min(h, len(self.kernels) - 1)]

    def predict(self, h, values):
        inputs = np.moveaxis(self.kernels_at(h) @ values, 0, -1)
        solved = inputs @ self.inverse
        return solved @ self.moments, np.sqrt(np.sum(solved * inputs, axis=-1))

    def add(self, h, state, action, values, target):
        inputs = self.kernels_at(h)[:, state, action] @ values
        self.gram += np.outer(inputs, inputs)
        self.moments += inputs * target


class Blocks:
    """A stationary tabular mixture, made fast: Sherman–Morrison on one block for each pair."""

    def __init__(self, states, actions, ridge=1.0):
        self.inverse = np.tile(np.eye(states) / ridge, (states, actions, 1, 1))
        self.moments, self.ridge, self.log_det = np.zeros((states, actions, states)), ridge, 0.0

    def fit(self):
        return self.log_det

    def predict(self, h, values):
        solved = self.inverse @ values
        return np.sum(solved * self.moments, axis=-1), np.sqrt(solved @ values)

    def add(self, h, state, action, values, target):
        solved = self.inverse[state, action] @ values
        self.inverse[state, action] -= np.outer(solved, solved) / (1 + solved @ values)
        self.moments[state, action] += values * target
        self.log_det += np.log1p(solved @ values)


class Agent:
    """For mean rewards [H, S, A] in [0, 1]."""

    def __init__(self, model, rewards, bound, episodes, beta=None, tight=False):
        self.model, self.rewards, self.bound = model, rewards, bound
        self.episodes, self.beta, self.tight = episodes, beta, tight

    def plan(self):
        horizon, states, _ = self.rewards.shape
        growth = np.sqrt(2 * np.log(self.episodes) + self.model.fit())
        self.q, self.values = np.zeros(self.rewards.shape), np.zeros((horizon + 1, states))
        for h in reversed(range(horizon)):
            radius = np.sqrt(self.model.ridge) * self.bound + (horizon - h) / 2 * growth
            fit, width = self.model.predict(h, self.values[h + 1])
            scores = self.rewards[h] + fit + (radius if self.beta is None else self.beta) * width
            self.q[h] = np.clip(scores, 0, horizon - h if self.tight else horizon)
            self.values[h] = self.q[h].max(axis=-1)
        return self.q

    def observe(self, obs, actions, terminated, truncated):
        for h, action in enumerate(actions):
            target = 0.0 if terminated[h] else self.values[h + 1, obs[h + 1]]
            self.model.add(h, obs[h], action, self.values[h + 1], target)
            if terminated[h] or truncated[h]:
                break


def run(agent, transitions, episodes, seed):
    """Each episode's return, from state 0, with transitions [H, S, A, S] that never end one."""
    rng, totals = np.random.default_rng(seed), np.cumsum(transitions, axis=-1)
    returns, never = np.zeros(episodes), [False] * len(transitions)
    for k in range(episodes):
        obs, actions = [0], []
        for h, q in enumerate(agent.plan()):
            best = np.flatnonzero(q[obs[h]] >= q[obs[h]].max() - 1e-9)
            actions.append(best[int(rng.random() * len(best))])
            returns[k] += agent.rewards[h, obs[h], actions[h]]
            obs.append(totals[h, obs[h], actions[h]].searchsorted(rng.random(), side="right"))
        agent.observe(obs, actions, never, never)
    return returns
