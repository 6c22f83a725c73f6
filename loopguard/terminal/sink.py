"""An output stream that never blocks the supervisor, however slow its reader."""

import os
import select
import stat
import threading
from collections import deque
from collections.abc import Callable

FULL = 1 << 20  # bytes waiting, from which the command is made to wait too


class Sink:
    """Writes to a descriptor in order. A pipe or a terminal may block, so a thread writes to those."""

    def __init__(self, descriptor: int, on_progress: Callable[[], None]) -> None:
        self.descriptor = descriptor
        self.is_terminal = os.isatty(descriptor)
        self.error: OSError | None = None  # from here on, output is dropped
        self.stalled = False  # output was dropped, and the reader has taken nothing since
        self.at_line_start = True
        mode = os.fstat(descriptor).st_mode
        self._may_block = self.is_terminal or not (stat.S_ISREG(mode) or stat.S_ISCHR(mode))
        self._on_progress = on_progress
        self._queue: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._waiting = 0

    @property
    def is_full(self) -> bool:
        """Whether its reader is far behind."""
        return self._waiting >= FULL

    @property
    def is_empty(self) -> bool:
        """Whether its reader has taken everything."""
        return not self._waiting

    def write(self, data: bytes) -> None:
        """Send bytes, now or later."""
        if not self._may_block:
            self._write_all(data)
            return
        with self._changed:
            self._queue.append(data)
            self._waiting += len(data)
            self._changed.notify()
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, daemon=True)
            self._thread.start()

    def drop(self) -> None:
        """Give up on what the reader has not taken."""
        with self._changed:
            self.stalled = not self.is_empty
            self._waiting -= sum(map(len, self._queue))
            self._queue.clear()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                data = self._queue.popleft()
            self._write_all(data)
            with self._changed:
                was_full, self.stalled = self.is_full, False
                self._waiting -= len(data)
            if was_full or self.is_empty:
                self._on_progress()

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self.error is None:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:  # another program left the descriptor non-blocking
                select.select([], [self.descriptor], [])
            except OSError as error:
                self.error = error
