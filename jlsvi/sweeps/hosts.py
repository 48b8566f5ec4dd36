"""What the processes of a `jax.distributed` job tell each other. One process needs none of it."""

import contextlib
import hashlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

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
        parts = multihost_utils.process_allgather(np.frombuffer(array.tobytes(), np.uint8))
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


def require_same(plain: object, arrays: tuple[np.ndarray, ...], complaint: str) -> None:
    """Refuses to go on unless every process has the same values."""
    digest = hashlib.sha256(repr(plain).encode() + b"".join(array.tobytes() for array in arrays))
    if len(set(_exchange(digest.hexdigest()))) > 1:
        raise ValueError(complaint)


def _exchange(message: str) -> list[str]:
    messages = gather(np.array(message.encode()[:MESSAGE_BYTES], f"S{MESSAGE_BYTES}"))
    return [bytes(message).decode(errors="ignore") for message in messages]
