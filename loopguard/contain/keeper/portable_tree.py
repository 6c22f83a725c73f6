"""The same view of the tree through psutil, for systems without Linux's /proc."""

import os
from contextlib import suppress

import psutil

from .tree import Tree, Usage


class PortableTree(Tree):
    """The descendants of one process, those once seen among them, and the rest of its session.

    Where the keeper cannot adopt orphans, one that leaves the session before it is first seen escapes.
    """

    def __init__(self, top: int) -> None:
        self.top = top
        self._known: dict[int, psutil.Process] = {}

    def pids(self) -> list[int]:
        """List the tree, parents before their children."""
        by_parent: dict[int, list[psutil.Process]] = {}
        strays = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if pid != self.top and process.status() != psutil.STATUS_ZOMBIE:
                    by_parent.setdefault(process.ppid(), []).append(process)
                    if self._known.get(pid) == process or os.getsid(pid) == self.top:
                        strays.append(process)
        self._known = {}
        for first in [*by_parent.get(self.top, ()), *sorted(strays, key=psutil.Process.create_time)]:
            family = [first]
            for process in family:
                if process.pid not in self._known:
                    self._known[process.pid] = process
                    family += by_parent.get(process.pid, ())
        return list(self._known)

    def argv(self, pid: int) -> list[str]:
        """Return a process's command line; empty once it has exited."""
        with suppress(psutil.Error):
            return psutil.Process(pid).cmdline()
        return []

    def parent(self, pid: int) -> int:
        """Return a process's parent; zero once it has gone."""
        with suppress(psutil.Error):
            return psutil.Process(pid).ppid()
        return 0

    def has_variable(self, pid: int, name: str) -> bool:
        """Tell whether a process was started with this variable, where that may be read."""
        with suppress(psutil.Error):
            return name in psutil.Process(pid).environ()
        return False

    def is_stopped(self, pid: int) -> bool:
        """Tell whether a signal has stopped the process."""
        with suppress(psutil.Error):
            return psutil.Process(pid).status() == psutil.STATUS_STOPPED
        return False

    def usage(self, pid: int) -> Usage:
        """Read a process's resident size, which may all be shared."""
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return Usage(0, process.memory_info().rss, process.num_threads())
        return Usage(0, 0, 0)

    def faulted(self, pid: int) -> int:
        """Stand in for the fault count, which is not portable: a process that runs may be copying pages."""
        with suppress(psutil.Error):
            return int(sum(psutil.Process(pid).cpu_times()[:2]) * 2**32)
        return 0

    def memory(self, pids: list[int]) -> int:
        """Add up proportional shares or, where the system has none, what each process holds alone."""
        total = 0
        for pid in pids:
            try:
                full = psutil.Process(pid).memory_full_info()
                total += getattr(full, "pss", full.uss)
            except psutil.Error:
                total += self.usage(pid).at_most
        return total
