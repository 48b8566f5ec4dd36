"""What all of the library's agents share: the questions that they answer, and a check."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents.greedy import draw_action
from jlsvi.core import checks
from jlsvi.core.feature_maps import Sites
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status
from jlsvi.kernels.precision import NAN, answer_for_caller, float64_scope
from jlsvi.kernels.pytree import Module
from jlsvi.regression.gram import Gram


class Answers(NamedTuple):
    """`[A]` each."""

    q_values: Array
    scores: Array
    widths: Array | None
    odds: Array


@float64_scope()
def with_ridge(state: Any, gram: Gram, ridge: Array | None) -> Any:
    """Refuses a state that was made with another ridge, or marks it if the values are traced."""
    is_own: Any = (ridge is None) == (gram.units is not None)
    if is_own and ridge is not None:
        own, given = map(checks.library(gram.ridge, ridge).asarray, (gram.ridge, ridge))
        is_own = abs(own[0] - given) <= 1e-6 * given  # one may be float32
    if checks.is_traced(is_own):
        return state._replace(status=state.status | Status.FOREIGN_STATE.when(~is_own))
    if not is_own:
        raise ValueError(
            "the state was made by an agent with another ridge, which is built into it; start "
            "from this agent's init, or give it the other's episodes with jlsvi.fit"
        )
    return state


def _refuse_unknown(spec: Spec, h: Any, obs: Any) -> None:
    """Unlike a value, an action cannot show a NaN. Parts that the features ignore may hold one."""
    parts = [x for x in jax.tree.leaves(obs) if jnp.issubdtype(x.dtype, jnp.floating)]
    if not checks.is_traced(spec, h, obs) and not all(np.isfinite(x).all() for x in parts):
        code = spec.encode(h, obs)
        if not checks.is_traced(code) and not np.isfinite(np.asarray(code)).all():
            raise ValueError("obs is not finite, so no action can be chosen")


class Queries(Module):
    """The methods that follow from an agent's `_answers`. Its state has a `spec` and `plans`."""

    def q_values(self, state: Any, h: ArrayLike, obs: Any) -> Array:
        """The clipped values `[A]` at step `h`, which counts from 0; −inf where not allowed."""
        return self._rounded("q_values", state, h, obs)

    def policy(self, state: Any, h: ArrayLike, obs: Any) -> Array:
        """The probability `[A]` with which `act` takes each action."""
        return self._rounded("policy", state, h, obs)

    def act(self, state: Any, h: ArrayLike, obs: Any, key: Array) -> Array:
        """An int32 action, drawn from `policy`."""
        h, obs = self._checked(state, h, obs)
        _refuse_unknown(state.spec, h, obs)
        return self._answer("act", state, h, obs, checks.key("key", key))

    def check_state(self, state: Any) -> None:
        """Refuses a state that has lost precision, or that another kind of agent made."""
        raise NotImplementedError

    def _answers(self, state: Any, h: Array, site: Sites) -> Answers:
        raise NotImplementedError

    def _rounded(self, what: str, state: Any, h: Any, obs: Any) -> Array:
        def answer(agent: Queries, *question: Any) -> Array:
            return agent._answer(what, *question)

        return answer_for_caller(answer, self, state, *self._checked(state, h, obs))

    def _unrounded_policy(self, state: Any, h: Any, obs: Any) -> Array:
        return self._answer("policy", state, *self._checked(state, h, obs))

    def _checked(self, state: Any, h: Any, obs: Any) -> tuple[Array, Any]:
        self.check_state(state)
        checks.shape("h", h, {"one step": ()})
        question = checks.index("h", h, state.spec.horizon), state.spec.check_obs("obs", obs, ())
        if not checks.is_traced(state.plans) and not int(state.plans):
            raise ValueError("the state has no plan yet; call agent.plan first")
        return question

    @functools.partial(jax.jit, static_argnums=1)
    def _answer(self, what: str, state: Any, h: Array, obs: Any, key: Any = None) -> Array:
        site = state.spec.site(h, obs)
        with float64_scope():
            answers, is_planned = self._answers(state, h, site), state.plans > 0
            if what == "act":
                return jnp.where(is_planned, draw_action(answers.odds, key), np.int32(-1))
            answer = (
                answers.odds / jnp.sum(answers.odds) if what == "policy" else getattr(answers, what)
            )
            if site.allowed is not None and what in ("q_values", "scores"):
                answer = jnp.where(site.allowed, answer, -jnp.inf)
            return jnp.where(is_planned & state.spec.contains(h, obs), answer, NAN)
