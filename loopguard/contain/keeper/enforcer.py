"""Choose what enforces each cap, from what this machine offers."""

from __future__ import annotations

import os
import resource
import sys

from . import marks
from .system import LINUX, TYPE_CHECKING
from .tree import Tree
from .watchdog import Watchdog
from .wire import Setup

if TYPE_CHECKING:
    from .cgroup import Cgroup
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
        self._unmarked = marks.limit_of(0)
        self._prctl = None
        self.adopts_orphans = False
        if setup.adopts_orphans:
            import ctypes

            self._prctl = ctypes.CDLL(None).prctl
        if setup.unit:
            self._use_cgroup()
        if setup.psutil_path is not None:
            self._use_psutil(setup.psutil_path)
        self.controllers: list[str] = self.cgroup.controllers if self.cgroup else []
        if setup.cpus and "cpu" not in self.controllers and LINUX:
            self._use_affinity(setup.cpus)

    def claim_descendants(self, claim: bool) -> None:
        """Mark later children, and adopt their orphans. A container engine's daemons serve others too, so not those."""
        marks.carry(marks.limit_for(self._setup.token) if claim else self._unmarked)
        if self._prctl:
            self.adopts_orphans = self._prctl(PR_SET_CHILD_SUBREAPER, int(claim), 0, 0, 0) == 0

    def new_watchdog(self) -> Watchdog | None:
        """Return a watchdog for the caps that the kernel does not hold."""
        pids = None if "pids" in self.controllers else self._setup.pids
        if self.cgroup:
            return Watchdog(self.tree, None, pids) if pids else None
        return Watchdog(self.tree, self._setup.memory, pids)

    def _use_cgroup(self) -> None:
        from .cgroup import Cgroup, CgroupError

        try:
            self.cgroup = Cgroup(self._setup)
            self.steps.append(self.cgroup.join)
        except CgroupError as error:
            self.cgroup_fault = str(error)

    def _use_psutil(self, path: list[str]) -> None:
        sys.path += path
        from .portable_tree import PortableTree

        self.tree = PortableTree(os.getpid())
        if (cap := self._setup.memory) and sys.platform != "darwin":  # there it would count the whole virtual map
            present = resource.getrlimit(resource.RLIMIT_DATA)
            backstop = min(max(BACKSTOP_FACTOR * cap, cap + BACKSTOP_MARGIN), sys.maxsize)
            if present[0] == resource.RLIM_INFINITY or backstop < present[0]:
                self.steps.append(lambda: resource.setrlimit(resource.RLIMIT_DATA, (backstop, present[1])))

    def _use_affinity(self, cpus: float) -> None:
        allowed = sorted(os.sched_getaffinity(0))
        first = marks.limit_for(self._setup.token) % len(allowed)  # so that jobs do not all crowd the first core
        chosen = (allowed[first:] + allowed[:first])[: max(int(cpus), 1)]
        self.steps.append(lambda: os.sched_setaffinity(0, chosen))
