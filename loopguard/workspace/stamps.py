"""Seeing that files have not changed, without reading them."""

import os
from collections.abc import Callable, Iterable
from operator import attrgetter

Stamp = tuple[int, int, int]
# No program can set ctime back. The other two serve on file systems that keep none.
stamp_of: Callable[[os.stat_result], Stamp] = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size")
_SECOND = 1_000_000_000
_TICK = 30_000_000


def settled_stamp(found: os.stat_result, looked_at: int) -> Stamp | None:
    """The stamp, if a further write would change it: file systems stamp by the tick, and some by the second."""
    stamp = stamp_of(found)
    tick = _TICK if stamp[0] % _SECOND else 2 * _SECOND
    return stamp if looked_at - stamp[0] > tick else None


class Stamps:
    """Some paths as they were at one moment."""

    __slots__ = ("paths", "stamps")

    def __init__(self, paths: list[str], stamps: list[Stamp | None]) -> None:
        self.paths = paths
        self.stamps = stamps

    @classmethod
    def take(cls, paths: Iterable[str], looked_at: int) -> "Stamps":
        """They never hold if a path is missing, or has changed since its content was looked at."""
        paths = list(paths)
        try:
            return cls(paths, [settled_stamp(found, looked_at) for found in map(os.lstat, paths)])
        except OSError:
            return cls([], [None])

    def hold(self) -> bool:
        """Whether none has changed. This is most of what a cycle's checkpoint costs, so no Python runs for a file."""
        try:
            return list(map(stamp_of, map(os.lstat, self.paths))) == self.stamps
        except OSError:
            return False
