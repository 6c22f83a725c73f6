"""A run's journal: a line with the format's version, then one record a line, only ever appended to.

Whoever writes holds the file's lock, so a locked journal is a live run. A record that cannot be read is skipped:
it is the torn end of a crash, or an event of a later release.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, get_args

from loopguard.core.events import Event, Record
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.paths import sync_to_disk

FORMAT = 1
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in get_args(Event)}


def encode(record: Record) -> bytes:
    event, at, clock = record
    row = {"event": type(event).__name__, "at": round(at, 3), "clock": round(clock, 3), **event._asdict()}
    return json.dumps(row, separators=(",", ":")).encode() + b"\n"


def whole_lines(path: Path, offset: int) -> Iterator[bytes]:
    """The lines of a growing file from `offset` on, but for one that is still being written. It may not exist yet."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        yield from takewhile(lambda line: line.endswith(b"\n"), file)


class Reader:
    """Reads a journal's whole lines. Each `read` gives those that are new since the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0

    def read(self) -> Iterator[Record]:
        for line in whole_lines(self.path, self.offset):
            self.offset += len(line)
            if record := self._decode(line):
                yield record

    def fold(self, state: RunState | None = None) -> RunState:
        """Apply the new records to `state`, or to an empty one."""
        state = state or RunState()
        for record in self.read():
            state.apply(record)
        return state

    def _decode(self, line: bytes) -> Record | None:
        try:
            row = json.loads(line.decode())
            if "event" not in row and row["format"] > FORMAT:
                raise UsageError(f"{self.path} was written by a later loopguard. Upgrade, or start anew with --fresh")
            kind = _KINDS[row["event"]]
            fields = {name: row[name] for name in kind._fields if name in row}
            for name in fields:
                if kind._field_defaults.get(name) == ():  # JSON has made a list of the tuple
                    fields[name] = tuple(fields[name])
            return Record(kind(**fields), float(row["at"]), float(row["clock"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            return None


def is_live(path: Path) -> bool:
    """Whether a process is writing this journal."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Journal:
    """The one writer of a journal. Without `wait`, a journal that has one already is a `BlockingIOError`."""

    def __init__(self, path: Path, *, wait: bool = True) -> None:
        self.path = path
        self._file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            reader = Reader(path)
            self.state = reader.fold()
            self._file.truncate(reader.offset)
        except BaseException:
            self._file.close()
            raise
        self._unwritten = b"" if reader.offset else b'{"format":%d}\n' % FORMAT

    def append(self, record: Record) -> None:
        """Apply a record and write it. What a full disk refuses is kept for the next `append` or `flush`."""
        self.state.apply(record)
        self._unwritten += encode(record)
        self.flush()

    def flush(self) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[self._file.write(self._unwritten) :]

    def sync(self) -> None:
        """Make what is written survive a power cut."""
        sync_to_disk(self._file.fileno())

    def put_back(self) -> bool:
        """Write the journal anew if it was deleted, and say whether it was."""
        if os.fstat(self._file.fileno()).st_nlink:
            return False
        self._file.seek(0)
        self._unwritten = self._file.readall() + self._unwritten
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file.close()
        self._file = self.path.open("a+b", buffering=0)
        self.flush()
        return True

    def close(self) -> None:
        """Close the file, and so release its lock: the run no longer counts as live."""
        self._file.close()
