"""Checks on a state that a caller hands to `run`, `rollout` or `policy_value`.

A fault is an error where the values are known. Where they are traced, it is a flag.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlsvi.agents import Agent
from jlsvi.agents.protocol import abilities_of
from jlsvi.core import checks, likeness
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status


def _learners(state: Any) -> list[Any]:
    """The library's states within any pytree."""

    def is_learner(node: Any) -> bool:
        return hasattr(node, "plans") and isinstance(getattr(node, "spec", None), Spec)

    return list(filter(is_learner, jax.tree.leaves(state, is_leaf=is_learner)))


def _fits(agent: Agent, state: Any, spec: Spec, everywhere: bool) -> Any:
    """Whether it has the features of `spec`. An agent of the user's own may have changed them."""
    if not abilities_of(agent).resume:
        return True
    agree = likeness.agree(state.spec, spec, everywhere or not checks.is_traced(state, spec))
    if checks.is_traced(agree):
        return agree
    if not agree:
        raise ValueError(likeness.OTHER_FEATURES)
    return True


def resumed(agent: Agent, state: Any, spec: Spec, episodes: int) -> Any:
    """`state`, checked and with room for more `episodes`."""
    if (resume := abilities_of(agent).resume) is None:
        return state
    state = resume(state, episodes)
    fits = _fits(agent, state, spec, everywhere=True)
    if fits is True:
        return state
    return state._replace(status=state.status | Status.FOREIGN_STATE.when(~fits))


def is_ready(agent: Agent, state: Any, spec: Spec) -> Any:
    """Whether `state` can be played here. It is cheap enough for every turn of a `scan`."""
    if not checks.is_traced(state) and not all(np.all(one.plans) for one in _learners(state)):
        raise ValueError("the state has no plan yet; call agent.plan first")
    if (resume := abilities_of(agent).resume) is None:
        return True
    is_own = (resume(state, 0).status & np.int32(Status.FOREIGN_STATE)) == 0
    return is_own & _fits(agent, state, spec, everywhere=False)


def episodes_seen(state: Any) -> Any:
    """How many episodes a state has counted, or else the first of the library's within it."""
    for part in (state, *_learners(state)):
        count = getattr(part, "episodes", None)
        if (
            count is not None
            and np.ndim(count) == 0
            and jnp.issubdtype(jnp.result_type(count), np.integer)
        ):
            return jnp.asarray(count).astype(np.int32)
    return np.int32(0)
