"""Choose what enforces each cap, from what this machine offers."""

from __future__ import annotations

import os
import resource
import sys

from .cgroup import Cgroup, CgroupError
from .system import LINUX, MACOS, TYPE_CHECKING, c_function
from .tree import Tree, mark_for, mark_of, set_mark
from .watchdog import TempFiles, Watchdog, memory_backed_folders
from .wire import Setup

if TYPE_CHECKING:
    from .portable_tree import PortableTree
    from .spawn import Steps

PR_SET_CHILD_SUBREAPER = 36
BACKSTOP_FACTOR = 4
BACKSTOP_MARGIN = 16 << 30


class Enforcer:
    """The means that one keeper has. A cap goes to the cgroup if it can, else to the watchdog or to affinity."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.cgroup: Cgroup | None = None
        self.cgroup_fault: str | None = None
        self.steps: Steps = []  # what a child does to itself before it becomes the command
        self.tree = Tree(os.getpid())
        self._unmarked = mark_of(0)
        self._prctl = c_function("prctl") if LINUX else None
        self.adopts_orphans = self._adopt(True)
        if setup.unit:
            self._use_cgroup()
        reads_proc = self.adopts_orphans and setup.way != "rlimit"
        if not reads_proc:
            sys.path += setup.import_path
            self.tree = portable_tree(os.getpid(), setup.token)
        if setup.way == "rlimit" and setup.memory and not MACOS:  # there it would count the whole virtual map
            self._use_backstop(setup.memory)
        self._counts_files = bool(setup.memory) and reads_proc and not self.cgroup
        self._temp_folders = memory_backed_folders() if self._counts_files else []
        self.controllers: list[str] = self.cgroup.controllers if self.cgroup else []
        if setup.cpus and "cpu" not in self.controllers and hasattr(os, "sched_setaffinity"):
            self._use_affinity(setup.cpus)

    def claim_descendants(self, claim: bool) -> None:
        """Mark later children, and adopt their orphans. A container engine's daemons serve others too, so not those."""
        set_mark(mark_for(self._setup.token) if claim else self._unmarked)
        self._adopt(claim)
        self.tree.begin()

    def new_watchdog(self) -> Watchdog | None:
        """Return a watchdog for the caps that the kernel does not hold."""
        pids = None if "pids" in self.controllers else self._setup.pids
        if self.cgroup:
            return Watchdog(self.tree, None, pids) if pids else None
        files = TempFiles(self._temp_folders, self._setup.private_tmpfs) if self._counts_files else None
        return Watchdog(self.tree, self._setup.memory, pids, files)

    def _adopt(self, adopt: bool) -> bool:
        return self._prctl is not None and self._prctl(PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0) == 0

    def _use_cgroup(self) -> None:
        try:
            self.cgroup = Cgroup(self._setup)
            self.steps.append(self.cgroup.join)
        except CgroupError as error:
            self.cgroup_fault = str(error)

    def _use_backstop(self, cap: int) -> None:
        present = resource.getrlimit(resource.RLIMIT_DATA)
        backstop = min(max(BACKSTOP_FACTOR * cap, cap + BACKSTOP_MARGIN), sys.maxsize)
        if present[0] == resource.RLIM_INFINITY or backstop < present[0]:
            self.steps.append(lambda: resource.setrlimit(resource.RLIMIT_DATA, (backstop, present[1])))

    def _use_affinity(self, cpus: float) -> None:
        allowed = sorted(os.sched_getaffinity(0))
        first = mark_for(self._setup.token) % len(allowed)  # so that jobs do not all crowd the first core
        chosen = (allowed[first:] + allowed[:first])[: max(int(cpus), 1)]
        self.steps.append(lambda: os.sched_setaffinity(0, chosen))


def portable_tree(top: int, token: str) -> PortableTree:
    """Return the view that needs neither /proc nor a subreaper. It loads psutil."""
    from .portable_tree import MacTree, PortableTree

    return MacTree(top, token) if MACOS else PortableTree(top, token)
