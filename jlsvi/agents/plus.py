"""LSVI-UCB++: regression weighted by the variance of the next state's value.

It uses only what the manual gives to any rule.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents.bonuses import Bonus
from jlsvi.agents.exploration import Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.core import checks


class VarianceAware(Bonus):
    """Regresses r + V, V, V² and, given a `beta`, r + V_low on one weighted Λ."""

    low_beta: Array | None
    square_beta: Array | None
    caution: Array
    monotone: bool = eqx.field(static=True)

    def __init__(self, beta: Any, low_beta: Any, square_beta: Any, caution: Any, monotone: bool):
        super().__init__(beta)
        self.low_beta, self.square_beta = (
            None if x is None else checks.non_negative(name, x)
            for name, x in [("low_beta", low_beta), ("square_beta", square_beta)]
        )
        self.caution = checks.non_negative("caution", caution)
        self.monotone = checks.flag("monotone", monotone)

    @property
    def targets(self) -> tuple[bool, ...]:
        return (True, False, False) if self.beta is None else (True, False, False, True)

    def initial_table(self, zeros: Array) -> Any:
        return (zeros + jnp.inf, zeros - jnp.inf) if self.monotone else None

    def table(self, fit: Array, width: Array, step: Step) -> Any:
        if not self.monotone:
            return None
        up, low = self._fitted_bounds(step)
        return jnp.minimum(up, step.table[0]), jnp.maximum(low, step.table[1])

    def _fitted_bounds(self, step: Step) -> tuple[Array, Array]:
        up = step.fits[0] + self.bonus(step.width, step)
        return up, up if self.beta is None else step.fits[3] - self._low_beta * step.width

    def _bounds(self, step: Step) -> tuple[Array, Array]:
        return step.table if self.monotone else self._fitted_bounds(step)

    @property
    def _low_beta(self) -> Array:
        return self.beta if self.low_beta is None else self.low_beta

    def values(self, fit: Array, width: Array, step: Step) -> tuple[Array, Array]:
        return self._bounds(step)[0], self._bounds(step)[0]

    def state_values(self, q: Array, step: Step) -> tuple[Array, ...]:
        up, low = (
            step.clip(jnp.max(bound, axis=0, where=step.allowed, initial=-jnp.inf))
            for bound in self._bounds(step)
        )
        return (up, up, step.discount * up**2, low)[: len(self.targets)]

    def transition_weights(self, fit: Array, width: Array, step: Step) -> Array:
        # In units of the span of the rewards, which is 1 in the paper.
        unit, H = step.reward_scale, step.horizon
        mean, square = (
            jnp.clip(step.fits[1] / unit, -H, H),
            jnp.clip(step.fits[2] / unit**2, 0, H**2),
        )
        variance = jnp.maximum(square - mean**2, 0)
        if self.beta is None:
            return 1 / (1 + variance)
        radius = self._low_beta * width / unit
        square_beta = (
            H * self.beta / unit if self.square_beta is None else self.square_beta / unit**2
        )
        error = jnp.minimum(square_beta * width, H**2) + jnp.minimum(2 * H * radius, H**2)
        gap = jnp.maximum((fit - step.fits[3]) / unit + 2 * radius, 0)
        doubt = self.caution * jnp.minimum(4 * H**2 * gap, H**3)
        floor = jnp.maximum(H**2, (2 * self.caution * H**2) ** 2 * width)
        return 1 / jnp.maximum(variance + error + doubt + H, floor)


def lsvi_ucb_plus(
    beta: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    *,
    low_beta: ArrayLike | None = None,
    square_beta: ArrayLike | None = None,
    caution: ArrayLike = 0.0,
    monotone: bool = False,
    **options: Any,
) -> LSVI:
    """LSVI-UCB++ (He, Zhao, Zhou and Gu, 2023): noisy transitions count for less.

    Each transition enters Λ with the weight 1/σ̄², fixed when it is observed. With n its width,
    Var the estimated variance of the next state's optimistic value, and c for `caution`:

        σ̄ = max(√(Var + E + D + H), H, 2cH²√n)
        E = min(β̃n, H²) + min(2Hβ̄n, H²),    D = c·min(4H²(⟨w − w_low, φ⟩ + 2β̄n), H³)

    The paper has c = d³, `monotone=True`, `switch=2` and ridge 1/H². It would need some 1e9
    episodes to start at d = H = 10, so with `beta=None` σ̄² is just 1 + Var, and the bonus is the
    default of `lsvi_ucb` on the weighted regression.

    It always departs from the paper in this: rewards are learned, and not known; Var is kept from
    going below 0, and comes from the last plan's weights; Q_low has the agent's `clip`; and
    values are measured in the span of the rewards.

    Args:
        beta: β, the radius of the optimistic Q.
        ridge: λ.
        low_beta: β̄, the radius of the pessimistic Q. By default β.
        square_beta: β̃, the radius of the second moment. By default Hβ.
        caution: c.
        monotone: Whether Q may only fall, and Q_low only rise, from plan to plan. It needs finitely
            many states. With radii that can fail, it makes one underestimate permanent.
        **options: Those of `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.lsvi_ucb_plus(), jlsvi.envs.river_swim(3, 6)
        >>> out = jlsvi.run(agent, env, jax.random.key(0), 300)
        >>> float(out.regret[-1]) < 0.1
        True
    """
    has_caution = not checks.is_traced(caution) and bool(checks.non_negative("caution", caution))
    if beta is None and (low_beta is not None or square_beta is not None or has_caution):
        raise ValueError(
            "low_beta, square_beta and caution belong to the paper's rule; give beta too"
        )
    return LSVI(VarianceAware(beta, low_beta, square_beta, caution, monotone), ridge, **options)
