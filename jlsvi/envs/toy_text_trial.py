"""Plays a copy of a Gymnasium environment, to see whether it does what its table says."""

import copy
import functools
import math
import pickle
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

STEPS, STEPS_PER_PAIR = 5000, 10
# A true table gives this much evidence against one of its rows with probability below e^−25.
MAX_EVIDENCE = 25
# The rival of a row predicts by the outcomes so far, and by this many draws from the row itself.
PRIOR_DRAWS = 10
# Gymnasium's wrappers that draw, and so would open windows or write files.
DRAWING = ("RecordVideo", "RenderCollection", "HumanRendering")
# Those that `gymnasium.make` adds. They change nothing but when an episode is cut short.
PASSIVE = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", *DRAWING)


class Listing(NamedTuple):
    """Outcomes `[S,A,m]`, and the distribution `[S]` of the first state."""

    probabilities: np.ndarray
    next_states: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    start: np.ndarray
    allowed: np.ndarray  # [S,A]


def require_faithful(env: Any, table: Listing, horizon: int) -> None:
    """Refuses an environment whose wrappers or own code depart from `table`."""
    if _is_stock(env):
        return
    try:
        _explore(_Copy(env), table, horizon)
    except Exception as error:  # The code that runs is the user's.
        cause = error if isinstance(error, _Departure) else f"playing a copy raised {error!r}"
        raise ValueError(
            f"{env} does not behave as its table P says: {cause}; pass it without the wrappers "
            "that change it, or build the true tables with jlsvi.envs.finite"
        ) from error


class _Departure(Exception):
    """What the environment did that its table rules out."""


def _is_gymnasiums(env: Any, names: tuple[str, ...]) -> bool:
    return type(env).__module__.startswith("gymnasium.") and type(env).__name__ in names


def _is_stock(env: Any) -> bool:
    """Whether all its code is Gymnasium's own, which is known to draw from the table."""
    if {"step", "reset"} & vars(env).keys():
        return False
    if env is env.unwrapped:
        return _is_gymnasiums(env, ("FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"))
    return _is_gymnasiums(env, PASSIVE) and _is_stock(env.env)


def _undrawn_copy(env: Any, copies: dict[int, Any]) -> Any:
    """A deep copy that draws nothing."""
    if env is env.unwrapped:
        copies |= {id(x): None for x in vars(env).values() if "pygame" in type(x).__module__}
        copy.deepcopy(env, copies).render_mode = None
    elif (inner := _undrawn_copy(env.env, copies)) and _is_gymnasiums(env, DRAWING):
        copies[id(env)] = inner
    return copy.deepcopy(env, copies)


class _Copy:
    """A copy of an environment, in the table's numbering of states and actions."""

    def __init__(self, env: Any):
        self.env = _undrawn_copy(env, {})
        self.looks: dict[int, bytes] = {}
        self.states: dict[bytes, int] = {}
        core = self.env.unwrapped
        core.reset, core.step = self._watched(core.reset), self._watched(core.step)
        self.env.reset(seed=0)

    def reset(self) -> int:
        return self._state(self.env.reset()[0])

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        obs, reward, terminated, truncated, _ = self.env.step(_first(self.env, "action") + action)
        return self._state(obs), _rounded(reward), bool(terminated), bool(truncated)

    def _watched(self, method: Any) -> Any:
        @functools.wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            result = method(*args, **options)
            self.state = int(result[0]) - _first(self.env.unwrapped, "observation")
            return result

        return call

    def _state(self, obs: Any) -> int:
        """Wrappers may rename the states, as long as each keeps one name of its own."""
        look = pickle.dumps(np.asarray(obs).tolist())
        named = self.looks.setdefault(self.state, look), self.states.setdefault(look, self.state)
        if named != (look, self.state):
            raise _Departure("its observations and its states do not match one to one")
        return self.state


def _first(env: Any, kind: str) -> int:
    return int(getattr(getattr(env, f"{kind}_space"), "start", 0))


def _rounded(reward: Any) -> float:
    return float(np.float32(reward))


class _Row:
    """One distribution of the table, under a sequential likelihood-ratio test."""

    def __init__(self, name: str, outcomes: Any, probabilities: Any):
        self.name, self.evidence = name, 0.0
        self.seen: Counter = Counter()
        self.odds: dict[Any, float] = defaultdict(float)
        for outcome, probability in zip(outcomes, probabilities, strict=True):
            self.odds[outcome] += probability

    def record(self, outcome: Any) -> float:
        """Tests one more draw, and returns the evidence that it adds."""
        if not (odds := self.odds[outcome]):
            raise _Departure(f"{self.name} was {outcome}, which is not listed")
        rival = (self.seen[outcome] + PRIOR_DRAWS * odds) / (self.seen.total() + PRIOR_DRAWS)
        self.seen[outcome] += 1
        self.evidence += (added := math.log(rival / odds))
        if self.evidence > MAX_EVIDENCE:
            raise _Departure(f"{self.name} does not have the listed probabilities")
        return added


def _explore(env: _Copy, table: Listing, horizon: int) -> None:
    """Heads for the pairs that it has tried least, since random play would miss a far goal."""
    states, actions, _ = table.probabilities.shape
    first = _Row("the first state", range(states), table.start)
    rows = {}
    for s, a in np.ndindex(states, actions):
        listed = table.next_states[s, a].tolist(), map(_rounded, table.rewards[s, a])
        outcomes = zip(*listed, table.ends[s, a].tolist(), strict=True)
        name = f"(next state, reward, terminated) for state {s} and action {a}"
        rows[s, a] = _Row(name, outcomes, table.probabilities[s, a])
    onward = 0.99 * table.probabilities * ~table.ends
    # Values hang on the best reward, so a try counts for less where that can be paid.
    paid = np.where(table.probabilities > 0, table.rewards, -np.inf).max(-1)
    wear = np.where(paid == paid.max(), 0.1, 1)
    tries, appeal, steps_left, evidence = np.ones((states, actions)), np.ones(states), 0, 0.0
    for _ in range(STEPS + STEPS_PER_PAIR * len(rows)):
        if not steps_left:
            state, steps_left = env.reset(), horizon
            first.record(state)
        ahead = (onward[state] * appeal[table.next_states[state]]).sum(-1)
        scores = np.where(table.allowed[state], np.maximum(1 / tries[state], ahead), -1)
        action = int(scores.argmax())
        appeal[state] = scores[action]
        tries[state, action] += wear[state, action]
        following, reward, terminated, truncated = env.step(action)
        evidence += rows[state, action].record((following, reward, terminated))
        if evidence > MAX_EVIDENCE:
            raise _Departure("its transitions do not have the listed probabilities")
        state, steps_left = following, 0 if terminated or truncated else steps_left - 1
