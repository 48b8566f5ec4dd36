"""The `jlsvi` command."""

import io
import sys
import warnings
from collections.abc import Sequence

import typer

from jlsvi.cli import process, report
from jlsvi.cli.commands import app

__all__ = ["main"]

BAD_INPUT, FAILURE = 2, 1


def _show_warning(warning: Warning | str, *_: object) -> None:
    if not process.evict_unreadable(str(warning)):
        report.note(f"warning: {warning}")


def main(args: Sequence[str] | None = None) -> int:
    """Runs a command, by default the one in `sys.argv`, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error is
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.simplefilter("default", RuntimeWarning)
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            return app(args, prog_name="jlsvi", standalone_mode=False) or 0
        except typer.TyperException as error:
            report.error(error.format_message())
            return BAD_INPUT
        except (ValueError, ModuleNotFoundError) as error:
            report.error(str(error))
            return BAD_INPUT
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            report.error(f"{where}{error.strerror or error}")
            return FAILURE
        except (MemoryError, RuntimeError) as error:  # as a device or another host raises them
            report.error(str(error) or "out of memory")
            return FAILURE
