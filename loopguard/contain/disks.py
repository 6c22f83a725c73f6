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


class WatchedDisk(NamedTuple):
    """One file system, how it stood when it was first seen, and what must stay free on it."""

    name: str
    path: str
    space: Supply
    inodes: Supply
    min_free: int
    least_inodes: float


class Disks:
    """The disks that hold some folders, which are given by their roles. With no `min_free`, none is watched."""

    def __init__(self, folders: Mapping[str, str], min_free: int | None, *, is_default: bool) -> None:
        self._disks: dict[int, WatchedDisk] = {}  # by device
        self.next_look = LONGEST_WAIT  # the seconds until `shortage` should be asked again
        if min_free is None:
            return
        for role, path in folders.items():
            with suppress(OSError):
                space, inodes = _read(path)
                least = min(min_free, int(space.total * DEFAULT_SHARE)) if is_default else min_free
                least_inodes = min(FEWEST_INODES, inodes.total * DEFAULT_SHARE)
                disk = WatchedDisk(f"the disk of {role} ({path})", path, space, inodes, least, least_inodes)
                if space.total:  # else it keeps no count
                    self._disks.setdefault(os.stat(path).st_dev, disk)
        self.shortage()

    def warnings(self) -> list[str]:
        """Say which disks were under their limit from the start."""
        low = [disk for disk in self._disks.values() if disk.space.available < disk.min_free]
        return [
            f"{disk.name} has only {size(disk.space.available)} free. The run stops if that shrinks" for disk in low
        ]

    def shortage(self) -> str | None:
        """Read the disks again, and say what one is running out of. The less room is left, the sooner the next look."""
        self.next_look = LONGEST_WAIT
        for disk in self._disks.values():
            try:
                space, inodes = _read(disk.path)
            except OSError:  # a folder that is gone is another's to report
                continue
            room = headroom(disk.space, space, disk.min_free, LEAST_BYTES)
            self.next_look = min(self.next_look, max(room / FASTEST_WRITE, SHORTEST_WAIT))
            if room < 0:
                left = f"{size(space.available)} is free, of {size(disk.space.available)} at the start"
                return f"{disk.name} is filling up: {left}, and `min_free` is {size(disk.min_free)}"
            if inodes.total and headroom(disk.inodes, inodes, disk.least_inodes, LEAST_INODES) < 0:
                return f"{disk.name} is running out of inodes: it has room for {plural(inodes.available, 'more file')}"
        return None

    def allow_half(self) -> None:
        """After a shortage, make room for one more command: count from now on, and let half of what is left be used."""
        for device, disk in self._disks.items():
            with suppress(OSError):
                space, inodes = _read(disk.path)
                least = min(disk.min_free, space.available // 2), min(disk.least_inodes, inodes.available / 2)
                self._disks[device] = WatchedDisk(disk.name, disk.path, space, inodes, *least)


def _read(path: str) -> tuple[Supply, Supply]:
    disk = os.statvfs(path)
    space = Supply(*(blocks * disk.f_frsize for blocks in (disk.f_blocks, disk.f_bavail, disk.f_bfree)))
    return space, Supply(disk.f_files, disk.f_favail, disk.f_ffree)
