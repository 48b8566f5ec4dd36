"""Ctrl-C and SIGTERM, held back until every host can stop with its work saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from jlsvi.sweeps import hosts


class Signals:
    """Those that reach one call of `sweep`."""

    def __init__(self, saves: bool):
        self.caught = 0  # the number of the last one
        self._saves = saves
        self._theirs: dict[int, Any] = {}

    @contextlib.contextmanager
    def deferring(self, number: int) -> Iterator[None]:
        """Notes the signal, and obeys it after the block."""
        is_main = threading.current_thread() is threading.main_thread()
        is_ours = is_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
        if is_ours:
            self._theirs[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            if is_ours:
                signal.signal(number, self._theirs[number])
        self.obey()

    def obey(self) -> None:
        """Stops every process if any has caught a signal. All must call it."""
        number = int(hosts.gather(np.array(self.caught)).max())
        if not number:
            return
        message = f"the sweep was stopped by {signal.Signals(number).name}; " + (
            "its work is saved, so run it again to continue"
            if self._saves
            else "with out, it could have been continued"
        )
        if number == signal.SIGINT:
            raise KeyboardInterrupt(message)
        print(message, file=sys.stderr, flush=True)
        if callable(theirs := self._theirs.get(number)):
            theirs(number, None)
        raise SystemExit(128 + number)

    def _note(self, number: int, frame: Any) -> None:
        self.caught = number
