"""Enforce the memory and process caps by sampling, where no cgroup does."""

import os
import stat
import time

from .system import entries, read
from .tree import ProcessUsage, Tree, thaw

FASTEST_GROWTH = 4 << 30  # bytes a second
SHORTEST_WAIT = 0.001
LONGEST_WAIT = 0.5
LONGEST_WAIT_FOR_PIDS = 0.05
REST_FACTOR = 40  # while nothing grows, rest this many times as long as the work took
NOISE = 1 << 20
PEAK_STEP = 1.1  # growth that is worth an exact reading for the peak alone

SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
STEP = 1 << 20  # a change in a folder's use that is worth a look at the open files
CLOCK_TICK = 0.02  # files are stamped by a clock that lags
BLOCK = 512


class Watchdog:
    """Watches one command. It samples sooner as the cap nears, and kills only on an exact reading."""

    def __init__(self, tree: Tree, memory: int | None, pids: int | None, files: "TempFiles | None" = None) -> None:
        self._tree = tree
        self._memory = memory
        self._pids = pids
        self._files = files
        self._longest_wait = LONGEST_WAIT_FOR_PIDS if pids else LONGEST_WAIT
        self._last_sum = 0
        self._last_growth = time.monotonic()
        self._exact = 0  # the latest exact reading
        self._exact_at: dict[int, tuple[int, int]] = {}  # each process's size and faults at that reading
        self._exact_due = 0.0
        self._sum_at_peak_reading = 0
        self.peak = 0
        self.in_files = 0  # the bytes in temp files that the last sample counted
        self.due = self._last_growth + self._wait(0)

    def sample(self) -> str | None:
        """Return the cap that the tree has passed, if any, and set when the next sample is due."""
        began = time.process_time()
        usages = {pid: self._tree.usage(pid) for pid in self._tree.pids()}
        if self._files:  # a file that is mapped is in the processes' figures already
            mapped = sum(usage.shared_memory for usage in usages.values())
            self.in_files = max(self._files.added(list(usages)) - mapped, 0)
        cost = time.process_time() - began
        if self._pids and sum(usage.threads for usage in usages.values()) > self._pids:
            return "pids"
        used = summed = sum(usage.at_most for usage in usages.values()) + self.in_files
        now = time.monotonic()
        if self._memory and usages and summed > self._memory:
            used = self._without_sharing(usages, self._memory - self.in_files) + self.in_files
            self.peak = max(self.peak, used)
            if used > self._memory:
                return "memory"
        else:
            self._note_peak(usages, summed)

        if summed > self._last_sum + NOISE:
            self._last_growth, self._last_sum = now, summed
        self._last_sum = min(self._last_sum, summed)
        rest = min(cost * REST_FACTOR, now - self._last_growth, LONGEST_WAIT)
        self.due = now + max(self._wait(used), rest)
        return None

    def _note_peak(self, usages: dict[int, ProcessUsage], summed: int) -> None:
        """Raise the peak of a tree that is under the cap. The plain sum would count a fork's shared pages again."""
        self.peak = max([self.peak, *(usage.at_most for usage in usages.values())])
        self._sum_at_peak_reading = min(self._sum_at_peak_reading, summed)
        has_time = self._memory is None or summed * PEAK_STEP < self._memory
        if has_time and summed > max(self.peak, self._sum_at_peak_reading) * PEAK_STEP + NOISE:
            self._sum_at_peak_reading = summed
            self.peak = max(self.peak, self._tree.memory(list(usages)) + self.in_files)

    def _wait(self, used: int) -> float:
        if self._memory is None:
            return self._longest_wait
        return min(max((self._memory - used) / FASTEST_GROWTH, SHORTEST_WAIT), self._longest_wait)

    def _without_sharing(self, usages: dict[int, ProcessUsage], cap: int) -> int:
        """Estimate a tree whose plain sum is over the cap. The answer is over it only if that is certain."""
        if (largest := max(usage.at_least for usage in usages.values())) > cap:
            return largest
        current = {pid: (usage.at_most, self._tree.faulted(pid)) for pid, usage in usages.items()}
        grown = perhaps_grown = 0
        for pid, (size, faulted) in current.items():
            size_then, faulted_then = self._exact_at.get(pid, (0, 0))
            # A new fork's size is its parent's: only what it faulted in can be new.
            grown += max(size - size_then, 0) if pid in self._exact_at else min(size, faulted)
            perhaps_grown += max(size - size_then, faulted - faulted_then, 0)
        if self._exact + grown <= cap and (self._exact + perhaps_grown <= cap or time.monotonic() < self._exact_due):
            return self._exact + grown

        began = time.process_time()
        self._exact, self._exact_at = self._tree.memory(list(usages)), current
        self._exact_due = time.monotonic() + min((time.process_time() - began) * REST_FACTOR, 1.0)
        if self._exact > cap:
            self._exact = self._confirm(cap)
        return self._exact

    def _confirm(self, cap: int) -> int:
        """Read again with the tree held still: shares shift as forks come and go, and may have been counted twice."""
        held = self._tree.hold_still()
        time.sleep(SHORTEST_WAIT)  # a signal takes a moment to land
        used = self._tree.memory(self._tree.pids())
        if used <= cap:
            thaw(held)
        return used


