"""The socket in the exchange folder on which hooks, shims and `loopguard ask` reach the supervisor.

A request is one line, `KIND AGENT LAUNCH SIZE`, and SIZE bytes of JSON. The answer is `0` (go on) or `2` (refused),
text, and a closing NUL, without which a client takes it as refused.
"""

import os
import selectors
import socket
import sys
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

from loopguard.agents.hooks.hook_client import SOCKET
from loopguard.agents.tail import MAX_ROW
from loopguard.core.events import Json
from loopguard.errors import UsageError
from loopguard.metering.fields import parse, table

_MAX_CONNECTIONS = 256
_LONGEST_HEADER = 200
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS's, which Python does not name


class Connection:
    """An accepted socket that is read and written without ever blocking."""

    def __init__(self, peer: socket.socket, server: "HookServer") -> None:
        self.hung_up = False  # with no answer
        self._peer = peer
        self._server = server
        self._size = 0  # of all that has arrived
        self._unsent = b""
        peer.setblocking(False)
        server.connections.add(self)
        server.selector.register(peer, selectors.EVENT_READ, self.serve)

    def take(self, data: bytes) -> None:
        """Take the next piece of the request."""
        raise NotImplementedError

    def serve(self) -> None:
        """Do the reading or writing that the socket is ready for."""
        try:
            if self._unsent:
                self._unsent = self._unsent[self._peer.send(self._unsent) :]
                if not self._unsent:
                    self.close()
                return
            data = self._peer.recv(1 << 20)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._size += len(data)
        if data and self._size <= MAX_ROW:
            self.take(data)
        else:
            self.drop()

    def send_and_close(self, data: bytes) -> None:
        """Send `data`, now or as the peer takes it, and hang up."""
        if self in self._server.connections:
            self._unsent = data
            self._server.selector.modify(self._peer, selectors.EVENT_WRITE, self.serve)
            self.serve()

    def drop(self) -> None:
        """Hang up with no answer."""
        self.hung_up = True
        self.close()

    def close(self) -> None:
        """Give the descriptor back."""
        if self in self._server.connections:
            self._server.connections.remove(self)
            self._server.selector.unregister(self._peer)
            self._peer.close()


class HookRequest(Connection):
    """One client and its request."""

    def __init__(self, peer: socket.socket, server: "HookServer") -> None:
        super().__init__(peer, server)
        self.kind = self.agent = self.launch = ""
        self.payload: Json = {}
        self._received = bytearray()

    def take(self, data: bytes) -> None:
        """Queue the request once it is whole."""
        received = self._received
        received += data
        end = received.find(b"\n", 0, _LONGEST_HEADER)
        if self.kind or (end < 0 and len(received) < _LONGEST_HEADER):
            return
        words = received[: max(end, 0)].decode("ascii", "replace").split()
        if len(words) != 4 or not words[3].isdigit():
            self.drop()
        elif len(received) > end + int(words[3]):
            self.kind, self.agent, self.launch = words[:3]
            self.payload = table(parse(bytes(received[end + 1 :])))
            received.clear()
            self._server.waiting.append(self)

    @property
    def pid(self) -> int | None:
        """The client's process id as the supervisor knows it, which differs inside a sandbox."""
        with suppress(AttributeError, OSError):
            if sys.platform == "darwin":
                return self._peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID) or None
            credentials = self._peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int.from_bytes(credentials[:4], sys.byteorder) or None
        return None

    def answer(self, text: str = "", *, refuse: bool = False) -> None:
        """Let the client go on, or refuse it."""
        self.send_and_close((b"2" if refuse else b"0") + text.encode(errors="replace") + b"\0")


class HookServer:
    """Every descriptor of the agents' side, behind one selector."""

    def __init__(self, exchange: Path) -> None:
        self.selector = selectors.DefaultSelector()
        self.connections: set[Connection] = set()
        self.waiting: list[HookRequest] = []
        self._path = exchange / SOCKET
        self._listeners: list[socket.socket] = []
        listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.unlink(missing_ok=True)
            with chdir(exchange):  # a socket's path may be only about 100 bytes long
                listener.bind(SOCKET)
        except OSError as error:
            listener.close()
            self.selector.close()
            raise UsageError(
                f"cannot make a socket in {exchange}: {error.strerror}. Set XDG_STATE_HOME to a local folder"
            ) from None
        self.listen(listener, lambda peer: HookRequest(peer, self))

    def listen(self, listener: socket.socket, connect: Callable[[socket.socket], Connection]) -> None:
        """Accept connections on a bound socket from now on."""

        def accept() -> None:
            with suppress(OSError):
                peer = listener.accept()[0]
                if len(self.connections) < _MAX_CONNECTIONS:
                    connect(peer).serve()
                else:
                    peer.close()

        listener.setblocking(False)
        listener.listen(_MAX_CONNECTIONS)
        self.selector.register(listener, selectors.EVENT_READ, accept)
        self._listeners.append(listener)

    def serve(self) -> bool:
        """Do one round of the reading and writing that is ready; whether there was any."""
        ready = self.selector.select(0)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def hang_up(self) -> None:
        """Drop every client."""
        for connection in list(self.connections):
            connection.drop()
        self.waiting.clear()

    def close(self) -> None:
        """Stop listening."""
        self.hang_up()
        for listener in self._listeners:
            listener.close()
        self.selector.close()
        with suppress(OSError):
            os.unlink(self._path)
