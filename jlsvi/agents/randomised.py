"""The agents that explore by chance: in their actions, or in their weights."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jlsvi.agents.experience import experience
from jlsvi.agents.exploration import Exploration, Step
from jlsvi.agents.lsvi import LSVI
from jlsvi.core import checks
from jlsvi.kernels.precision import normal
from jlsvi.kernels.reductions import weighted_sum
from jlsvi.regression.solving import Regression

# The default σ of a bandit's drawn weights, in units of what one step may pay.
RELATIVE_SIGMA = 0.4
# Drawing the noise of many Langevin steps at once halves their time, but takes memory.
MAX_DRAWS_TOGETHER = 32


def default_sigma(regression: Regression, step: Step) -> Array:
    """The H steps' draws add up to the deviation of a bandit's one."""
    stake = experience(regression, step).stake
    return jnp.maximum(RELATIVE_SIGMA * stake, step.reward_noise) / step.horizon**0.5


class Randomised(Exploration):
    """A rule with no bonus."""

    @property
    def needs_widths(self) -> bool:
        return False


class Dithering(Randomised):
    """Acts uniformly at random with probability ε."""

    epsilon: Array

    def __init__(self, epsilon: ArrayLike):
        self.epsilon = checks.fraction("epsilon", epsilon)

    def odds(self, best: Array, scores: Array, step: Step) -> Array:
        allowed = step.allowed.astype(best.dtype)
        share_best = weighted_sum(best, best) / weighted_sum(allowed, allowed)
        return (1 - self.epsilon) * best + self.epsilon * share_best[None]


class Gaussian(Randomised):
    """Draws weights from N(ridge fit, σ²Λ⁻¹)."""

    sigma: Array | None
    draws: int = eqx.field(static=True)

    def __init__(self, sigma: ArrayLike | None, draws: int):
        self.sigma = None if sigma is None else checks.non_negative("sigma", sigma)
        self.draws = checks.count("draws", draws)

    def weights(self, regression: Regression, step: Step) -> tuple[Array, None]:
        gram, moment = regression.gram, regression.moment
        sigma = default_sigma(regression, step) if self.sigma is None else self.sigma
        noise = sigma * normal(step.key, (self.draws, *moment.shape), moment.dtype)
        return jax.vmap(gram.colour)(gram.whiten(moment)[None] + noise), None


class Langevin(Randomised):
    """Moves the last plan's weights, which it keeps in its notes, by noisy gradient steps."""

    inverse_temperature: Array | None
    step_size: Array
    steps: int = eqx.field(static=True)

    def __init__(self, inverse_temperature: ArrayLike | None, step_size: ArrayLike, steps: int):
        if inverse_temperature is not None:
            inverse_temperature = checks.positive("inverse_temperature", inverse_temperature)
        self.inverse_temperature = inverse_temperature
        self.step_size = checks.number(
            "step_size", step_size, lambda x: (x > 0) & (x < 1), "between 0 and 1, to be stable"
        )
        self.steps = checks.count("steps", steps)

    @property
    def needs_matrix(self) -> bool:
        return True

    def initial_notes(self, weights: Array) -> Array:
        return weights

    def weights(self, regression: Regression, step: Step) -> tuple[Array, Array]:
        import optax

        gram, moment, matrix = regression.gram, regression.moment, regression.matrix
        units, fit = gram.units_like(moment), regression.solution
        assert matrix is not None
        rate: Any
        is_whitened = self.inverse_temperature is None
        if self.inverse_temperature is None:
            rate, temperature = self.step_size, 2 * default_sigma(regression, step) ** 2
        else:
            # Scaled by its absolute row sums, Λ has no eigenvalue above 1 (Gershgorin). The sums
            # and the notes are in the units of the columns, or small columns would stay frozen.
            rate = self.step_size / (units * gram.times(jnp.abs(matrix), 1 / units))
            temperature = 1 / self.inverse_temperature
        descent, deviation = optax.sgd(rate), jnp.sqrt(2 * rate * temperature)

        def one_step(weights: Array, noise: Array) -> tuple[Array, None]:
            gradient = 2 * (weights - fit if is_whitened else gram.times(matrix, weights) - moment)
            updates, _ = descent.update(gradient, descent.init(weights))
            return optax.apply_updates(weights, updates + deviation * noise), None

        def some_steps(weights: Array, keys: Array) -> tuple[Array, None]:
            noises = jax.vmap(lambda key: normal(key, moment.shape, moment.dtype))(keys)
            noises = jax.vmap(gram.colour)(noises) if is_whitened else noises
            return lax.scan(one_step, weights, noises)

        together = max(n for n in range(1, MAX_DRAWS_TOGETHER + 1) if self.steps % n == 0)
        keys = jax.random.split(step.key, self.steps).reshape(-1, together)
        weights, _ = lax.scan(some_steps, step.notes / units, keys)
        return weights[None], weights * units


