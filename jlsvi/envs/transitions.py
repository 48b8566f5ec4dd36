"""From the forms in which users store transitions to lists of m outcomes, `[T,S,A,m]`."""

from typing import Any, NamedTuple

import numpy as np

from jlsvi.core import checks
from jlsvi.envs import sparse

# Up to this many states, dense tables are as fast as lists of successors.
SMALL = 32
# Steps of a table that are this close, relative to its largest entry, count as equal.
ROUNDING = 1e-6
# The axis of a dense table that holds the state.
STATE_AXIS = {"SAS": -3, "ASS": -2}


class Sizes(NamedTuple):
    """Of a problem, with the order of the axes in its dense tables."""

    horizon: int
    states: int
    actions: int
    layout: str

    @property
    def by_action(self) -> dict[str, tuple[int, ...]]:
        """The shapes of a table with an entry for each state and action."""
        one_step = (self.states, self.actions)
        return {"[S,A]": one_step, "[H,S,A]": (self.horizon, *one_step)}

    @property
    def by_outcome(self) -> dict[str, tuple[int, ...]]:
        """The shapes of a table with an entry for each next state too."""
        one_step = tuple(self.states if axis == "S" else self.actions for axis in self.layout)
        axes = ",".join(self.layout)
        return {f"[{axes}]": one_step, f"[H,{axes}]": (self.horizon, *one_step)}

    def in_order(self, table: Any) -> Any:
        """A table of this layout as `[T,S,A,·]`."""
        return table.reshape(-1, *table.shape[-3:]).swapaxes(STATE_AXIS[self.layout], -3)


class Outcomes(NamedTuple):
    """Where each state and action can lead."""

    probabilities: Any  # [T,S,A,m]; NaN in a traced row that has more than m successors
    next_states: Any  # [T,S,A,m], or None if outcome i is state i
    steps_differ: bool

    def of_next_state(self, values: Any) -> Any:
        """A vector `[S]` at each outcome."""
        if self.next_states is None:
            return values.reshape(1, 1, 1, -1)
        return checks.library(values, self.next_states).asarray(values)[self.next_states]

    def paid(self, name: str, rewards: Any, sizes: Sizes) -> Any:
        """Rewards at each outcome, from a vector `[S]` or any form that transitions take."""
        if sparse.has_sparse(rewards):
            rows = sparse.stacked(name, rewards)
            if (len(rewards), rows.shape[1]) != (sizes.actions, sizes.states):
                raise ValueError(f"{name} must be {sizes.actions} matrices of {sizes.states} rows")
            columns = self.of_next_state(np.arange(sizes.states))
            return sparse.entries_at(rows, np.broadcast_to(columns, self.probabilities.shape))
        rewards = checks.numbers(name, rewards)
        checks.shape(name, rewards, {"[S]": (sizes.states,), **sizes.by_outcome})
        if rewards.ndim == 1:
            return self.of_next_state(rewards)
        rewards, xp = sizes.in_order(rewards), checks.library(rewards, self.next_states)
        if self.next_states is None:
            return rewards
        return xp.take_along_axis(rewards, self.next_states, -1)


def read(transitions: Any, horizon: int, layout: str) -> tuple[Any, Sizes]:
    """The transitions as one dense or sparse array, and the sizes that they imply."""
    checks.choice("layout", layout, STATE_AXIS)
    if sparse.has_sparse(transitions):
        rows = sparse.stacked("transitions", transitions)
        return rows, Sizes(horizon, rows.shape[1], len(transitions), layout)
    table, axes = checks.numbers("transitions", transitions), ",".join(layout)
    if table.ndim not in (3, 4) or not table.size:
        raise ValueError(f"transitions has shape {table.shape}; give [{axes}] or [H,{axes}]")
    fitting = [name for name, axis in STATE_AXIS.items() if table.shape[axis] == table.shape[-1]]
    if fitting and layout not in fitting:
        raise ValueError(
            f"transitions has shape {table.shape}, which is not [{axes}]; "
            f'if it is [{",".join(fitting[0])}], give layout="{fitting[0]}"'
        )
    states, actions = (table.shape[layout.index(axis) - 3] for axis in "SA")
    sizes = Sizes(horizon, states, actions, layout)
    checks.shape("transitions", table, sizes.by_outcome)
    return table, sizes


def outcomes(table: Any, sizes: Sizes, is_used: Any, max_successors: int | None) -> Outcomes:
    """The checked outcomes of what `read` gave. Rows may be all zero unless `is_used` `[T,S,A]`."""
    if sparse.is_sparse(table):
        checks.require("the least of transitions", table.min(), table.min() >= 0, "zero or more")
        slots = _slots(sizes.states, int(np.diff(table.indptr).max()), max_successors)
        entries, columns = sparse.listed(table, slots)
        sizes = sizes._replace(layout="ASS")
        next_states = None if columns is None else sizes.in_order(columns)
        return Outcomes(_distributions(entries, sizes, is_used), next_states, False)

    dense = _distributions(table, sizes, is_used)
    xp, successors = checks.library(dense), (dense > 0).sum(-1, keepdims=True)
    slots = _slots(sizes.states, int(successors.max()) if xp is np else None, max_successors)
    if slots == sizes.states:
        return Outcomes(dense, None, is_seen_to_vary(dense))
    next_states = xp.argsort(dense == 0, axis=-1, stable=True)[..., :slots]
    kept = xp.where(successors > slots, np.nan, xp.take_along_axis(dense, next_states, -1))
    return Outcomes(kept, next_states, is_seen_to_vary(dense))


def is_seen_to_vary(table: Any) -> bool:
    """Whether the steps of a table `[T, ...]` differ. Those of a traced one cannot be seen."""
    if len(table) == 1 or checks.is_traced(table):
        return False
    return bool(np.ptp(table, axis=0).max() > ROUNDING * np.abs(table[0]).max())


def _distributions(table: Any, sizes: Sizes, is_used: Any) -> Any:
    """Checked in the user's layout, so that errors point right."""
    is_used = is_used.any(0) if table.ndim == 3 else is_used
    is_used = is_used[..., None].swapaxes(STATE_AXIS[sizes.layout], -3)
    unused = ~is_used & (table == 0).all(-1, keepdims=True)
    filled = checks.library(unused).where(unused, np.arange(table.shape[-1]) == 0, table)
    return sizes.in_order(checks.distribution("transitions", filled))


def _slots(states: int, found: int | None, max_successors: int | None) -> int:
    """How many outcomes to list for each state and action, given the most that any has."""
    if max_successors is not None:
        if checks.count("max_successors", max_successors) < (found or 0):
            raise ValueError(f"max_successors is {max_successors}; the transitions need {found}")
        return min(int(max_successors), states)
    if found is None or states <= SMALL:
        return states
    # Rounded up, so that similar MDPs have one shape and share a compiled program.
    slots = 4
    while slots < found:
        slots *= 4
    return slots if 4 * slots <= states else states
