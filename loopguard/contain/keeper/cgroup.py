"""Caps that the kernel enforces, on a cgroup inside the scope that systemd delegated to the keeper."""

import os
import select

from .system import read, read_counters, write
from .tree import PAGE
from .wire import Setup

ROOT = "/sys/fs/cgroup"
CPU_PERIOD = 100_000  # microseconds
SHORTEST_CPU_QUOTA = 1_000
MOST_PIDS = 1 << 22
MOST_MEMORY = 1 << 62


class CgroupError(Exception):
    """The scope cannot enforce the memory cap."""


class Cgroup:
    """A fresh cgroup for each command, so that its counters are that command's alone."""

    def __init__(self, setup: Setup) -> None:
        self._scope = _find_scope(setup)
        offered = read(f"{self._scope}/cgroup.controllers").decode().split()
        if "memory" not in offered:
            raise CgroupError("systemd's scope has no memory controller")
        self._limits = {"memory.oom.group": "1"}
        if setup.memory:
            self._limits["memory.max"] = str(min(setup.memory, MOST_MEMORY) // PAGE * PAGE)
            if os.path.exists(f"{self._scope}/memory.swap.max"):
                self._limits["memory.swap.max"] = "0"
            elif len(read("/proc/swaps").splitlines()) > 1:
                raise CgroupError("the kernel does not account for swap (boot with swapaccount=1)")
        if setup.pids and "pids" in offered:
            self._limits["pids.max"] = str(min(setup.pids, MOST_PIDS))
        if setup.cpus and "cpu" in offered:
            self._limits["cpu.max"] = f"{max(round(setup.cpus * CPU_PERIOD), SHORTEST_CPU_QUOTA)} {CPU_PERIOD}"
        self.controllers = sorted({name.partition(".")[0] for name in self._limits})
        self._count = 0
        self._path = ""
        try:
            # A cgroup that hands controllers down may hold no process itself.
            os.mkdir(f"{self._scope}/keeper")
            write(f"{self._scope}/keeper/cgroup.procs", "0")
            write(f"{self._scope}/cgroup.subtree_control", " ".join(f"+{name}" for name in self.controllers))
            self.renew()
        except OSError as error:
            raise CgroupError(f"systemd's scope cannot be set up ({error.strerror})") from error
        for name, value in self._limits.items():
            if read(f"{self._path}/{name}").decode().strip() != value:
                raise CgroupError(f"the kernel did not take {name}")

    def renew(self) -> None:
        if self._path:
            _remove(self._path)
        self._count += 1
        self._path = f"{self._scope}/command-{self._count}"
        os.mkdir(self._path)
        for name, value in self._limits.items():
            write(f"{self._path}/{name}", value)

    def join(self) -> None:
        """Move the calling process in."""
        write(f"{self._path}/cgroup.procs", "0")

    def kill(self) -> None:
        """Kill every member at once, which no fork can outrun. Before Linux 5.14 the sweep works alone."""
        if os.path.exists(switch := f"{self._path}/cgroup.kill"):
            write(switch, "1")

    def verdict(self) -> tuple[str | None, str | None]:
        """Return the cap that the command has hit, and a remark."""
        events = read_counters(f"{self._path}/memory.events")
        if events.get("oom_kill"):
            if events.get("oom"):
                return "memory", None
            return None, "the kernel killed it because the machine, or a limit above loopguard's, ran out of memory"
        if "pids" in self.controllers and read_counters(f"{self._path}/pids.events").get("max"):
            return "pids", "the kernel refused it a new process or thread at the pids cap"
        return None, None

    def peak(self) -> int:
        """Return the most memory charged, file cache included; 0 before Linux 5.19."""
        return int(read(f"{self._path}/memory.peak") or 0)


def _find_scope(setup: Setup) -> str:
    """Return the keeper's cgroup, if it is the scope made for it. No other is ours to write in."""
    while True:
        for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
            if line.startswith("0::") and line.endswith(f"/{setup.unit}"):
                return ROOT + line[3:]
        # Through pystemd the move comes after the keeper's start. The supervisor limits how long that may take.
        if setup.way != "pystemd" or select.select([0], [], [], 0.001)[0]:  # its socket, stdin, has closed
            raise CgroupError("systemd reported success but made no scope")


def _remove(path: str) -> None:
    try:
        os.rmdir(path)
    except OSError:  # the command made cgroups of its own, or left what cannot be killed
        for folder, _, _ in os.walk(path, topdown=False):
            try:
                os.rmdir(folder)
            except OSError:
                return  # it goes with the scope
