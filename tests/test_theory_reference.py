"""The proof's diagnostics against the same quantities in plain NumPy, on recorded episodes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import assert_close, env_of

import jlsvi
from jlsvi import theory

P = 0.1


def true_values(onward, rewards, policy=None):
    """Q [H, S, A] and V [H + 1, S] of a policy, or of the best one."""
    q, v = np.zeros(rewards.shape), np.zeros((len(rewards) + 1, rewards.shape[1]))
    for h in reversed(range(len(rewards))):
        q[h] = rewards[h] + onward[h] @ v[h + 1]
        v[h] = q[h].max(1) if policy is None else (policy[h] * q[h]).sum(1)
    return q, v


def plain_proof(problem, episodes, beta, ridge, clip, ties, backup):
    """For each episode, every (left, right) of each statement, and some other figures."""
    H, S, A, d = problem.features.shape
    onward, rewards, phi = (
        problem.transitions * ~problem.terminal,
        problem.rewards,
        problem.features,
    )
    q_star, v_star = true_values(onward, rewards)
    regret = gap = martingale = bonuses = widths = 0
    potential, log_potential = np.zeros(H), np.zeros(H)

    def data(h, count):
        rows = reference.transitions_of(episodes[:count])
        _, x, a, _, following, ended = rows[rows[:, 0] == h].T.astype(int)
        design = phi[h, x, a]
        return x, a, following, 1 - ended, design, ridge * np.eye(d) + design.T @ design

    for k in range(1, len(episodes) + 1):
        q, scores = reference.lsvi(
            problem, episodes[: k - 1], beta, ridge, clip=clip, backup=backup
        )
        v = np.vstack([q.max(2), np.zeros(S)])
        policy = reference.greedy_policy(scores if ties == "score" else q)
        q_pi, v_pi = true_values(onward, rewards, policy)
        iota = np.log(2 * d * k * H / P)
        sides, width = {name: [] for name in theory.STATEMENTS}, np.zeros((H, S, A))
        needed = 0
        for h in range(H):
            x, a, following, goes_on, design, gram = data(h, k - 1)
            inverse, later = np.linalg.inv(gram), goes_on * v[h + 1, following]
            w = inverse @ design.T @ (rewards[h, x, a] + later)
            width[h] = np.sqrt(np.einsum("sai,ij,saj->sa", phi[h], inverse, phi[h]))
            noise = design.T @ (later - onward[h, x, a] @ v[h + 1])
            error = np.abs(phi[h] @ w - q_pi[h] - onward[h] @ (v[h + 1] - v_pi[h + 1]))
            needed = max(needed, np.max(error / width[h]))
            w_pi = np.linalg.lstsq(phi[h].reshape(-1, d), q_pi[h].ravel())[0]
            rate = d * H * np.sqrt(np.log(d * k * H / P))
            sides["concentration"] += [(np.sqrt(noise @ inverse @ noise), rate)]
            sides["error"] += zip(error.flat, beta * width[h].ravel(), strict=True)
            sides["optimism"] += zip(q_star[h].flat, q[h].flat, strict=True)
            sides["trace"] += [(np.trace(design @ inverse @ design.T), d)]
            sides["policy_weights"] += [(np.linalg.norm(w_pi), 2 * H * np.sqrt(d))]
            sides["weights"] += [(np.linalg.norm(w), 2 * H * np.sqrt(d * k / ridge))]

        delta = v - v_pi
        for row in reference.transitions_of(episodes[k - 1 : k]):
            h, x, a, _, following, ended = row.astype(int)
            next_delta, b = (1 - ended) * delta[h + 1, following], beta * width[h, x, a]
            zeta = onward[h, x, a] @ delta[h + 1] - next_delta + q_pi[h, x, a] - v_pi[h, x]
            sides["recursion"] += [(delta[h, x], next_delta + zeta + 2 * b)]
            sides["increments"] += [(abs(zeta), 2 * H)]
            martingale, bonuses, widths = martingale + zeta, bonuses + b, widths + width[h, x, a]
            potential[h] += width[h, x, a] ** 2
            log_potential[h] += np.log(1 + width[h, x, a] ** 2)
        first = episodes[k - 1][0][0]
        regret, gap = regret + v_star[0, first] - v_pi[0, first], gap + delta[0, first]
        sides["regret"] = [(regret, gap)]
        sides["decomposition"] = [(gap, martingale + 2 * bonuses)]
        sides["martingale"] = [(martingale, H * np.sqrt(k * H * iota))]
        sides["widths"] = [(widths, H * np.sqrt(2 * k * d * iota))]
        sides["theorem"] = [(regret, np.sqrt(d**3 * H**3 * k * H * iota**2))]

        for h in range(H):
            x, a, following, goes_on, design, gram = data(h, k)
            L = np.linalg.slogdet(gram / ridge)[1]
            sides["potential_lower"] += [(L, potential[h])]
            sides["potential_upper"] += [(potential[h], 2 * L)]
            sides["potential_exact"] += [(L, log_potential[h])]
            noise = design.T @ (
                goes_on * v_star[h + 1, following] - onward[h, x, a] @ v_star[h + 1]
            )
            sigma = np.ptp(np.append(v_star[h + 1], [0] * int(problem.terminal.any()))) / 2
            bound = 2 * sigma**2 * np.log(np.sqrt(np.exp(L)) / (P / H))
            sides["self_normalised"] += [(noise @ np.linalg.solve(gram, noise), bound)]
        ceiling = H if clip == "horizon" else problem.reward_range[1] * np.arange(H, 0, -1)
        clipped = np.mean(ceiling - 1e-12 <= q.T)
        yield sides, (needed, d * H * np.sqrt(iota), bonuses, clipped)


def with_blocks(problem):
    """Features e(a) ⊗ ψ(x): written out for the reference, and as ψ for jlsvi."""
    H, S, A, _ = problem.features.shape
    psi = np.random.default_rng(0).integers(1, 6, (S, 2)) / 8
    full = np.einsum("ab,sp->sabp", np.eye(A), psi).reshape(S, A, -1)
    problem = problem._replace(features=np.broadcast_to(full, (H, *full.shape)))
    return problem, {"features": lambda state: jnp.asarray(psi, jnp.float32)[state]}


CASES = {
    "dense": (
        (reference.random_problem(0, 5, 3, 4, 3, ends=True, varies=True), {}),
        {"beta": 2.5, "ridge": 1.0, "clip": "horizon", "ties": "random", "backup": 1},
    ),
    "one-hot": (
        (reference.random_problem(1, 8, 2, None, 3, successors=2), {"max_successors": 2}),
        {"beta": 0.6, "ridge": 0.1, "clip": "range", "ties": "score", "backup": 1},
    ),
    "blocks-algorithm-2": (
        with_blocks(reference.random_problem(2, 5, 2, 4, 3)),
        {"beta": 0.4, "ridge": 0.01, "clip": "range", "ties": "score", "backup": 0},
    ),
}


@pytest.mark.parametrize(("setting", "rule"), CASES.values(), ids=CASES)
@pytest.mark.compiles
def test_every_diagnostic_matches_numpy(setting, rule):
    (problem, options), key = setting, jax.random.key(0)
    make = jlsvi.lsvi_ucb if rule["backup"] else jlsvi.action_bonus
    agent = make(rule["beta"], rule["ridge"], clip=rule["clip"], ties=rule["ties"])
    proof = theory.Diagnostics(P)
    out = jlsvi.run(agent, env_of(problem, **options), key, 25, record=True, diagnostics=proof)
    found = jax.tree.map(np.asarray, out.diagnostics)
    episodes = list(zip(*map(np.asarray, out.episodes[:4]), strict=True))
    all_sides, figures = zip(*plain_proof(problem, episodes, **rule), strict=True)

    for name, statement in theory.STATEMENTS.items():
        instances = [np.array(sides[name]) for sides in all_sides]
        fails = [np.any(x[:, 0] > x[:, 1] + 1e-6) for x in instances]
        assert list(found[f"{name}_failures"]) == list(np.cumsum(fails)), name
        if not statement.is_sum:
            instances = itertools.accumulate(instances, lambda *both: np.vstack(both))
        for k, (left, right) in enumerate(x.T for x in instances):
            # What is shown is one of the instances so far, and none of them is tighter.
            distance = np.hypot(left - found[f"{name}_left"][k], right - found[f"{name}_right"][k])
            excess = (left - right - 1e-9) / (np.abs(right) + 1e-9)
            assert distance.min() < 1e-8, name
            assert excess[distance.argmin()] >= excess.max() - 1e-5 * (1 + abs(excess.max())), name

    needed, rate, bonuses, clipped = np.array(figures).T
    assert_close(found["smallest_beta"], np.maximum.accumulate(needed))
    assert_close(found["smallest_c"], np.maximum.accumulate(needed) / rate)
    assert_close(found["bonus_sum"], bonuses)
    assert_close(found["clipped"], clipped)
    assert_close(found["regret_left"], np.cumsum(np.asarray(out.regret)))
    is_algorithm_2 = not rule["backup"]
    assert (
        theory.Assumption.ALGORITHM in theory.Assumption(int(found["unmet"][-1]))
    ) == is_algorithm_2
    assert found["optimism_failures"][-1] == 25 or not is_algorithm_2
