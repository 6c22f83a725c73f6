"""Reap the orphans that loopguard inherits as a container's PID 1.

A command's orphans go to the keeper. These are the rest: from git, a notifier, `docker exec`, or a keeper that died.
"""

import os
import time
from contextlib import suppress

from loopguard.contain.keeper.tree import children, state_of

UNCLAIMED_AFTER = 5.0

_dead_since: dict[int, float] = {}


def reap_unclaimed() -> None:
    """Reap the children that have lain dead for a while. Reaping all at once would take `subprocess`'s exit codes."""
    now = time.monotonic()
    dead = {pid: _dead_since.get(pid, now) for pid in children(os.getpid()) if state_of(pid) == b"Z"}
    _dead_since.clear()
    for pid, since in dead.items():
        if now - since < UNCLAIMED_AFTER:
            _dead_since[pid] = since
        else:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
