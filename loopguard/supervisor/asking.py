"""Putting a question to the person at the terminal, while the run's clock stands still."""

import os
import termios
import time
from contextlib import suppress

from loopguard.core.events import Asked, Replied
from loopguard.supervisor.session import Session
from loopguard.views.question import CURSOR, question, read_reply
from loopguard.views.summary import summary
from loopguard.views.text import PLAIN_TERMINAL, Screen


def has_terminal() -> bool:
    """Whether loopguard was started from a terminal, with its output shown or piped."""
    return os.isatty(0) or os.isatty(2)


class Asking:
    """One open question. The reply may be typed here, or come from `loopguard approve` elsewhere."""

    def __init__(self, session: Session, asked: Asked, terminal: int) -> None:
        self._session = session
        self._asked = asked
        self._terminal = terminal
        self._typed = b""
        wait = session.settings.gate.wait
        self._deadline = time.monotonic() + (wait or float("inf"))
        session.wakeups.replies.clear()
        session.console.withhold()
        session.recorder.clock.hold()
        session.recorder.sync()
        session.notifier.send(summary(session.state, "waiting"))
        self._discard_typing()  # what was typed before the question is no reply to it
        screen = Screen.of(terminal)
        bell = PLAIN_TERMINAL * screen.colour + "\a"  # the command's output may reach the terminal through a pipe too
        self._unshown = "\n".join([bell, *question(asked, wait, screen), CURSOR]).encode(errors="replace")

    @classmethod
    def begin(cls, session: Session, asked: Asked) -> "Asking | None":
        """Ask, or return None if nobody is there."""
        if not has_terminal():
            return None
        try:
            terminal = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            return None
        if not Screen.of(terminal).is_ours:
            os.close(terminal)
            return None
        return cls(session, asked, terminal)

    def fileno(self) -> int:
        """Readable when something has been typed."""
        return self._terminal

    @property
    def is_over(self) -> bool:
        """Whether no reply can be expected any more."""
        wakeups = self._session.wakeups
        return time.monotonic() >= self._deadline or bool(wakeups.interruptions or wakeups.stop_after_cycle)

    @property
    def next_look(self) -> float:
        """The seconds until `reply` should be tried again."""
        return 0.02 if self._unshown else self._deadline - time.monotonic()

    def reply(self) -> Replied | None:
        """The reply, once there is one."""
        for order in self._session.wakeups.replies:
            if order.get("question") == [self._asked.text, self._asked.command]:
                return Replied(order["reply"], order["text"])
        try:
            self._unshown = self._unshown[os.write(self._terminal, self._unshown) :]
            if not Screen.of(self._terminal).is_ours or not (data := os.read(self._terminal, 4096)):
                raise EOFError
        except BlockingIOError:
            return None
        except (OSError, EOFError):  # Ctrl-D, a closed terminal, or sent to the background
            self._deadline = 0
            return None
        self._typed += data
        if not self._typed.endswith(b"\n"):
            return None
        line, self._typed = self._typed.decode(errors="replace"), b""
        replied = read_reply(line, self._asked)
        self._unshown += b"" if replied else CURSOR.encode()
        return replied

    def close(self) -> None:
        """Give the terminal back, and let the clock run."""
        self._discard_typing()  # half a reply must not reach the shell
        with suppress(OSError):
            os.write(self._terminal, b"\n")
        os.close(self._terminal)
        self._session.recorder.clock.release()
        self._session.console.resume()

    def _discard_typing(self) -> None:
        if Screen.of(self._terminal).is_ours:  # from the background, this would stop loopguard
            with suppress(termios.error):
                termios.tcflush(self._terminal, termios.TCIFLUSH)
