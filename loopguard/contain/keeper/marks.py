"""Two marks by which a command's processes are known when they are no longer below their keeper.

One is a variable that lists the keepers above a process. `env -i` and programs that retitle themselves lose it, so on
Linux the other is a value of RLIMIT_LOCKS: inherited by every child, and enforced by no kernel since 2.4.
"""

import resource

from .system import LINUX

VARIABLE = "LOOPGUARD_RUNS"
RLIMIT_LOCKS = 10
RANDOM_DIGITS = 12


def limit_for(token: str) -> int:
    """Return the limit that stands for a token, which ends in random hex digits."""
    return 1 << 60 | int(token[-RANDOM_DIGITS:], 16)


def limit_of(pid: int) -> int | None:
    """Return the limit that a process carries, where that can be known."""
    if not hasattr(resource, "prlimit"):  # not Linux, or a Python built without it
        return None
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except OSError:
        return None


def carry(limit: int | None) -> None:
    """Give this process, and so its later children, a limit."""
    if limit is not None and LINUX and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(RLIMIT_LOCKS, (limit, resource.RLIM_INFINITY))
