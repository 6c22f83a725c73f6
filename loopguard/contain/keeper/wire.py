"""How the supervisor and the keeper talk: the socket, the records that cross it, and the keeper's wait for them.

Both ends run the same interpreter, so a message is a marshalled tuple after its length.
"""

from __future__ import annotations

import _socket
import marshal
import os
import select
import sys
from types import SimpleNamespace

from .system import TYPE_CHECKING, signal

if TYPE_CHECKING:
    from typing import Any

INT_SIZE = 4
LONGEST_WAIT = 10.0  # the kernel may overrun a wait by a thousandth of its length
MOST_DESCRIPTORS = 3


class Setup(SimpleNamespace):
    """The first message: what holds for the keeper's whole life. Each later command comes as a `Launch`."""

    memory: int | None
    cpus: float | None
    pids: int | None
    token: str  # marks this keeper's processes
    way: str  # in which it was started. Through pystemd, it is moved to its scope afterwards
    unit: str | None  # the systemd scope that the keeper should find itself in
    import_path: list[str]  # where psutil is
    private_tmpfs: list[str]  # the sandbox's own mounts
    trace: str | None  # the file that tells a later run of this keeper


class Channel:
    """Messages, with file descriptors, over a stream socket."""

    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket

    def send(self, message: tuple[Any, ...], descriptors: tuple[int, ...] = ()) -> None:
        """Send a message. A dead peer is no error here: `receive` tells of it."""
        body = marshal.dumps(message)
        data = len(body).to_bytes(INT_SIZE) + body
        rights = b"".join(descriptor.to_bytes(INT_SIZE, sys.byteorder) for descriptor in descriptors)
        extra = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
        try:
            sent = self.socket.sendmsg([data], extra)
            if sent < len(data):
                self.socket.sendall(data[sent:])
        except ConnectionError:
            pass

    def receive(self) -> tuple[tuple[Any, ...] | None, list[int]]:
        """Wait for a message and its descriptors. The message is None once the peer is gone."""
        try:
            start, extra, _, _ = self.socket.recvmsg(INT_SIZE, _socket.CMSG_SPACE(MOST_DESCRIPTORS * INT_SIZE))
            body = self._complete(b"", int.from_bytes(self._complete(start, INT_SIZE)))
        except (ConnectionError, EOFError):
            return None, []
        descriptors = [descriptor for _, _, rights in extra for descriptor in memoryview(rights).cast("i")]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return marshal.loads(body), descriptors

    def _complete(self, data: bytes, size: int) -> bytes:
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data


class Inbox:
    """Everything that can wake the keeper: the supervisor, a child's exit, a signal."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.closing = False  # the supervisor is gone, or the keeper was told to end
        self.suspended = False  # the supervisor has passed Ctrl-Z on, and has not continued yet
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGCONT):
            signal.signal(number, _only_wake)
        # Ignoring it first drops a Ctrl-Z that came while the keeper started, and that no SIGCONT would follow.
        if signal.signal(signal.SIGTSTP, signal.SIG_IGN) != signal.SIG_IGN:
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
