"""Turns the arrays of states in format 1 into those of today's format. Plans answer as they did."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jlsvi.kernels.precision import float64_scope
from jlsvi.regression.memory.replay import repaged
from jlsvi.running.formats import renamed

# Format 1 named each array by the fields of the classes of its time.
_NAMES = {
    ".spec.features": "spec/features",
    ".spec.reward_range[0]": "spec/lowest_reward",
    ".spec.reward_range[1]": "spec/highest_reward",
    ".spec.reward_noise": "spec/reward_noise",
    ".spec.obs": "spec/example",
    ".spec.known.rewards": "spec/mean_rewards",
    ".spec.known.kernels": "spec/kernels",
    ".spec.known.norm_bound": "spec/norm_bound",
    ".gram.root": "gram/inverse_factor",
    **{f".gram.{name}": f"gram/{name}" for name in ("log_det", "ridge", "visits")},
    ".matrix": "gram/matrix",
    ".rewards": "sums/rewards",
    ".rewards_lost": "sums/rewards_rounding",
    ".residuals.squares": "sums/squared_rewards",
    **{f".memory.{name}": f"memory/{name}" for name in ("arrivals", "flows", "sizes", "actions")},
    ".memory.lost": "memory/flows_rounding",
    ".memory.states": "memory/successors",
    ".memory.rows": "memory/features",
    ".memory.next_codes": "memory/next_features",
    ".plan.widths": "widths/cached",
    ".plan.gram.root": "widths/inverse_factor",
    ".drift.anchor.root": "widths/anchor",
    **{f".drift.{name}": f"widths/{name}" for name in ("drop", "updates", "shrinkage")},
    **{
        f".plan.{x}": f"plan/{x}"
        for x in ("weights", "notes", "low", "high", "episodes", "log_det")
    },
    ".plan.key_data": "plan/key",
    ".plan.serial": "plan/number",
    ".moments": "sums/moments",
    ".scores": "plan/scores",
    ".values": "plan/values",
    **{f".{name}": name for name in ("theta", "log_odds", "episodes", "status")},
}
# What it lacked, and what stands for "nothing seen yet" or "as before".
_FILLINGS = {
    "spec/high_is_paid": False,
    "gram/units": 1,
    "sums/transitions": 0,
    "sums/extreme_rewards": -np.inf,
    "sums/inverse_rewards": 0,
    "plan/reward_size": 0,
    "plan/headroom": 0,
    "episodes": 0,
}
_PAGED = "memory/arrivals", "memory/actions", "memory/next_features", "widths/cached"
_IN_EVERY_STATE = "gram/inverse_factor"


def from_format_1(arrays: Mapping[str, np.ndarray], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """`arrays`, with every agent's state among them that has format 1 brought up to date.

    Args:
        arrays: By name, with any leading axes for a batch.
        wanted: The shapes and dtypes of today's arrays, by name.
    """
    arrays = dict(arrays)
    for start in [x.removesuffix(_IN_EVERY_STATE) for x in wanted if x.endswith(_IN_EVERY_STATE)]:
        place = start.removesuffix("/")
        if f"{place}.gram.root" in arrays:
            own = [name for name in arrays if name.startswith(f"{place}.")]
            old = {name.removeprefix(place): arrays.pop(name) for name in own}
            like = {x.removeprefix(start): wanted[x] for x in wanted if x.startswith(start)}
            arrays |= {start + name: array for name, array in _state(old, like).items()}
    return arrays


def _state(old: dict[str, np.ndarray], like: Mapping[str, Any]) -> dict[str, np.ndarray]:
    new = {name: old[path] for path in old if (name := renamed(path, _NAMES))}
    root, ridge = old[".gram.root"], old[".gram.ridge"]
    weights = old[".moments" if ".moments" in old else ".rewards"].size // ridge.size
    trace = ridge * np.sum(root.reshape(*ridge.shape, -1) ** 2, axis=-1)
    new["gram/directions"] = np.maximum(weights - trace, 0)
    if ".residuals.freedom" in old:
        transitions = old[".residuals.freedom"] + new["gram/directions"]
        new["sums/transitions"] = np.rint(transitions).astype(np.int32)
    if "plan/notes" in new and "plan/notes.per_width" in like and ".spec.obs" in old:
        new |= _bonus_notes(old, new.pop("plan/notes"))
    for name, value in _FILLINGS.items():
        if name in like and name not in new:
            new[name] = np.full(like[name].shape, value, like[name].dtype)
    return new | (_in_pages_like(new, like) if "memory/features" in new.keys() & like else {})


@float64_scope()
def _in_pages_like(new: dict[str, Any], like: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1, a replay memory that `run` had grown kept the pages of its first capacity."""
    sizes, layout = new["memory/sizes"], like["memory/actions"].shape
    if sizes.ndim > 1 or sizes.max() * len(sizes) > np.prod(layout):
        return {}
    arrays = {name: new[name] for name in _PAGED if name in new}
    moved = functools.partial(repaged, designs=len(sizes), layout=layout)
    return jax.tree.map(moved, arrays) | {"memory/features": moved(new["memory/features"].mT).mT}


def _bonus_notes(old: Mapping[str, np.ndarray], spread: np.ndarray) -> dict[str, np.ndarray]:
    """The default bonus of format 1 was 0.2·σ·√L·min(width, 1) + 0.004·R·L·width²."""
    low, high = (old[f".spec.reward_range[{i}]"][..., None] for i in (0, 1))
    span = np.maximum(high, 0) - np.minimum(low, 0)
    log_episodes = np.log(2.0 + old[".plan.episodes"][..., None])
    notes = {
        "spread": spread,
        "per_width": 0.2 * spread * np.sqrt(log_episodes),
        "per_squared_width": 0.004 * np.where(span > 0, span, 1) * log_episodes + 0 * spread,
    }
    return {f"plan/notes.{name}": x.astype(spread.dtype) for name, x in notes.items()}
