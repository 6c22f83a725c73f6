"""loopguard's stdout and stderr, shared between the command's output, its own lines and the live view.

The live view is a footer. The cursor stays where the output left it, the footer's lines lie below, and no mode of the
terminal is changed. So a resize harms nothing, and taking the lines away is one code. rich's `Live` cannot do this: it
must render all other output itself, and a command's bytes have to reach the terminal unchanged, half lines included.
"""

import codecs
import os
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from loopguard.core.words import without_escape_codes
from loopguard.suspension import around_suspension, running_time, starting_a_process
from loopguard.views.narration import fitted
from loopguard.views.text import PLAIN_TERMINAL, Screen

_SAVE, _RESTORE, _DOWN, _CLEAR_LINE, _CLEAR_BELOW = "\x1b7", "\x1b8", "\x1bD", "\x1b[K", "\x1b[J"
_LONGEST_LINE = 1 << 14
_FLOOD = 0.01  # output that comes faster is not worth following with the lines
# A shell that is told on its stdin whether the lines are drawn. If loopguard is killed, it wipes them and exits.
_WIPER = r'while read -r line; do drawn=$line; done; [ -z "$drawn" ] || printf "\033[J"'

FULL = 1 << 20  # bytes waiting, from which the command is made to wait too

AFTER_A_KILL = 1.0  # seconds that a blocked reader is given
_REDRAW = 0.25
_SETTLED = 0.05  # after output has pushed the live view away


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
            with starting_a_process():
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


class Sink:
    """Writes to a descriptor in order. A pipe or a terminal may block, so a thread writes to those."""

    def __init__(self, descriptor: int, on_progress: Callable[[], None]) -> None:
        self.descriptor = descriptor
        self.is_terminal = os.isatty(descriptor)
        self.error: OSError | None = None  # from here on, output is dropped
        self.stalled = False  # output was dropped, and the reader has taken nothing since
        self.at_line_start = True
        mode = os.fstat(descriptor).st_mode
        self.is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._on_progress = on_progress
        self._queue: deque[bytes] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._waiting = 0

    @property
    def is_full(self) -> bool:
        return self._waiting >= FULL

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def write(self, data: bytes) -> None:
        """Send bytes, now or later."""
        if not (self.is_terminal or self.is_pipe):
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


class Sleeper(Protocol):
    """How the console waits for a reader."""

    @property
    def is_interrupted(self) -> bool:
        """Whether a signal has asked loopguard to end."""

    def sleep(self, seconds: float) -> object:
        """Sleep until something happens, at most `seconds`."""

    def wake(self) -> None:
        """End the current sleep, from any thread."""


class Console:
    """Routes output as `--json` and `--quiet` ask."""

    def __init__(self, sleeper: Sleeper, *, as_json: bool, quiet: bool) -> None:
        self.as_json = as_json
        self.quiet = quiet
        self._sleeper = sleeper
        self._err = Sink(2, sleeper.wake)
        self._out = self._err if os.path.sameopenfile(1, 2) else Sink(1, sleeper.wake)
        self._routes = {} if quiet else {1: self._err if as_json else self._out, 2: self._err}
        self._withheld: list[tuple[Sink, bytes]] | None = None
        self._footer = Footer(2, self._err.write) if self._has_room_for_a_view() else None
        self._drawn_at = 0.0
        self._saw_escape_codes = False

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
            self._saw_escape_codes |= sink is self._err and sink.is_terminal and b"\x1b" in data
            self._write(sink, data)

    def say(self, lines: Iterable[str], *, urgent: bool = False, is_laid_out: bool = False) -> None:
        """Print lines of loopguard's own, which must be printable. On a terminal they are fitted to it."""
        if self._err.is_terminal and not is_laid_out:
            lines = (part for line in lines for part in fitted(line, Screen.of(2)))
        if (urgent or not self.quiet) and not self._err.is_full and (text := "".join(f"{line}\n" for line in lines)):
            self._undo_escape_codes()
            self._write_on_new_line(self._err, text)

    def print_json(self, text: str) -> None:
        """Print the one object that stdout holds under `--json`."""
        self._write_on_new_line(self._out, f"{text}\n")

    def silence(self) -> None:
        """From now on, be as under `--quiet` and without `--json`."""
        self.quiet, self.as_json, self._routes = True, False, {}

    def withhold(self) -> None:
        """Hold all output back until `resume`, so that a question stays in view."""
        self.erase_view()
        self.deliver(AFTER_A_KILL, drop=False)
        self._withheld = []

    def resume(self) -> None:
        """Show what was withheld."""
        withheld, self._withheld = self._withheld, None
        if withheld is None:
            return
        self._err.at_line_start |= self._err.is_terminal
        if self._footer:
            self._footer.note_new_line()
        for sink, data in withheld:
            self._write(sink, data)

    def deliver(self, seconds: float, *, drop: bool = True) -> bool:
        """Wait for the readers to take everything, and say whether they did. A signal cuts the wait short."""
        began = running_time()
        while behind := [sink for sink in (self._out, self._err) if not sink.is_empty]:
            hurried = self._sleeper.is_interrupted or all(sink.stalled for sink in behind)
            left = began + (min(seconds, AFTER_A_KILL) if hurried else seconds) - running_time()
            if left <= 0:
                for sink in behind if drop else ():
                    sink.drop()
                return False
            self._sleeper.sleep(left)
        return True

    def draw_view(self, render: Callable[[Screen], list[str]]) -> float:
        """Redraw the live view if that is due. Return the seconds until it is due again."""
        if self._footer is None or self._withheld is not None:
            return float("inf")
        now = running_time()
        due = self._drawn_at + (_REDRAW if self._footer.is_drawn else _SETTLED)
        if now < due:
            return due - now
        self._drawn_at = now
        screen = Screen.of(2)
        if self._err.is_empty and screen.is_ours:
            self._footer.draw(render(screen), screen)
        return _REDRAW

    def erase_view(self) -> None:
        """Take the live view off the terminal, and undo what the command's escape codes left on."""
        if self._footer:
            self._footer.erase()
        self._undo_escape_codes()

    def _has_room_for_a_view(self) -> bool:
        """Whether to show the live view. With stdout piped, `tee` or `jq` would write over it."""
        is_piped = self._routes.get(1) is self._out and self._out is not self._err and self._out.is_pipe
        return self._err.is_terminal and not self.quiet and not is_piped and Screen.of(2).can_redraw

    def _undo_escape_codes(self) -> None:
        if self._saw_escape_codes and self._withheld is None:
            self._saw_escape_codes = False
            self._err.write(PLAIN_TERMINAL.encode())

    def _write_on_new_line(self, sink: Sink, text: str) -> None:
        self._write(sink, (text if sink.at_line_start else f"\n{text}").encode(errors="replace"))

    def _write(self, sink: Sink, data: bytes) -> None:
        if self._withheld is not None:
            self._withheld.append((sink, data))
            return
        sink.at_line_start = data.endswith(b"\n")
        if self._footer and sink is self._err:
            self._footer.print_above(data, keeps_up=sink.is_empty)
        else:
            sink.write(data)
