"""The statements of the proof, what each assumes, and how its two sides are compared."""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlsvi.kernels.batching import at, read
from jlsvi.kernels.precision import first_true

# A side may pass the other by this share of its size before rounding no longer explains it.
TOLERANCE = {"float64": 1e-7, "float32": 1e-3}


class Assumption(enum.IntFlag):
    """The bits of `unmet`. `Assumption(int(unmet)).explain()` puts them in words.

    Example:
        >>> import jlsvi
        >>> jlsvi.theory.Assumption(0).explain()
        'all assumptions hold'
    """

    LINEAR = 1
    FEATURES = 2
    PARAMETERS = 4
    REWARDS = 8
    VALUES = 16
    RIDGE_FLOOR = 32
    RIDGE_CEILING = 64
    BETA = 128
    ALGORITHM = 256
    SEPARATE = 512
    FRESH = 1024

    def explain(self) -> str:
        """How each of these assumptions is broken."""
        return "; ".join(_BREACHES[bit] for bit in self) or "all assumptions hold"

    def unless(self, holds: Any) -> Array:
        """This bit as an int32 scalar, or 0 if every entry of `holds` is true."""
        return jnp.where(jnp.all(holds), np.int32(0), np.int32(self))


_BREACHES = {
    Assumption.LINEAR: "the MDP is not linear in its features",
    Assumption.FEATURES: "some ‖φ‖ is above 1",
    Assumption.PARAMETERS: "‖θ‖ or ‖μ‖ is above √d",
    Assumption.REWARDS: "rewards are noisy or leave [0, 1]",
    Assumption.VALUES: "the agent's V left [0, H]",
    Assumption.RIDGE_FLOOR: "the ridge λ is below 1",
    Assumption.RIDGE_CEILING: "the ridge λ is above 1",
    Assumption.BETA: "the bonus is below the theorem's at c = 1",
    Assumption.ALGORITHM: "the agent is not Algorithm 1 (a fixed β, no discount, no switch)",
    Assumption.SEPARATE: "the steps share one regression",
    Assumption.FRESH: "the agent had data before the run",
}


class Statement(NamedTuple):
    """One inequality. A `≲` in its formula hides a constant, which is taken as 1."""

    known_as: str
    source: str  # in arXiv:1907.05388, the paper of Jin, Yang, Wang and Jordan
    formula: str
    assumes: Assumption
    is_sum: bool = False  # over episodes, so it is reported as it stands and not at its tightest
    in_rewards: bool = False  # whether its sides are measured in rewards

    @property
    def hides_constant(self) -> bool:
        """Whether only the rate is claimed."""
        return "≲" in self.formula


_A = Assumption
_ALL = ~Assumption(0)
_COUNTED = _A.FRESH | _A.SEPARATE
_POTENTIAL = _COUNTED | _A.FEATURES | _A.RIDGE_FLOOR
_BOUNDED = _A.REWARDS | _A.VALUES

STATEMENTS = {
    "concentration": Statement(
        "uniform concentration",
        "Lemma B.3",
        "‖Σφ(V'−PV)‖ ≲ dH√log(dT/p)",
        _POTENTIAL | _BOUNDED | _A.ALGORITHM,
        in_rewards=True,
    ),
    "error": Statement(
        "least-squares error", "Lemma B.4", "|⟨φ,w⟩ − r − PV| ≤ b", _ALL, in_rewards=True
    ),
    "optimism": Statement("optimism (UCB)", "Lemma B.5", "Q* ≤ Q", _ALL, in_rewards=True),
    "recursion": Statement(
        "recursive formula", "Lemma B.6", "δ ≤ δ' + ζ + 2b", _ALL, in_rewards=True
    ),
    "regret": Statement(
        "optimistic regret", "Eq. 15", "regret ≤ Σδ₁", _ALL, is_sum=True, in_rewards=True
    ),
    "decomposition": Statement(
        "regret decomposition", "Eq. 15", "Σδ₁ ≤ Σζ + 2Σb", _ALL, is_sum=True, in_rewards=True
    ),
    "increments": Statement("bounded differences", "Eq. 16", "|ζ| ≤ 2H", _BOUNDED, in_rewards=True),
    "martingale": Statement(
        "Azuma–Hoeffding", "Eq. 16", "Σζ ≲ H√(Tι)", _BOUNDED, is_sum=True, in_rewards=True
    ),
    "widths": Statement("sum of bonuses", "Eq. 18", "Σ‖φ‖ ≤ H√(2Kdι)", _POTENTIAL, is_sum=True),
    "theorem": Statement(
        "regret bound", "Theorem 3.1", "regret ≲ √(d³H³Tι²)", _ALL, is_sum=True, in_rewards=True
    ),
    "trace": Statement("trace bound", "Lemma D.1", "ΣφᵀΛ⁻¹φ ≤ d", _A(0)),
    "policy_weights": Statement(
        "weights of Q^π",
        "Lemma B.1",
        "‖w(π)‖ ≤ 2H√d",
        _A.LINEAR | _A.PARAMETERS | _A.REWARDS,
        in_rewards=True,
    ),
    "weights": Statement(
        "weights in the algorithm",
        "Lemma B.2",
        "‖w‖ ≤ 2H√(dk/λ)",
        _COUNTED | _BOUNDED | _A.ALGORITHM,
        in_rewards=True,
    ),
    "potential_lower": Statement("elliptical potential", "Lemma D.2", "L ≤ Σu", _COUNTED),
    "potential_upper": Statement("elliptical potential", "Lemma D.2", "Σu ≤ 2L", _POTENTIAL),
    "potential_exact": Statement("determinant lemma", "Lemma D.2", "L = Σlog(1 + u)", _COUNTED),
    "self_normalised": Statement(
        "self-normalised bound", "Theorem D.3", "‖Σφε‖² ≤ σ²(L+2log(H/p))", _COUNTED
    ),
}


class Sides(NamedTuple):
    """Instances of a claim that left ≤ right."""

    left: Any
    right: Any

    def strain(self, unit: Any) -> Array:
        """About left/right − 1, and above 0 just where the claim fails by more than rounding.

        `unit` is the size of the numbers from which the sides were computed.
        """
        size = jnp.abs(self.right)
        slack = TOLERANCE[size.dtype.name] * (size + unit)
        return (self.left - self.right - slack) / (size + slack)

    def tightest(self, unit: Any) -> "Sides":
        """The instance with the most strain in two tables of one shape."""
        rows = Sides(*(side.reshape(-1, side.shape[-1]) for side in self))
        # A plain maximum is much faster than a search, so only one row is searched.
        row = at(rows, _largest_at(jnp.max(rows.strain(unit), axis=1)))
        return at(row, _largest_at(row.strain(unit)))


def _largest_at(values: Array) -> Array:
    return first_true(values >= jnp.max(values))


def tightest_of_each(sides: Sides, units: Array) -> Sides:
    """From n statements' instances `[n, m]`, each one's tightest, `[n]`."""
    strain = sides.strain(units[:, None])
    found = first_true((strain >= jnp.max(strain, axis=1, keepdims=True)).T)
    return Sides(*(read(side, (np.arange(len(units), dtype=np.int32), found)) for side in sides))
