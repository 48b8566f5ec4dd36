"""Which actions a finite MDP allows, from `allowed` and from rewards of −inf."""

from typing import Any

import jax
import numpy as np

from jlsvi.core import checks
from jlsvi.envs import sparse
from jlsvi.envs.transitions import Sizes
from jlsvi.kernels.precision import indices


def separated(rewards: Any, allowed: Any, sizes: Sizes, is_terminal: Any) -> tuple[Any, Any]:
    """The rewards with no −inf in them, and the mask `[T,S,A]` if there is any."""
    allowed = jax.vmap(allowed)(indices(sizes.states)) if callable(allowed) else allowed
    if allowed is not None:
        is_traced = checks.is_traced(allowed)
        allowed = checks.joined(allowed) != 0 if is_traced else checks.flags("allowed", allowed)
        checks.shape("allowed", allowed, sizes.by_action)
        allowed = allowed.reshape(-1, sizes.states, sizes.actions)
    if not (checks.is_traced(rewards) or sparse.is_sparse(rewards)):
        rewards = checks.reals("rewards", rewards)
    if not sparse.is_sparse(rewards) and (allowed is not None or not checks.is_traced(rewards)):
        is_barred = checks.joined(rewards) == -np.inf
        if checks.is_traced(is_barred) or is_barred.any():
            checks.shape("rewards", rewards, sizes.by_action)
            rewards = checks.library(is_barred).where(is_barred, 0, checks.joined(rewards))
            is_open = ~is_barred.reshape(-1, sizes.states, sizes.actions)
            allowed = is_open if allowed is None else is_open & allowed
    if allowed is None or checks.is_traced(allowed, is_terminal):
        return rewards, allowed
    require_a_way_on(allowed, is_terminal)
    return rewards, allowed[:1] if (allowed == allowed[:1]).all() else allowed


def require_a_way_on(allowed: np.ndarray, is_terminal: np.ndarray) -> None:
    """Refuses a state that is not terminal, and yet allows no action."""
    for h, state in np.argwhere(~allowed.any(-1) & ~is_terminal)[:1]:
        when = f" at step {h}" if len(allowed) > 1 else ""
        raise ValueError(f"state {state} allows no action{when}; allow one, or make it terminal")
