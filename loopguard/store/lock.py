"""The job's lock. The kernel drops it with its process and no child inherits it, so it cannot go stale."""

import fcntl
from typing import IO

from loopguard.store.places import JobFolder


def try_lock(job: JobFolder) -> IO[bytes] | None:
    """A file that holds the lock until it is closed; None if another process has it."""
    file = (job.path / "lock").open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
