"""The names under which arrays are stored. They belong to the format, and not to the classes.

A leaf of any pytree is named by its path, such as `['runs'][0]`. Within an agent's state the rest
of the name comes from the tables here, so its fields can change while stored files do not.
"""

from typing import Any

import jax

from jlsvi.agents import state as lsvi
from jlsvi.agents import vtr

FORMAT = 2

# From today's path to the stored name. What follows either is a user's own structure.
_SPEC = {
    ".spec.features": "spec/features",
    ".spec.allowed": "spec/allowed",
    ".spec.reward_range[0]": "spec/lowest_reward",
    ".spec.reward_range[1]": "spec/highest_reward",
    ".spec.reward_noise": "spec/reward_noise",
    ".spec.high_is_paid": "spec/high_is_paid",
    ".spec.obs": "spec/example",
    ".spec.known.rewards": "spec/mean_rewards",
    ".spec.known.kernels": "spec/kernels",
    ".spec.known.norm_bound": "spec/norm_bound",
    ".episodes": "episodes",
    ".status": "status",
}
_GRAM = {
    ".gram.root": "gram/inverse_factor",
    ".gram.log_det": "gram/log_det",
    ".gram.directions": "gram/directions",
    ".gram.ridge": "gram/ridge",
    ".gram.units": "gram/units",
    ".gram.visits": "gram/visits",
}
_DATA = {
    ".matrix": "gram/matrix",
    ".rewards": "sums/rewards",
    ".rounding": "sums/rewards_rounding",
    ".squares": "sums/squared_rewards",
    ".counts": "sums/transitions",
    ".memory.arrivals": "memory/arrivals",
    ".memory.flows": "memory/flows",
    ".memory.rounding": "memory/flows_rounding",
    ".memory.states": "memory/successors",
    ".memory.sizes": "memory/sizes",
    ".memory.rows": "memory/features",
    ".memory.actions": "memory/actions",
    ".memory.sites.code": "memory/next_features",
    ".memory.sites.allowed": "memory/next_allowed",
    ".memory.sites.obs": "memory/next_obs",
    ".memory.offsets": "memory/offsets",
    ".memory.slope": "memory/slope",
    ".memory.scatter.by_state": "memory/offsets_by_state",
    ".memory.scatter.paid": "memory/offsets_paid",
    ".memory.scatter.outer": "memory/offsets_outer",
    ".memory.merges": "memory/merges",
    ".widths.table": "widths/cached",
    ".widths.planned_root": "widths/inverse_factor",
    ".widths.drift.drop": "widths/drop",
    ".widths.drift.updates": "widths/updates",
    ".widths.drift.anchor": "widths/anchor",
    ".widths.drift.shrinkage": "widths/shrinkage",
}
_LSVI = {
    **{f".data{path}": name for path, name in (_GRAM | _DATA).items()},
    ".paid.extremes": "sums/extreme_rewards",
    ".paid.inverse_sums": "sums/inverse_rewards",
    ".plan.weights": "plan/weights",
    ".plan.notes": "plan/notes",
    ".plan.tables": "plan/tables",
    ".plan.low": "plan/low",
    ".plan.high": "plan/high",
    ".plan.key_data": "plan/key",
    ".plan.episodes": "plan/episodes",
    ".plan.log_det": "plan/log_det",
    ".plan.serial": "plan/number",
    ".plan.reward_size": "plan/reward_size",
    ".plan.headroom": "plan/headroom",
}
_VTR = {
    ".moments": "sums/moments",
    ".theta": "theta",
    ".log_odds": "log_odds",
    ".scores": "plan/scores",
    ".values": "plan/values",
}
NAMES = {lsvi.State: _SPEC | _LSVI, vtr.State: _SPEC | _GRAM | _VTR}


def renamed(path: str, names: dict[str, str]) -> str | None:
    """`path`, with the start that `names` has for it replaced."""
    for start, name in names.items():
        if path.startswith(start) and path[len(start) : len(start) + 1] in ("", ".", "["):
            return name + path[len(start) :]
    return None


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves in their order, by their stored names."""
    named = {}
    for path, node in jax.tree.leaves_with_path(tree, is_leaf=lambda node: type(node) in NAMES):
        place = jax.tree_util.keystr(path)
        if type(node) not in NAMES:
            named[place] = node
            continue
        for inner, leaf in jax.tree.leaves_with_path(node):
            name = renamed(jax.tree_util.keystr(inner), NAMES[type(node)])
            assert name, f"{inner} has no stored name"
            named[f"{place}/{name}" if place else name] = leaf
    return named
