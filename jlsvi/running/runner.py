"""One run of an agent in an environment, as a pure function."""

import functools
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.agents import Agent
from jlsvi.agents.protocol import abilities_of, usable_by
from jlsvi.core import checks
from jlsvi.core.episodes import Episode, before_the_end
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status, warn_of_new
from jlsvi.envs import Environment
from jlsvi.kernels.batching import read
from jlsvi.kernels.precision import float64_scope, for_caller, indices
from jlsvi.running import handover
from jlsvi.running import regret as exact
from jlsvi.running.rollouts import play_episode, with_rounded_rewards


class Run(NamedTuple):
    """The result of `run`.

    Example:
        >>> import jax, jlsvi
        >>> out = jlsvi.run(jlsvi.lsvi_ucb(), jlsvi.envs.river_swim(), jax.random.key(0), 50)
        >>> out.returns.shape, int(out.state.episodes), int(out.status)
        ((50,), 50, 0)
    """

    returns: Array  # [K], the sum of each episode's sampled rewards
    regret: Array | None  # [K], V*(x₁) − V^π(x₁) for the policy played
    state: Any  # the agent's, after observing the last episode
    status: Array  # bits of `jlsvi.Status`; 0 is healthy
    episodes: Episode | None  # [K, ...], if recorded
    diagnostics: dict[str, Array] | None  # [K] each, if asked for


class Diagnostics(Protocol):
    """A pytree that measures a run from inside it, and cannot change it."""

    def start(self, agent: Any, env: Any, state: Any) -> Any:
        """Its own memory, before the first episode."""

    def measure(
        self, memory: Any, agent: Any, env: Any, planned: Any, episode: Episode, observed: Any
    ) -> tuple[Any, dict[str, Array]]:
        """Its next memory and named scalars, given the agent's state before and after `episode`."""


class Carry(NamedTuple):
    """All that passes from one episode to the next."""

    state: Any
    status: Array
    policy_values: Array | None  # of the last plan, for agents that do not always plan
    diagnostics: Any


class Record(NamedTuple):
    """All that one episode leaves."""

    returns: Array
    regret: Array | None
    episode: Episode | None
    diagnostics: dict[str, Array] | None


class Runner(eqx.Module):
    """A run in two parts, `start` and `play`, so that a sweep can pause it anywhere."""

    agent: Agent
    env: Environment
    diagnostics: Diagnostics | None = None
    regret: bool = eqx.field(default=True, static=True)
    record: bool = eqx.field(default=False, static=True)

    def __check_init__(self) -> None:
        if not isinstance(getattr(self.env, "spec", None), Spec):
            raise ValueError(f"env must be an environment with a spec, not {type(self.env)}")
        for method in ("init", "plan", "act", "observe", *["policy"] * self.has_regret):
            if isinstance(self.agent, type) or not callable(getattr(self.agent, method, None)):
                cure = "add it or pass regret=False" if method == "policy" else "see jlsvi.Agent"
                raise ValueError(f"agent has no method {method}; {cure}")

    @property
    def has_regret(self) -> bool:
        """Whether regret is both wanted and known."""
        return self.regret and exact.model_of(self.env) is not None

    def start(self, episodes: int, state: Any = None) -> Carry:
        """Before the first of `episodes` episodes, from `state` or else from no data."""
        agent, env, can = self.agent, self.env, abilities_of(self.agent)
        if state is None:
            # Regret needs the values of all states, so a replay memory would save nothing.
            is_unlimited = self.has_regret and can.unlimited and env.spec.num_states
            capacity: Any = None if is_unlimited else episodes
            state = agent.init(usable_by(agent, env.spec), capacity)
        keeps_values = self.has_regret and can.keeps_plans
        return Carry(
            state=state,
            status=jnp.zeros((), np.int32) | getattr(state, "status", 0),
            policy_values=exact.policy_values(agent, state, env) if keeps_values else None,
            diagnostics=self.diagnostics and self.diagnostics.start(agent, env, state),
        )

    def optimal_values(self) -> Array | None:
        """What `play` measures regret against."""
        discount = abilities_of(self.agent).endless_discount
        return exact.optimal_values(self.env, discount) if self.has_regret else None

    def play(
        self, carry: Carry, key: Array, k: Array, optimal: Array | None
    ) -> tuple[Carry, Record]:
        """Episode `k` of the run that has `key`. Pausing between episodes changes no draw."""
        agent, env = self.agent, self.env
        plan_key, play_key = jax.random.split(jax.random.fold_in(key, k))
        kept = carry.policy_values
        if self.has_regret:
            planned, values = exact.plan_and_evaluate(agent, carry.state, env, plan_key, kept)
        else:
            planned, values = agent.plan(carry.state, plan_key), None
        episode = play_episode(agent, planned, env, play_key)
        state = agent.observe(planned, usable_by(agent, episode))
        memory, measured, regret = carry.diagnostics, None, None
        if self.diagnostics is not None:
            memory, measured = self.diagnostics.measure(memory, agent, env, planned, episode, state)
        status = carry.status | getattr(state, "status", 0) | _faults(env.spec, episode)
        with float64_scope():
            total = jnp.sum(episode.rewards)
            status |= Status.NON_FINITE.when(~jnp.isfinite(total))
            if optimal is not None and values is not None:
                first = env.model.locate(jax.tree.map(lambda x: x[0], episode.obs))  # type: ignore[attr-defined]
                regret = read(optimal, first) - read(values, first)
                status |= Status.NON_FINITE.when(~jnp.isfinite(regret))
        carry = Carry(state, status.astype(np.int32), None if kept is None else values, memory)
        return carry, Record(total, regret, episode if self.record else None, measured)


