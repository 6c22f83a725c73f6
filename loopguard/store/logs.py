"""The command's output, bounded: each cycle keeps its beginning and its end, and a run its latest cycles.

A cycle's log is a series of parts, `CYCLE.PART.log`. Part 0 stays, and of the later ones the last two.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

PART_SIZE = 4 << 20
RUN_SIZE = 64 << 20
_LEAST_COUNTED_SIZE = 64 << 10  # so that the number of files is bounded too
_CHUNK = 1 << 18
_PART_NAME = re.compile(r"(\d+)\.(\d+)\.log")


def parts(folder: Path) -> list[tuple[int, int]]:
    """The cycle and part of each file that is there, in order."""
    try:
        names = filter(None, map(_PART_NAME.fullmatch, os.listdir(folder)))
    except FileNotFoundError:
        return []
    return sorted((int(name[1]), int(name[2])) for name in names)


def part_path(folder: Path, cycle: int, part: int) -> Path:
    return folder / f"{cycle}.{part}.log"


class Log:
    """Writes a run's logs. A cycle that prints nothing has no file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes = {key: max(part_path(folder, *key).stat().st_size, _LEAST_COUNTED_SIZE) for key in parts(folder)}
        self._total_size = sum(self._sizes.values())
        self._file: FileIO | None = None
        self._cycle = self._part = self._size = 0

    def begin(self, cycle: int) -> None:
        """A review's output goes on from that of the cycle which it judges."""
        self.close()
        self._cycle = cycle
        self._part = max((part + 1 for number, part in self._sizes if number == cycle), default=0)

    def write(self, data: bytes) -> None:
        if self._file is None:
            self._folder.mkdir(exist_ok=True)
            self._file = part_path(self._folder, self._cycle, self._part).open("wb", buffering=0)
        self._size += self._file.write(data)
        if self._size >= PART_SIZE:
            self.close()
            self._part += 1
            if self._part > 2:
                self._delete((self._cycle, self._part - 2))

    def close(self) -> None:
        """End the current part, and make room for the next."""
        if self._file is None:
            return
        self._file.close()
        self._sizes[self._cycle, self._part] = counted = max(self._size, _LEAST_COUNTED_SIZE)
        self._total_size += counted
        self._file, self._size = None, 0
        while self._total_size > RUN_SIZE:
            self._delete(next(iter(self._sizes)))

    def _delete(self, key: tuple[int, int]) -> None:
        self._total_size -= self._sizes.pop(key, 0)
        part_path(self._folder, *key).unlink(missing_ok=True)


class LogReader:
    """Reads logs while they are written and pruned. Each `read` gives what is new, of all cycles or of `only` one."""

    def __init__(self, folder: Path, only: int | None = None) -> None:
        self._folder = folder
        self._only = only
        self._place = (0, 0)
        self._file: BinaryIO | None = None  # kept open: a part that is deleted can still be read to its end

    def read(self) -> Iterator[tuple[int, int, bytes]]:
        """Each new piece of output, as (cycle, part, bytes)."""
        # Listed first: a part is complete once a later one exists.
        later = [place for place in parts(self._folder) if place > self._place and self._only in (None, place[0])]
        yield from self._rest()
        for place in later:
            self.close()
            with suppress(FileNotFoundError):
                self._file, self._place = part_path(self._folder, *place).open("rb"), place
            yield from self._rest()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _rest(self) -> Iterator[tuple[int, int, bytes]]:
        while self._file and (data := self._file.read(_CHUNK)):
            yield *self._place, data
