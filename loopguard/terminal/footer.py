"""Lines that stay under whatever else a terminal shows.

The cursor stays where the output left it, the lines lie below, and no mode of the terminal is changed. So a resize
harms nothing, and taking the lines away is one code. rich's `Live` cannot do this: it must render all other output
itself, and a command's bytes have to reach the terminal unchanged, half lines included.
"""

import codecs
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loopguard.core.text.words import without_escape_codes
from loopguard.suspension import around_suspension
from loopguard.views.text import Screen

_SAVE, _RESTORE, _DOWN, _CLEAR_LINE, _CLEAR_BELOW = "\x1b7", "\x1b8", "\x1bD", "\x1b[K", "\x1b[J"
_LONGEST_LINE = 1 << 14
_FLOOD = 0.01  # output that comes faster is not worth following with the lines
# A shell that is told on its stdin whether the lines are drawn. If loopguard is killed, it wipes them and exits.
_WIPER = r'while read -r line; do drawn=$line; done; [ -z "$drawn" ] || printf "\033[J"'


class Footer:
    """The lines on the terminal behind `descriptor`. All other output to it must go through `print_above`."""

    def __init__(self, descriptor: int, write: Callable[[bytes], None]) -> None:
        self.is_drawn = False
        self._descriptor = descriptor
        self._write = write
        self._lines: list[str] = []
        self._screen = Screen()
        self._open_line = b""  # the output since its last newline
        self._followed_at = 0.0
        self._wiper: int | None = None
        around_suspension(self._erased_at_once)

    def draw(self, lines: list[str], screen: Screen) -> None:
        """Show these lines, which must be narrower than the screen, if that harms nothing now."""
        self._lines, self._screen = lines, screen
        if screen.is_ours and len(lines) < screen.rows - 1 and self._can_interrupt():
            self._send(self._drawing(), is_drawn=True)
        else:
            self.erase()

    def print_above(self, data: bytes, *, keeps_up: bool) -> None:
        """Write other output. While the terminal `keeps_up`, the lines follow in the same write, and do not flicker."""
        erasure, now = self._erasure(), time.monotonic()
        _, newline, rest = data.rpartition(b"\n")
        self._open_line = (rest[-_LONGEST_LINE:] if newline else self._open_line + rest)[-_LONGEST_LINE:]
        follows = self.is_drawn and keeps_up and now - self._followed_at > _FLOOD
        if follows and Screen.of(self._descriptor) == self._screen and self._can_interrupt():
            self._followed_at = now
            self._send(erasure + data + self._drawing(), is_drawn=True)
        else:
            self._send(erasure + data, is_drawn=False)

    def erase(self) -> None:
        if self.is_drawn:
            self._send(self._erasure(), is_drawn=False)

    def note_new_line(self) -> None:
        """Another writer has left the cursor at the start of a line."""
        self._open_line = b""

    def _drawing(self) -> bytes:
        count = len(self._lines)
        room = f"{_DOWN * count}\x1b[{count}A"
        own_line = "" if self._open_line else _CLEAR_LINE  # a typed Enter moves the cursor onto the first of the lines
        plain = "\x1b[0m" if self._screen.colour else ""
        body = "".join(f"\r\n{plain}{line}{_CLEAR_LINE}" for line in self._lines)
        return f"{own_line}{room}{_SAVE}{body}{_CLEAR_BELOW}{_RESTORE}".encode(errors="replace")

    def _erasure(self) -> bytes:
        if not self.is_drawn:
            return b""
        if self._open_line:
            return f"{_SAVE}\x1b[B\r{_CLEAR_BELOW}{_RESTORE}".encode()
        # With the echo of ^C. In two steps, since tmux saves the screen in its history when it is cleared from the top.
        return f"\r{_CLEAR_LINE} {_CLEAR_BELOW}\r".encode()

    def _can_interrupt(self) -> bool:
        """Whether the lines can be drawn now.

        They cannot while the output stops inside a character or an escape code. Nor can they when it has just filled
        a row, since moving the cursor would make the terminal forget to wrap.
        """
        if not self._open_line:
            return True
        from rich.cells import cell_len

        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = without_escape_codes(decoder.decode(self._open_line)).rpartition("\r")[2]
        at_margin = bool(text) and cell_len(text.expandtabs()) % self._screen.columns == 0
        return not (decoder.getstate()[0] or "\x1b" in text or at_margin)

    def _send(self, data: bytes, *, is_drawn: bool) -> None:
        if is_drawn != self.is_drawn:
            self._tell_wiper(is_drawn)
        self._write(data)

    def _tell_wiper(self, is_drawn: bool) -> None:
        self.is_drawn = is_drawn
        with suppress(OSError):  # without it, only a kill leaves the lines behind
            if self._wiper is None:
                self._start_wiper()
            assert self._wiper is not None
            os.write(self._wiper, b"drawn\n" if is_drawn else b"\n")

    def _start_wiper(self) -> None:
        reader, self._wiper = os.pipe()
        os.set_blocking(self._wiper, False)
        streams = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((reader, 0), (self._descriptor, 1), (1, 2))]
        try:
            os.posix_spawn("/bin/sh", ["sh", "-c", _WIPER], {}, file_actions=streams, setpgroup=0)
        finally:
            os.close(reader)

    @contextmanager
    def _erased_at_once(self) -> Iterator[None]:
        """On Ctrl-Z, leave the shell a clean screen."""
        with suppress(OSError):
            os.write(self._descriptor, self._erasure())  # at once: a writer's thread would be stopped too
        if self.is_drawn:
            self._tell_wiper(False)
        yield
