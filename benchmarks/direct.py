"""The baseline: LSVI-UCB as a capable user would write it in JAX in an afternoon.

Transitions sit in fixed `[H, K]` buffers, Λ⁻¹ is dense and kept by Sherman–Morrison, and the
bonus of every stored next state is computed again in each episode. It needs x64 on. It takes the
same environment object as jlsvi, so that both pay the same for simulation.
"""

import functools

import jax
import jax.numpy as jnp


def feature_function(spec):
    """obs -> φ [A, d], written out in full whatever its structure."""
    actions = jnp.eye(spec.num_actions)

    def phi(h, obs):
        code = spec.encode(h, obs)
        if spec.features.form == "dense":
            return code.T
        psi = jax.nn.one_hot(code, spec.num_states) if spec.features.form == "one_hot" else code
        return jnp.kron(actions, psi[None])

    return phi


@functools.partial(jax.jit, static_argnames=("episodes", "played"))
def run(env, key, beta, ridge, episodes, played=None):
    """The return of each episode. All cost the same, so a timing may stop after `played`."""
    spec = env.spec
    horizon, phi = spec.horizon, feature_function(spec)
    steps = jnp.arange(horizon, dtype=jnp.int32)
    num_actions, dim = phi(steps[0], spec.obs).shape
    low, high = spec.reward_range

    def scores(features, weights, inverse):
        squared = jnp.einsum("nd,de,ne->n", features, inverse, features)
        return features @ weights + beta * jnp.sqrt(jnp.maximum(squared, 0))

    def episode(carry, k):
        inverses, taken, rewards, following = carry

        def back_up(later, inputs):
            h, inverse, taken, rewards, following = inputs
            left = horizon - 1 - h
            best = scores(following.reshape(-1, dim), *later).reshape(-1, num_actions).max(-1)
            values = jnp.clip(best, jnp.minimum(low, low * left), jnp.maximum(high, high * left))
            targets = rewards + jnp.where(left > 0, values, 0)
            weights = inverse @ (targets @ taken)
            return (weights, inverse), weights

        last = (jnp.zeros(dim), inverses[0])
        _, weights = jax.lax.scan(back_up, last, (steps, *carry), reverse=True)

        def act(position, inputs):
            (state, obs), (h, weights, inverse, key) = position, inputs
            features = phi(h, obs)
            action = jnp.argmax(scores(features, weights, inverse)).astype(jnp.int32)
            state, obs, reward, *_ = env.step(state, h, action, key)
            return (state, obs), (features[action], reward, phi(h + 1, obs))

        keys = jax.random.split(jax.random.fold_in(key, k), horizon + 1)
        inputs = (steps, weights, inverses, keys[1:])
        _, (new, paid, reached) = jax.lax.scan(act, env.reset(keys[0]), inputs)
        solved = jnp.einsum("hij,hj->hi", inverses, new)
        scale = 1 + jnp.sum(solved * new, axis=-1)
        inverses -= solved[:, :, None] * solved[:, None, :] / scale[:, None, None]
        stored = (taken.at[:, k].set(new), rewards.at[:, k].set(paid))
        return (inverses, *stored, following.at[:, k].set(reached)), paid.sum()

    empty = (
        jnp.tile(jnp.eye(dim) / ridge, (horizon, 1, 1)),
        jnp.zeros((horizon, episodes, dim)),
        jnp.zeros((horizon, episodes)),
        jnp.zeros((horizon, episodes, num_actions, dim)),
    )
    return jax.lax.scan(episode, empty, jnp.arange(played or episodes))[1]
