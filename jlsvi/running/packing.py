"""A state as plain 32-bit arrays, which any checkpoint library keeps bit for bit with x64 off."""

import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jlsvi.kernels.precision import float64_scope
from jlsvi.running.formats import FORMAT, named_leaves
from jlsvi.running.saving import FORMAT_ENTRY, is_key


def _plainly_named(tree: Any) -> dict[str, Any]:
    """Checkpoint libraries make paths of names, so these have only letters, digits and `_`."""
    named: dict[str, Any] = {}
    for name, leaf in named_leaves(tree).items():
        plain = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "array"
        while plain in named or plain == FORMAT_ENTRY:
            plain += "_"
        named[plain] = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
    return named


def _words(leaf: Any) -> Array:
    """uint32 in the leaf's shape, with a last axis of 2 for 64 bits."""
    array = jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf)
    if array.dtype == bool:
        return array.astype(np.uint32)
    bits = lax.bitcast_convert_type(array, f"uint{8 * min(array.dtype.itemsize, 4)}")
    return bits.astype(np.uint32)


def _from_words(words: Array, like: Any) -> Array:
    if is_key(like):
        return jax.random.wrap_key_data(words, dtype=like.dtype)
    if like.dtype == bool:
        return words.astype(bool)
    return lax.bitcast_convert_type(
        words.astype(f"uint{8 * min(like.dtype.itemsize, 4)}"), like.dtype
    )


@float64_scope()
def pack(state: Any) -> dict[str, Array]:
    """A flat dict of uint32 arrays with every bit of a state, or of any pytree of arrays.

    Example:
        >>> import jax, jlsvi, pickle
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> state = jlsvi.run(agent, env, jax.random.key(0), episodes=10).state
        >>> stored = pickle.dumps(jlsvi.pack(state))
        >>> int(jlsvi.unpack(pickle.loads(stored), like=agent.init(env.spec)).episodes)
        10
    """
    # Some libraries refuse an array with no entries.
    words = {name: _words(leaf) for name, leaf in _plainly_named(state).items() if leaf.size}
    return {FORMAT_ENTRY: jnp.asarray(FORMAT, np.uint32), **words}


@float64_scope()
def unpack[Tree](packed: Mapping[str, Any], like: Tree) -> Tree:
    """Undoes `pack`. `like` is as for `load_state`: a state of the same agent, spec and capacity.

    Example:
        >>> import jlsvi
        >>> seen = jlsvi.Ellipsoid(2).add([3.0, 0.0])
        >>> jlsvi.unpack(jlsvi.pack(seen), like=jlsvi.Ellipsoid(2)).solve([10.0, 0.0]).tolist()
        [1.0, 0.0]
    """
    if not isinstance(packed, Mapping) or FORMAT_ENTRY not in packed:
        raise ValueError("packed must be the dict that jlsvi.pack gave")
    version = packed[FORMAT_ENTRY]
    if not isinstance(version, jax.core.Tracer) and int(version) > FORMAT:
        raise ValueError(f"packed has format {version}, but this jlsvi reads {FORMAT}; upgrade it")
    leaves = _plainly_named(like)
    if odd := {name for name, x in leaves.items() if x.size} ^ (packed.keys() - {FORMAT_ENTRY}):
        raise ValueError(
            f"{min(odd)} is in only one of packed and like; give the same agent and spec"
        )

    def restored(name: str, leaf: Any) -> Array:
        shape = jax.eval_shape(_words, leaf).shape
        words = jnp.asarray(packed[name]) if leaf.size else jnp.zeros(shape, np.uint32)
        if (words.shape, words.dtype) != (shape, np.uint32):
            raise ValueError(
                f"{name} was packed as {words.dtype}{list(words.shape)}, but like needs "
                f"uint32{list(shape)}; give the same agent, spec, capacity and batch size"
            )
        return _from_words(words, leaf)

    return jax.tree.unflatten(jax.tree.structure(like), [restored(*x) for x in leaves.items()])
