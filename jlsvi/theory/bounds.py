"""The theorem of Jin, Yang, Wang and Jordan (2019): its β, its regret bound and its agent."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlsvi.agents import LSVI, lsvi_ucb
from jlsvi.core import checks
from jlsvi.core.spec import Spec

DEFAULT_P = 0.05


def failure_probability(p: ArrayLike) -> Array:
    """The checked share p of runs on which a statement may fail."""
    return checks.number("p", p, lambda x: (x > 0) & (x < 1), "between 0 and 1")


def iota(dim: int, horizon: int, episodes: Any, p: Any) -> Any:
    """ι = log(2dT/p), with T = KH."""
    return checks.library(episodes, p).log(2.0 * dim * horizon * episodes / p)


def beta_rate(dim: int, horizon: int, episodes: Any, p: Any) -> Any:
    """dH√ι."""
    return dim * horizon * iota(dim, horizon, episodes, p) ** 0.5


def regret_rate(dim: int, horizon: int, episodes: Any, p: Any) -> Any:
    """√(d³H³Tι²)."""
    return dim**1.5 * horizon**2 * episodes**0.5 * iota(dim, horizon, episodes, p)


def _checked(dim: int, horizon: int, episodes: int, p: float) -> tuple[int, int, int, float]:
    sizes = checks.count("dim", dim), checks.count("horizon", horizon)
    return *sizes, checks.count("episodes", episodes), float(failure_probability(p))


def beta(dim: int, horizon: int, episodes: int, *, c: float = 1.0, p: float = DEFAULT_P) -> float:
    """The theorem's β = c·d·H·√ι, with ι = log(2dKH/p). The paper does not give c.

    Example:
        >>> import jlsvi
        >>> round(jlsvi.theory.beta(dim=12, horizon=20, episodes=1000))
        962
    """
    return float(checks.non_negative("c", c)) * float(
        beta_rate(*_checked(dim, horizon, episodes, p))
    )


def regret_bound(dim: int, horizon: int, episodes: int, *, p: float = DEFAULT_P) -> float:
    """√(d³H³Tι²), which bounds the regret up to a constant with probability 1 − p.

    Example:
        >>> import jlsvi
        >>> f"{jlsvi.theory.regret_bound(dim=12, horizon=20, episodes=1000):.1e}"
        '8.5e+06'
    """
    return float(regret_rate(*_checked(dim, horizon, episodes, p)))


def _spec_of(env: Any) -> Spec:
    spec = getattr(env, "spec", env)
    if not isinstance(spec, Spec):
        raise ValueError(f"env must be an environment or a jlsvi.Spec, not {type(env).__name__}")
    return spec


def dimension(env: Any) -> int:
    """d, the length of φ(x, a) written out in full, for an environment or a spec.

    Example:
        >>> import jlsvi
        >>> jlsvi.theory.dimension(jlsvi.envs.river_swim(num_states=6))
        12
    """
    spec = _spec_of(env)
    if spec.num_states and spec.features.form == "one_hot":
        return spec.num_actions * spec.num_states
    length = jax.eval_shape(lambda: spec.encode(np.int32(0), spec.obs)).shape[0]
    return length if spec.features.form == "dense" else spec.num_actions * length


def agent(env: Any, episodes: int, *, c: float = 1.0, p: float = DEFAULT_P, **options: Any) -> LSVI:
    """LSVI-UCB as the theorem has it: λ = 1, β = c·d·H·√ι, and greedy in Q = min(·, H).

    Actions with the same clipped Q are equally likely. At c = 1 that is every action for a very
    long time, so this agent is for studying the proof, and `jlsvi.lsvi_ucb()` is for learning.

    Args:
        env: An environment or a spec, which gives d and H.
        episodes: K.
        c: The constant that the paper leaves open.
        p: The probability with which the theorem may fail.
        **options: Departures from the theorem, as arguments of `jlsvi.lsvi_ucb`.

    Example:
        >>> import jlsvi
        >>> jlsvi.theory.agent(jlsvi.envs.river_swim(), episodes=1000).clip
        'horizon'
    """
    scale = beta(dimension(env), _spec_of(env).horizon, episodes, c=c, p=p)
    return lsvi_ucb(**{"beta": scale, "ridge": 1.0, "clip": "horizon", "ties": "random", **options})
