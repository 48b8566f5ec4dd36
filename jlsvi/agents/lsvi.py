"""The general LSVI agent: an exploration rule on top of the one backward pass."""

import functools
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents import learning, schedules
from jlsvi.agents.backward import Fold, backward_pass
from jlsvi.agents.initial import initial_state, needs_of
from jlsvi.agents.protocol import Abilities
from jlsvi.agents.queries import Answers, Queries, with_ridge
from jlsvi.agents.settings import Settings
from jlsvi.agents.state import FOREIGN_STATE, State
from jlsvi.agents.values import Values
from jlsvi.core import checks, episodes
from jlsvi.core.episodes import Episode, Transitions
from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec
from jlsvi.core.status import warn_of_new
from jlsvi.kernels.precision import astype, dtype_in_jit, float64_scope


class LSVI(Settings, Queries):
    """Least-squares value iteration with any exploration rule; `jlsvi.lsvi` is this class.

    An agent holds only settings. What it learns is in an explicit state, and every method is a
    pure function that works under `jit`, `vmap` and `scan`, with x64 on or off.

    Args:
        exploration: The rule that turns each step's regression into action values.
        ridge: λ in Λ = λI + Σφφᵀ. By default each column has its own: 1e-6 times its squared size.
        clip: `"range"` keeps Q within what the remaining steps can pay, `"horizon"` is the paper's
            min(Q, H), and `"none"` leaves Q alone.
        ties: Among the actions with the top Q, `"score"` takes the highest unclipped value and
            then one at random, `"random"` one at random, and `"first"` the first.
        shared: Whether all steps pool their data in one regression design. It is right only if
            dynamics and rewards do not depend on the step.
        discount: γ in the target r + γV(x').
        switch: Plan again only when some det Λ has grown by this factor since the last plan.
        dtype: `float64` or `float32`.
        memory: Keep at most this many next states for each design. It approximates once more have
            been seen, but nothing then grows with the data. `None` is exact.
        stationary: Learn one Q for all steps of a task with no horizon. It needs a `discount` below
            1, ignores `h`, and shares its design.
        iterations: How many backups a stationary agent adds to its last plan. By default, H.

    Example:
        >>> import jax, jlsvi
        >>> greedy, env = jlsvi.lsvi(jlsvi.Exploration()), jlsvi.envs.river_swim()
        >>> state = greedy.plan(greedy.init(env.spec), jax.random.key(0))
        >>> greedy.policy(state, 0, 0).tolist()
        [0.5, 0.5]
    """

    __init__ = Settings.__init__

    def init(self, spec: Spec, capacity: int | None = None) -> State:
        """The state before any data.

        Args:
            spec: The problem.
            capacity: The most episodes that will be observed. With finitely many states, or with
                `memory`, it may be left out, and then there is no limit.
        """
        if not isinstance(spec, Spec):
            raise ValueError(f"spec must be a jlsvi.Spec, such as env.spec, not {type(spec)}")
        if capacity is not None:
            capacity = checks.count("capacity", capacity)
        return initial_state(self, spec.astype(self.dtype), None if self.memory else capacity)

    def plan(self, state: State, key: Array) -> State:
        """The backward pass. Call it after `observe` and before `act`."""
        self.check_state(state)
        planned = self._plan(with_ridge(state, state.data.gram, self.ridge), checks.key("key", key))
        warn_of_new(planned.status, state.status)
        return planned

    def scores(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The unclipped values `[A]` that the agent acts on; −inf where not allowed."""
        return self._rounded("scores", state, h, obs)

    def widths(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The widths √(φᵀΛ⁻¹φ), `[A]`, that the current plan uses; zero if it uses none."""
        return self._rounded("widths", state, h, obs)

    def observe(self, state: State, episode: Episode) -> State:
        """Learns from one episode."""
        self.check_state(state)
        learned = learning.learn_episode(self, state, episodes.from_episodes(state.spec, episode))
        warn_of_new(learned.status, state.status)
        return learned

    def observe_steps(
        self,
        state: State,
        h: ArrayLike,
        obs: Any,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        mask: ArrayLike | None = None,
    ) -> State:
        """Learns from loose transitions with any leading axes, as parallel environments give them.

        `h` is each transition's step within its own episode. `next_obs` must be the true next
        observation, not one from after a reset. Where `mask` is false nothing is added.
        """
        self.check_state(state)
        if self.stationary:  # Only whether an episode begins is kept, for `state.episodes`.
            h = (checks.library(h).asarray(h) != 0) & (state.spec.horizon > 1)
        loose = episodes.from_loose(state.spec, h, obs, action, reward, next_obs, terminated, mask)
        learned = learning.learn_loose(self, state, loose)
        warn_of_new(learned.status, state.status)
        return learned

    @property
    def abilities(self) -> Abilities:
        """The short cuts that `run`, `sweep` and `fit` may take: none past a subclass's methods."""

        def has_own(*names: str) -> bool:
            return all(getattr(type(self), name) is getattr(LSVI, name) for name in names)

        always_plans = self.switch is None and not self.stationary
        return Abilities(
            unlimited=has_own("init"),
            keeps_spec=has_own("init", "plan", "observe"),
            keeps_plans=has_own("plan", "policy") and self.switch is not None,
            endless_discount=self.discount if self.stationary else None,
            policy=self._unrounded_policy if has_own("policy") else None,
            plan_and_fold=self._plan_and_fold
            if has_own("plan", "policy") and always_plans
            else None,
            fit=self._fit if has_own("observe", "plan") else None,
            resume=self._resume if has_own("init") else None,
        )

    def check_state(self, state: State) -> None:
        if not isinstance(state, State):
            raise ValueError(f"state must come from agent.init, but is a {type(state).__name__}")
        data = state.data
        learned = jax.tree.leaves((data.gram, data.rewards, state.plan.weights))
        found = {dtype_in_jit(x).name for x in learned if x.dtype.kind == "f"}
        if found != {self.dtype}:
            raise ValueError(
                f"the state holds {' and '.join(sorted(found))} but the agent is {self.dtype}; "
                "with x64 off, NumPy arrays and jnp calls turn it into float32, so keep it in JAX "
                "arrays, combine states with jlsvi.stack, and store it with jlsvi.save_state"
            )
        if data.counts.ndim > 1:
            raise ValueError("the state is a batch of states; call the agent under jax.vmap")
        steps = 1 if self.stationary else state.spec.horizon
        if len(state.plan.low) != steps or not data.meets(needs_of(self, state.spec)):
            raise ValueError(FOREIGN_STATE)

    @jax.jit
    @float64_scope()
    def _plan(self, state: State, key: Array) -> State:
        agent = astype(self, self.dtype)
        if agent.switch is None:
            return backward_pass(agent, state, key)[0]
        return schedules.plan_if_due(agent, state, key, agent.switch)

    @float64_scope()
    def _plan_and_fold(self, state: State, key: Array, fold: Fold, start: Any) -> Any:
        if not state.data.memory.lists_every_state:
            return None
        return backward_pass(astype(self, self.dtype), state, key, fold, start)

    @jax.jit
    @float64_scope()
    def _replan(self, state: State, key: Array) -> State:
        """A plan whatever `switch` says. A stationary agent repeats it until its values settle."""
        agent = astype(self, self.dtype)
        if self.stationary:
            return schedules.plan_until_settled(agent, state, key)
        return backward_pass(agent, state, key)[0]

    @functools.partial(jax.jit, static_argnums=2)  # as one program, it never copies the state
    def _fit(self, spec: Spec, capacity: int | None, logged: Transitions, key: Array) -> State:
        state = self.init(spec, capacity)
        logged = logged._replace(reward=astype(logged.reward, self.dtype))
        return self._replan(learning.learn_loose(self, state, logged), key)

    def _resume(self, state: State, episodes: int) -> State:
        self.check_state(state)
        state = with_ridge(state, state.data.gram, self.ridge)
        seen = 0 if checks.is_traced(state.episodes) else int(state.episodes)
        horizon = state.spec.horizon
        with float64_scope():
            data = state.data.with_room_for(episodes * horizon, (seen + episodes) * horizon)
        return state._replace(data=data)

    def _checked(self, state: State, h: Any, obs: Any) -> tuple[Array, Any]:
        return super()._checked(state, 0 if self.stationary else h, obs)

    def _answers(self, state: State, h: Array, site: Sites) -> Answers:
        data = state.data
        widths = data.widths.at_site(data.gram, data.design(h), site)
        values = Values.planned(astype(self, self.dtype), state, h, site, widths)
        q, scores = values.unclipped()
        return Answers(values.step.clip(q), scores, values.width, values.odds())
