"""What loopguard's own process needs of the system: to hide its secrets, to stay awake, and to survive a logout."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from loopguard.contain.keeper.system import LINUX, read, send_signal

_PR_SET_DUMPABLE = 4
_ARGUMENTS_AND_ENVIRONMENT = slice(45, 49)  # their starts and ends, among the fields after the name in `stat`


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
