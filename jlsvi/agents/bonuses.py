"""The agents that add a multiple of the width, or subtract one."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlsvi import checks
from jlsvi.agents.exploration import Exploration, Regression, Step
from jlsvi.agents.lsvi import LSVI


class Bonus(Exploration):
    """Adds a bonus to what is backed up and acted on: β·width, or one tuned by the data.

    The tuned bonus keeps σ in its notes: the largest residual spread of this step and all later
    ones. A step's own spread would not do. It fades while a stuck agent repeats a deterministic
    action there, and with it the reason to try anything else.
    """

    beta: Any  # a scalar, or None

    noise_weight: ClassVar[float] = 0.2
    novelty_weight: ClassVar[float] = 0.004

    def __init__(self, beta: ArrayLike | None = None):
        self.beta = None if beta is None else checks.non_negative("beta", beta)

    @property
    def needs_residuals(self) -> bool:
        return self.beta is None

    def initial_notes(self, weights: Array) -> Any:
        return 0.0 if self.beta is None else None

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Any]:
        if self.beta is not None:
            return super().weights(regression, step)
        # Without a clip the targets hold bonuses of any size, which must not feed back.
        value_span = (step.horizon - step.h) * step.reward_scale
        spread = jnp.minimum(regression.spread, value_span)
        return regression.solution[None], jnp.maximum(spread, regression.later_notes)

    def bonus(self, width: Array, step: Step) -> Array:
        """The size of the bonus."""
        if self.beta is not None:
            return self.beta * width
        log_episodes = jnp.log(2 + step.episodes.astype(width.dtype))
        per_noise = self.noise_weight * step.notes * jnp.sqrt(log_episodes)
        per_novelty = self.novelty_weight * step.reward_scale * log_episodes
        return per_noise * jnp.minimum(width, 1) + per_novelty * width**2

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        optimistic = fit + self.bonus(width, step)
        return optimistic, optimistic


class ActionBonus(Bonus):
    """Adds the bonus only to what is acted on."""

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        return fit, fit + self.bonus(width, step)


class Penalty(Bonus):
    """Subtracts the bonus. A lower bound needs more of it than exploration does."""

    noise_weight: ClassVar[float] = 1.5
    novelty_weight: ClassVar[float] = 0.05

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        pessimistic = fit - self.bonus(width, step)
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
            rule that the theorem does not cover: 0.2·σ·√L·min(width, 1) + 0.004·R·L·width². Here σ
            is the largest residual spread from this step on, R the span of the rewards, and
            L = log(2 + episodes).
        ridge: λ. The default is 1e-6 times the largest squared feature norm.
        **options: `clip`, `ties`, `shared`, `discount`, `switch` and `dtype`; see `jlsvi.lsvi`.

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
    """
    return LSVI(ActionBonus(beta), ridge, **options)


def pevi(beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any) -> LSVI:
    """Pessimistic value iteration (Jin, Yang and Wang, 2021), for logged data: see `jlsvi.fit`.

    It is `lsvi_ucb` with the bonus subtracted, so that with a β that covers the errors of the fit
    its values are lower bounds. `beta=None` is the empirical rule of `lsvi_ucb` with the weights
    1.5 and 0.05. Run online, it avoids whatever it has not tried.
    """
    return LSVI(Penalty(beta), ridge, **options)
