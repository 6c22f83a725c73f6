"""loopguard's stdout and stderr, shared between the command's output, its own lines and the live view."""

import os
import time
from collections.abc import Callable, Iterable

from loopguard.supervisor.sink import Sink
from loopguard.supervisor.wakeups import Wakeups
from loopguard.views.text import Screen

AFTER_A_KILL = 1.0  # seconds that a blocked reader is given
_REDRAW = 0.25
_SETTLED = 0.05  # a pause this long is not in the middle of a character or an escape code

# The cursor stays where the output left it, and the view lies below. So a resize or a SIGKILL harms nothing.
_SAVE, _RESTORE, _DOWN, _CLEAR_BELOW = "\x1b7", "\x1b8", "\x1bD", "\x1b[J"
_ERASE = f"{_SAVE}\x1b[B\r{_CLEAR_BELOW}{_RESTORE}".encode()


class Console:
    """Routes output as `--json` and `--quiet` ask."""

    def __init__(self, wakeups: Wakeups, *, as_json: bool, quiet: bool) -> None:
        self.as_json = as_json
        self.quiet = quiet
        self._wakeups = wakeups
        self._err = Sink(2, wakeups.ring)
        self._out = self._err if os.path.sameopenfile(1, 2) else Sink(1, wakeups.ring)
        self._routes = {} if quiet else {1: self._err if as_json else self._out, 2: self._err}
        self._withheld: list[tuple[Sink, bytes]] | None = None
        self._has_view = self._err.is_terminal and not quiet and os.environ.get("TERM", "dumb") != "dumb"
        self._view_is_drawn = False
        self._drawn_at = self._written_at = 0.0

    @property
    def screen(self) -> Screen | None:
        """What stderr can show, if it is a terminal."""
        return Screen.of(2) if self._err.is_terminal else None

    def accepts(self, stream: int) -> bool:
        """Whether there is room for more of the command's stdout (1) or stderr (2)."""
        sink = self._routes.get(stream)
        return sink is None or not (sink.is_full or len(self._withheld or ()) > 16)

    def reader_left(self, stream: int) -> bool:
        """Whether the stream leads into a closed pipe."""
        return stream in self._routes and isinstance(self._routes[stream].error, BrokenPipeError)

    def pass_through(self, stream: int, data: bytes) -> None:
        """Show the command's output, unchanged."""
        if sink := self._routes.get(stream):
            self._write(sink, data)

    def say(self, lines: Iterable[str], *, urgent: bool = False) -> None:
        """Print lines of loopguard's own, which must be printable."""
        if (urgent or not self.quiet) and not self._err.is_full and (text := "".join(f"{line}\n" for line in lines)):
            self._write(self._err, b"\n" * (not self._err.at_line_start) + text.encode(errors="replace"))

    def print_json(self, text: str) -> None:
        """Print the one object that stdout holds under `--json`."""
        self._write(self._out, b"\n" * (not self._out.at_line_start) + text.encode() + b"\n")

    def withhold(self) -> None:
        """Keep the terminal still, for a question."""
        self.erase_view()
        self.deliver(AFTER_A_KILL, drop=False)
        self._withheld = []

    def resume(self) -> None:
        """Show what was withheld."""
        withheld, self._withheld = self._withheld or [], None
        self._err.at_line_start |= self._err.is_terminal
        for sink, data in withheld:
            self._write(sink, data)

    def deliver(self, seconds: float, *, drop: bool = True) -> bool:
        """Wait for the readers to take everything, and say whether they did. A signal cuts the wait short."""
        began = time.monotonic()
        while behind := [sink for sink in (self._out, self._err) if not sink.is_empty]:
            hurried = self._wakeups.interruptions or all(sink.stalled for sink in behind)
            left = began + (min(seconds, AFTER_A_KILL) if hurried else seconds) - time.monotonic()
            if left <= 0:
                for sink in behind if drop else ():
                    sink.drop()
                return False
            self._wakeups.sleep(left)
        return True

    def draw_view(self, render: Callable[[Screen], list[str]]) -> float:
        """Redraw the live view if that is due. Return the seconds until it is due again."""
        if not self._has_view or self._withheld is not None:
            return float("inf")
        now = time.monotonic()
        due = self._drawn_at + (_REDRAW if self._view_is_drawn else _SETTLED)
        due = max(due, 0 if self._err.at_line_start else self._written_at + _SETTLED)
        if now < due:
            return due - now
        self._drawn_at = now
        screen = Screen.of(2)
        if self._err.is_empty and screen.is_ours and len(lines := render(screen)) < screen.rows - 1:
            room = f"{_DOWN * len(lines)}\x1b[{len(lines)}A"
            body = "".join(f"\r\n\x1b[0m{line}\x1b[K" for line in lines)
            self._err.write(f"{room}{_SAVE}{body}{_CLEAR_BELOW}{_RESTORE}".encode(errors="replace"))
            self._view_is_drawn = True
        return _REDRAW

    def erase_view(self) -> None:
        """Take the live view off the terminal."""
        if self._view_is_drawn:
            self._view_is_drawn = False
            self._err.write(_ERASE)

    def _write(self, sink: Sink, data: bytes) -> None:
        if self._withheld is not None:
            self._withheld.append((sink, data))
            return
        if sink is self._err:
            self.erase_view()
            self._written_at = time.monotonic()
        sink.at_line_start = data.endswith(b"\n")
        sink.write(data)
