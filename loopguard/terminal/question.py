"""Shows a question on the controlling terminal and reads the reply, without ever blocking."""

import os
import termios
from contextlib import suppress

from loopguard.core.events import Asked, Replied
from loopguard.views.question import CURSOR, question, read_reply
from loopguard.views.text import PLAIN_TERMINAL, Screen


def has_terminal() -> bool:
    """Whether loopguard was started from a terminal, with its output shown or piped."""
    return os.isatty(0) or os.isatty(2)


class TerminalLost(Exception):
    """The terminal was closed, or loopguard was sent to its background."""


class TerminalQuestion:
    """A question on `/dev/tty`. `wait` is the time to reply that it names."""

    def __init__(self, descriptor: int, asked: Asked, wait: float | None) -> None:
        self._descriptor = descriptor
        self._asked = asked
        self._typed = b""
        self._discard_typing()  # what was typed before the question is no reply to it
        screen = Screen.of(descriptor)
        # The command's output may have reached the terminal through a pipe too, and left its colours on.
        first_line = f"{PLAIN_TERMINAL}\a" if screen.colour else "\a"
        self._unshown = "\n".join([first_line, *question(asked, wait, screen), CURSOR]).encode(errors="replace")

    @classmethod
    def open(cls, asked: Asked, wait: float | None) -> "TerminalQuestion | None":
        """None if loopguard has no terminal, or is in its background."""
        if not has_terminal():
            return None
        try:
            descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            return None
        if not Screen.of(descriptor).is_ours:
            os.close(descriptor)
            return None
        return cls(descriptor, asked, wait)

    def fileno(self) -> int:
        """Readable when something has been typed."""
        return self._descriptor

    @property
    def is_shown(self) -> bool:
        """Whether the terminal has taken all of the text."""
        return not self._unshown

    def poll(self) -> Replied | None:
        """Show what is left to show, and return the reply once one is typed.

        Raise `EOFError` after Ctrl-D, or `TerminalLost`.
        """
        try:
            self._unshown = self._unshown[os.write(self._descriptor, self._unshown) :]
            data = os.read(self._descriptor, 4096) if Screen.of(self._descriptor).is_ours else b""
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if not data:
            raise EOFError if Screen.of(self._descriptor).is_ours else TerminalLost
        self._typed += data
        if not self._typed.endswith(b"\n"):
            return None
        line, self._typed = self._typed.decode(errors="replace"), b""
        replied = read_reply(line, self._asked)
        if replied is None:
            self._unshown += CURSOR.encode()
        return replied

    def close(self) -> None:
        """Give the terminal back."""
        self._discard_typing()  # half a reply must not reach the shell
        with suppress(OSError):
            os.write(self._descriptor, b"\n")
        os.close(self._descriptor)

    def _discard_typing(self) -> None:
        if Screen.of(self._descriptor).is_ours:  # from the background, this would stop loopguard
            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)
