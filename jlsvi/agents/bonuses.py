"""The agents that add a multiple of the width, or subtract one."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents.experience import experience
from jlsvi.agents.exploration import Exploration, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.core import checks
from jlsvi.regression.solving import Regression


class Optimism(NamedTuple):
    """One step's default bonus: per_width·min(width, 1) + per_squared_width·width²."""

    spread: Any  # σ
    per_width: Any
    per_squared_width: Any


class WidthRule(Exploration):
    """A multiple β of the width, or with `beta=None` an amount that follows the data."""

    beta: Any  # a scalar, or None

    def __init__(self, beta: ArrayLike | None = None):
        self.beta = None if beta is None else checks.non_negative("beta", beta)

    @property
    def needs_residuals(self) -> bool:
        return self.beta is None


def _noise(regression: Regression, step: Step, later_noise: Array) -> Array:
    """σ: the largest residual spread of this step and all later ones, or the stated noise.

    A step's own spread would not do. It fades while a stuck agent repeats a deterministic action
    there, and with it the reason to try anything else.
    """
    # The targets hold the bonuses of untried actions, which must not feed back.
    value_span = (step.horizon - step.h) * step.reward_size
    own = jnp.minimum(regression.spread, value_span)
    return jnp.maximum(own, jnp.maximum(later_noise, step.reward_noise))


class Bonus(WidthRule):
    """The rule of `lsvi_ucb`, for your own to build on: it adds `bonus(width, step)` to the fit.

    Example:
        >>> import jlsvi
        >>> class Halved(jlsvi.Bonus):
        ...     def bonus(self, width, step):
        ...         return super().bonus(width, step) / 2
        >>> agent = jlsvi.lsvi(Halved())
    """

    def initial_notes(self, weights: Array) -> Any:
        return Optimism(0.0, 0.0, 0.0) if self.beta is None else None

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Any]:
        if self.beta is not None:
            return super().weights(regression, step)
        sigma, H = _noise(regression, step, regression.later_notes.spread), step.horizon
        m, visits, stake = experience(regression, step)
        pooled, noise = step.pooled, sigma / H ** (1 / 3)
        stake = jnp.minimum(stake, step.reward_scale + sigma)  # noise inflates the best reward
        luck = 1.2 * stake * pooled**0.75 / (H * jnp.cbrt(m * m))
        doubt = jnp.sqrt(jnp.sqrt(visits)) * (0.6 * noise + luck)
        return regression.refined, Optimism(sigma, 0.9 * noise, doubt)

    def bonus(self, width: Array, step: Step) -> Array:
        """The size of the bonus."""
        if self.beta is not None:
            return self.beta * width
        _, per_width, per_squared_width = step.notes
        return per_width * jnp.minimum(width, 1) + per_squared_width * width**2

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        optimistic = fit + self.bonus(width, step)
        return optimistic, optimistic


class ActionBonus(Bonus):
    """Adds the bonus only to what is acted on."""

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        return fit, fit + self.bonus(width, step)


class Penalty(WidthRule):
    """Subtracts what the fit may be off by. The default keeps σ in its notes."""

    def initial_notes(self, weights: Array) -> Any:
        return 0.0 if self.beta is None else None

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Any]:
        if self.beta is not None:
            return super().weights(regression, step)
        return regression.refined, _noise(regression, step, regression.later_notes)

    def penalty(self, width: Array, step: Step) -> Array:
        """The size of the penalty."""
        if self.beta is not None:
            return self.beta * width
        log_episodes = jnp.log(2 + step.episodes.astype(width.dtype))
        per_width = 1.5 * step.notes * jnp.sqrt(log_episodes)
        per_squared_width = 0.05 * step.reward_size * log_episodes
        return per_width * jnp.minimum(width, 1) + per_squared_width * width**2

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        pessimistic = fit - self.penalty(width, step)
        return pessimistic, pessimistic


def lsvi_ucb(beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any) -> LSVI:
    """LSVI-UCB: Algorithm 1 of Jin, Yang, Wang and Jordan (2019).

    Before each episode, for h = H − 1 … 0 and over all earlier episodes:

        w = Λ⁻¹ Σφ·(r + V(x')),    Q = clip(⟨w, φ⟩ + β·√(φᵀΛ⁻¹φ)),    V = max Q

    It departs from the paper only in its defaults: a number for `beta`, with `clip="horizon"` and
    `ridge=1`, is the algorithm as printed. With finitely many states an episode costs
    O(H·(SAd + d²)), however many came before it.

    Args:
        beta: The scale of the bonus. `None` sizes the bonus from the data instead, by an empirical
            rule that the theorem does not cover:

                0.9·s·min(width, 1) + n^(1/4)·(0.6·s + 1.2·R·p^(3/4)/(H·m^(2/3)))·width²

            s is the largest residual spread from this step on, or the stated `reward_noise` if that
            is more, over H^(1/3); R is what one step may pay, at most the stated span plus that
            spread; m counts the directions that have data, and n the visits to each; and p is H if
            the steps share a design, and else 1. As n grows, whatever looks poor is tried again.
        ridge: λ. By default each column has its own, 1e-6 times its squared size.
        **options: Those of `jlsvi.lsvi`, such as `shared`, `switch` and `memory`.

    Example:
        >>> import jax, jlsvi
        >>> env = jlsvi.envs.river_swim()
        >>> out = jlsvi.run(jlsvi.lsvi_ucb(beta=0.3), env, jax.random.key(0), episodes=1000)
        >>> float(out.regret[-1]) < 0.1
        True
    """
    return LSVI(Bonus(beta), ridge, **options)


def action_bonus(
    beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any
) -> LSVI:
    """Algorithm 2: the fit of `lsvi_ucb`, with the bonus added only when choosing an action.

    Q and V hold no bonus, so novelty that is several steps away attracts nobody. It is here to
    show that failure. The arguments are those of `lsvi_ucb`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.action_bonus(beta=0.3), jlsvi.envs.river_swim()
        >>> jlsvi.run(agent, env, jax.random.key(0), episodes=50).regret.shape
        (50,)
    """
    return LSVI(ActionBonus(beta), ridge, **options)


def pevi(beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any) -> LSVI:
    """Pessimistic value iteration (Jin, Yang and Wang, 2021), for logged data: see `jlsvi.fit`.

    It is `lsvi_ucb` with the bonus subtracted, so that with a β that covers the errors of the fit
    its values are lower bounds. Run online, it avoids whatever it has not tried.

    `beta=None` subtracts 1.5·σ·√L·min(width, 1) + 0.05·R·L·width², which is empirical. σ is the
    largest residual spread from this step on, and at least the stated `reward_noise`; R is the size
    of the rewards seen; and L = log(2 + episodes).

    Example:
        >>> import jax, jlsvi
        >>> env = jlsvi.envs.river_swim()
        >>> logged = jlsvi.run(jlsvi.lsvi_ucb(), env, jax.random.key(0), 1000, record=True).episodes
        >>> state = jlsvi.fit(jlsvi.pevi(), env.spec, logged)
        >>> float(jlsvi.policy_value(jlsvi.pevi(), state, env)) > 3
        True
    """
    return LSVI(Penalty(beta), ridge, **options)
