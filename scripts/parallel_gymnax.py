"""One agent inside your own `lax.scan`, fed by 64 auto-resetting gymnax environments."""

import gymnax
import jax

import jlsvi

NUM_ENVS, HORIZON, ROUNDS, STEPS = 64, 100, 10, 25

env, params = gymnax.make("CartPole-v1")
params = params.replace(max_steps_in_episode=HORIZON)  # so `env_state.time` is the agent's h
reset, step = jax.vmap(env.reset, (0, None)), jax.vmap(env.step, (0, 0, 0, None))

agent = jlsvi.lsvi_ucb(shared=True)
spec = jlsvi.envs.from_gymnax(env, HORIZON, params=params).spec
act = jax.vmap(agent.act, (None, 0, 0, 0))


def one_round(carry, key):
    state, env_state, obs = carry
    plan_key, play_key = jax.random.split(key)
    state = agent.plan(state, plan_key)

    def one_step(carry, key):
        (env_state, obs), h = carry, carry[0].time
        act_keys, step_keys = jax.random.split(key, (2, NUM_ENVS))
        action = act(state, h, obs, act_keys)
        new_obs, env_state, reward, terminated, _, info = step(step_keys, env_state, action, params)
        # After a reset, `new_obs` belongs to the next episode; the agent needs the true one.
        return (env_state, new_obs), (h, obs, action, reward, info["final_observation"], terminated)

    carry, steps = jax.lax.scan(one_step, (env_state, obs), jax.random.split(play_key, STEPS))
    falls = steps[-1].sum()
    return (agent.observe_steps(state, *steps), *carry), falls


@jax.jit
def train(key):
    reset_key, key = jax.random.split(key)
    obs, env_state = reset(jax.random.split(reset_key, NUM_ENVS), params)
    state = agent.init(spec, capacity=NUM_ENVS * ROUNDS * STEPS // HORIZON)
    carry, falls = jax.lax.scan(one_round, (state, env_state, obs), jax.random.split(key, ROUNDS))
    return carry[0], falls


if __name__ == "__main__":
    state, falls = train(jax.random.key(0))
    print(f"poles dropped in each round of {NUM_ENVS * STEPS} steps: {falls}")
    print(f"status: {jlsvi.Status(int(state.status)).explain()}")
