"""LSVI-UCB, and its look-alike that does not explore."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jlsvi import checks
from jlsvi.agents.exploration import Exploration, Step
from jlsvi.agents.lsvi import LSVI

# The default β, in units of the reward scale.
RELATIVE_BETA = 0.3


class Bonus(Exploration):
    """Adds β times the width, both to what is backed up and to what is acted on."""

    beta: Any  # a scalar, or None

    def __init__(self, beta: ArrayLike | None = None):
        self.beta = None if beta is None else checks.non_negative("beta", beta)

    def bonus(self, width: Array, step: Step) -> Array:
        """The size of the bonus."""
        return (RELATIVE_BETA * step.reward_scale if self.beta is None else self.beta) * width

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        optimistic = fit + self.bonus(width, step)
        return optimistic, optimistic


class ActionBonus(Bonus):
    """Adds the bonus only to what is acted on."""

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        return fit, fit + self.bonus(width, step)


def lsvi_ucb(beta: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any) -> LSVI:
    """LSVI-UCB: Algorithm 1 of Jin, Yang, Wang and Jordan (2019).

    Before each episode, for h = H − 1 … 0 and over all earlier episodes:

        w = Λ⁻¹ Σφ·(r + V(x')),    Q = clip(⟨w, φ⟩ + β·√(φᵀΛ⁻¹φ)),    V = max Q

    It departs from the paper only in its defaults: `clip="horizon"` with `ridge=1` is the
    algorithm as printed. With finitely many states an episode costs O(H·(SAd + d²)), however many
    came before it.

    Args:
        beta: The scale of the bonus. The default is 0.3 times the span of the rewards.
        ridge: λ. The default is 1e-6 times the largest squared feature norm.
        **options: `clip`, `ties`, `shared`, `discount`, `switch` and `dtype`; see `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> env = jlsvi.envs.river_swim()
        >>> out = jlsvi.run(jlsvi.lsvi_ucb(beta=0.3), env, jax.random.key(0), episodes=1000)
        >>> bool(out.regret[-1] < 0.1)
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
