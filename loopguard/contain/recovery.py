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
from typing import IO, Any, NamedTuple

from loopguard.contain.keeper.container import Container
from loopguard.contain.keeper.enforcer import portable_tree
from loopguard.contain.keeper.system import LINUX, send_signal
from loopguard.contain.keeper.tree import MARK_DIGITS, Tree, children, describe, state_of

PATTERN = "keeper-*.json"
SWEEP_TIMEOUT = 15.0
CONTAINER_SWEEP_TIMEOUT = 60.0
POLL = 0.01
_UNCLAIMED_AFTER = 5.0
_NOBODY = -1  # as a pid

_dead_since: dict[int, float] = {}


class Trace(NamedTuple):
    """All that is needed to find what one keeper left."""

    token: str
    pid: int
    container: dict[str, Any] | None = None

    def save(self, folder: Path) -> IO[bytes] | None:
        """Write the trace. Return its file, open and locked, or None on a disk that takes nothing."""
        path = folder.absolute() / PATTERN.replace("*", f"{self.token[-MARK_DIGITS:]}-{self.pid}")
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = path.open("wb", buffering=0)
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(json.dumps(self._asdict()).encode())
            return file
        return None

    def tree(self) -> Tree:
        """A view of what is below the keeper."""
        return Tree(self.pid) if LINUX else portable_tree(self.pid, self.token)

    def is_running(self) -> bool:
        """Tell whether the pid is the keeper's. In another pid namespace, or after its end, it names some other."""
        return self.token in self.tree().argv(self.pid)


def recover(trace: Path) -> list[str]:
    """Wait for an earlier keeper's sweep or, if it died too, end what it left. Return what was ended.

    Call it with the job's lock held, and before making a new keeper on the same folder.
    """
    ended: list[str] = []
    for path in list(trace.glob(PATTERN)):
        if record := _load(path):
            _wait_for_keeper(path, record)
            if path.exists():
                ended += sweep(record)
        with suppress(OSError):
            path.unlink()
    return ended


def is_inside(trace: Path) -> bool:
    """Tell whether the calling process was started by one of that job's commands."""
    for record in _records(trace):
        tree = portable_tree(record.pid, record.token)
        if tree.is_marked(os.getpid()) or (record.pid in tree.lineage(os.getpid()) and record.is_running()):
            return True
    return False


def is_suspended(trace: Path) -> bool:
    """Tell whether Ctrl-Z or SIGSTOP has stopped the job's supervisor."""
    return _stopped_supervisor(trace) is not None


def continue_supervisor(trace: Path) -> None:
    """Let the job's supervisor go on if it is suspended, so that it hears an order."""
    if pid := _stopped_supervisor(trace):
        send_signal(pid, signal.SIGCONT)


def sweep(record: Trace, *, has_just_died: bool = False) -> tuple[str, ...]:
    """Kill what a dead keeper left, but not the caller or its parents, and return it in words.

    If it `has_just_died`, the system cannot have reused its session's id yet. The session then finds processes whose
    marks macOS hides. Its scope goes by itself once it is empty.
    """
    tree = portable_tree(record.pid if has_just_died else _NOBODY, record.token)
    tree.unrelated.update(tree.lineage(os.getpid()))
    ended: dict[int, list[str]] = {}
    deadline = time.monotonic() + SWEEP_TIMEOUT
    # All are stopped before any dies, so that no agent sees its gate's hook go.
    while time.monotonic() < deadline and (ours := [pid for pid in tree.freeze() if send_signal(pid, 0)]):
        ended = {pid: tree.argv(pid) for pid in ours} | ended
        for pid in ours:
            send_signal(pid, signal.SIGKILL)
        time.sleep(POLL)
    names = describe(list(ended.values()))
    if record.container:
        container = Container(**record.container)
        state = container.inspect()
        if container.remove(state[0] if state else None) and state:
            names += (f"container {container.name}",)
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


def _load(path: Path) -> Trace | None:
    try:
        return Trace(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):  # cut off while written, and so before any command began
        return None


def _records(folder: Path) -> list[Trace]:
    return [record for path in folder.glob(PATTERN) if (record := _load(path))]


def _stopped_supervisor(trace: Path) -> int | None:
    for record in filter(Trace.is_running, _records(trace)):
        tree = record.tree()
        if tree.is_stopped(supervisor := tree.parent(record.pid)):
            return supervisor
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
        is_overdue = time.monotonic() >= deadline
        if record.is_running():
            send_signal(record.pid, signal.SIGKILL if is_overdue else signal.SIGCONT)
        if is_overdue:
            return
        time.sleep(POLL)
