"""Shows a question to a person at the terminal and reads the reply, without ever blocking."""

import os
import termios
from contextlib import suppress

from loopguard.core.events import Asked, Replied
from loopguard.core.questions import read_reply
from loopguard.core.words import duration
from loopguard.views.phrases import numbered_options
from loopguard.views.text import PLAIN_TERMINAL, Screen, excerpt, for_job, printable

_CURSOR = "> "
_MOST_LINES = 200
_OTHER_LINES = 12  # of the question, around the command


def question(asked: Asked, wait: float | None, screen: Screen) -> list[str]:
    """The lines that show the question and the choices."""
    command = []
    # A wrapped line is marked, so that it is not taken for a second command.
    begins, goes_on = screen.paint("│", "yellow"), screen.paint("↪", "yellow")
    for line in excerpt(asked.command, _MOST_LINES) if asked.command else ():
        first, *rest = screen.wrap(line, 4, "bold")
        command += [f"  {begins} {first}", *(f"  {goes_on} {more}" for more in rest)]
    why = asked.text
    if len(command) > screen.rows - _OTHER_LINES:
        why += "\nThe command is long: scroll up, or see `loopguard status --json`, to read all of it."
    choices = [(str(index), printable(option)) for index, option in enumerate(asked.options, 1)]
    choices += [
        ("a", "approve" if asked.command is None else "approve: run it, this once"),
        ("d [TEXT]", "deny, and say why"),
        ("TEXT", "answer the agent"),
    ]
    limit = "" if wait is None else f" With no reply in {duration(wait)} the run stops, and keeps the question."
    lines = [screen.rule("yellow"), *screen.wrap(f"loopguard needs you ({printable(asked.kind)})", style="bold yellow")]
    if command:
        lines += ["", *command, ""]
    lines += [*screen.wrap("\n".join(excerpt(why, _MOST_LINES))), ""]
    for key, meaning in choices:
        lines += screen.beside(f"  {key:<10}", meaning, margin_style="bold cyan")
    return [*lines, "", *screen.wrap(f"Type one, then Enter. The clock is stopped.{limit}", style="dim")]


def waiting_lines(asked: Asked, wait: float | None, job_name: str) -> list[str]:
    """What a run with no terminal prints when it begins to wait."""
    how_long = "" if wait is None else f" up to {duration(wait)}"
    to = f" --to {asked.number}" if asked.number else ""
    commands = f"`loopguard approve{to}`, `loopguard deny{to} [TEXT]` or `loopguard answer{to} TEXT`"
    details = [*excerpt(asked.command, 10)] if asked.command else []
    details += numbered_options(asked)
    return [
        f"loopguard: a person is needed: {printable(asked.text)}",
        *(f"    {line}" for line in details),
        printable(f"loopguard: waiting{how_long} for {for_job(commands, job_name)}"),
    ]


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
        self._unshown = "\n".join([first_line, *question(asked, wait, screen), _CURSOR]).encode(errors="replace")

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
            self._unshown += _CURSOR.encode()
        return replied

    def close(self) -> None:
        self._discard_typing()  # half a reply must not reach the shell
        with suppress(OSError):
            os.write(self._descriptor, b"\n")
        os.close(self._descriptor)

    def _discard_typing(self) -> None:
        if Screen.of(self._descriptor).is_ours:  # from the background, this would stop loopguard
            with suppress(termios.error):
                termios.tcflush(self._descriptor, termios.TCIFLUSH)
