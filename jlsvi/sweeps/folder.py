"""A sweep's folder: who may write to it, and what it says about itself."""

import contextlib
import fcntl
import functools
import importlib.metadata
import json
import os
import platform
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from jlsvi.running.saving import replacing
from jlsvi.sweeps import format_1
from jlsvi.sweeps.dataset import FORMAT, MANIFEST, RESULT, require_format
from jlsvi.sweeps.description import Configuration, Kind, changed, differences, merged

LOCK = ".sweep.lock"
DRAFTS = f".{'[0-9a-f]' * 32}.part"  # as `replacing` names them

# What file managers, file systems and version control leave in a folder that is otherwise empty.
CLUTTER = (
    *(".DS_Store", "._*", ".localized", "Thumbs.db", "desktop.ini", ".directory"),
    *("lost+found", ".nfs*", ".ipynb_checkpoints", ".gitkeep", ".keep", ".gitignore"),
)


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

    def __init__(self, out: Any, configuration: Configuration, platform: str):
        if not isinstance(out, str | os.PathLike) or not os.fspath(out):
            raise ValueError(f"out must be the path of a folder, not {out!r}")
        self.path, self.configuration = Path(out).expanduser(), configuration
        self._tools = versions() | {"platform": platform}

    def format_1(self) -> Configuration | None:
        """If it was begun in that format, the grid along which its files numbered their cells."""
        return self._manifest().get("format_1")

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

    def sign(self, programs: Sequence[str], borne: Collection[str]) -> None:
        """Records the configuration, and the programs and versions that vouch for the results.

        Of the programs that it recorded before, it keeps those that stored runs have `borne`.
        """
        manifest, now = self._manifest(), versions()
        history = manifest.get("versions", [])
        if history and now not in history:
            warnings.warn(
                f"{self.path} was begun with other library versions, so new runs may differ from "
                f"its own by rounding: {differences(history[-1], now)}",
                RuntimeWarning,
                stacklevel=2,
            )
        earlier = {name: x for name, x in manifest.get("programs", {}).items() if name in borne}
        signed = manifest | {
            "jlsvi_format": FORMAT,
            "versions": history + [now] * (now not in history),
            "programs": earlier | dict.fromkeys(programs, self._tools),
            "configuration": merged(manifest.get("configuration", {}), self.configuration),
        }
        if signed != manifest:
            with writing(self.path / MANIFEST) as file:
                file.write(json.dumps(signed, indent=1).encode() + b"\n")

    def programs_of_other_versions(self) -> list[str]:
        """The digests that this very configuration had with other libraries or kinds of device."""
        manifest = self._manifest()
        if changed(manifest.get("configuration", {}), self.configuration):
            return []
        return [
            name for name, tools in manifest.get("programs", {}).items() if tools != self._tools
        ]

    def require_no_other_result(self, programs: Sequence[str]) -> None:
        """For a folder without parts, whose result would be lost with nothing to compare."""
        if (self.path / RESULT).exists() and set(programs) - set(self._manifest()["programs"]):
            raise self.refusal(f"{RESULT} is of another program, and has no parts to compare")

    def refusal(self, evidence: str) -> ValueError:
        """Says how the folder's sweep differs from this one."""
        return self._refusal(self._manifest().get("configuration", {}), evidence)

    def history(self) -> list[dict[str, str]]:
        """Each set of versions that has added results."""
        return self._manifest().get("versions", [])

    def _manifest(self) -> dict[str, Any]:
        """Empty for a new folder. One in which a label plainly means something else is refused."""
        path = self.path / MANIFEST
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out is {self.path}, which is a file; give a new or empty folder")
        if not path.exists():
            for entry in self.path.glob("*"):
                if not any(map(entry.match, (LOCK, MANIFEST, DRAFTS, *CLUTTER))):
                    raise ValueError(
                        f"out is {self.path}, which holds {entry.name} and is not a sweep's "
                        "folder; give a new or empty one"
                    )
            return {}
        try:
            manifest = json.loads(path.read_bytes())
            found = manifest["jlsvi_format"]
            if found in (1, FORMAT):
                manifest["configuration"] = dict(manifest["configuration"])
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{path} is damaged or was not written by jlsvi; restore it, or choose another out"
            ) from None
        require_format(found, path)
        if found == 1:
            manifest = format_1.manifest(manifest, self.configuration, self.path)
        saved, asked = manifest["configuration"], self.configuration
        if not all(isinstance(asked[name], Kind) for name in changed(saved, asked)):
            raise self._refusal(saved)
        return manifest

    def _refusal(self, saved: Configuration, evidence: str = "") -> ValueError:
        reasons = ", and ".join(filter(None, [differences(saved, self.configuration), evidence]))
        cure = "undo any change to its code or libraries, or " * bool(evidence)
        return ValueError(f"{self.path} holds another sweep: {reasons}; {cure}choose another out")