def memory_backed_folders() -> list[str]:
    """List the temp folders that are on a tmpfs, one for each."""
    in_memory = {line.split()[2] for line in read("/proc/self/mountinfo").splitlines() if b" - tmpfs " in line}
    by_device: dict[int, str] = {}
    for folder in (os.environ.get("TMPDIR", ""), *SHARED_FOLDERS):
        if (found := _stat(folder)) and b"%d:%d" % (os.major(found.st_dev), os.minor(found.st_dev)) in in_memory:
            by_device.setdefault(found.st_dev, os.path.abspath(folder))
    return list(by_device.values())


class TempFiles:
    """The memory that one command takes by writing to memory-backed temp folders, which a cgroup would count too.

    The `private` mounts of its sandbox are its alone. In a `shared` one, only a file that it was seen writing counts.
    """

    def __init__(self, shared: list[str], private: list[str]) -> None:
        self._shared = [SharedFolder(folder) for folder in shared]
        self._private = private

    def added(self, pids: list[int]) -> int:
        """Return the bytes, given the tree with parents first."""
        total = sum(folder.added(pids) for folder in self._shared)
        used_by_device = {}
        for path in self._private if len(pids) > 1 else ():
            inside = f"/proc/{pids[1]}/root{path}"  # the first process is bubblewrap, which stays outside
            if _device(inside) != _device(path):
                used_by_device[_device(inside)] = _used(inside)
        return total + sum(used_by_device.values())


class SharedFolder:
    """A tmpfs that other programs write to as well."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._device = _device(path)
        self._used_at_start = self._used = _used(path)
        self._unchanged_at = time.time()
        self._files: dict[int, tuple[str, int]] = {}  # by inode: a path, and the size that is not this command's doing
        self._added = 0

    def added(self, pids: list[int]) -> int:
        """Return what the tree's files have grown by, and never more than the whole tmpfs has."""
        now, used = time.time(), _used(self._path)
        if abs(used - self._used) >= STEP:
            self._recount(pids, used - self._used)
            self._used = used
        self._unchanged_at = now
        return max(min(self._added, used - self._used_at_start), 0)

    def _recount(self, pids: list[int], growth: int) -> None:
        found = self._open_for_writing(pids)
        for inode, (path, _) in self._files.items():
            if inode not in found and (file := _stat(path)) and (file.st_dev, file.st_ino) == (self._device, inode):
                found[inode] = path, file
        files = {inode: (found[inode][0], before) for inode, (_, before) in self._files.items() if inode in found}
        added = sum(max(found[inode][1].st_blocks * BLOCK - before, 0) for inode, (_, before) in files.items())
        unexplained = max(growth - (added - self._added), 0)
        for inode, (path, file) in found.items():
            if inode not in files:  # it may be an old file, so only the latest growth can be put down to it
                size = file.st_blocks * BLOCK
                new = min(size, unexplained) if file.st_mtime >= self._unchanged_at - CLOCK_TICK else 0
                files[inode] = path, size - new
                added += new
                unexplained -= new
        self._files, self._added = files, added

    def _open_for_writing(self, pids: list[int]) -> dict[int, tuple[str, os.stat_result]]:
        found = {}
        for link in [link for pid in pids for link in entries(f"/proc/{pid}/fd")]:
            try:
                if os.lstat(link).st_mode & stat.S_IWUSR and (file := os.stat(link)).st_dev == self._device:
                    found[file.st_ino] = os.readlink(link), file
            except OSError:  # closed since
                continue
        return found


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _device(path: str) -> int | None:
    found = _stat(path)
    return found.st_dev if found else None


def _used(path: str) -> int:
    try:
        disk = os.statvfs(path)
    except OSError:
        return 0
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize
