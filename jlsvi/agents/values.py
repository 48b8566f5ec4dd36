"""From one step's fits and widths to Q, V and the policy, for planning and acting alike."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlsvi.agents.exploration import Step
from jlsvi.agents.greedy import greedy_odds, masked, tie_scale
from jlsvi.agents.settings import Settings
from jlsvi.agents.state import State
from jlsvi.core.feature_maps import Sites
from jlsvi.kernels.batching import at, read
from jlsvi.kernels.precision import astype
from jlsvi.kernels.reductions import largest


def step_of(agent: Settings, state: State, h: Array) -> Step:
    """Step `h` of the state's plan."""
    spec, plan = state.spec, state.plan
    horizon = 1 / (1 - agent.discount) if agent.stationary else spec.horizon
    key = jax.random.fold_in(jax.random.wrap_key_data(plan.key_data, impl="threefry2x32"), h)
    size = jnp.where(plan.reward_size > 0, plan.reward_size, spec.reward_scale)
    return Step(
        *(h, horizon, agent.discount, plan.episodes, horizon if agent.shared else 1, key),
        *(spec.reward_scale, spec.reward_noise, size, plan.headroom, spec.high_is_paid),
        *at((plan.low, plan.high, plan.notes, plan.tables), h),
    )


class Values(NamedTuple):
    """What a rule makes of some states: one, with arrays `[A]`, or many, with arrays `[A, N]`."""

    agent: Settings
    step: Step
    fit: Array
    width: Array

    @classmethod
    def of(
        cls, agent: Settings, state: State, step: Step, sites: Sites, fits: Array, width: Any
    ) -> "Values":
        """From the M predictions `[M, A, N]`, and the widths unless the rule needs none."""
        data, rule = state.data, agent.exploration
        fit = largest(fits) if len(rule.targets) == 1 else fits[0]
        table = step.table if fit.ndim > 1 else at(step.table, (..., sites.obs))
        features = functools.partial(data.gram.features, data.rewards.shape[1:])
        width = jnp.zeros_like(fit) if width is None else width
        step = step._replace(table=table, fits=fits, width=width, sites=sites, written_out=features)
        return cls(agent, step, fit, width)

    @classmethod
    def planned(cls, agent: Settings, state: State, h: Array, sites: Sites, width: Any) -> "Values":
        """Under the state's plan."""
        fits = state.data.gram.predict(read(state.plan.weights, h), sites.code)
        return cls.of(agent, state, step_of(agent, state, h), sites, fits, width)

    def with_new_table(self) -> "Values":
        """Once the rule has brought its table up to date."""
        table = self.agent.exploration.table(self.fit, self.width, self.step)
        return self._replace(step=self.step._replace(table=astype(table, self.fit.dtype)))

    def unclipped(self) -> tuple[Array, Array]:
        """Q and the scores, as the rule gives them."""
        q, scores = self.agent.exploration.values(self.fit, self.width, self.step)
        if {jnp.shape(q), jnp.shape(scores)} != {self.fit.shape}:
            raise ValueError("an exploration rule's values must both have the shape of its fit")
        return q.astype(self.fit.dtype), scores.astype(self.fit.dtype)

    def of_states(self) -> tuple[Array, ...]:
        """V for each of the rule's targets."""
        rule, step = self.agent.exploration, self.step
        found = rule.state_values(masked(self.unclipped()[0], step.sites.allowed), step)
        first, *rest = astype(found if isinstance(found, tuple) else (found,), self.fit.dtype)
        if [jnp.shape(v) for v in (first, *rest)] != [self.fit.shape[1:]] * len(rule.targets):
            raise ValueError("state_values must give one number a state, for each of the targets")
        return step.clip(first), *rest

    def odds(self) -> Array:
        """The policy along axis 0, up to a factor."""
        step, scores, allowed = self.step, self.unclipped()[1], self.step.sites.allowed
        scale = tie_scale(step.reward_scale, step.reward_size)
        best = greedy_odds(scores, step.clip(scores), allowed, scale, self.agent.ties)
        odds = self.agent.exploration.odds(best, masked(scores, allowed), step)
        if jnp.shape(odds) != best.shape:
            raise ValueError("an exploration rule's odds must have the shape of its scores")
        odds = odds.astype(best.dtype)
        if allowed is None or odds is best:
            return odds
        odds = jnp.where(allowed, odds, 0)
        return jnp.where(jnp.any(odds != 0, axis=0, keepdims=True), odds, best)
