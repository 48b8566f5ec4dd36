"""The compiled part of a sweep: one program starts a batch, and one plays any stretch of it."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jlsvi.batching import write
from jlsvi.precision import float64_scope
from jlsvi.runner import Carry, Runner
from jlsvi.spec import Spec
from jlsvi.sweeps.layout import Layout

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

    carry: Carry  # without its `Spec`, which a batch must share for its products to be one
    regret: Array  # so far
    returns: Array  # so far in this window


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

    def lower(self) -> tuple[jax.stages.Lowered, jax.stages.Lowered]:
        """`start(shared, own, seeds)` and `advance(shared, own, seeds, paused, stretch)`.

        `stretch` is the first episode, how many to play, and `log_every`. The result of `advance`
        is the new `paused`, and a log `[batch, rows]` for each variable, from the first episode's
        window on.
        """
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
        return first.lower(), later.lower()


@float64_scope()
def paused_shape(blueprint: Blueprint) -> Paused:
    """The shapes of one run's state."""
    return _start_one.eval_shape(blueprint, blueprint.leaves)


@functools.partial(jax.jit, static_argnums=0)
def _start_one(blueprint: Blueprint, leaves: Leaves) -> Paused:
    with jax.enable_x64(blueprint.x64):
        carry = blueprint.runner(leaves).start(blueprint.episodes)
    with float64_scope():
        return Paused(_without_specs(carry), jnp.zeros(()), jnp.zeros(()))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(kernel: Kernel, types: Any, shared: Leaves, own: Leaves, seeds: Array) -> Paused:
    def one_run(shared: Leaves, own: Leaves, seed: Array) -> Paused:
        return _start_one(kernel.blueprint, shared | own)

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
) -> tuple[Paused, dict[str, Array]]:
    def one_run(common: tuple[Leaves, Array], own: Leaves, seed: Array, paused: Paused) -> Any:
        shared, (first, count, log_every) = common
        runner, key = kernel.blueprint.runner(shared | own), jax.random.key(seed)
        fresh = runner.start(kernel.blueprint.episodes)  # all but its specs is dead code
        optimal = runner.optimal_values()

        @jax.jit
        def play(paused: Paused, k: Array) -> tuple[Paused, dict[str, Array]]:
            carry = _with_specs(paused.carry, fresh)
            carry, record = runner.play(carry, key, k, optimal)
            with float64_scope():
                returns = jnp.where(k % log_every == 0, 0, paused.returns) + record.returns
                regret = paused.regret if record.regret is None else paused.regret + record.regret
                row = _row(regret if runner.has_regret else None, returns, record.diagnostics)
            return Paused(_without_specs(carry), regret, returns), row

        # Each episode writes over its window's row, so that the last one's figures remain.
        def one_episode(k: Array, loop: tuple[Paused, dict[str, Array]]) -> tuple:
            paused, row = play(loop[0], k)
            window = lax.div(k, log_every) - lax.div(first, log_every)
            with float64_scope():
                return paused, {name: write(loop[1][name], window, row[name]) for name in row}

        names = play.eval_shape(paused, first)[1]
        with float64_scope():
            log = {name: jnp.zeros(min(LOG_ROWS, kernel.blueprint.episodes)) for name in names}
        return lax.fori_loop(first, first + count, one_episode, (paused, log))

    return _over_batch(kernel, one_run, (shared, stretch), own, seeds, paused)


def _row(regret: Array | None, returns: Array, measured: Any) -> dict[str, Array]:
    row = {"returns": returns} | ({} if regret is None else {"cumulative_regret": regret})
    for name, value in (measured or {}).items():
        if name in ("returns", "cumulative_regret") or jnp.ndim(value):
            raise ValueError(f"diagnostic {name!r} must be one number, with a name of its own")
        row[name] = jnp.asarray(value, np.float64)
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


def _is_spec(node: Any) -> bool:
    return isinstance(node, Spec)


def _without_specs(carry: Carry) -> Carry:
    return jax.tree.map(lambda node: None if _is_spec(node) else node, carry, is_leaf=_is_spec)


def _with_specs(carry: Carry, fresh: Carry) -> Carry:
    return jax.tree.map(
        lambda new, kept: new if _is_spec(new) else kept, fresh, carry, is_leaf=_is_spec
    )
