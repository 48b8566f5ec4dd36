"""The proof holds where it should, breaks where it should, and never touches the run."""

import collections
import re

import chex
import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import over_seeds

import jlsvi
from jlsvi import theory
from jlsvi.theory import STATEMENTS, Assumption

S, A, DIM, H, K, BATCH, P = 6, 2, 3, 3, 150, 50, 0.05
KEY = jax.random.key(0)
DETERMINISTIC = [
    "increments",
    "widths",
    "trace",
    "policy_weights",
    "weights",
    "potential_lower",
    "potential_upper",
    "potential_exact",
]
# These hold on every run on which the bonus covers the errors.
CONSEQUENCES = ["optimism", "recursion", "regret", "decomposition"]
PARTS = {
    "weights": lambda states: states[0].plan.weights,
    "widths": lambda states: states[0].data.widths.table,
    "flows": lambda states: states[0].data.memory.flows,
    "log_det": lambda states: states[1].data.gram.log_det,
    "root": lambda states: states[1].data.gram.root,
}


class Corrupted(eqx.Module):
    """Diagnostics that are shown a state with some parts scaled. One program serves all tests."""

    proof: theory.Diagnostics
    factors: dict

    def start(self, *arguments):
        return self.proof.start(*arguments)

    def measure(self, memory, agent, env, planned, episode, observed):
        states = planned, observed
        with jax.enable_x64(True):
            for name, part in PARTS.items():
                states = eqx.tree_at(part, states, part(states) * self.factors[name])
        return self.proof.measure(memory, agent, env, states[0], episode, states[1])


def linear_mdp(seed=0, *, feature_scale=1.0, reward_scale=1.0, scrambled=False):
    rng = np.random.default_rng(seed)
    phi = rng.dirichlet(np.full(DIM, 0.3), (S, A))
    transitions, rewards = phi @ rng.dirichlet(np.full(S, 0.3), DIM), phi @ rng.random(DIM)
    features = feature_scale * (phi[::-1] if scrambled else phi)
    return jlsvi.envs.finite(transitions, reward_scale * rewards, H, features=features)


@jax.jit
def _batch(agent, env, seeds, diagnostics):
    def one(seed):
        key = jax.random.key(seed)
        return jlsvi.run(agent, env, key, K, record=True, diagnostics=diagnostics)

    return jax.vmap(one)(seeds)._replace(state=None)


def runs(agent, env, first=0, **factors):
    factors = {name: np.float32(factors.get(name, 1)) for name in PARTS}
    seeds = first + np.arange(BATCH, dtype=np.uint32)
    out = _batch(agent, env, seeds, Corrupted(theory.Diagnostics(P), factors))
    return jax.tree.map(np.asarray, out)


def final(agent, env, seeds=BATCH, first=0, **factors):
    """Each diagnostic after the last episode, [seeds]."""
    batches = [runs(agent, env, first + i, **factors) for i in range(0, seeds, BATCH)]
    assert not any(out.status.any() for out in batches)
    names = batches[0].diagnostics
    return {n: np.concatenate([out.diagnostics[n][:, -1] for out in batches]) for n in names}


def unmet(found):
    return Assumption(int(np.bitwise_or.reduce(found["unmet"])))


@pytest.mark.compiles
def test_at_the_theorems_settings_nothing_fails_on_more_than_its_share_of_1000_seeds():
    env = linear_mdp()
    found = final(theory.agent(env, K, p=P), env, seeds=1000)
    assert not unmet(found)
    for name in STATEMENTS:
        assert np.mean(found[f"{name}_failures"] > 0) <= (0 if name in DETERMINISTIC else P), name


@pytest.mark.compiles
def test_optimism_holds_near_the_smallest_covering_c_where_q_is_not_clipped():
    env, c = linear_mdp(), 1.0
    for _ in range(4):  # a smaller bonus makes smaller values, which have smaller errors
        c = final(theory.agent(env, K, c=c), env, first=1000)["smallest_c"].max()
    found = final(theory.agent(env, K, c=c), env, seeds=1000)
    assert 0.9 < found["smallest_c"].max() / c < 1.1
    assert found["clipped"].max() < 0.5
    assert np.mean(found["optimism_failures"] > 0) <= P

    found = final(theory.agent(env, K, c=0.97 * np.median(found["smallest_c"])), env)
    assert found["error_failures"].any()


