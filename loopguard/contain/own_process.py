"""What loopguard's own process needs of the system: to hide its secrets, to stay awake, and to reap as PID 1."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from loopguard.contain.keeper.system import LINUX, read, send_signal
from loopguard.contain.keeper.tree import children, state_of

_PR_SET_DUMPABLE = 4
_ARGUMENTS_AND_ENVIRONMENT = slice(45, 49)  # their starts and ends, among the fields after the name in `stat`
_UNCLAIMED_AFTER = 5.0

_dead_since: dict[int, float] = {}


def hide(secrets: Iterable[str]) -> None:
    """Blank the secrets in what `ps` and /proc show of this process, and close its memory to debuggers."""
    texts = [os.fsencode(secret) for secret in secrets if secret]
    if not (texts and LINUX):
        return
    import ctypes

    with suppress(ValueError):  # no /proc, and so nothing that shows them
        fields = read("/proc/self/stat").rpartition(b")")[2].split()
        arguments, arguments_end, environment, environment_end = map(int, fields[_ARGUMENTS_AND_ENVIRONMENT])
        for start, end in ((arguments, arguments_end), (environment, environment_end)):
            block = ctypes.string_at(start, end - start) if start else b""
            for text in texts:
                block = block.replace(text, b"*" * len(text))
            ctypes.memmove(start, block, len(block))
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


@contextmanager
def kept_awake() -> Iterator[None]:
    """Hold off idle sleep, where there is a `caffeinate`. With `-w` it ends by itself if this process is killed."""
    child = None
    if program := shutil.which("caffeinate"):
        with suppress(OSError):
            null = subprocess.DEVNULL
            argv = [program, "-i", "-w", str(os.getpid())]
            child = subprocess.Popen(argv, cwd="/", stdin=null, stdout=null, stderr=null, start_new_session=True)
    try:
        yield
    finally:
        if child:
            send_signal(-child.pid, signal.SIGKILL)
            child.wait()


def reap_unclaimed() -> None:
    """As a container's PID 1, reap the orphans of `docker exec` or of a dead keeper.

    Only those that have been dead for a while: reaping all at once would take `subprocess`'s exit codes.
    """
    now = time.monotonic()
    dead = {pid: _dead_since.get(pid, now) for pid in children(os.getpid()) if state_of(pid) == b"Z"}
    _dead_since.clear()
    for pid, since in dead.items():
        if now - since < _UNCLAIMED_AFTER:
            _dead_since[pid] = since
        else:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
