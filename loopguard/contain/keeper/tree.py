"""Find, measure and stop a command's processes, from Linux's /proc.

Two marks tell them when they are no longer below their keeper. One is a variable that lists the keepers above a
process. `env -i` and programs that retitle themselves lose it, so on Linux the other is a value of RLIMIT_LOCKS, which
every child inherits and no kernel since 2.4 enforces.
"""

import os
import resource

from .system import LINUX, entries, read, send_signal, signal

PAGE = os.sysconf("SC_PAGE_SIZE")
MARK_VARIABLE = "LOOPGUARD_RUNS"
MARK_DIGITS = 12  # a keeper's token ends in this many random hex digits
RLIMIT_LOCKS = 10
LABEL = "loopguard.keeper"  # of a container, with the token as its value
FREEZE_ROUNDS = 4
MOST_NAMED = 10  # processes
NAME_WIDTH = 80


class ProcessUsage:
    """A cheap reading of one process."""

    def __init__(self, at_least: int, at_most: int, threads: int, shared_memory: int = 0) -> None:
        self.at_least = at_least  # bytes that the tree surely holds, whatever this process shares
        self.at_most = at_most  # bytes that it adds to the tree if it shares nothing
        self.threads = threads
        self.shared_memory = shared_memory  # the part of `at_most` that may be a mapped file on a tmpfs


class Tree:
    """The descendants of one process.

    Memory is what the kernel could not take back at a cgroup's limit: anonymous, shared and swapped pages. Pages of
    mapped files do not count.
    """

    def __init__(self, top: int) -> None:
        self.top = top
        self._kernel_lists_children = os.path.exists(f"/proc/{top}/task/{top}/children")

    def begin(self) -> None:
        """Prepare for a new command. This view needs nothing."""

    def notice_new(self) -> None:
        """Learn of new processes while their parents live. This view need not, since orphans come to its top."""

    def pids(self) -> list[int]:
        """List the tree, parents before their children."""
        by_parent = None if self._kernel_lists_children else self._scan_parents()
        found = [self.top]
        seen = {self.top}
        for pid in found:
            for child in children(pid) if by_parent is None else by_parent.get(pid, ()):
                if child not in seen:  # one that is adopted during the walk shows twice
                    seen.add(child)
                    found.append(child)
        return found[1:]

    def argv(self, pid: int) -> list[str]:
        """Return a process's command line; empty once it has exited."""
        line = read(f"/proc/{pid}/cmdline").rstrip(b"\0")
        return os.fsdecode(line).split("\0") if line else []

    def parent(self, pid: int) -> int:
        """Return a process's parent; zero once it has gone."""
        fields = _stat(pid)
        return int(fields[1]) if fields else 0

    def has_variable(self, pid: int, name: str) -> bool:
        """Tell whether a process was started with this variable, where that may be read."""
        return f"\0{name}=".encode() in b"\0" + read(f"/proc/{pid}/environ")

    def is_stopped(self, pid: int) -> bool:
        return state_of(pid) == b"T"

    def usage(self, pid: int) -> ProcessUsage:
        """Read a process's counters, which costs the same at any size."""
        status = _memory_file(pid, "status", b"\nVmRSS:")
        if b"\nRssAnon:" not in status:  # an emulated kernel, such as gVisor
            return ProcessUsage(0, _number(status, b"VmRSS") * 1024, _number(status, b"Threads"))
        own = (_number(status, b"RssAnon") + _number(status, b"VmSwap")) * 1024
        shared = _number(status, b"RssShmem") * 1024
        return ProcessUsage(own, own + shared, _number(status, b"Threads"), shared)

    def faulted(self, pid: int) -> int:
        """Return the bytes a process has ever faulted in. Copying a shared page shows here and in no other counter."""
        fields = _stat(pid)
        return (int(fields[7]) + int(fields[9])) * PAGE if fields else 0

    def memory(self, pids: list[int]) -> int:
        """Add up proportional shares, so that a shared page counts once. This walks every page table."""
        rollups = {pid: _memory_file(pid, "smaps_rollup", b"\nPss:") for pid in pids}
        total = 0
        for pid, rollup in rollups.items():
            if not rollup:
                total += self.usage(pid).at_most
            elif rollup != rollups.get(self.parent(pid)):  # between vfork and exec a child shows its parent's memory
                total += (_number(rollup, b"Pss") - _number(rollup, b"Pss_File") + _number(rollup, b"SwapPss")) * 1024
        return total

    def freeze(self) -> list[int]:
        """Stop the tree, parents first, until no new child appears. Return it in that order."""
        frozen: dict[int, None] = {}
        for _ in range(FREEZE_ROUNDS):
            if not (new := [pid for pid in self.pids() if pid not in frozen]):
                break
            for pid in new:
                send_signal(pid, signal.SIGSTOP)
                frozen[pid] = None
        return list(frozen)

    def hold_still(self) -> list[int]:
        """Freeze the tree for a while. Return the processes to thaw afterwards: not those that were stopped already."""
        stopped_already = set(filter(self.is_stopped, self.pids()))
        return [pid for pid in self.freeze() if pid not in stopped_already]

    def _scan_parents(self) -> dict[int, list[int]]:
        by_parent: dict[int, list[int]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            by_parent.setdefault(self.parent(pid), []).append(pid)
        return by_parent


def thaw(pids: list[int]) -> None:
    """Continue processes, children first, so that no shell finds its job stopped."""
    for pid in reversed(pids):
        send_signal(pid, signal.SIGCONT)


def describe(commands: list[list[str]]) -> tuple[str, ...]:
    """Put the command lines of some processes into a few short lines."""
    lines = [" ".join(" ".join(argv).split()) for argv in commands if argv]
    short = [os.fsencode(line[:NAME_WIDTH]).decode(errors="replace") for line in lines[:MOST_NAMED]]
    if len(lines) > MOST_NAMED:
        short[-1] = f"and {len(lines) - MOST_NAMED + 1} more"
    return tuple(short)


def mark_for(token: str) -> int:
    """Return the value of RLIMIT_LOCKS that stands for a token."""
    return 1 << 60 | int(token[-MARK_DIGITS:], 16)


def mark_of(pid: int) -> int | None:
    """Return the value that a process carries, where that can be known."""
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except (OSError, AttributeError):  # off Linux, and in some builds of Python, there is no `prlimit`
        return None


def set_mark(mark: int | None) -> None:
    """Mark this process, and so its later children."""
    if mark is not None and LINUX and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def state_of(pid: int) -> bytes:
    """Return the letter that `ps` shows for a process's state."""
    return b"".join(_stat(pid)[:1])


def children(pid: int) -> list[int]:
    return [int(child) for thread in entries(f"/proc/{pid}/task") for child in read(f"{thread}/children").split()]


def _stat(pid: int) -> list[bytes]:
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _memory_file(pid: int, name: str, needed: bytes) -> bytes:
    """Read a file about memory. If the main thread has exited, only another thread's copy has the figures."""
    text = read(f"/proc/{pid}/{name}")
    if needed not in text and (others := entries(f"/proc/{pid}/task")[1:]):
        return read(f"{others[0]}/{name}")
    return text


def _number(text: bytes, name: bytes) -> int:
    rest = text.partition(b"\n" + name + b":")[2]
    return int(rest.split(None, 1)[0]) if rest else 0
