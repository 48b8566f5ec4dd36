"""The cores and memory that this process may use, in a container or a cluster's job too."""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """At least one."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for quota in _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(count or 1 for count in counts)


def memory_bytes() -> int:
    """The machine's, or the tightest limit on it."""
    limits = itertools.chain(*_limits("memory", "memory.max", "memory.limit_in_bytes"))
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


@functools.cache
def _limits(controller: str, *names: str) -> list[list[int]]:
    return [_numbers(group, *names) for group in _groups(controller)]


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it, in cgroup v1 and v2."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            root = GROUPS / controller if controllers else GROUPS
            yield from (root / folder for folder in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in whichever files exist. Where there is no limit, they say "max" or -1."""
    texts = [(group / name).read_text() for name in names if os.access(group / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdigit()]
