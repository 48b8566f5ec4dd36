"""Builds an LSVI agent's state from logged episodes, with one factorisation for each matrix.

The sums are products of sparse count matrices with a table of feature rows. With finite states
that table is the feature table itself, so no transition's features are ever written out.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg, sparse

from jlsvi.agents.exploration import Residuals
from jlsvi.agents.state import State, with_ridge_for
from jlsvi.core import data
from jlsvi.core.data import Episode, Transitions
from jlsvi.core.status import Status
from jlsvi.features import Table
from jlsvi.kernels.precision import float64_scope, floats
from jlsvi.regression.memory import Replay
from jlsvi.regression.memory.statistics import Successors

# Forming Λ squares the features' condition number. Past this condition of Λ, QR is used instead.
MAX_CONDITION = 1e5


def absorbed(state: State, episodes: Episode, live: np.ndarray) -> State:
    """`state`, which must be fresh, with the `live` steps of the episodes learned."""
    spec, designs = state.spec, len(state.rewards)
    steps = _transitions(episodes, live)
    design = steps.h * (designs > 1)
    # Each transition belongs to one matrix, and has one row of the table.
    form = spec.features.form
    group = design if form == "dense" else design * spec.num_actions + steps.action
    if isinstance(state.memory, Replay):
        state, table, status = _replayed(state, steps, design)
        memory = state.memory
        row = np.arange(len(group))
    else:
        table, row = _feature_rows(state, steps)
        if form == "one_hot":
            group = group * spec.num_states + steps.obs
        memory = _statistics(state, steps, design, group, table, row)
        with float64_scope():
            extremes = floats([steps.reward.min(), steps.reward.max()])
            status = Status.REWARD_RANGE.when(data.is_stray(spec, extremes))

    groups, ridge = state.rewards.size // table.shape[1], float(np.asarray(state.gram.ridge)[0])
    counts = np.bincount(group, minlength=groups)
    if form == "one_hot":
        matrix, extra = counts + ridge, {"visits": counts}
        root, log_det = matrix**-0.5, np.log1p(counts / ridge)
    else:
        visits = sparse.csr_array((np.ones(len(row)), (group, row)), (groups, len(table)))
        units = (
            np.ones(table.shape[1])
            if state.gram.units is None
            else np.asarray(state.gram.units, np.float64)[0]
        )
        factors = [_factor(table, visits[[g]], ridge, units) for g in range(groups)]
        (matrix, root, log_det), extra = map(np.array, zip(*factors, strict=True)), {}
    squares, seen = (np.bincount(design, weights, designs) for weights in (steps.reward**2, None))
    gram = {"root": root, "log_det": log_det.reshape(designs, -1).sum(axis=1), **extra}
    new_gram = _updated(state.gram, **gram)
    reward = floats(steps.reward, spec.dtype)
    fitted, paid = _tallies(state, new_gram, reward, steps.terminated)
    return state._replace(
        gram=new_gram,
        directions=fitted,
        paid=paid,
        rewards=_like(state.rewards, _sums(group, groups, steps.reward, table, row)),
        residuals=state.residuals
        and Residuals(*map(_like, state.residuals, (squares, seen - np.asarray(fitted)))),
        matrix=_like(state.matrix, matrix),
        memory=memory,
        episodes=_like(state.episodes, len(live)),
        status=state.status | status,
    )


@jax.jit
@float64_scope()
def _tallies(state: State, gram: Any, rewards: Array, terminated: Array) -> tuple:
    directions = jax.vmap(lambda one: one.directions(state.rewards[0].size))(gram)
    return directions, state.paid.added(rewards, jnp.ones_like(terminated), ~terminated)


@float64_scope()
def _like(old: Any, new: Any) -> Any:
    return None if old is None else jnp.asarray(np.reshape(new, old.shape), old.dtype)


def _updated(module: Any, **fields: Any) -> Any:
    changes = {name: _like(getattr(module, name), new) for name, new in fields.items()}
    return dataclasses.replace(module, **changes)


def _transitions(episodes: Episode, live: np.ndarray) -> Any:
    def kept(array: np.ndarray) -> Any:
        return array.reshape(live.size, *array.shape[2:]) if live.all() else array[live]

    return Transitions(
        h=kept(np.broadcast_to(np.arange(live.shape[1], dtype=np.int32), live.shape)),
        obs=jax.tree.map(lambda x: kept(x[:, :-1]), episodes.obs),
        action=kept(episodes.actions),
        reward=kept(episodes.rewards),
        next_obs=jax.tree.map(lambda x: kept(x[:, 1:]), episodes.obs),
        terminated=kept(episodes.terminated),
        mask=kept(live),
    )


def _feature_rows(state: State, steps: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a finite problem, and which of them each transition has."""
    features = state.spec.features
    if not isinstance(features, Table):
        return np.ones((1, 1)), np.zeros_like(steps.h)
    table = np.asarray(features.by_state, np.float64)
    row = steps.obs if features.stationary else steps.h * table.shape[1] + steps.obs
    if features.form == "dense":
        table, row = table.swapaxes(2, 3), row * table.shape[3] + steps.action
    return table.reshape(-1, table.shape[-1]), row


