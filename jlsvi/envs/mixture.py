"""Linear mixture MDPs: P = Σθ_j·P_j, with known kernels P_j and unknown weights θ."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jlsvi.core import checks
from jlsvi.core.spec import Known
from jlsvi.envs.mdp import FiniteMDP
from jlsvi.envs.tables import finite, from_outcomes, start_distribution, terminal_mask
from jlsvi.kernels.precision import float64_scope, floats

# Signed kernels can cancel to a probability that is this far below zero by rounding alone.
CANCELLATION = 1e-12
# The hard instance has 2^(d−1) actions, so its kernels soon outgrow any machine.
MAX_KERNEL_BYTES = 2**28


@float64_scope()
def linear_mixture(
    kernels: Any, theta: Any, rewards: Any, horizon: int, *, norm_bound: Any = None, **options: Any
) -> FiniteMDP:
    """A finite MDP with transitions Σθ_j·P_j. It works under `jit` and `vmap`.

    Its spec holds the kernels and the bound, for `jlsvi.ucrl_vtr`, but not θ.

    Args:
        kernels: `[d,S,A,S]` or `[H,d,S,A,S]`. They may be signed, as long as the mixture's rows
            are distributions.
        theta: The true weights `[d]`, the same at every step.
        rewards: `[S,A]` or `[H,S,A]`.
        horizon: H.
        norm_bound: B ≥ ‖θ‖. The default is 1, which holds for every convex mixture, or ‖θ‖ if
            that is larger.
        **options: Those of `finite`, such as `start`, `terminal` and `features`.

    Example:
        >>> import jlsvi
        >>> stay, swap = [[[1, 0]], [[0, 1]]], [[[0, 1]], [[1, 0]]]
        >>> env = jlsvi.envs.linear_mixture([stay, swap], [0.75, 0.25], [[0], [1]], horizon=2)
        >>> float(jlsvi.optimal_value(env))
        0.25
    """
    horizon = checks.horizon(horizon)
    if options.get("layout", "SAS") != "SAS":
        raise ValueError("kernels have one layout, [d,S,A,S]; swap their axes and leave layout out")
    kernels, theta = checks.numbers("kernels", kernels), checks.numbers("theta", theta)
    if kernels.ndim not in (4, 5) or not kernels.size:
        raise ValueError(f"kernels has shape {kernels.shape}; give [d,S,A,S] or [H,d,S,A,S]")
    dim, states, actions = kernels.shape[-4:-1]
    one_step = (dim, states, actions, states)
    checks.shape("kernels", kernels, {"[d,S,A,S]": one_step, "[H,d,S,A,S]": (horizon, *one_step)})
    checks.shape("theta", theta, {"[d]": (dim,)})

    xp = checks.library(kernels, theta, options.get("terminal"))
    weights = theta.reshape(*[1] * (kernels.ndim - 4), dim, 1, 1, 1)
    mixed = xp.sum(weights * kernels, axis=-4)
    mixed = xp.where((mixed < 0) & (mixed > -CANCELLATION), 0, mixed)
    is_terminal = terminal_mask(options.get("terminal"), states)
    if xp is np:
        unused = ~mixed.any(-1, keepdims=True)  # `finite` knows which rows may be
        checks.distribution("the mixture of kernels", np.where(unused, 1 / states, mixed))
    env = finite(mixed, rewards, horizon, **options)

    norm = xp.sqrt(xp.sum(theta**2))
    bound = checks.positive("norm_bound", xp.maximum(norm, 1) if norm_bound is None else norm_bound)
    if not checks.is_traced(bound, norm) and float(bound) < norm * (1 - CANCELLATION):
        raise ValueError(f"norm_bound is {float(bound):g}, but must be at least ‖theta‖ = {norm:g}")
    # A terminal state is worth 0, whatever value an agent holds for it.
    ends = is_terminal.reshape(1, 1, 1, 1, states)
    onward = floats(xp.where(ends, 0, kernels.reshape(-1, *one_step)).swapaxes(2, 3))
    known = Known(env.mean_rewards, len(onward) == 1, onward, bound)
    return eqx.tree_at(lambda env: env.spec, env, env.spec.knowing(known))


def wide_tree(leaves: int = 3, *, features: Any = None) -> FiniteMDP:
    """WideTree (Ayoub et al. 2020): two steps, with most of the model irrelevant to the values.

    At the root, state 0, action 0 leads to the good state 1 and action 1 to the bad state 2. Either
    action pays 1 in the good state and 0 in the bad one, and each of those four pairs leads
    uniformly to `leaves` states of its own. So S is 3 + 4·`leaves`, and V* is 1. `ucrl_vtr` takes
    it as a tabular mixture.

    Example:
        >>> import jlsvi
        >>> jlsvi.envs.wide_tree(leaves=3).spec.horizon
        2
    """
    leaves = checks.count("leaves", leaves)
    states = 3 + 4 * leaves
    checks.room(4 * states * leaves, "leaves")
    next_states = np.tile(np.arange(states).reshape(1, -1, 1, 1), (1, 1, 2, leaves))
    next_states[0, 0] = [[1], [2]]
    next_states[0, 1:3] = np.arange(3, states).reshape(2, 2, leaves)
    rewards = np.zeros((1, states, 2, 1))
    rewards[0, 1] = 1
    uniform, never_ends = np.full(next_states.shape, 1 / leaves), np.zeros((1, 1, 1, 1), bool)
    start = start_distribution(0, states)
    return from_outcomes(uniform, next_states, rewards, never_ends, 2, start, features=features)


def hard_mixture(
    key: Array, dim: int = 4, horizon: int = 10, *, gap: Any = None, features: Any = None
) -> FiniteMDP:
    """A hard instance, after the lower bound of Zhou, Gu and Szepesvári (2021).

    States 0 to H form a chain, and state H + 1 is an absorbing goal that pays 1 a step. An action
    is a vector a in {−1, 1}^(d−1), where a_j is 1 if bit j of its index is set. A step jumps to the
    goal with probability 1/H + ⟨μ, a⟩, and else moves along the chain. The weights are θ = (1, μ).

    Args:
        key: Draws the signs of μ.
        dim: d, the number of kernels. There are 2^(d−1) actions.
        horizon: H.
        gap: Δ, the size of each entry of μ. It is at most 1/(H(d − 1)), and by default half that.
        features: As for `finite`.

    Example:
        >>> import jax, jlsvi
        >>> jlsvi.envs.hard_mixture(jax.random.key(0), dim=4, horizon=10).spec.num_states
        12
    """
    dim, horizon = checks.count("dim", dim, minimum=2), checks.count("horizon", horizon, minimum=2)
    states, goal = horizon + 2, horizon + 1
    if dim - 1 > np.log2(MAX_KERNEL_BYTES / (8 * dim * states**2)):
        raise ValueError(
            f"dim={dim} and horizon={horizon} give 2^{dim - 1} actions and more than "
            f"{MAX_KERNEL_BYTES >> 20} MiB of kernels; lower either"
        )
    widest = 1 / (horizon * (dim - 1))
    gap = checks.number(
        "gap",
        widest / 2 if gap is None else gap,
        lambda x: (x >= 0) & (x <= widest * (1 + CANCELLATION)),
        f"from 0 to 1/(horizon·(dim − 1)) = {widest:g}",
    )

    vectors = 2 * (np.arange(2 ** (dim - 1)) >> np.arange(dim - 1)[:, None] & 1) - 1
    jumps = np.vstack([np.full(vectors.shape[1], 1 / horizon), vectors])[:, None]  # [d, 1, A]
    kernels = np.zeros((dim, states, jumps.shape[-1], states))
    kernels[:, :horizon, :, goal] = jumps
    for state in range(horizon):
        kernels[:, state, :, state + 1] = -jumps[:, 0]
    kernels[0] += np.eye(states)[[*range(1, goal), horizon, goal], None]
    rewards = np.zeros(kernels.shape[1:3])
    rewards[goal] = 1

    is_positive = jax.random.bits(checks.key("key", key), (dim,), np.uint32) % 2 == 1
    with float64_scope():
        xp = checks.library(is_positive, gap)
        theta = xp.where(np.arange(dim) == 0, 1.0, xp.where(is_positive, gap, -gap))
    return linear_mixture(kernels, theta, rewards, horizon, features=features, max_successors=2)
