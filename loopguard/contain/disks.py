"""Notice a run that is using up a disk, while there is still room to say so."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from loopguard.core.words import plural, size

DEFAULT_SHARE = 0.05  # the most of a disk that the default `min_free` asks for
FEWEST_INODES = 10_000
SHRINK_SHARE = 0.1  # of what was free, that counts as using a disk up
LEAST_BYTES, LEAST_INODES = 1 << 20, 100  # a journal and some edits take less
FASTEST_WRITE = 2 << 30  # bytes a second
SHORTEST_WAIT, LONGEST_WAIT = 0.05, 2.0


class Supply(NamedTuple):
    """A disk's bytes, or its inodes."""

    total: int
    available: int  # to any user, as `df` shows it
    free: int  # with what is reserved for root

    @property
    def usable(self) -> int:
        """What this user can still take."""
        return self.available if os.geteuid() else self.free


def headroom(start: Supply, now: Supply, least: float, least_use: int) -> float:
    """What the run can still use. It is negative only if the supply is under `least` and the run has shrunk it.

    A disk that was nearly full from the start does not stop a run that writes little, so some use is always allowed:
    a share of what was free, or `least_use` if that is more and the disk can spare it.
    """
    allowance = max(min(start.usable, least) * SHRINK_SHARE, min(least_use, start.usable / 2))
    return max(now.available - least, allowance - (start.free - now.free))


class WatchedDisk:
    """One file system, and how it stood when it was first seen."""

    def __init__(self, role: str, path: str, min_free: int, *, is_default: bool) -> None:
        self._name = f"the disk of {role} ({path})"
        self._path = path
        self._bytes, self._inodes = _read(path)
        self.min_free = min(min_free, int(self._bytes.total * DEFAULT_SHARE)) if is_default else min_free
        self._least_inodes = min(FEWEST_INODES, self._inodes.total * DEFAULT_SHARE)
        self.headroom = headroom(self._bytes, self._bytes, self.min_free, LEAST_BYTES)

    def allow_half(self) -> None:
        """Count from now on, and let half of what is left be used."""
        self._bytes, self._inodes = _read(self._path)
        self.min_free = min(self.min_free, self._bytes.available // 2)
        self._least_inodes = min(self._least_inodes, self._inodes.available / 2)

    def warning(self) -> str | None:
        """Say if the disk was under its limit from the start."""
        if self._bytes.available >= self.min_free or not self._bytes.total:
            return None
        return f"{self._name} has only {size(self._bytes.available)} free. The run stops if that shrinks"

    def shortage(self) -> str | None:
        """Read the disk again, and say what it is running out of."""
        space, inodes = _read(self._path)
        if not space.total:  # it keeps no count
            self.headroom = float("inf")
            return None
        self.headroom = headroom(self._bytes, space, self.min_free, LEAST_BYTES)
        if self.headroom < 0:
            left = f"{size(space.available)} is free, of {size(self._bytes.available)} at the start"
            return f"{self._name} is filling up: {left}, and `min_free` is {size(self.min_free)}"
        if inodes.total and headroom(self._inodes, inodes, self._least_inodes, LEAST_INODES) < 0:
            return f"{self._name} is running out of inodes: it has room for {plural(inodes.available, 'more file')}"
        return None


class Disks:
    """The disks that hold some folders, which are given by their roles. With no `min_free`, none is watched."""

    def __init__(self, folders: Mapping[str, str], min_free: int | None, *, is_default: bool) -> None:
        self._disks: dict[int, WatchedDisk] = {}
        if min_free is None:
            return
        for role, path in folders.items():
            with suppress(OSError):
                if (device := os.stat(path).st_dev) not in self._disks:
                    self._disks[device] = WatchedDisk(role, path, min_free, is_default=is_default)

    def warnings(self) -> list[str]:
        return [warning for disk in self._disks.values() if (warning := disk.warning())]

    def shortage(self) -> str | None:
        for disk in self._disks.values():
            with suppress(OSError):  # a folder that is gone is another's to report
                if words := disk.shortage():
                    return words
        return None

    def allow_half(self) -> None:
        """After a shortage, make room for one more command."""
        for disk in self._disks.values():
            with suppress(OSError):
                disk.allow_half()

    @property
    def next_look(self) -> float:
        """The seconds until `shortage` should be asked again: the less room is left, the sooner."""
        room = min((disk.headroom for disk in self._disks.values()), default=float("inf"))
        return min(max(room / FASTEST_WRITE, SHORTEST_WAIT), LONGEST_WAIT)


def _read(path: str) -> tuple[Supply, Supply]:
    disk = os.statvfs(path)
    space = Supply(*(blocks * disk.f_frsize for blocks in (disk.f_blocks, disk.f_bavail, disk.f_bfree)))
    return space, Supply(disk.f_files, disk.f_favail, disk.f_ffree)
