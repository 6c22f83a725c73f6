"""Find a job's keepers from another process, and clean up after one that died.

Each keeper has a trace file, which it keeps locked while it lives and deletes once nothing of its commands is left.
"""

import fcntl
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from loopguard.contain.keeper.container import Container
from loopguard.contain.keeper.system import send_signal
from loopguard.contain.keeper.tree import MARK_DIGITS, MARK_VARIABLE, children, mark_for, mark_of, state_of

if TYPE_CHECKING:
    import psutil  # it takes a while to load, and most runs need none of this

PATTERN = "keeper-*.json"
SWEEP_TIMEOUT = 15.0
CONTAINER_SWEEP_TIMEOUT = 60.0
POLL = 0.01
_UNCLAIMED_AFTER = 5.0

_dead_since: dict[int, float] = {}


class Trace(NamedTuple):
    """All that is needed to find what one keeper left."""

    token: str
    pid: int
    container: dict[str, Any] | None = None

    def save(self, folder: Path) -> tuple[str, int] | None:
        """Write the trace. Return its path and a locked descriptor, or None on a disk that takes nothing."""
        path = folder.absolute() / PATTERN.replace("*", f"{self.token[-MARK_DIGITS:]}-{self.pid}")
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                json.dump(self._asdict(), file)
                file.flush()
                return str(path), os.dup(file.fileno())
        return None


def recover(trace: Path) -> list[str]:
    """Wait for an earlier keeper's sweep or, if it died too, end what it left. Return what was ended.

    Call it with the job's lock held, and before making a new keeper on the same folder.
    """
    ended = []
    for path, record in _traces(trace):
        if record:
            _wait_for_keeper(path, record)
            if path.exists():
                ended += sweep(record)
        with suppress(OSError):
            path.unlink()
    return ended


def is_inside(trace: Path) -> bool:
    """Tell whether the calling process was started by one of that job's commands."""
    for path, record in _traces(trace):
        if record:
            import psutil

            me = psutil.Process()
            if _is_marked(me, record) or (_is_locked(path) and record.pid in [parent.pid for parent in me.parents()]):
                return True
    return False


def is_suspended(trace: Path) -> bool:
    """Tell whether Ctrl-Z or SIGSTOP has stopped the job's supervisor."""
    return _stopped_supervisor(trace) is not None


def continue_supervisor(trace: Path) -> None:
    """Let the job's supervisor go on if it is suspended, so that it hears an order."""
    if pid := _stopped_supervisor(trace):
        send_signal(pid, signal.SIGCONT)


def sweep(record: Trace, *, has_just_died: bool = False) -> list[str]:
    """Kill what a dead keeper left, and return it in words. Its scope goes by itself once it is empty.

    If it `has_just_died`, the system cannot have reused its session's id yet. The session then finds processes whose
    marks macOS hides.
    """
    import psutil

    ended: dict[int, str] = {}
    deadline = time.monotonic() + SWEEP_TIMEOUT
    while (found := _leftovers(record, record.pid if has_just_died else None)) and time.monotonic() < deadline:
        # All are stopped before any dies, so that no agent sees its gate's hook go.
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
                ended.setdefault(process.pid, " ".join(" ".join(process.cmdline()).split())[:80])
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(POLL)
    names = [os.fsencode(name).decode(errors="replace") for name in ended.values() if name]
    if record.container:
        container = Container(**record.container)
        state = container.inspect()
        if container.remove(state[0] if state else None) and state:
            names.append(f"container {container.name}")
    return names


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


def _traces(folder: Path) -> list[tuple[Path, Trace | None]]:
    found: list[tuple[Path, Trace | None]] = []
    for path in folder.glob(PATTERN):
        try:
            found.append((path, Trace(**json.loads(path.read_bytes()))))
        except (OSError, ValueError, TypeError):  # cut off while written, and so before any command began
            found.append((path, None))
    return found


def _stopped_supervisor(trace: Path) -> int | None:
    for path, record in _traces(trace):
        if record and _is_locked(path):
            import psutil

            with suppress(psutil.Error):
                keeper = psutil.Process(record.pid)
                supervisor = keeper.parent() if record.token in keeper.cmdline() else None
                if supervisor and supervisor.status() == psutil.STATUS_STOPPED:
                    return int(supervisor.pid)
    return None


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _wait_for_keeper(path: Path, record: Trace) -> None:
    deadline = time.monotonic() + (CONTAINER_SWEEP_TIMEOUT if record.container else SWEEP_TIMEOUT)
    while _is_locked(path):
        if time.monotonic() >= deadline:
            _signal_keeper(record, signal.SIGKILL)
            return
        _signal_keeper(record, signal.SIGCONT)
        time.sleep(POLL)


def _signal_keeper(record: Trace, number: int) -> None:
    import psutil

    with suppress(psutil.Error):
        keeper = psutil.Process(record.pid)
        if record.token in keeper.cmdline():  # in another pid namespace, the pid names some other process
            keeper.send_signal(number)


def _leftovers(record: Trace, session: int | None) -> "list[psutil.Process]":
    """List the processes that carry the keeper's marks, and their descendants, but not the caller or its parents."""
    import psutil

    me = psutil.Process()
    spared = {me.pid, *(parent.pid for parent in me.parents())}
    found: list[psutil.Process] = []
    by_parent: dict[int, list[psutil.Process]] = {}
    for pid in set(psutil.pids()) - spared:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                is_ours = _is_marked(process, record) or os.getsid(pid) == session
                (found if is_ours else by_parent.setdefault(process.ppid(), [])).append(process)
    for process in found:
        found += by_parent.pop(process.pid, ())
    return sorted((process for process in found if send_signal(process.pid, 0)), key=psutil.Process.create_time)


def _is_marked(process: "psutil.Process", record: Trace) -> bool:
    import psutil

    if mark_of(process.pid) == mark_for(record.token):
        return True
    with suppress(psutil.Error, OSError):
        if record.container and any(word.endswith(f"keeper={record.token}") for word in process.cmdline()):
            return "run" in process.cmdline()  # the engine's client, which may still be pulling the image
        return record.token in process.environ().get(MARK_VARIABLE, "").split()
    return False
