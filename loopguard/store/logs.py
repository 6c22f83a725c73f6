"""The command's output, bounded: each cycle keeps its beginning and its end, and a run its latest cycles.

A cycle's log is a series of parts, `CYCLE.PART.log`. Part 0 stays, and of the later ones the last two.
"""

import os
import re
from collections import OrderedDict
from contextlib import suppress
from io import FileIO
from pathlib import Path

PART_SIZE = 4 << 20
RUN_SIZE = 64 << 20
_SMALLEST_CHARGE = 64 << 10  # so that the number of files is bounded too
_PART_NAME = re.compile(r"(\d+)\.(\d+)\.log")


def parts(folder: Path) -> list[tuple[int, int]]:
    """The cycle and part of each file that is there, in order."""
    try:
        names = filter(None, map(_PART_NAME.fullmatch, os.listdir(folder)))
    except FileNotFoundError:
        return []
    return sorted((int(name[1]), int(name[2])) for name in names)


def part_path(folder: Path, cycle: int, part: int) -> Path:
    """The file of one part."""
    return folder / f"{cycle}.{part}.log"


class Log:
    """Writes a run's logs. A cycle that prints nothing has no file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._charges = OrderedDict(
            (key, max(part_path(folder, *key).stat().st_size, _SMALLEST_CHARGE)) for key in parts(folder)
        )
        self._charged = sum(self._charges.values())
        self._file: FileIO | None = None
        self._cycle = self._part = self._size = 0

    def begin(self, cycle: int) -> None:
        """What follows is this cycle's."""
        self.close()
        self._cycle, self._part = cycle, 0

    def write(self, data: bytes) -> None:
        """Add output."""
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
        self._charges[self._cycle, self._part] = charge = max(self._size, _SMALLEST_CHARGE)
        self._charged += charge
        self._file, self._size = None, 0
        while self._charged > RUN_SIZE:
            self._delete(next(iter(self._charges)))

    def _delete(self, key: tuple[int, int]) -> None:
        self._charged -= self._charges.pop(key, 0)
        with suppress(FileNotFoundError):
            part_path(self._folder, *key).unlink()
