"""How new transitions enter an LSVI agent's state."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.agents.settings import Settings
from jlsvi.agents.state import State
from jlsvi.agents.values import Values
from jlsvi.core.episodes import Transitions
from jlsvi.core.samples import Samples, encode
from jlsvi.core.spec import or_any
from jlsvi.core.status import Status
from jlsvi.kernels.batching import at, read, repeat
from jlsvi.kernels.precision import astype, float64_scope, indices

# Large batches are taken in chunks, whose features are never all written out.
CHUNK_SIZES = (2**11, 2**17)
BLOCKS_IN_CHUNK = 16
WEIGHED_TOGETHER = 256


@jax.jit
def learn_episode(agent: Settings, state: State, episode: Transitions) -> State:
    """By rank-one updates."""
    return _learn(agent, state, episode, is_episode=True)


@jax.jit
def learn_loose(agent: Settings, state: State, loose: Transitions) -> State:
    """In blocks, if there are enough of them."""
    count = len(loose.mask)
    spec, block = state.spec, state.data.gram.least_block()
    # A chunk pools well if it is long. Its own sums are not compensated, so in float32 it is not.
    if spec.num_states and spec.dtype == np.float64:
        block = max(block, len(state.data.counts) * spec.num_states * spec.num_actions)
    size = int(np.clip(BLOCKS_IN_CHUNK * block, *CHUNK_SIZES))
    if count <= size:
        return _learn(agent, state, loose) if count else state
    chunks = -(-count // size)
    size = -(-count // chunks)

    def one_chunk(i: Array, state: State) -> State:
        with float64_scope():
            first = jnp.minimum(i * size, count - size)  # the last one is moved back to fit
            chunk = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), loose)
            is_new = first + indices(size) >= i * size
        return _learn(agent, state, chunk._replace(mask=chunk.mask & is_new))

    return repeat(chunks, one_chunk, state)


def _learn(agent: Settings, state: State, given: Transitions, is_episode: bool = False) -> State:
    samples, faults = encode(state.spec, given, agent.shared, chained=is_episode)
    with float64_scope():
        state = _with_ridge_for(state, samples)
        weight = _weights(astype(agent, agent.dtype), state, samples)
        if weight is not None:
            is_sound = jnp.isfinite(weight) & (weight >= 0)
            faults |= Status.NON_FINITE.when(samples.live & ~is_sound)
            samples = samples._replace(weight=weight).only(is_sound)
        samples = samples._replace(in_order=(is_episode and not agent.shared) or None)
        data, samples, no_room = state.data.added(state.spec, samples, in_blocks=not is_episode)
        return state._replace(
            data=data,
            paid=state.paid.added(samples.reward, samples.live, samples.continues),
            episodes=state.episodes + jnp.sum(samples.live & (samples.h == 0), dtype=np.int32),
            status=state.status | faults | no_room,
        )


def _with_ridge_for(state: State, samples: Samples) -> State:
    data = state.data.with_ridge_for(state.spec, samples)
    if data is state.data:
        return state
    # Determinants under two ridges cannot be compared, so an agent with a `switch` is due to plan.
    has_grown = jnp.not_equal(data.gram.units, state.data.gram.units).any()  # type: ignore[arg-type]
    log_det = jnp.where(has_grown, -jnp.inf, state.plan.log_det)
    return state._replace(data=data, plan=state.plan._replace(log_det=log_det))


def _weights(agent: Settings, state: State, samples: Samples) -> Array | None:
    """The weight that the rule gives each sample, if it gives any."""

    def weigh(sample: Any) -> Array | None:
        site = sample.here._replace(allowed=or_any(sample.here.allowed))
        width = at(state.data.gram, sample.design).widths(site.code)
        h = sample.design if agent.stationary else sample.h
        values = Values.planned(agent, state, h, site, width)
        weights = agent.exploration.transition_weights(values.fit, width, values.step)
        if weights is None:
            return None
        return read(jnp.broadcast_to(weights, width.shape), sample.action).astype(width.dtype)

    if jax.eval_shape(lambda: weigh(at(samples, 0))) is None:
        return None
    return lax.map(weigh, samples, batch_size=WEIGHED_TOGETHER)
