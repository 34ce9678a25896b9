"""The limits that Linux's control groups, of either version, put on this process."""

from collections.abc import Iterator
from pathlib import Path


def cpu_quotas(root: Path) -> Iterator[int]:
    """In whole cores. A part of one is dropped: a throttled thread would hold up every loop."""
    for values in _settings(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        match values:
            case [quota, period] if quota.isdigit():
                yield max(int(quota) // int(period), 1)


def memory_limits(root: Path) -> Iterator[int]:
    settings = _settings(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return (int(value) for values in settings for value in values if value.isdigit())


def _settings(root: Path, controller: str, v2: list[str], v1: list[str]) -> Iterator[list[str]]:
    """The words in these files, for this process's group and for each one above it."""
    for line in read_or_empty(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # A container may see its own group at the top of the mount, whatever the path says.
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / (controller if controllers else "") / level
            names = v1 if controllers else v2
            yield [word for name in names for word in read_or_empty(folder / name).split()]


def read_or_empty(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
