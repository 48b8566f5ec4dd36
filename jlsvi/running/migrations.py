"""Turns the arrays of a state in format 1 into those of today's format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# What format 1 lacked, and what stands for "nothing seen yet" or "as before".
_FILLINGS = {
    ".gram.units": 1,
    ".drift.anchor.units": 1,
    ".paid.extremes": -np.inf,
    ".paid.inverse_sums": 0,
    ".plan.reward_size": 0,
    ".plan.headroom": 0,
}


def from_format_1(arrays: Mapping[str, np.ndarray], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """`arrays`, with every agent's state among them brought up to date. Plans answer as they did.

    Args:
        arrays: By name, with any leading axes for a batch.
        wanted: The shapes and dtypes of today's arrays, by name.
    """
    arrays = dict(arrays)

    def lacking(ending: str) -> list[str]:
        """The places in the tree of the states that need the array with this name."""
        names = [name for name in wanted if name.endswith(ending) and name not in arrays]
        return [name.removesuffix(ending) for name in names]

    for state in lacking(".directions"):
        if f"{state}.gram.root" in arrays:
            arrays[f"{state}.directions"] = _directions(arrays, state)
    for state in lacking(".plan.notes.spread"):
        if f"{state}.plan.notes" in arrays:
            arrays |= _bonus_notes(arrays, state, arrays.pop(f"{state}.plan.notes"))
    is_mixture = {state for state in lacking(".episodes") if f"{state}.theta" in arrays}
    fillings = [(f"{state}.episodes", 0.0) for state in is_mixture]
    fillings += [(state + end, value) for end, value in _FILLINGS.items() for state in lacking(end)]
    for name, value in fillings:
        arrays[name] = np.full(wanted[name].shape, value, wanted[name].dtype)
    return arrays


def _directions(arrays: Mapping[str, np.ndarray], state: str) -> np.ndarray:
    """d − λ·trace(Λ⁻¹)."""
    root, ridge = arrays[f"{state}.gram.root"], arrays[f"{state}.gram.ridge"]
    traces = np.sum(root.reshape(*ridge.shape, -1) ** 2, axis=-1)
    return np.maximum(arrays[f"{state}.rewards"].size // ridge.size - ridge * traces, 0)


def _bonus_notes(arrays: Mapping[str, np.ndarray], state: str, spread: np.ndarray) -> dict:
    """The default bonus of format 1 was 0.2·σ·√L·min(width, 1) + 0.004·R·L·width²."""
    low, high = (arrays[f"{state}.spec.reward_range[{i}]"][..., None] for i in (0, 1))
    span = np.maximum(high, 0) - np.minimum(low, 0)
    log_episodes = np.log(2.0 + arrays[f"{state}.plan.episodes"][..., None])
    notes = {
        "spread": spread,
        "per_width": 0.2 * spread * np.sqrt(log_episodes),
        "per_squared_width": 0.004 * np.where(span > 0, span, 1) * log_episodes + 0 * spread,
    }
    return {f"{state}.plan.notes.{name}": x.astype(spread.dtype) for name, x in notes.items()}
