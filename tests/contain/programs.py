"""Small, bounded programs that misbehave in one way each. The guest's tests use them too."""

import shlex
import sys

from tests.support.cli import python
from tests.support.waiting import is_gone

LIFE = 150  # seconds after which anything that a failing test leaves goes by itself


def hog(mebibytes):
    return python(f"import time; held = bytearray({mebibytes} << 20); time.sleep({LIFE})")


def leave_a_sleeper(seconds):
    """A shell command that leaves a `sleep`, listed in `pids`. After a shell's `&` it might not have that name yet."""
    code = f"import subprocess; print(subprocess.Popen(['sleep', '{seconds}']).pid, file=open('pids', 'w'))"
    return shlex.join(python(code))


GRANDCHILD_HOG = f"{shlex.join(hog(300))}; exit 0"
SIX_HOGS = f"for n in 1 2 3 4 5 6; do {shlex.join(hog(40))} & done; wait"

# 10G reserved with 5M touched, and nine processes that share 60M: 600M by their resident sizes.
RESERVES_AND_SHARES = python("""
import mmap, os, time
NORESERVE = 0x4000
reserved = mmap.mmap(-1, 10 << 30, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NORESERVE)
reserved.write(b"x" * (5 << 20))
shared = bytearray(60 << 20)
for _ in range(8):
    if os.fork() == 0:
        time.sleep(1)
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(8))
""")

# Starts up to 40 sleepers, and writes how many it got.
SPAWNER = python(f"""
import os, time
started = 0
try:
    while started < 40:
        if os.fork() == 0:
            time.sleep({LIFE})
            os._exit(0)
        started += 1
except BlockingIOError:
    open("started", "w").write(str(started))
else:
    time.sleep({LIFE})
""")

_ESCAPERS = f"""
import os, signal, time

def ignore_term():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

def daemonize():
    os.setsid()
    if os.fork():
        os._exit(0)

def hide():
    daemonize()
    ignore_term()

ready, tell = os.pipe()
escapes = [os.getpid, os.setsid, os.setpgrp, ignore_term, daemonize, hide, "stop"]
for escape in escapes:  # each also holds stdout
    if os.fork() == 0:
        os.setsid() if escape == "stop" else escape()
        os.write(tell, b"%d " % os.getpid())
        os.close(tell)
        if escape == "stop":
            os.kill(os.getpid(), signal.SIGSTOP)
        os.execve("/bin/sleep", ["sleep", "{LIFE}"], environment)
os.close(tell)
pids = open(ready).read().split()
assert len(pids) == len(escapes)
ignore_term()
open("keeper", "w").write(str(os.getppid()))
open("pids", "w").write(" ".join([*pids, str(os.getpid())]) + "\\n")
"""


def escapers(then=f"time.sleep({LIFE})", keeps_environment=sys.platform != "linux"):
    """Starts a child for each way to outlive a parent, lists all in the file `pids`, and goes on with `then`.

    With no subreaper and no `prlimit`, a daemon that also drops its environment is out of reach.
    """
    return python(f"import os; environment = {'os.environ' if keeps_environment else '{}'}{_ESCAPERS}{then}")


def survivors(job):
    """Those of `escapers` that still live."""
    return [pid for pid in map(int, job.wait_for("pids").split()) if not is_gone(pid)]
