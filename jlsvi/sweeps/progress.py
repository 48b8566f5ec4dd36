"""How far a sweep has come, how fast it goes and how long is left, on standard error."""

import datetime
import sys
import time
from typing import Any, Self

# Without a terminal, as in a cluster's log, there is a plain line this often.
LINE_SECONDS = 30.0


class Meter:
    """Counts episodes, of which `before` out of `total` were played by earlier calls."""

    def __init__(self, wanted: bool | None, total: int, before: int, unit: str):
        on_terminal = sys.stderr.isatty()
        self._wanted = on_terminal if wanted is None else wanted
        self._total, self._before, self._unit, self._played = total, before, unit, 0
        self._began = self._printed = time.monotonic()
        self._bar: Any = None
        if self._wanted and on_terminal:
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            self._bar = Progress(BarColumn(), "{task.description}", console=Console(stderr=True))
            self._task = self._bar.add_task(self._line(), total=total, completed=before)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        elif self._wanted:
            self._print()

    def show(self, played: int) -> None:
        """Takes the number of episodes that this call has played so far."""
        self._played = played
        if self._bar is not None:
            self._bar.update(self._task, completed=self._before + played, description=self._line())
        elif self._wanted and time.monotonic() - self._printed >= LINE_SECONDS:
            self._print()

    def _print(self) -> None:
        print(self._line(), file=sys.stderr, flush=True)
        self._printed = time.monotonic()

    def _line(self) -> str:
        done = min(self._before + self._played, self._total)
        line = f"{100 * done // self._total}% of {self._total:,} {self._unit}"
        if not self._played:
            return line
        rate = self._played / (time.monotonic() - self._began)
        left = datetime.timedelta(days=min((self._total - done) / rate / 86400, 99999))
        return f"{line}, {rate:,.0f}/s, {str(left).partition('.')[0]} left"
