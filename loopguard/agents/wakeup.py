"""Wake the supervisor when a followed file grows, where the system has inotify."""

import os
import selectors
from contextlib import suppress

_IN_MODIFY = 0x2


class Wakeup:
    """One inotify descriptor on a selector. Where there is none, `watch` gives None and the caller must poll."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        import ctypes  # a few milliseconds, which a short command should not pay

        self._libc = ctypes.CDLL(None)
        self._fd = (
            self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(self._libc, "inotify_init1") else -1
        )
        if self._fd >= 0:
            selector.register(self._fd, selectors.EVENT_READ, self._drain)

    def watch(self, path: str) -> int | None:
        """Wake on writes to `path`; the handle for `forget`."""
        handle: int = self._libc.inotify_add_watch(self._fd, os.fsencode(path), _IN_MODIFY) if self._fd >= 0 else -1
        return handle if handle >= 0 else None

    def forget(self, handle: int) -> None:
        """Stop watching a file."""
        self._libc.inotify_rm_watch(self._fd, handle)

    def close(self) -> None:
        """Give the descriptor back."""
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._fd, 1 << 16)
