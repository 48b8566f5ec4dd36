"""A sweep's folder: who may write to it, and what it says about itself."""

import contextlib
import fcntl
import functools
import importlib.metadata
import json
import os
import platform
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jlsvi.saving import replacing
from jlsvi.sweeps.dataset import FORMAT, MANIFEST, require_format
from jlsvi.sweeps.description import Configuration, differences

LOCK = ".sweep.lock"
DRAFTS = f".{'[0-9a-f]' * 32}.part"  # as `replacing` names them


@functools.cache
def versions() -> dict[str, str]:
    """Of the libraries that could change a result's last digits."""
    installed = {"python": platform.python_version()}
    for name in ("jlsvi", "jax", "jaxlib", "numpy", "equinox", "xarray"):
        found = importlib.metadata.distributions(name=name)
        installed[name] = next((package.version for package in found), "not installed")
    return installed


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, or not at all."""
    try:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            yield file
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot write in {path.parent}: {error.strerror or error}; what is saved is intact, "
            "so make room or mend the fault, and run the same sweep again to continue",
        ) from None


class Folder:
    """The `out` of a sweep."""

    def __init__(self, out: Any, configuration: Configuration):
        if not isinstance(out, str | os.PathLike) or not os.fspath(out):
            raise ValueError(f"out must be the path of a folder, not {out!r}")
        self.path, self.configuration = Path(out).expanduser(), configuration

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The system frees the lock however the process ends."""
        self._manifest()  # before anything is put in a folder that may be someone else's
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / LOCK, "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(
                    f"another sweep is writing to {self.path}; wait for it, or choose another out"
                ) from None
            self._manifest()
            for draft in [*self.path.glob(DRAFTS), *self.path.glob(f"*/{DRAFTS}")]:
                draft.unlink()
            yield

    def sign(self) -> None:
        """Records the configuration, and the versions that are about to add results."""
        manifest = self._manifest() or {
            "jlsvi_format": FORMAT,
            "versions": [],
            "configuration": self.configuration,
        }
        now, earlier = versions(), manifest["versions"]
        if now in earlier:
            return
        if earlier:
            warnings.warn(
                f"{self.path} was begun with other library versions, so new runs may differ from "
                f"its own by rounding: {differences(earlier[-1], now)}",
                RuntimeWarning,
                stacklevel=2,
            )
        earlier.append(now)
        with writing(self.path / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode() + b"\n")

    def history(self) -> list[dict[str, str]]:
        """Each set of versions that has added results."""
        return self._manifest().get("versions", [])

    def _manifest(self) -> dict[str, Any]:
        """Empty for a new folder. Any folder that is not this same sweep's is refused."""
        path = self.path / MANIFEST
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out is {self.path}, which is a file; give a new or empty folder")
        if not path.exists():
            for entry in self.path.glob("*"):
                if entry.name not in (LOCK, MANIFEST) and not entry.match(DRAFTS):
                    raise ValueError(
                        f"out is {self.path}, which holds {entry.name} and is not a sweep's "
                        "folder; give a new or empty one"
                    )
            return {}
        try:
            manifest = json.loads(path.read_bytes())
            found = manifest["jlsvi_format"]
            saved = dict(manifest["configuration"]) if found == FORMAT else {}
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{path} is damaged or was not written by jlsvi; restore it, or choose another out"
            ) from None
        require_format(found, path)
        if changes := differences(saved, self.configuration):
            raise ValueError(f"{self.path} holds another sweep: {changes}; choose another out")
        return manifest
