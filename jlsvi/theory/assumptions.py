"""Which of the proof's assumptions a problem and an agent break."""

import functools
import operator
from typing import Any

import jax.numpy as jnp
from jax import Array

from jlsvi.agents import LSVI, State
from jlsvi.agents.bonuses import Bonus
from jlsvi.envs import FiniteMDP
from jlsvi.theory.linearity import Misspecification
from jlsvi.theory.statements import Assumption, Sides


def _at_most(left: Any, right: Any) -> Array:
    return Sides(left, jnp.asarray(right, jnp.result_type(left, right))).strain(1) <= 0


def _unmet(holds: dict[Assumption, Any]) -> Array:
    return functools.reduce(operator.or_, (bit.unless(held) for bit, held in holds.items()))


def unmet_at_start(agent: LSVI, model: FiniteMDP, state: State, fit: Misspecification) -> Array:
    """The bits that are known before the first episode."""
    (low, high), dim = model.spec.reward_range, state.data.rewards[0].size
    rule, (least_ridge, most_ridge) = agent.exploration, state.data.gram.ridge_range()
    as_printed = type(rule) is Bonus and rule.beta is not None and agent.switch is None
    return _unmet(
        {
            Assumption.LINEAR: fit.is_linear,
            Assumption.FEATURES: _at_most(fit.feature_norm, 1),
            Assumption.PARAMETERS: _at_most(jnp.maximum(fit.theta_norm, fit.mu_norm), dim**0.5),
            Assumption.REWARDS: (low >= 0) & _at_most(high, 1) & (model.spec.reward_noise == 0),
            Assumption.RIDGE_FLOOR: _at_most(1, least_ridge),
            Assumption.RIDGE_CEILING: _at_most(most_ridge, 1),
            Assumption.ALGORITHM: as_printed & (agent.discount == 1),
            Assumption.SEPARATE: not agent.shared,
            Assumption.FRESH: state.data.gram.log_det == 0,
        }
    )


def unmet_in_episode(values: Array, bonus: Array, theorem_bonus: Array) -> Array:
    """The bits that show in a plan's V `[H + 1, S]` and in the bonuses `[H]` that it met."""
    horizon = len(bonus)
    return _unmet(
        {
            Assumption.VALUES: _at_most(jnp.abs(values - horizon / 2), horizon / 2),
            Assumption.BETA: _at_most(theorem_bonus, bonus),
        }
    )
