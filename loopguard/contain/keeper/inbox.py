"""Everything that can wake the keeper: the supervisor, a child's exit, a signal."""

from __future__ import annotations

import os
import select

from .system import TYPE_CHECKING, signal
from .wire import Channel

if TYPE_CHECKING:
    from typing import Any

LONGEST_WAIT = 10.0  # the kernel may overrun a wait by a thousandth of its length


class Inbox:
    """Waits for the next thing to do."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.closing = False  # the supervisor is gone, or the keeper was told to end
        self.suspended = False  # the supervisor has passed Ctrl-Z on, and has not continued yet
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGCONT):
            signal.signal(number, _only_wake)
        if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, _only_wake)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:  # under nohup it stays ignored, for the command too
                signal.signal(number, self._close)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def wait(self, seconds: float = LONGEST_WAIT) -> tuple[tuple[Any, ...] | None, list[int]]:
        """Return a message with its descriptors, or no message after a signal or the time."""
        sources = [self._signals] if self.closing else [self._signals, self._channel.socket.fileno()]
        ready = select.select(sources, [], [], min(max(seconds, 0), LONGEST_WAIT))[0]
        if self._signals in ready:
            for number in os.read(self._signals, 4096):  # in the order of arrival, which handlers do not keep
                if number in (signal.SIGTSTP, signal.SIGCONT):
                    self.suspended = number == signal.SIGTSTP
        elif ready:
            message, descriptors = self._channel.receive()
            self.closing |= message is None
            return message, descriptors
        return None, []

    def _close(self, *_: object) -> None:
        self.closing = True


def _only_wake(*_: object) -> None:
    pass
