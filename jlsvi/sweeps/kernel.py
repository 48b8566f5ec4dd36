"""The compiled part of a sweep: one program starts a batch, and one plays any stretch of it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jlsvi.agents.protocol import abilities_of
from jlsvi.core.spec import Spec
from jlsvi.kernels.batching import write
from jlsvi.kernels.precision import float64_scope
from jlsvi.running.runner import Carry, Runner
from jlsvi.sweeps import digests, sums
from jlsvi.sweeps.layout import Layout
from jlsvi.sweeps.memo import remembered
from jlsvi.sweeps.sums import Sum

# The most windows that one call reports.
LOG_ROWS = 256

# A runner's leaves, by their position among those of its agent, environment and diagnostics.
Leaves = dict[int, Any]


class Blueprint(NamedTuple):
    """All that fixes the program of one run."""

    agent: Layout
    env: Layout
    diagnostics: Layout
    regret: bool
    episodes: int
    x64: bool  # the caller's setting, under which a user's own code is traced

    @property
    def leaves(self) -> Leaves:
        """The shapes of the arrays that it takes."""
        return dict(enumerate(self.agent.leaves + self.env.leaves + self.diagnostics.leaves))

    @property
    def calls_host(self) -> bool:
        """Whether its environment has an `io_callback`, and so may keep its state on the host."""
        return _calls_host(self.env, self.x64)

    def runner(self, leaves: Mapping[int, Any]) -> Runner:
        """The run that has these arrays."""
        arrays = (leaves[i] for i in range(len(leaves)))
        agent, env, diagnostics = (
            part.build(list(itertools.islice(arrays, len(part.leaves))))
            for part in (self.agent, self.env, self.diagnostics)
        )
        return Runner(agent, env, diagnostics, self.regret)


class Paused(NamedTuple):
    """A run between two episodes."""

    carry: Carry  # without any `Spec` that the batch shares
    regret: Sum  # so far
    returns: Sum  # so far in this window


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Traces:
    """The programs of one run, before any batching. They leave `jit` as a result with no arrays."""

    jaxprs: tuple[Any, ...]
    variables: list[str]

    @functools.cached_property
    def digest(self) -> str:
        """Of all that they compute."""
        return digests.of_programs(self.jaxprs, self.variables)


class Kernel(NamedTuple):
    """A blueprint, spread over a batch."""

    blueprint: Blueprint
    own: tuple[int, ...]  # the leaves of which each run has its own; the batch shares the rest
    width: int  # runs on each device
    mesh: Mesh

    @property
    def size(self) -> int:
        """Runs in a batch."""
        return self.width * self.mesh.size

    @property
    def by_run(self) -> NamedSharding:
        """The placement of arrays that lead with the batch."""
        return NamedSharding(self.mesh, PartitionSpec("runs"))

    @property
    def everywhere(self) -> NamedSharding:
        """The placement of arrays that the batch shares."""
        return NamedSharding(self.mesh, PartitionSpec())

    def digest(self) -> str:
        """Of the program of one run. It takes no trace beyond those that `lower` needs."""
        return self._trace()[1].out_info[2].digest

    def lower(self) -> tuple[jax.stages.Lowered, jax.stages.Lowered]:
        """`start(shared, own, seeds)` and `advance(shared, own, seeds, paused, stretch)`.

        `stretch` is the first episode, how many to play, and `log_every`. The result of `advance`
        is the new `paused`; a `Sum` of logs `[batch, rows]` for each variable, from the first
        episode's window on; and its `Traces`.
        """
        start, advance = self._trace()
        return start.lower(), advance.lower()

    @remembered
    def _trace(self) -> tuple[jax.stages.Traced, jax.stages.Traced]:
        leaves = self.blueprint.leaves
        own = {i: _placed(leaves.pop(i), self.by_run, self.size) for i in self.own}
        shared = {i: _placed(leaf, self.everywhere) for i, leaf in leaves.items()}
        seeds = jax.ShapeDtypeStruct((self.size,), np.int32, sharding=self.by_run)
        stretch = jax.ShapeDtypeStruct((3,), np.int32, sharding=self.everywhere)

        def trace(paused: Paused) -> jax.stages.Traced:
            paused = jax.tree.map(lambda leaf: _placed(leaf, self.by_run), paused)
            return _advance.trace(self, shared, own, seeds, paused, stretch)

        with float64_scope():  # or JAX would read the float64 shapes as float32
            first = _start.trace(self, None, shared, own, seeds)
            later = trace(first.out_info)
            # A state that starts from Python numbers takes on its true types only in the loop.
            if _types(later.out_info[0]) != _types(first.out_info):
                first = _start.trace(self, _types(later.out_info[0]), shared, own, seeds)
                later = trace(first.out_info)
        return first, later


@functools.lru_cache(256)
@float64_scope()
def _calls_host(layout: Layout, x64: bool) -> bool:
    def first_step(arrays: tuple[Array, ...]) -> None:
        with jax.enable_x64(x64):
            env, key, zero = layout.build(arrays), jax.random.key(0), jnp.zeros((), np.int32)
            env.step(env.reset(key)[0], zero, zero, key)

    effects = jax.make_jaxpr(first_step)(layout.leaves).effects
    return any(type(effect).__name__.endswith("IOEffect") for effect in effects)


@remembered
@float64_scope()
def paused_shape(blueprint: Blueprint) -> Paused:
    """The shapes of one run's state."""
    return _start_one.eval_shape(blueprint, blueprint.leaves)[0]


