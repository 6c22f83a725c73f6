"""Follow a file of JSON lines that another process appends to."""

import os
import stat

from loopguard.agents.rows import Rows
from loopguard.core.events import Json

CHUNK = 128 << 10  # bytes a read: this bounds the work of one poll


class Tail:
    """Reads on from `offset`. The file may not exist yet, and may be cut short or replaced."""

    def __init__(self, path: str, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self.behind = True  # more may be waiting
        self.inode: int | None = None
        self.rows = Rows()

    def read(self) -> list[Json]:
        """The rows that the next chunk completes."""
        self.behind = False
        try:
            status = os.stat(self.path)
            if status.st_size < self.offset or self.inode not in (None, status.st_ino):
                self.offset, self.rows = 0, Rows()
            self.inode = status.st_ino
            if status.st_size == self.offset or not stat.S_ISREG(status.st_mode):
                return []
            with open(self.path, "rb", buffering=0) as file:
                data = os.pread(file.fileno(), CHUNK, self.offset)
        except (OSError, ValueError):
            return []
        self.offset += len(data)
        self.behind = bool(data) and self.offset < status.st_size
        return self.rows.feed(data)


def size_of(path: str) -> int:
    """The file's size, or zero: the offset from which only new rows are read."""
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return 0
