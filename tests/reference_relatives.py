"""LSVI-UCB++, reward-free exploration and stationary values in plain NumPy. No jlsvi here."""

import numpy as np
from reference import ridge_fit, transitions_of


def lsvi_plus(problem, episodes, beta, low_beta, square_beta, ridge, caution, monotone):
    """The optimistic Q `[H, S, A]`, with a plan before each episode. Rewards lie in [0, 1]."""
    H, S, A = problem.rewards.shape
    data = [np.zeros((0, 7)) for _ in range(H)]  # transitions, with 1/σ̄ last
    ups, lows = np.full((H, S, A), np.inf), np.full((H, S, A), -np.inf)
    for episode in [*episodes, None]:
        up, low, fitted = np.zeros(S), np.zeros(S), [None] * H
        for h in reversed(range(H)):
            _, x, a, _, y, ended = data[h][:, :6].T.astype(int)
            r, scale, onward = data[h][:, 3], data[h][:, 6], 1 - ended
            design = problem.features[h, x, a] * scale[:, None]
            targets = r + onward * up[y], onward * up[y], onward * up[y] ** 2, r + onward * low[y]
            found = [ridge_fit(design, scale * t, ridge, problem.features[h]) for t in targets]
            fits, width = [fit for fit, _ in found], found[0][1]
            fitted[h] = *fits, width
            ups[h] = np.minimum(fits[0] + beta * width, ups[h] if monotone else np.inf)
            lows[h] = np.maximum(fits[3] - low_beta * width, lows[h] if monotone else -np.inf)
            up, low = (np.clip(q[h], 0, H - h).max(axis=1) for q in (ups, lows))
        for row in transitions_of([episode] if episode else []):
            h, x, a = row[:3].astype(int)
            q_up, mean, square, q_low, n = (part[x, a] for part in fitted[h])
            variance = max(np.clip(square, 0, H**2) - np.clip(mean, -H, H) ** 2, 0)
            error = min(square_beta * n, H**2) + min(2 * H * low_beta * n, H**2)
            doubt = min(
                4 * caution * H**2 * max(q_up - q_low + 2 * low_beta * n, 0), caution * H**3
            )
            sigma = max(np.sqrt(variance + error + doubt + H), H, 2 * caution * H**2 * np.sqrt(n))
            data[h] = np.vstack([data[h], [*row, 1 / sigma]])
    return np.clip(ups, 0, np.arange(H, 0, -1)[:, None, None])


def reward_free(problem, episodes, beta, ridge, rewards=None):
    """The Q `[H, S, A]` that explores, or that earns `rewards`, which span [0, 1]."""
    H, S, _ = problem.rewards.shape
    rows, values, q = transitions_of(episodes), np.zeros(S), []
    for h in reversed(range(H)):
        _, x, a, _, y, ended = rows[rows[:, 0] == h].T.astype(int)
        design, targets = problem.features[h, x, a], (1 - ended) * values[y]
        fit, width = ridge_fit(design, targets, ridge, problem.features[h])
        u = np.minimum(beta * width, H)
        q.append(
            np.minimum(fit + u / H + u, H)
            if rewards is None
            else np.clip(fit + rewards + u, 0, H - h)
        )
        values = q[-1].max(axis=1)
    return np.array(q[::-1])


def discounted_q(transitions, rewards, discount, policy=None, allowed=True):
    """Q `[S, A]` of an endless run, for the best policy or a given one."""
    q = np.zeros_like(rewards)
    for _ in range(2000):
        best = q.max(axis=1, where=allowed, initial=-np.inf)
        q = rewards + discount * transitions @ (
            best if policy is None else (policy * q).sum(axis=1)
        )
    return q