def _faults(spec: Spec, episode: Episode) -> Array:
    """The status bits of actions that could not be taken."""
    actions, steps = episode.actions, indices(spec.horizon)
    status = Status.OUT_OF_RANGE.when((actions < 0) | (actions >= spec.num_actions))
    if spec.allowed is None:
        return status
    with float64_scope():
        obs = jax.tree.map(lambda x: x[:-1], episode.obs)
    is_legal = jax.vmap(lambda h, x, a: read(spec.allowed_at(h, x), a))(steps, obs, actions)  # type: ignore[arg-type]
    counts = before_the_end(episode.terminated | episode.truncated)
    return status | Status.NOT_ALLOWED.when(counts & ~is_legal)


def run(
    agent: Agent,
    env: Environment,
    key: Array,
    episodes: int,
    *,
    regret: bool = True,
    record: bool = False,
    diagnostics: Diagnostics | None = None,
    state: Any = None,
) -> Run:
    """Lets an agent learn for some episodes. It can be `jit`ted, and `vmap`ped over any argument.

    Args:
        agent: Such as `jlsvi.lsvi_ucb()`, or any pytree with the methods of `jlsvi.Agent`.
        env: Such as `jlsvi.envs.river_swim()`, or any `jlsvi.envs.Environment`.
        key: A JAX random key.
        episodes: K.
        regret: Whether to compute exact regret, where the environment has a model.
        record: Whether to keep every episode.
        diagnostics: What else to measure in each episode.
        state: An agent's state to carry on from, with the draws that follow those of its own
            episodes. A replay memory is grown as needed, except under `jit` or `vmap`, where it
            must have the capacity already.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> keys = jax.random.split(jax.random.key(0), 4)
        >>> jax.vmap(lambda key: jlsvi.run(agent, env, key, episodes=50))(keys).regret.shape
        (4, 50)
    """
    runner = Runner(agent, env, diagnostics, bool(regret), bool(record))
    episodes = checks.count("episodes", episodes)
    checks.all_arrays("agent", agent)
    checks.all_arrays("env", env)
    if state is not None:
        state = handover.resumed(agent, state, env.spec, episodes)
    out = _run(runner, checks.key("key", key), state, episodes)
    warn_of_new(out.status, getattr(state, "status", 0))
    returns, gaps, measured = for_caller((out.returns, out.regret, out.diagnostics))
    recorded = out.episodes and with_rounded_rewards(out.episodes)
    return Run(returns, gaps, out.state, out.status, recorded, measured)


@functools.partial(jax.jit, static_argnums=3)
def _run(runner: Runner, key: Array, state: Any, episodes: int) -> Run:
    start, optimal = runner.start(episodes, state), runner.optimal_values()
    numbers = handover.episodes_seen(state) + indices(episodes)
    with jax.named_scope("episodes"):
        carry, records = lax.scan(
            lambda carry, k: runner.play(carry, key, k, optimal), start, numbers
        )
    returns, regret, recorded, diagnostics = records
    return Run(returns, regret, carry.state, carry.status, recorded, diagnostics)
