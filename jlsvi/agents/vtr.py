"""UCRL-VTR: optimistic planning in a linear mixture MDP, fitted by value-targeted regression."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jlsvi.agents.greedy import TIES, clip_bounds, greedy_odds, masked
from jlsvi.agents.protocol import Abilities
from jlsvi.agents.queries import Answers, Queries, with_ridge
from jlsvi.core import checks
from jlsvi.core.episodes import Episode, Transitions, from_episodes
from jlsvi.core.feature_maps import Sites
from jlsvi.core.samples import encode, zero_unless
from jlsvi.core.spec import Spec
from jlsvi.core.status import Status, warn_of_new
from jlsvi.kernels.batching import at, at_step, read
from jlsvi.kernels.precision import astype, dot, dtype_in_jit, float64_scope, floats, indices
from jlsvi.kernels.reductions import largest
from jlsvi.regression import gram as grams

# For the factors of one run. Every plan reads them all, so far more would also never finish.
MAX_GRAM_BYTES = 2**30


class State(NamedTuple):
    """The state of UCRL-VTR. `theta`, `episodes` and `status` are public.

    There are D regressions: 1, or H − 1 for a tabular mixture whose dynamics depend on the step.
    Their weights are `[d]` with kernels, and else `[A·S, S]`: one block for each action and state.
    """

    spec: Spec
    gram: grams.Factored  # [D, ...], M
    moments: Array  # [D, *weights], ΣX·V(x')
    theta: Array  # [D, *weights]
    log_odds: Array  # log(1/δ)
    scores: Array  # [H, A, S], the plan's unclipped action values
    values: Array  # [H, S], the plan's V, in units of the reward scale
    episodes: Array
    status: Array

    @property
    def plans(self) -> int:
        """There has been at least one, in `init`."""
        return 1


class UCRLVTR(Queries):
    """UCRL-VTR of Ayoub, Jia, Szepesvári, Wang and Yang (2020); `jlsvi.ucrl_vtr` is this class.

    It knows the mean rewards r and the kernels P_j, and learns the θ of P = Σθ_j·P_j. With
    X(x, a)_j = (P_j V)(x, a) for the next step's V, and h counted from 0:

        M = λI + ΣXXᵀ,    θ = M⁻¹ ΣX·V(x'),    Q = clip(r + ⟨X, θ⟩ + radius·√(XᵀM⁻¹X))
        radius = √λ·B + (H − h)/2 · √(2·log(1/δ) + log(det M / det λI))

    Each target keeps the V of its own episode. A finite MDP without kernels is a tabular mixture,
    whose M is one S × S block for each state and action, and for each step if the dynamics depend
    on it. A plan then costs O(H·S³A), and with kernels O(H·SAd·(S + d)).

    The paper has rewards in [0, 1]. For other ranges X, V and the radius are in units of the
    rewards' span, and the clip is what H steps can pay.

    Args:
        beta: A fixed radius, in the units of the rewards, in place of the paper's.
        ridge: λ.
        delta: δ, the chance that the radius may fail. The default is 1/`capacity`.
        norm_bound: B. The default is the environment's, and √(number of blocks) if tabular.
        clip: `"horizon"` is the paper's [0, H], and `"range"` is what the remaining steps can pay.
        ties: `"random"` as in the paper, `"score"` or `"first"`; see `jlsvi.lsvi`.

    Example:
        >>> import jax, jlsvi
        >>> out = jlsvi.run(jlsvi.ucrl_vtr(), jlsvi.envs.wide_tree(), jax.random.key(0), 1000)
        >>> float(out.regret[-1])
        0.0
    """

    beta: Array | None
    ridge: Array
    delta: Array | None
    norm_bound: Array | None
    clip: str = eqx.field(static=True)
    ties: str = eqx.field(static=True)

    def __init__(
        self,
        beta: ArrayLike | None = None,
        ridge: ArrayLike = 1.0,
        *,
        delta: ArrayLike | None = None,
        norm_bound: ArrayLike | None = None,
        clip: str = "horizon",
        ties: str = "random",
    ):
        self.beta = None if beta is None else checks.non_negative("beta", beta)
        self.ridge = checks.positive("ridge", ridge)
        if delta is not None:
            delta = checks.number("delta", delta, lambda x: (x > 0) & (x <= 1), "in (0, 1]")
        self.delta = delta
        self.norm_bound = None if norm_bound is None else checks.positive("norm_bound", norm_bound)
        self.clip = checks.choice("clip", clip, ("horizon", "range"))
        self.ties = checks.choice("ties", ties, TIES)

    def init(self, spec: Spec, capacity: int | None = None) -> State:
        """The planned state before any data.

        Args:
            spec: That of a finite environment.
            capacity: K, which sets δ = 1/K. It does not limit how much can be observed.
        """
        if not isinstance(spec, Spec) or spec.known is None:
            raise ValueError(
                "ucrl_vtr needs finitely many states and their mean rewards; give it the spec of "
                "a finite environment, or use lsvi_ucb"
            )
        if capacity is None and self.beta is None and self.delta is None:
            raise ValueError("the radius depends on the number of episodes; give capacity or delta")
        designs, shape = _sizes(spec)
        size = 8 * designs * math.prod(shape) * shape[-1]
        if size > MAX_GRAM_BYTES:
            raise ValueError(
                f"ucrl_vtr would need {size / 2**30:.1f} GiB a run for this environment, and the "
                f"limit is {MAX_GRAM_BYTES >> 30}; describe it by a few kernels with "
                "jlsvi.envs.linear_mixture, or use lsvi_ucb"
            )
        episodes = 1 if capacity is None else checks.count("capacity", capacity)
        return self._init(spec.astype(np.float64), floats(math.log(episodes)))

    def plan(self, state: State, key: Array) -> State:
        """The backward pass. Call it after `observe` and before `act`. It draws nothing."""
        self.check_state(state)
        planned = self._plan(with_ridge(state, state.gram, self.ridge))
        warn_of_new(planned.status, state.status)
        return planned

    def observe(self, state: State, episode: Episode) -> State:
        """Learns from one episode, with the values of the current plan as targets."""
        self.check_state(state)
        learned = _learn(state, from_episodes(state.spec, episode))
        warn_of_new(learned.status, state.status)
        return learned

    @property
    def abilities(self) -> Abilities:
        """See `jlsvi.agents.Abilities`."""
        if type(self) is not UCRLVTR:
            return Abilities()
        return Abilities(keeps_spec=True, policy=self._unrounded_policy, resume=self._resume)

    def check_state(self, state: State) -> None:
        if not isinstance(state, State):
            raise ValueError(f"state must come from agent.init, but is a {type(state).__name__}")
        if dtype_in_jit(state.theta) != np.float64:
            raise ValueError(
                "the state has become float32; keep it in JAX arrays, outside jnp calls"
            )
        if state.values.ndim > 2:
            raise ValueError("the state is a batch of states; call the agent under jax.vmap")

    def _resume(self, state: State, episodes: int) -> State:
        self.check_state(state)
        return with_ridge(state, state.gram, self.ridge)

    @jax.jit
    @float64_scope()
    def _init(self, spec: Spec, log_episodes: Array) -> State:
        agent, (designs, shape) = astype(self, np.float64), _sizes(spec)
        gram: Any = grams.empty(
            "dense" if len(shape) == 1 else "block", designs, shape, agent.ridge
        )
        log_odds = log_episodes if agent.delta is None else -jnp.log(agent.delta)
        zeros, no_plan = jnp.zeros((designs, *shape)), jnp.zeros(())
        zero = jnp.zeros((), np.int32)
        return agent._plan(State(spec, gram, zeros, zeros, log_odds, no_plan, no_plan, zero, zero))

    @jax.jit
    @float64_scope()
    def _plan(self, state: State) -> State:
        spec, agent = state.spec, astype(self, np.float64)
        known: Any = spec.known
        radii, (low, high) = agent._radii(state), agent._bounds(spec)

        def best(scores: Array, h: Any) -> Array:
            top = largest(masked(scores, spec.all_sites(h).allowed))
            return jnp.clip(top, read(low, h), read(high, h)) / spec.reward_scale

        def back_up(values: Array, h: Array) -> tuple[Array, tuple[Array, Array]]:
            gram, theta = at((state.gram, state.theta), 0 if len(state.theta) == 1 else h)
            inputs = values if known.kernels is None else dot(at_step(known.kernels, h), values)
            onward = spec.reward_scale * dot(theta, inputs) + read(radii, h) * gram.widths(inputs)
            scores = at_step(known.rewards, h) + onward.reshape(known.rewards.shape[1:])
            values = best(scores, h)
            return values, (scores, values)

        # At the last step X is 0, so Q is the reward.
        last = (known.rewards[-1], best(known.rewards[-1], spec.horizon - 1))
        earlier = lax.scan(back_up, last[1], indices(spec.horizon - 1), reverse=True)[1]
        scores, values = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), earlier, last)
        status = state.status | Status.NON_FINITE.when(~jnp.isfinite(scores))
        return state._replace(scores=scores, values=values, status=status)

    def _radii(self, state: State) -> Array:
        """`[H]`, in the units of the rewards."""
        spec: Any = state.spec
        if self.beta is not None:
            return jnp.full(spec.horizon, self.beta)
        bound = spec.known.norm_bound if self.norm_bound is None else self.norm_bound
        if bound is None:  # Each block of θ is a distribution, of length at most 1.
            bound = math.sqrt(math.prod(state.theta.shape[:-1]))
        noise = np.arange(spec.horizon, 0, -1) / 2
        growth = jnp.sqrt(2 * state.log_odds + jnp.sum(state.gram.log_det))
        return spec.reward_scale * (jnp.sqrt(self.ridge) * bound + noise * growth)

    def _bounds(self, spec: Spec) -> tuple[Array, Array]:
        low, high = clip_bounds("range", spec, floats(1))
        if self.clip == "range":
            return low, high
        return jnp.full_like(low, low[0]), jnp.full_like(high, high[0])

    def _answers(self, state: State, h: Array, site: Sites) -> Answers:
        spec, scores = state.spec, read(state.scores, (h, slice(None), site.obs))
        clipped = jnp.clip(scores, *at(self._bounds(spec), h))
        odds = greedy_odds(scores, clipped, site.allowed, spec.reward_scale, self.ties)
        return Answers(clipped, scores, None, odds)


ucrl_vtr = UCRLVTR


def _sizes(spec: Any) -> tuple[int, tuple[int, ...]]:
    """How many regressions there are, and the shape of the weights of each."""
    if spec.known.kernels is not None:
        return 1, (spec.known.kernels.shape[1],)
    designs = 1 if spec.known.stationary else max(spec.horizon - 1, 1)
    return designs, (spec.num_actions * spec.num_states, spec.num_states)


@jax.jit
def _learn(state: State, transitions: Transitions) -> State:
    spec: Any = state.spec
    samples, status = encode(spec, transitions, shared=len(state.theta) == 1)
    with float64_scope():
        state = state._replace(episodes=state.episodes + 1, status=state.status | status)
        if spec.horizon == 1:
            return state
        samples = jax.tree.map(lambda x: x[:-1], samples)  # the last has X = 0, and teaches nothing
        states, values = samples.here.obs, state.values[1:]
        targets = zero_unless(samples.continues, jax.vmap(read)(values, samples.next.obs))
        if spec.known.kernels is None:
            inputs, blocks = values, samples.action * spec.num_states + states
        else:
            rows = jax.vmap(lambda h, a, x: at_step(spec.known.kernels, h, slice(None), a, x))
            inputs = jax.vmap(dot)(rows(samples.h, samples.action, states), values)
            inputs, blocks = inputs[..., None], jnp.zeros_like(states)
        # X takes the place of φ.
        samples = samples._replace(here=samples.here._replace(code=inputs), action=blocks)
        samples = samples.only(samples.live)._replace(in_order=len(state.theta) > 1 or None)
        gram, _ = state.gram.added(samples, in_blocks=False)
        address = gram.address(samples)
        moments = state.moments.at[address].add(gram.rows(samples) * targets[:, None])
        solve = jax.vmap(lambda root, moment: dot(dot(root, moment), root))
        theta = state.theta.at[address].set(solve(read(gram.root, address), read(moments, address)))
        return state._replace(gram=gram, moments=moments, theta=theta)