@pytest.mark.slow
def test_a_bonus_that_covers_the_errors_implies_the_rest_of_the_proof():
    outcomes = set()
    for seed in range(3):
        env = linear_mdp(seed)
        for c in (0.05, 0.1, 0.15, 0.2):
            found = final(theory.agent(env, K, c=c), env)
            covered = found["error_failures"] == 0
            assert np.array_equal(covered, found["smallest_c"] <= c)
            assert not any(found[f"{name}_failures"][covered].any() for name in CONSEQUENCES)
            outcomes |= set(covered)
    assert outcomes == {True, False}


@pytest.mark.slow
def test_deterministic_statements_hold_whenever_their_assumptions_do():
    rng, applied = np.random.default_rng(0), collections.Counter()
    for seed in range(20):
        scales = {name: rng.choice([1, 1, 0.3, 4]) for name in ("feature_scale", "reward_scale")}
        env = linear_mdp(seed, scrambled=seed % 4 == 0, **scales)
        settings = {"c": 10 ** rng.uniform(-3, 0), "ridge": rng.choice([1e-6, 0.1, 1, 1, 10])}
        found = final(theory.agent(env, K, **settings), env)
        for name in DETERMINISTIC:
            applies = found["unmet"] & STATEMENTS[name].assumes == 0
            assert not found[f"{name}_failures"][applies].any(), (name, seed)
            applied[name] += applies.sum()
    assert min(applied.values()) >= 4 * BATCH


# The agent's settings, the MDP's, the corruption, what then fails, and what is then unmet.
BREAKS = {
    "small beta": ({"c": 1e-3}, {}, {}, "error optimism regret", Assumption.BETA),
    "small ridge": ({"ridge": 1e-3}, {}, {}, "potential_upper", Assumption.RIDGE_FLOOR),
    "large ridge": ({"ridge": 1e6}, {}, {}, "error optimism", Assumption.RIDGE_CEILING),
    "long features": ({}, {"feature_scale": 30}, {}, "potential_upper", Assumption.FEATURES),
    "short features": ({}, {"feature_scale": 0.01}, {}, "policy_weights", Assumption.PARAMETERS),
    "large rewards": ({}, {"reward_scale": 1e4}, {}, "theorem weights", Assumption.REWARDS),
    "high weights": ({"c": 0.01}, {}, {"weights": 100}, "recursion decomposition weights", 0),
    "low weights": ({}, {}, {"weights": -1e4}, "increments martingale", Assumption.VALUES),
    "wide cache": ({}, {}, {"widths": 100}, "trace widths", 0),
    "inflated memory": ({}, {}, {"flows": 10}, "concentration", 0),
    "large determinant": ({}, {}, {"log_det": 3}, "potential_lower potential_exact", 0),
    "small determinant": ({}, {}, {"log_det": 0.9}, "potential_exact", 0),
    "large inverse": ({}, {}, {"root": 10}, "self_normalised", 0),
}


@pytest.mark.parametrize(("agent", "mdp", "factors", "fail", "bits"), BREAKS.values(), ids=BREAKS)
def test_each_diagnostic_fires(agent, mdp, factors, fail, bits):
    env = linear_mdp(**mdp)
    found = final(theory.agent(env, K, **agent), env, **factors)
    assert [name for name in fail.split() if not found[f"{name}_failures"].any()] == []
    assert Assumption(bits) in unmet(found)


def test_every_statement_has_a_case_in_which_it_fires():
    assert {name for case in BREAKS.values() for name in case[3].split()} == set(STATEMENTS)


def test_a_bonus_that_covers_a_linear_mdp_fails_on_its_non_linear_twin():
    def second_action_pays(directions):
        features = np.tile(np.eye(DIM)[directions], (S, 1, 1))
        rewards = np.tile([0.0, 1.0], (S, 1))
        return jlsvi.envs.finite(np.full((S, A, S), 1 / S), rewards, H, features=features)

    sighted, blind = second_action_pays([0, 1]), second_action_pays([0, 0])
    agent = theory.agent(sighted, K, c=0.15)
    linear, twin = final(agent, sighted), final(agent, blind)
    assert unmet(linear) == Assumption.BETA
    assert Assumption.LINEAR in unmet(twin)
    assert not linear["error_failures"].any()
    assert twin["error_failures"].all()


def test_without_the_clip_the_weights_pass_their_bound():
    env = jlsvi.envs.finite(np.ones((1, 1, 1)), [[1.0]], horizon=10)
    agent = jlsvi.lsvi_ucb(41.84, 1.0, clip="none")
    found = jlsvi.run(agent, env, KEY, 2, diagnostics=theory.Diagnostics()).diagnostics
    found = jax.tree.map(np.asarray, found)
    assert list(found["weights_failures"]) == [0, 1]
    assert np.round([found["weights_left"][1], found["weights_right"][1]], 1).tolist() == [
        30.5,
        28.3,
    ]
    assert Assumption.VALUES in unmet(found)


def test_diagnostics_change_no_trajectory():
    env = linear_mdp()
    agent = theory.agent(env, K, c=0.02)
    on, off = runs(agent, env), over_seeds(agent, env, K, BATCH, record=True)
    assert off.diagnostics is None
    chex.assert_trees_all_equal(on.episodes, off.episodes)
    np.testing.assert_allclose(on.regret, off.regret, atol=1e-12)


def test_the_program_holds_nothing_of_diagnostics_that_are_off_or_unread():
    env = jlsvi.envs.river_swim(4, 5)
    agent = theory.agent(env, 5)

    def operations(diagnostics, field):
        def play(key):
            return getattr(jlsvi.run(agent, env, key, 5, diagnostics=diagnostics), field)

        text = jax.jit(play).lower(KEY).as_text()
        return collections.Counter(re.findall(r"stablehlo\.(?!constant)\w+", text))

    off, proof = operations(None, "regret"), theory.Diagnostics()
    assert operations(proof, "regret") == off
    assert operations(proof, "diagnostics").total() > off.total()


class Greedy(jlsvi.Exploration):
    needs_widths = False


def test_other_agents_are_measured_and_flagged():
    with jax.enable_x64(True):
        env = jlsvi.envs.river_swim(4, 5)
        agent = jlsvi.lsvi(Greedy(), 1.0, shared=True, switch=2.0, dtype="float32")
        episode = jlsvi.Episode(np.zeros(6, int), np.zeros(5, int), np.zeros(5))
        state = agent.observe(agent.init(env.spec), episode)
        out = jlsvi.run(agent, env, KEY, 30, diagnostics=theory.Diagnostics(), state=state)
    found = jax.tree.map(np.asarray, out.diagnostics)
    A = Assumption
    assert unmet(found) == A.BETA | A.ALGORITHM | A.SEPARATE | A.FRESH
    assert all(np.isfinite(x).all() and x.itemsize == 4 for x in found.values())
    assert found["regret_left"][-1] == pytest.approx(np.sum(np.asarray(out.regret)), rel=1e-4)
    assert 0 < found["trace_left"][-1] <= 8
    assert found["bonus_sum"][-1] == 0


class Idle(eqx.Module):
    def init(self, *arguments):
        return None

    plan = act = observe = policy = init


class Hidden(eqx.Module):
    spec: jlsvi.Spec


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (Idle(), linear_mdp, "need an LSVI agent, not Idle"),
        (jlsvi.lsvi_ucb(1.0), lambda: Hidden(linear_mdp().spec), "no finite model"),
        (jlsvi.lsvi_ucb(1.0), linear_mdp, "pass regret=True"),
    ],
)
def test_what_cannot_be_measured_is_refused(agent, env, message):
    with pytest.raises(ValueError, match=message):
        jlsvi.run(agent, env(), KEY, 2, regret=False, diagnostics=theory.Diagnostics())
