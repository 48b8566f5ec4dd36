"""The general LSVI agent: an exploration rule on top of the one backward pass."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jlsvi.agents import backward
from jlsvi.agents.backward import StepValues
from jlsvi.agents.exploration import Exploration
from jlsvi.agents.greedy import CLIPS, TIES, draw_action
from jlsvi.agents.initial import initial_state
from jlsvi.agents.state import State, learn, with_ridge_for
from jlsvi.core import checks, data
from jlsvi.core.data import Episode
from jlsvi.core.spec import Spec
from jlsvi.kernels.batching import at, read
from jlsvi.kernels.precision import NAN, astype, float64_scope, floats
from jlsvi.kernels.pytree import Module


class LSVI(Module):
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
    """

    exploration: Exploration
    ridge: Array | None
    clip: str = eqx.field(static=True)
    ties: str = eqx.field(static=True)
    shared: bool = eqx.field(static=True)
    discount: Array
    switch: Array | None
    dtype: str = eqx.field(static=True)

    def __init__(
        self,
        exploration: Exploration,
        ridge: ArrayLike | None = None,
        *,
        clip: str = "range",
        ties: str = "score",
        shared: bool = False,
        discount: ArrayLike = 1.0,
        switch: ArrayLike | None = None,
        dtype: DTypeLike = np.float64,
    ):
        if not isinstance(exploration, Exploration):
            raise ValueError("exploration must be an instance of a subclass of jlsvi.Exploration")
        if not isinstance(shared, bool | np.bool_):
            raise ValueError(f"shared must be True or False, not {shared!r}")
        self.clip = checks.choice("clip", clip, CLIPS)
        self.ties = checks.choice("ties", ties, TIES)
        self.shared = bool(shared)
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        self.dtype = checks.choice("dtype", name, ("float64", "float32"))
        if switch is not None:
            switch = checks.number("switch", switch, lambda x: x >= 1, "at least 1, or None")
        # A Python float would be rounded to float32 on its way into a `jit` with x64 off.
        rule = jax.tree.map(lambda x: floats(x) if isinstance(x, float) else x, exploration)
        ridge = None if ridge is None else checks.positive("ridge", ridge)
        self.exploration, self.ridge, self.discount, self.switch = astype(
            (rule, ridge, checks.fraction("discount", discount), switch), self.dtype
        )

    @property
    def plans_after_each_update(self) -> bool:
        """Whether, episode by episode, each Λ changes by only rank one between two plans."""
        return not self.shared and self.switch is None

    def init(self, spec: Spec, capacity: int | None = None) -> State:
        """The state before any data.

        Args:
            spec: The problem.
            capacity: The most episodes that will be observed. With finitely many states it may be
                left out, and then there is no limit.
        """
        if not isinstance(spec, Spec):
            raise ValueError(f"spec must be a jlsvi.Spec, such as env.spec, not {type(spec)}")
        if capacity is not None:
            capacity = checks.count("capacity", capacity)
        return initial_state(self, spec.astype(self.dtype), capacity)

    @jax.jit
    @float64_scope()
    def plan(self, state: State, key: Array) -> State:
        """The backward pass. Call it after `observe` and before `act`."""
        self.check_state(state)
        agent, key = astype(self, self.dtype), checks.key("key", key)
        if agent.switch is None:
            return backward.backward_pass(agent, state, key)[0]
        return backward.plan_if_due(agent, state, key, agent.switch)

    def q_values(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The clipped values `[A]` that the agent backs up at step `h`, which counts from 0."""
        return self._ask("q_values", state, h, obs)

    def scores(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The unclipped values `[A]` that the agent acts on."""
        return self._ask("scores", state, h, obs)

    def widths(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The widths √(φᵀΛ⁻¹φ), `[A]`, that the current plan uses; zero if it uses none."""
        return self._ask("widths", state, h, obs)

    def policy(self, state: State, h: ArrayLike, obs: Any) -> Array:
        """The probability `[A]` with which `act` takes each action."""
        return self._ask("policy", state, h, obs)

    def act(self, state: State, h: ArrayLike, obs: Any, key: Array) -> Array:
        """An int32 action, drawn from `policy`."""
        return self._ask("act", state, h, obs, checks.key("key", key))

    def observe(self, state: State, episode: Episode) -> State:
        """Learns from one episode."""
        self.check_state(state)
        return self._learn(state, data.from_episode(state.spec, episode), True)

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
        loose = data.from_loose(state.spec, h, obs, action, reward, next_obs, terminated, mask)
        return self._learn(state, loose, False)

    def check_state(self, state: State) -> None:
        """Refuses a state that has lost precision, or that another kind of agent made."""
        if not isinstance(state, State):
            raise ValueError(f"state must come from agent.init, but is a {type(state).__name__}")
        learned = jax.tree.leaves((state.gram, state.rewards, state.memory, state.plan.weights))
        found = {x.dtype.name for x in learned if x.dtype.kind == "f"}
        if found != {self.dtype}:
            raise ValueError(
                f"the state holds {' and '.join(sorted(found))} but the agent is {self.dtype}; "
                "with x64 off, NumPy arrays and jnp calls turn it into float32, so keep it in JAX "
                "arrays, combine states with jlsvi.stack, and store it with jlsvi.save_state"
            )
        if state.rewards.ndim > (2 if state.spec.features.form == "dense" else 3):
            raise ValueError("the state is a batch of states; call the agent under jax.vmap")
        rule = self.exploration
        matches = (
            len(state.rewards) == (1 if self.shared else state.spec.horizon)
            and rule.needs_widths == (state.plan.widths is not None)
            and rule.needs_residuals == (state.residuals is not None)
            and rule.needs_matrix == (state.matrix is not None)
            and (self.plans_after_each_update or state.drift is None)
        )
        if not matches:
            raise ValueError(backward.FOREIGN_STATE)

    def _ask(self, what: str, state: State, h: Any, obs: Any, key: Array | None = None) -> Array:
        self.check_state(state)
        checks.shape("h", h, {"one step": ()})
        h = checks.index("h", h, state.spec.horizon)
        return self._answer(what, state, h, state.spec.check_obs("obs", obs, ()), key)

    @functools.partial(jax.jit, static_argnums=1)
    def _answer(self, what: str, state: State, h: Array, obs: Any, key: Array) -> Array:
        spec, plan = state.spec, state.plan
        code = spec.encode(h, obs)
        with float64_scope():
            design = jnp.zeros_like(h) if self.shared else h
            widths: Array | None
            if plan.gram is not None:
                widths = at(plan.gram, design).widths(code)
            else:
                widths = at(plan.widths, (design, slice(None), obs))
            rule = StepValues.of(astype(self, self.dtype), spec, plan, h)
            fits = state.gram.predict(read(plan.weights, h), code)
            backup, scores = rule.unclipped(fits, widths)
            odds = rule.odds(scores)
            if what == "act":
                return draw_action(odds, key)
            answer = {
                "q_values": rule.clip(backup),
                "scores": scores,
                "widths": jnp.zeros_like(scores) if widths is None else widths,
                "policy": odds / jnp.sum(odds),
            }[what]
            return jnp.where(spec.contains(h, obs), answer, NAN)

    @functools.partial(jax.jit, static_argnums=3)
    def _learn(self, state: State, transitions: data.Transitions, is_episode: bool) -> State:
        steps, status = data.encode(state.spec, transitions, self.shared, chained=is_episode)
        with float64_scope():
            state = with_ridge_for(state._replace(status=state.status | status), steps)
            if is_episode and not self.shared:
                return learn(state, steps._replace(in_order=True))
            one_by_one = jax.tree.map(lambda x: x[:, None], steps)
            return lax.scan(lambda state, step: (learn(state, step), None), state, one_by_one)[0]
