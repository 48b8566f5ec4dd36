"""What the processes of a `jax.distributed` job tell each other. One process needs none of it."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MESSAGE_BYTES = 2048


def is_leader() -> bool:
    """Whether this is the process that holds the folder's lock and shows progress."""
    return jax.process_index() == 0


def gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, stacked. All must call it, with one shape and dtype."""
    if jax.process_count() == 1:
        return array[None]
    try:
        # As bytes, since JAX would cut 64-bit numbers down with x64 off.
        parts = _all_gather()(np.frombuffer(array.tobytes(), np.uint8))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(
            "another process of this sweep was lost; what is saved is intact, so launch the same "
            "job again to continue"
        ) from error
    return np.frombuffer(parts.tobytes(), array.dtype).reshape(-1, *array.shape)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every process to finish the block. If it fails on one, it fails on all."""
    try:
        yield
    except ConnectionError:
        raise
    except Exception as error:
        _exchange(str(error) or type(error).__name__)
        raise
    for process, message in enumerate(_exchange("")):
        if message:
            raise RuntimeError(f"process {process} of this sweep failed: {message}")


def require_same(*values: object) -> None:
    """Refuses to go on unless every process has the same arrays and plain values."""
    if jax.process_count() == 1:
        return
    parts = [x.tobytes() if isinstance(x, np.ndarray) else repr(x).encode() for x in values]
    if len(set(_exchange(hashlib.sha256(b"".join(parts)).hexdigest()))) > 1:
        raise ValueError(
            "the processes disagree on what to do; give each the same code and arguments, and an "
            "out on a file system that they share"
        )


@functools.cache
def _all_gather() -> Callable[[np.ndarray], np.ndarray]:
    """Over one device of each process. JAX's `process_allgather` needs as many on all of them."""
    devices = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(devices, ("hosts",))
    by_host = NamedSharding(mesh, PartitionSpec("hosts"))
    spread = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))

    def all_gather(row: np.ndarray) -> np.ndarray:
        rows = jax.make_array_from_process_local_data(by_host, row[None])
        return np.asarray(spread(rows).addressable_data(0))

    return all_gather


def _exchange(message: str) -> list[str]:
    messages = gather(np.array(message.encode(errors="replace"), f"S{MESSAGE_BYTES}"))
    return [bytes(message).decode(errors="ignore") for message in messages]
