"""Reading a run's logs while they are written, and while their older parts are deleted."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from loopguard.store.logs import part_path, parts

_CHUNK = 1 << 18


class LogReader:
    """Each `read` gives what is new since the last, of every cycle or of `only` one."""

    def __init__(self, folder: Path, only: int | None = None) -> None:
        self._folder = folder
        self._only = only
        self._place = (0, 0)
        self._file: BinaryIO | None = None  # kept open: a part that is deleted can still be read to its end

    def read(self) -> Iterator[tuple[int, int, bytes]]:
        """Pieces of output, each after its cycle and part."""
        # Listed first: a part is complete once a later one exists.
        later = [place for place in parts(self._folder) if place > self._place and self._only in (None, place[0])]
        yield from self._rest()
        for place in later:
            self.close()
            with suppress(FileNotFoundError):
                self._file, self._place = part_path(self._folder, *place).open("rb"), place
            yield from self._rest()

    def close(self) -> None:
        """Let the current part go."""
        if self._file:
            self._file.close()
            self._file = None

    def _rest(self) -> Iterator[tuple[int, int, bytes]]:
        while self._file and (data := self._file.read(_CHUNK)):
            yield *self._place, data
