"""An ordinary Python loop over a Gymnasium environment, with no JAX transformation in sight."""

import gymnasium
import jax

import jlsvi

HORIZON = 100


def train(seed, episodes=30):
    env = gymnasium.make("CartPole-v1", max_episode_steps=HORIZON)
    # The space's velocities are unbounded, so the box for the features is written out.
    features = jlsvi.features.fourier_basis([-4.8, -2, -0.4, -3], [4.8, 2, 0.4, 3], decay=1.5)
    obs, _ = env.reset(seed=seed)
    spec = jlsvi.Spec(HORIZON, env.action_space.n, features, reward_range=(0, 1), obs=obs)
    agent = jlsvi.lsvi_ucb(shared=True)
    state, key, returns = agent.init(spec, capacity=episodes), jax.random.key(seed), []

    for _ in range(episodes):
        key, plan_key = jax.random.split(key)
        state = agent.plan(state, plan_key)
        obs, _ = env.reset()
        returns.append(0.0)
        for h in range(HORIZON):
            key, act_key = jax.random.split(key)
            action = int(agent.act(state, h, obs, act_key))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            state = agent.observe_steps(state, h, obs, action, reward, next_obs, terminated)
            obs = next_obs
            returns[-1] += reward
            if terminated or truncated:
                break
    return state, returns


if __name__ == "__main__":
    state, returns = train(seed=0)
    print("returns:", *(f"{value:g}" for value in returns))
    print(f"status: {jlsvi.Status(int(state.status)).explain()}")
