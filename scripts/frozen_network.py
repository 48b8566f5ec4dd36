"""A frozen network as features: LSVI-UCB learns, and explores with, only the last layer."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jlsvi


def train(key, episodes=100):
    network_key, run_key = jax.random.split(key)
    # Random weights stand in for pretrained ones. For Flax: per_action(model.apply, variables).
    encoder = eqx.nn.MLP(2, 24, 64, 1, jax.nn.relu, jnp.tanh, key=network_key)
    env = jlsvi.envs.point_mass(features=jlsvi.features.per_action(encoder))
    return jlsvi.run(jlsvi.lsvi_ucb(shared=True), env, run_key, episodes)


if __name__ == "__main__":
    out = train(jax.random.key(0))
    returns = jax.device_get(out.returns)
    print(f"mean return of each 10 episodes: {returns.reshape(-1, 10).mean(1).round(1)}")
    print(f"status: {jlsvi.Status(int(out.status)).explain()}")
