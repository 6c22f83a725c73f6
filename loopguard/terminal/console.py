"""loopguard's stdout and stderr, shared between the command's output, its own lines and the live view."""

import os
import select
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

from loopguard.suspension import running_time
from loopguard.terminal.footer import Footer
from loopguard.views.narration import fitted
from loopguard.views.text import PLAIN_TERMINAL, Screen

FULL = 1 << 20  # bytes waiting, from which the command is made to wait too

AFTER_A_KILL = 1.0  # seconds that a blocked reader is given
_REDRAW = 0.25
_SETTLED = 0.05  # after output has pushed the live view away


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
        return self._waiting >= FULL

    @property
    def is_empty(self) -> bool:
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
        is_piped = self._routes.get(1) is self._out and self._out is not self._err and _is_pipe(1)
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


def _is_pipe(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
