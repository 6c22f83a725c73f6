"""The same view of the tree through psutil, for systems without Linux's /proc or without subreapers."""

import os
import struct
import time
from contextlib import suppress
from typing import Any

import psutil

from .system import MACOS, c_function
from .tree import LABEL, MARK_VARIABLE, ProcessUsage, Tree, mark_for, mark_of

SETTLED_AFTER = 1.0  # seconds; during its exec, a process shows no environment

# From <sys/resource.h>: `rusage_info_v0` is a UUID and ten counters, of which `ri_phys_footprint` is the eighth.
RUSAGE_INFO_V0 = 0
FOOTPRINT_IN_RUSAGE_INFO = struct.Struct("=16x56xQ16x")
_proc_pid_rusage = c_function("proc_pid_rusage") if MACOS else None


class PortableTree(Tree):
    """The descendants of one process, all in the sessions that those lead, and all that carry the keeper's mark.

    Orphans lose their place in the tree, and macOS hides the environment, and so the mark, of Apple's own programs.
    So `notice_new` should be called often, to see the short-lived shell that starts such a program.
    """

    def __init__(self, top: int, token: str | None = None) -> None:
        self.top = top
        self._token = token
        self._members: dict[int, psutil.Process] = {}
        self._sessions = {top}  # the pids of members, living or dead, that may be the id of a session
        self.unrelated = {top}  # the processes that are not looked at
        self._unsettled: dict[int, float] = {}  # when each of the newest unrelated processes was first seen

    def begin(self) -> None:
        """Count all that runs now as unrelated, so that only newer processes need be looked at."""
        self._members = {pid: process for pid, process in self._members.items() if process.is_running()}
        self._sessions = {self.top, *self._members}
        self.unrelated = set(psutil.pids()) - self._members.keys()
        self._unsettled.clear()

    def notice_new(self) -> None:
        """Look at the processes that have started since the last look."""
        self._look(again=set())

    def pids(self) -> list[int]:
        self._look(again=set(self._unsettled))
        parents: dict[int, int] = {}
        sessions = {self.top, *self._members}
        for pid, process in self._members.items():
            try:
                sessions.add(os.getsid(pid))
                if process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
                    parents[pid] = process.ppid()
            except (psutil.Error, OSError):
                continue
        self._sessions &= sessions  # the system may reuse any other id for an unrelated process
        found = [pid for pid, parent in parents.items() if parent not in parents]
        for pid in found:
            found += [child for child, parent in parents.items() if parent == pid]
        return found

    def argv(self, pid: int) -> list[str]:
        return list(_ask(pid, "cmdline") or ())

    def parent(self, pid: int) -> int:
        return _ask(pid, "ppid") or 0

    def lineage(self, pid: int) -> list[int]:
        """List a process and all above it."""
        return [pid, *(parent.pid for parent in psutil.Process(pid).parents())]

    def has_variable(self, pid: int, name: str) -> bool:
        return name in (_ask(pid, "environ") or {})

    def is_stopped(self, pid: int) -> bool:
        return bool(_ask(pid, "status") == psutil.STATUS_STOPPED)

    def is_marked(self, pid: int) -> bool:
        """A container engine's client has only its label, since its daemons would inherit the other marks."""
        if self._token is None:
            return False
        if mark_of(pid) == mark_for(self._token) or f"--label={LABEL}={self._token}" in self.argv(pid):
            return True
        return self._token in (_ask(pid, "environ") or {}).get(MARK_VARIABLE, "").split()

    def usage(self, pid: int) -> ProcessUsage:
        """Read a process's resident size, which may all be shared."""
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return ProcessUsage(0, process.memory_info().rss, process.num_threads())
        return ProcessUsage(0, 0, 0)

    def faulted(self, pid: int) -> int:
        """Stand in for the fault count, which is not portable: a process that runs may be copying pages."""
        seconds = _ask(pid, "cpu_times")
        return int((seconds.user + seconds.system) * 2**32) if seconds else 0

    def memory(self, pids: list[int]) -> int:
        """Add up proportional shares or, where the system has none, what each process holds alone."""
        total = 0
        for pid in pids:
            full = _ask(pid, "memory_full_info")
            total += getattr(full, "pss", full.uss) if full else self.usage(pid).at_most
        return total

    def _look(self, again: set[int]) -> None:
        """Sort the new processes, and those in `again`, into members and unrelated ones."""
        listed, now = set(psutil.pids()), time.monotonic()
        self.unrelated &= listed
        self._members = {pid: process for pid, process in self._members.items() if pid in listed}
        self._unsettled = {pid: since for pid, since in self._unsettled.items() if pid in listed}
        unknown = (listed - self.unrelated - self._members.keys()) | (again & listed)
        joined = [pid for pid in unknown if self.is_marked(pid) or self._is_related(pid)]
        while joined:
            unknown -= set(joined)
            for pid in joined:
                self._admit(pid)
            joined = [pid for pid in unknown if self._is_related(pid)]
        self.unrelated |= unknown
        for pid in unknown:
            if now - self._unsettled.setdefault(pid, now) > SETTLED_AFTER:
                del self._unsettled[pid]

    def _admit(self, pid: int) -> None:
        self.unrelated.discard(pid)
        self._unsettled.pop(pid, None)
        self._sessions.add(pid)
        with suppress(psutil.Error):
            self._members[pid] = psutil.Process(pid)

    def _is_related(self, pid: int) -> bool:
        parent = self.parent(pid)
        if parent == self.top or parent in self._members:
            return True
        with suppress(OSError):
            return os.getsid(pid) in self._sessions
        return False


def _ask(pid: int, method: str) -> Any:
    """Return what psutil says of a process; None if that is gone, or forbidden."""
    with suppress(psutil.Error, OSError):
        return getattr(psutil.Process(pid), method)()
    return None


class MacTree(PortableTree):
    """On macOS only root may read another process's pages, so memory is the footprint that Activity Monitor shows."""

    def usage(self, pid: int) -> ProcessUsage:
        resident = super().usage(pid)
        footprint = _footprint(pid)
        return resident if footprint is None else ProcessUsage(footprint, footprint, resident.threads)

    def memory(self, pids: list[int]) -> int:
        return sum(self.usage(pid).at_most for pid in pids)


def _footprint(pid: int) -> int | None:
    if _proc_pid_rusage is None:
        return None
    import ctypes

    info = ctypes.create_string_buffer(FOOTPRINT_IN_RUSAGE_INFO.size)
    if _proc_pid_rusage(pid, RUSAGE_INFO_V0, info) != 0:
        return None
    return int(FOOTPRINT_IN_RUSAGE_INFO.unpack(info.raw)[0])
