"""Keep a Mac from falling asleep while a run works."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopguard.contain.keeper.system import send_signal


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
