"""Ways to see what a sweep plays and writes."""

import pytest

from jlsvi.sweeps import batches, workers


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


class Watch:
    """Counts the episodes played, one to a call, and does `action` once `limit` are reached."""

    def __init__(self, monkeypatch):
        self.counts, self.limit, self.action = [], None, None
        play = batches.Batch.play

        def watched(batch):
            if self.action and self.played >= self.limit:
                action, self.action = self.action, None
                action()
            batch.program.code.pace = 1  # whatever an earlier sweep measured
            count = play(batch)
            self.counts.append(count)
            return count

        monkeypatch.setattr(batches.Batch, "play", watched)
        monkeypatch.setattr(batches, "STRETCH_SECONDS", 0)
        monkeypatch.setattr(workers, "WATCH_SECONDS", 0.001)

    @property
    def played(self):
        return sum(self.counts)

    def crash(self, after, call):
        def fail():
            raise ZeroDivisionError

        self.limit, self.action = self.played + after, fail
        with pytest.raises(ZeroDivisionError):
            call()
