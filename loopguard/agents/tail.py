"""JSON objects out of bytes that arrive in pieces: from a stream, or from a file that another process appends to."""

import os
import re
import selectors
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from loopguard.core.events import Json
from loopguard.core.words import ESCAPE_CODE
from loopguard.metering.fields import parse

MAX_ROW = 16 << 20  # bytes; a longer line is dropped. So is one nested deeper than Python's recursion limit
CHUNK = 128 << 10  # bytes a read: this bounds the work of one poll

_NOISE = rb"(?>\s|\xef\xbb\xbf|%b)*+" % ESCAPE_CODE.encode()  # blanks, a BOM, terminal codes
_IN_MODIFY = 0x2


class Rows:
    """Finds objects that stand one on a line, in an array, or indented over several lines. Other text is counted."""

    def __init__(self) -> None:
        self.skipped = 0  # lines that held something else
        self._line = bytearray()
        self._block = bytearray()  # an indented value so far
        self._too_long = False

    def feed(self, data: bytes) -> list[Json]:
        """The objects that `data` completes."""
        *ended, rest = data.split(b"\n")
        rows = []
        for piece in ended:
            self._extend(piece)
            rows += self.flush()
        self._extend(rest)
        return rows

    def flush(self) -> list[Json]:
        """The objects of a last line that has no newline."""
        line, self._line, self._too_long = bytes(self._line).rstrip(), bytearray(), False
        if self._block:
            if line in (b"}", b"]"):
                block, self._block = self._block + line, bytearray()
                return self._parse(bytes(block))
            if self._continues_block(line):
                self._block += line
                return []
            self._block.clear()
        if line in (b"{", b"["):
            self._block += line
            return []
        return self._parse(line) if line else []

    def _continues_block(self, line: bytes) -> bool:
        inside = line[:1].isspace() or self._block.startswith(b"[")
        return inside and line.lstrip()[:1] in b'{}[]"-0123456789tfn' and len(self._block) + len(line) <= MAX_ROW

    def _extend(self, piece: bytes) -> None:
        if self._too_long:
            return
        if len(self._line) + len(piece) > MAX_ROW:
            self._line, self._too_long = bytearray(), True
            self.skipped += 1
        else:
            self._line += piece

    def _parse(self, line: bytes) -> list[Json]:
        if not line.startswith(b"{") and (noise := re.match(_NOISE, line)):
            line = line[noise.end() :]
        value = parse(line) if line.startswith((b"{", b"[")) else None
        rows = [row for row in (value if isinstance(value, list) else [value]) if isinstance(row, dict)]
        if not rows:
            self.skipped += 1
        return rows


class Tail:
    """Reads on from `offset`. The file may not exist yet, and may be cut short or replaced."""

    def __init__(self, path: str, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self.is_behind = True  # more may be waiting
        self.inode: int | None = None
        self.rows = Rows()

    def read(self) -> list[Json]:
        """The rows that the next chunk completes."""
        self.is_behind = False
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
        self.is_behind = bool(data) and self.offset < status.st_size
        return self.rows.feed(data)

    def rest(self) -> Iterator[Json]:
        """Every row that is left, once nobody writes to the file any more."""
        yield from self.read()
        while self.is_behind:
            yield from self.read()
        yield from self.rows.flush()


class Inotify:
    """Wakes a selector when a followed file grows. Where the system has no inotify, the caller must poll."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._libc: Any = None
        self._fd = -1
        self._handles: dict[tuple[Tail, int | None], int] = {}  # by file and inode; negative if it cannot be watched
        with suppress(ImportError, OSError, AttributeError):
            import ctypes  # some builds of Python lack it

            self._libc = ctypes.CDLL(None)
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd >= 0:
            selector.register(self._fd, selectors.EVENT_READ, self._drain)

    def watch(self, tail: Tail) -> None:
        """Wake on writes to the file, if it exists by now."""
        if self._fd >= 0 and tail.inode is not None and (tail, tail.inode) not in self._handles:
            self._handles[tail, tail.inode] = self._libc.inotify_add_watch(self._fd, os.fsencode(tail.path), _IN_MODIFY)
            tail.is_behind = True  # what was written since its last read woke nobody

    def watches(self, tail: Tail) -> bool:
        """Whether a write to this file wakes the selector."""
        return self._handles.get((tail, tail.inode), -1) >= 0

    def forget_all(self) -> None:
        for handle in self._handles.values():
            if handle >= 0:
                self._libc.inotify_rm_watch(self._fd, handle)
        self._handles.clear()

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._fd, 1 << 16)


def size_of(path: str) -> int:
    """The file's size, or zero: the offset from which only new rows are read."""
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return 0
