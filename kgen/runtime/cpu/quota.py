"""The CPUs that a container's quota comes to."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def _quotas(root: Path) -> Iterator[int]:
    """Of this process's control group and each one above it, in either version of cgroups."""
    for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            with suppress(OSError, ValueError):  # not mounted here, or a quota of "max"
                quota, period = map(
                    int, " ".join((mount / level / name).read_text() for name in names).split()
                )
                if quota > 0:
                    yield max(1, quota // period)


def cpu_quota(root: Path = Path("/")) -> int | None:
    try:
        return min(_quotas(root), default=None)
    except (OSError, ValueError):  # not Linux
        return None