def epsilon_greedy(
    epsilon: ArrayLike = 0.1, ridge: ArrayLike | None = None, **options: Any
) -> LSVI:
    """LSVI with no bonus, which takes a uniformly random action with probability `epsilon`.

    `ridge` and the options are those of `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.epsilon_greedy(0.05), jlsvi.envs.river_swim()
        >>> jlsvi.run(agent, env, jax.random.key(0), episodes=50).regret.shape
        (50,)
    """
    return LSVI(Dithering(epsilon), ridge, **options)


def rlsvi(sigma: ArrayLike | None = None, ridge: ArrayLike | None = None, **options: Any) -> LSVI:
    """Randomised LSVI (Osband, Van Roy and Wen, 2016): one Gaussian draw of each step's weights.

    Each plan draws w from N(ridge fit, σ²Λ⁻¹), and backs up the drawn Q. As in the paper there is
    no clip, unless the options ask for one.

    Args:
        sigma: σ. The default is 0.4·R/√H, with the R of `lsvi_ucb`: what one step may pay. The
            stated `reward_noise` takes the place of 0.4·R if it is more.
        ridge: λ in Λ. The paper's prior precision is λ/σ².
        **options: Those of `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.rlsvi(sigma=0.1), jlsvi.envs.river_swim()
        >>> jlsvi.run(agent, env, jax.random.key(0), episodes=50).regret.shape
        (50,)
    """
    return LSVI(Gaussian(sigma, 1), ridge, **{"clip": "none", **options})


def lsvi_phe(
    sigma: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    *,
    draws: int = 4,
    **options: Any,
) -> LSVI:
    """LSVI with perturbed history (Ishfaq et al., 2021): the clipped best of several draws.

    Perturbing every target and the regulariser gives weights from N(ridge fit, σ²Λ⁻¹), so they
    are drawn directly and no history is kept. `draws` is their number M, and the other arguments
    are those of `rlsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.lsvi_phe(draws=8), jlsvi.envs.river_swim()
        >>> jlsvi.run(agent, env, jax.random.key(0), episodes=50).regret.shape
        (50,)
    """
    return LSVI(Gaussian(sigma, draws), ridge, **options)


def lmc_lsvi(
    inverse_temperature: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    *,
    step_size: ArrayLike = 0.5,
    steps: int = 20,
    **options: Any,
) -> LSVI:
    """Langevin Monte Carlo LSVI (Ishfaq et al., 2024).

    From the last plan's weights, with z standard normal, each plan repeats

        w ← w − 2η·(Λw − Σφy) + √(2η/β_T)·z

    The paper's η is one fixed number. That diverges as data grow, and one small enough for the
    commonest feature leaves the rare ones frozen. Here η is diagonal: `step_size` over each
    absolute row sum of Λ, which is always stable. The weights tend to a Gaussian around the ridge
    fit, with covariance Λ⁻¹(I − Λη)⁻¹/(2β_T).

    With correlated features a diagonal η can take over 10,000 episodes to mix. So if β_T is left
    at its default, η is `step_size`·Λ⁻¹, which for one-hot features is the same. The weights are
    then nearly a fresh draw at each plan: give β_T to study the chain itself.

    Args:
        inverse_temperature: β_T. The default is 1/(2σ²), with the default σ of `rlsvi`.
        ridge: λ.
        step_size: Between 0 and 1.
        steps: The number J of updates in each plan.
        **options: Those of `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> agent, env = jlsvi.lmc_lsvi(steps=10), jlsvi.envs.river_swim()
        >>> jlsvi.run(agent, env, jax.random.key(0), episodes=50).regret.shape
        (50,)
    """
    return LSVI(Langevin(inverse_temperature, step_size, steps), ridge, **options)
