"""A small PPO on DeepSea, which finds the treasure only with a bonus from `jlsvi.Ellipsoid`."""

import jax
import jax.numpy as jnp
import optax

import jlsvi

SIZE, NUM_ENVS, ROUNDS, EPOCHS, CLIP = 12, 32, 150, 4, 0.2
sea = jlsvi.astype(jlsvi.envs.deep_sea(SIZE, jax.random.key(0)), "float32")
optimiser = optax.adam(0.05)


def rollout(params, key):
    def one_step(column, inputs):
        h, (act_key, step_key) = inputs
        cell = h * SIZE + column
        action = jax.random.categorical(act_key, params["logits"][cell])
        _, column, reward, *_ = sea.step(column, h, action, step_key)
        return column, (cell, action, reward)

    inputs = jnp.arange(SIZE), jax.random.split(key, (SIZE, 2))
    return jax.lax.scan(one_step, sea.reset(key)[0], inputs)[1]


def log_chances(params, cells, actions):
    logs = jax.nn.log_softmax(params["logits"][cells])
    return jnp.take_along_axis(logs, actions[..., None], -1)[..., 0]


def loss(params, old, cells, actions, returns):
    advantages = returns - old["values"][cells]
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratio = jnp.exp(log_chances(params, cells, actions) - log_chances(old, cells, actions))
    gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantages)
    return jnp.mean((params["values"][cells] - returns) ** 2 - gain)


@jax.jit
def train(bonus, key):
    def one_round(carry, key):
        old, moments, seen = carry
        keys = jax.random.split(key, NUM_ENVS)
        cells, actions, rewards = jax.vmap(rollout, (None, 0))(old, keys)
        phi = jax.nn.one_hot(2 * cells + actions, 2 * SIZE**2)
        returns = jax.lax.cumsum(rewards + bonus * seen.width(phi), axis=1, reverse=True)
        params = old
        for _ in range(EPOCHS):
            gradient = jax.grad(loss)(params, old, cells, actions, returns)
            updates, moments = optimiser.update(gradient, moments)
            params = optax.apply_updates(params, updates)
        return (params, moments, seen.add(phi)), rewards.sum() / NUM_ENVS

    params = {"logits": jnp.zeros((SIZE**2, 2)), "values": jnp.zeros(SIZE**2)}
    start = params, optimiser.init(params), jlsvi.Ellipsoid(2 * SIZE**2)
    return jax.lax.scan(one_round, start, jax.random.split(key, ROUNDS))[1][-10:].mean()


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(0), 4)
    plain, curious = (jnp.stack([train(bonus, key) for key in keys]) for bonus in (0.0, 0.3))
    print(f"late return, of at most 0.99: no bonus {plain.round(2)}, bonus {curious.round(2)}")
