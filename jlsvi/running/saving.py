"""Pytrees as named NumPy arrays, and an agent's state as a file.

A file is an `.npz` archive with one array for each leaf, named as `formats` has it, and a
format number. It holds no structure and no code: those come from a `like` tree on loading.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jlsvi.core import checks
from jlsvi.kernels.precision import float64_scope
from jlsvi.running.formats import FORMAT, named_leaves
from jlsvi.running.migrations import from_format_1

# No leaf has this name.
FORMAT_ENTRY = "jlsvi_state_format"


def is_key(leaf: Any) -> bool:
    """Whether it is an array of random keys."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storage(name: str, leaf: Any) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype in which a leaf is kept."""
    if is_key(leaf):
        leaf = jax.eval_shape(jax.random.key_data, leaf)
    if not hasattr(leaf, "dtype"):
        leaf = np.asarray(leaf)
    dtype = np.dtype(leaf.dtype)
    if dtype.kind != "b" and not jnp.issubdtype(dtype, jnp.number):
        raise ValueError(f"{name} is not an array of numbers; make it a static field")
    # NumPy's files have no name for types such as bfloat16, so their bits are kept.
    is_builtin = dtype.isbuiltin != 2
    return tuple(leaf.shape), dtype if is_builtin else np.dtype(f"u{dtype.itemsize}")


def flatten_arrays(tree: Any) -> dict[str, np.ndarray]:
    """Every leaf of a pytree, bit for bit, under a name such as `gram/ridge`."""
    if checks.is_traced(tree):
        raise ValueError("traced values cannot be saved; return them from jit and save them after")

    def stored(name: str, leaf: Any) -> np.ndarray:
        _, dtype = _storage(name, leaf)
        return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf).view(dtype)

    return {name: stored(name, leaf) for name, leaf in named_leaves(tree).items()}


def unflatten_arrays[Tree](arrays: Mapping[str, np.ndarray], like: Tree) -> Tree:
    """Undoes `flatten_arrays`, giving JAX arrays that stay float64 even with x64 off.

    Args:
        arrays: Exactly the names, shapes and dtypes that `like` flattens to.
        like: A tree of the same structure. Its leaves may be `jax.ShapeDtypeStruct`s.
    """
    leaves = named_leaves(like)
    arrays = from_format_1(arrays, leaves)
    if missing := [name for name in leaves if name not in arrays]:
        raise ValueError(f"{missing[0]} is expected but was not saved")
    if unexpected := [name for name in arrays if name not in leaves]:
        raise ValueError(f"{unexpected[0]} was saved but is not expected")

    @float64_scope()
    def restored(name: str, leaf: Any) -> Any:
        array, (shape, dtype) = np.asarray(arrays[name]), _storage(name, leaf)
        if (array.shape, array.dtype) != (shape, dtype):
            raise ValueError(
                f"{name} was saved as {array.dtype}{list(array.shape)} "
                f"but is expected as {dtype}{list(shape)}"
            )
        if is_key(leaf):
            return jax.random.wrap_key_data(jnp.array(array), dtype=leaf.dtype)
        return jnp.array(array.view(leaf.dtype)) if hasattr(leaf, "dtype") else array.item()

    return jax.tree.unflatten(jax.tree.structure(like), [restored(*x) for x in leaves.items()])


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once the block has succeeded."""
    path = Path(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def save_state(path: str | os.PathLike, state: Any) -> None:
    """Writes an agent's state, a batch of states, or any pytree of arrays to `path`.

    Missing folders are made. If writing fails, a file already at `path` stays as it was.

    Example:
        >>> import jax, jlsvi, tempfile
        >>> agent, env = jlsvi.lsvi_ucb(), jlsvi.envs.river_swim()
        >>> state = jlsvi.run(agent, env, jax.random.key(0), episodes=10).state
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jlsvi.save_state(f"{folder}/agent.npz", state)
        ...     loaded = jlsvi.load_state(f"{folder}/agent.npz", like=agent.init(env.spec))
        >>> int(loaded.episodes)
        10
    """
    entries: dict[str, Any] = {FORMAT_ENTRY: np.int32(FORMAT), **flatten_arrays(state)}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **entries)


def load_state[Tree](path: str | os.PathLike, like: Tree) -> Tree:
    """Reads what `save_state` wrote, bit for bit, and runs no code from the file.

    Args:
        path: The file.
        like: `agent.init(spec, capacity)` for the same agent, spec and capacity, or its
            `jax.eval_shape`; for a batch, a batch of those. All arrays come from the file,
            and all else, such as a feature function, from `like`.

    Example:
        >>> import jlsvi, tempfile
        >>> blank = jlsvi.lsvi_ucb().init(jlsvi.envs.river_swim().spec)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jlsvi.save_state(f"{folder}/agent.npz", blank)
        ...     int(jlsvi.load_state(f"{folder}/agent.npz", like=blank).episodes)
        0
    """
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces as any of a dozen types.
            raise ValueError(f"{path} is damaged or is not a saved state ({error})") from None
    version = np.asarray(arrays.pop(FORMAT_ENTRY, None)).tolist()
    if version is None:
        raise ValueError(f"{path} was not written by jlsvi.save_state")
    if version not in range(1, FORMAT + 1):
        raise ValueError(f"{path} has format {version}, but this jlsvi reads {FORMAT}; upgrade it")
    try:
        return unflatten_arrays(arrays, like)
    except ValueError as error:
        raise ValueError(
            f"{path} does not fit like: {error}; make like with the agent, spec, capacity and "
            "batch size of the saved state"
        ) from None