def _sums(bins: Any, size: int, weights: Any, table: np.ndarray, row: Any) -> np.ndarray:
    """For each bin, the weighted sum of its transitions' rows."""
    if size * len(table) > 2 * len(row):
        return sparse.coo_array((weights, (bins, row)), (size, len(table))) @ table
    totals = np.bincount(bins * len(table) + row, weights, size * len(table))
    return totals.reshape(size, -1) @ table


def _factor(
    table: np.ndarray, visits: Any, ridge: float, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Λ, Cᵀ and log(det Λ / det λI), given how often each row of the table was seen."""
    rows = table[visits.indices]
    rows *= np.sqrt(visits.data)[:, None]
    rows /= units
    identity = np.eye(table.shape[1])
    matrix = rows.T @ rows + ridge * identity
    if np.linalg.cond(matrix) <= MAX_CONDITION:
        upper = linalg.cholesky(matrix)
    else:
        upper = np.linalg.qr(np.vstack([rows, np.sqrt(ridge) * identity]), mode="r")
    root = linalg.solve_triangular(upper, identity, trans="T")
    return (
        matrix * np.outer(units, units),
        root / units,
        float(np.sum(np.log(np.diag(upper) ** 2 / ridge))),
    )


def _statistics(state: State, steps: Any, design: Any, group: Any, table: Any, row: Any) -> Any:
    memory: Any = state.memory
    designs, states, onward = len(memory.flows), memory.flows.shape[-1], 1.0 - steps.terminated
    landing = design * states + steps.next_obs
    arrivals = [np.bincount(landing, w, designs * states) for w in (onward, onward * steps.reward)]
    memory = _updated(memory, arrivals=np.reshape(arrivals, (2, designs, states)).swapaxes(0, 1))
    groups = state.rewards.size // table.shape[1]
    if not isinstance(memory, Successors):
        bins = group.astype(np.int64) * states + steps.next_obs
        flows = _sums(bins, groups * states, onward, table, row)
        return _updated(memory, flows=flows.reshape(groups, states, -1).swapaxes(1, 2))

    found = sparse.csr_array((onward, (group, steps.next_obs)), (groups, states))
    found.eliminate_zeros()
    most, slots = np.diff(found.indptr).max(), memory.flows.shape[1]
    if most > slots:
        raise ValueError(f"max_successors is {slots}, but the episodes need {most}; raise it")
    owner = found.tocoo().row
    listed = np.zeros((2, groups, slots), np.int32)
    listed[:, owner, np.arange(found.nnz) - found.indptr[owner]] = found.data, found.indices
    flows, next_states = listed.reshape(2, designs, -1, slots).swapaxes(2, 3)
    return _updated(memory, flows=flows, states=next_states)


def _replayed(state: State, steps: Any, design: np.ndarray) -> tuple[State, np.ndarray, Array]:
    order = np.argsort(design, kind="stable")
    positions = np.empty_like(design)
    positions[order] = np.arange(len(design)) - np.searchsorted(design[order], design[order])
    steps = steps._replace(reward=floats(steps.reward, state.spec.dtype))
    memory, units, rows, live, status = _store(state, steps, positions, len(state.rewards) == 1)
    if not np.all(live):
        bad = int(np.argmin(live))
        episode = np.sum(steps.h[: bad + 1] == 0) - 1
        raise ValueError(f"episode {episode}, step {steps.h[bad]}: the features are not finite")
    return (
        state._replace(memory=memory, gram=dataclasses.replace(state.gram, units=units)),
        np.asarray(rows, np.float64),
        status,
    )


@functools.partial(jax.jit, static_argnums=3)
def _store(state: Any, transitions: Transitions, positions: Array, shared: bool) -> tuple:
    steps, status = data.encode(state.spec, transitions, shared)
    with float64_scope():
        memory = state.memory.placed(state.gram, steps, positions)
        return (
            memory,
            with_ridge_for(state, steps).gram.units,
            state.gram.rows(steps),
            steps.live,
            status,
        )
