"""What loopguard's own process needs of the system: to hide its secrets, to stay awake, and to survive a logout."""

import os
import pwd
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from loopguard.contain import scope
from loopguard.contain.helpers import Helpers
from loopguard.contain.keeper.system import LINUX, read, send_signal
from loopguard.contain.keeper.tree import MARK_VARIABLE

_PR_SET_DUMPABLE = 4
_ARGUMENTS_AND_ENVIRONMENT = slice(45, 49)  # their starts and ends, among the fields after the name in `stat`
_LINGER = "To keep it, run `loginctl enable-linger`, and start it again"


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


def logout_danger() -> str | None:
    """What may end this process when its user logs out, with the cure; None if nothing is known to."""
    if not LINUX:
        return "on this system a logout from the desktop may end the run. Stay logged in"
    login = re.search(r"^\d+:(?:name=systemd)?:(/user\.slice/.*)$", os.fsdecode(read("/proc/self/cgroup")), re.M)
    if login is None or not os.path.isdir("/run/systemd/system"):
        return None
    unit = login[1].rpartition("/")[2]
    if unit.startswith("loopguard-") and _lingers():
        return None
    if unit.startswith("session-") and not _kills_sessions():
        return None  # the session lasts as long as the run, and keeps the user's manager and the keeper's scope
    cure = "Start it from a service of its own" if _lingers() else _LINGER
    return f"the run will not survive a logout: systemd ends {unit} then. {cure}"


def way_past_logout() -> list[str] | None:
    """The command that runs what follows it in a scope that no logout ends, where one is needed and can be had."""
    if not (LINUX and _lingers() and logout_danger()) or os.environ.get(MARK_VARIABLE):
        return None
    folder = scope.runtime_folder()
    if os.geteuid() and folder is None:
        return None
    env = ["env", f"XDG_RUNTIME_DIR={folder}"] if os.geteuid() else []
    return env + scope.systemd_run(f"loopguard-detached-{os.urandom(6).hex()}.scope")


def _lingers() -> bool:
    """Whether the manager that would hold a scope of ours outlives the user's sessions."""
    try:
        return os.geteuid() == 0 or os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.geteuid()).pw_name}")
    except KeyError:
        return False


def _kills_sessions() -> bool:
    """Ask logind, since each distribution builds it with a default of its own. If it cannot be asked, assume so."""
    manager = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
    with Helpers() as helpers:
        answer = helpers.run(["busctl", "get-property", *manager, "KillUserProcesses"], timeout=20)
    return answer.stdout.split() != [b"b", b"false"]