@functools.partial(jax.jit, static_argnums=0)
def _start_one(blueprint: Blueprint, leaves: Leaves) -> tuple[Paused, Any]:
    """A run before its first episode, and the `Spec` that is kept out of it."""
    with jax.enable_x64(blueprint.x64):
        runner = blueprint.runner(leaves)
        carry, spec = _without_spec(runner, runner.start(blueprint.episodes))
    with float64_scope():
        zero = sums.zero(runner.env.spec.dtype)
    return Paused(carry, zero, zero), spec


@functools.partial(jax.jit, static_argnums=0)
def _optimal_values(blueprint: Blueprint, leaves: Leaves) -> Array | None:
    return blueprint.runner(leaves).optimal_values()


@functools.partial(jax.jit, static_argnums=0)
def _play_one(
    blueprint: Blueprint, leaves: Leaves, fixed: tuple, paused: Paused, k: Array
) -> tuple[Paused, dict[str, Sum]]:
    """A run after episode `k`, and what to log if its window ends there."""
    runner, (spec, optimal, key, log_every) = blueprint.runner(leaves), fixed
    carry = paused.carry
    if spec is not None:
        carry = carry._replace(state=carry.state._replace(spec=spec))
    carry, record = runner.play(carry, key, k, optimal)
    with float64_scope():
        earlier = tuple(jnp.where(k % log_every == 0, 0, term) for term in paused.returns)
        returns = sums.plus(earlier, record.returns)
        regret = paused.regret if record.regret is None else sums.plus(paused.regret, record.regret)
        row = _row(regret if runner.has_regret else None, returns, record.diagnostics)
    return Paused(_without_spec(runner, carry)[0], regret, returns), row


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(kernel: Kernel, types: Any, shared: Leaves, own: Leaves, seeds: Array) -> Paused:
    def one_run(shared: Leaves, own: Leaves, seed: Array) -> Paused:
        return _start_one(kernel.blueprint, shared | own)[0]

    paused = _over_batch(kernel, one_run, shared, own, seeds)
    if types is None:
        return paused
    with float64_scope():
        pairs = zip(jax.tree.leaves(paused), types, strict=True)
        leaves = [leaf if leaf.dtype == kind else leaf.astype(kind) for leaf, kind in pairs]
    return jax.tree.unflatten(jax.tree.structure(paused), leaves)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=4)
def _advance(
    kernel: Kernel, shared: Leaves, own: Leaves, seeds: Array, paused: Paused, stretch: Array
) -> tuple[Paused, dict[str, Sum], Traces]:
    def one_run(common: tuple[Leaves, Array], own: Leaves, seed: Array, paused: Paused) -> Any:
        shared, (first, count, log_every) = common
        run = kernel.blueprint, shared | own
        fixed = _start_one(*run)[1], _optimal_values(*run), jax.random.key(seed), log_every

        # Each episode writes over its window's row, so that the last one's figures remain.
        def one_episode(k: Array, loop: tuple[Paused, dict[str, Sum]]) -> tuple:
            paused, row = _play_one(*run, fixed, loop[0], k)
            window = lax.div(k, log_every) - lax.div(first, log_every)
            with float64_scope():
                return paused, jax.tree.map(lambda log, x: write(log, window, x), loop[1], row)

        episode = _play_one.trace(*run, fixed, paused, first)
        row, rows = episode.out_info[1], min(LOG_ROWS, kernel.blueprint.episodes)
        with float64_scope():
            log = jax.tree.map(lambda x: jnp.zeros(rows, x.dtype), row)
        parts = _start_one.trace(*run), _optimal_values.trace(*run), episode
        traces = Traces(tuple(part.jaxpr for part in parts), list(row))
        return *lax.fori_loop(first, first + count, one_episode, (paused, log)), traces

    return _over_batch(kernel, one_run, (shared, stretch), own, seeds, paused)


def _row(regret: Sum | None, returns: Sum, measured: Any) -> dict[str, Sum]:
    row = {"returns": returns} | ({} if regret is None else {"cumulative_regret": regret})
    for name, value in (measured or {}).items():
        if name in ("returns", "cumulative_regret") or jnp.ndim(value):
            raise ValueError(f"diagnostic {name!r} must be one number, with a name of its own")
        row[name] = (jnp.asarray(value),)
    return row


def _over_batch(kernel: Kernel, one_run: Callable, common: Any, *by_run: Any) -> Any:
    """Each device runs its part alone, so that `batch_max` never has to cross between them."""

    def on_device(common: Any, *by_run: Any) -> Any:
        if kernel.width > 1:
            return jax.vmap(functools.partial(one_run, common))(*by_run)
        result = one_run(common, *jax.tree.map(lambda x: lax.squeeze(x, (0,)), by_run))
        return jax.tree.map(lambda x: lax.expand_dims(x, (0,)), result)

    specs = (kernel.everywhere.spec, *[kernel.by_run.spec] * len(by_run))
    on_all = jax.shard_map(
        on_device, mesh=kernel.mesh, in_specs=specs, out_specs=kernel.by_run.spec, check_vma=False
    )
    with jax.enable_x64(kernel.blueprint.x64):
        return on_all(common, *by_run)


def _placed(leaf: Any, sharding: NamedSharding, *leading: int) -> jax.ShapeDtypeStruct:
    shape = (*leading, *leaf.shape)
    return jax.ShapeDtypeStruct(shape, leaf.dtype, sharding=sharding, weak_type=leaf.weak_type)


def _types(tree: Any) -> tuple[Any, ...]:
    return tuple(leaf.dtype for leaf in jax.tree.leaves(tree))


def _without_spec(runner: Runner, carry: Carry) -> tuple[Carry, Spec | None]:
    """A batch that shares its `Spec` shares its products."""
    if not abilities_of(runner.agent).keeps_spec:
        return carry, None
    return carry._replace(state=carry.state._replace(spec=None)), carry.state.spec
