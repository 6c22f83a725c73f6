"""Count the memory that a command takes by writing to memory-backed temp folders, as a cgroup would.

A sandbox's own tmpfs is the command's alone. In a shared one, only a file that the tree was seen writing counts.
"""

import os
import stat
import time

from .system import read

SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
STEP = 1 << 20  # a change in a folder's use that is worth a look at the open files
CLOCK_TICK = 0.02  # files are stamped by a clock that lags
BLOCK = 512


def memory_backed_folders() -> list[str]:
    """List the temp folders that are on a tmpfs, one for each."""
    in_memory = {line.split()[2] for line in read("/proc/self/mountinfo").splitlines() if b" - tmpfs " in line}
    by_device: dict[int, str] = {}
    for folder in (os.environ.get("TMPDIR", ""), *SHARED_FOLDERS):
        if (found := _stat(folder)) and b"%d:%d" % (os.major(found.st_dev), os.minor(found.st_dev)) in in_memory:
            by_device.setdefault(found.st_dev, os.path.abspath(folder))
    return list(by_device.values())


class TempFiles:
    """What one command has added. `private` are the paths of its sandbox's own tmpfs mounts."""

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
        for link in [link for pid in pids for link in _descriptors(pid)]:
            try:
                if os.lstat(link).st_mode & stat.S_IWUSR and (file := os.stat(link)).st_dev == self._device:
                    found[file.st_ino] = os.readlink(link), file
            except OSError:  # closed since
                continue
        return found


def _descriptors(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return []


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
