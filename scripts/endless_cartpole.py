"""One stationary learner, fed by 64 gymnax CartPoles for as long as you like, at a flat cost."""

import resource
import sys
import time

import gymnax
import jax

import jlsvi

NUM_ENVS, STEPS, ROUNDS = 64, 20, 125  # a plan every STEPS steps, and a line every ROUNDS plans

env, params = gymnax.make("CartPole-v1")
reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))
agent = jlsvi.lsvi_ucb(stationary=True, discount=0.99, memory=1024)
act = jax.vmap(agent.act, (None, None, 0, 0))


def one_round(carry, key):
    state = agent.plan(carry[0], key)

    def one_step(carry, key):
        (obs, env_state), (act_keys, step_keys) = carry, jax.random.split(key, (2, NUM_ENVS))
        action = act(state, 0, obs, act_keys)
        new_obs, new, reward, fell, cut, info = step(step_keys, env_state, action, params)
        steps = env_state.time, obs, action, reward, info["final_observation"], fell
        return (new_obs, new), (steps, fell | cut)

    games, (steps, ends) = jax.lax.scan(one_step, carry[1], jax.random.split(key, STEPS))
    return (agent.observe_steps(state, *steps), games), ends.sum()


@jax.jit
def train(carry, key):
    carry, ends = jax.lax.scan(one_round, carry, jax.random.split(key, ROUNDS))
    return carry, NUM_ENVS * STEPS * ROUNDS / ends.sum()


if __name__ == "__main__":
    total, key = float(sys.argv[1]) if len(sys.argv) > 1 else 1e7, jax.random.key(0)
    spec = jlsvi.envs.from_gymnax("CartPole-v1", STEPS).spec
    carry = agent.init(spec), reset(jax.random.split(key, NUM_ENVS), params)
    each, lengths, started = NUM_ENVS * STEPS * ROUNDS, [], time.perf_counter()
    while each * len(lengths) < total:
        carry, length = train(carry, jax.random.fold_in(key, len(lengths)))
        lengths.append(float(length))
        print(f"{each * len(lengths):>11,} steps: episodes last {length:.0f}, of at most 500")
    rate = each * len(lengths) / (time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"{rate:,.0f} steps a second; peak memory {peak:,.0f} MB")
    print(f"status: {jlsvi.Status(int(carry[0].status)).explain()}")
