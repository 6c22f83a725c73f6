"""The sockets on which agents reach the supervisor: one for hooks, and a loopback port for telemetry.

Hooks, shims and `loopguard ask` use the socket in the exchange folder. A request is one line, `KIND AGENT LAUNCH SIZE`,
and SIZE bytes of JSON, or of a launch's lines. The answer is `0` (go on) or `2` (refused), text, and a closing NUL,
without which a client takes it as refused.
"""

import os
import selectors
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, suppress
from pathlib import Path

from loopguard.agents.hooks import LAUNCH, context_for_model
from loopguard.agents.hooks.hook_client import SOCKET, from_lines
from loopguard.agents.tail import MAX_ROW
from loopguard.core.calls import Caller, Condition, HeldCall, normalise
from loopguard.core.events import Json
from loopguard.errors import UsageError
from loopguard.metering.fields import parse, table, tables, text

_MAX_CONNECTIONS = 256
_LONGEST_HEADER = 200
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS's, which Python does not name

_ANSWER = b"{}"
_HEADERS = [("content-type", "application/json"), ("content-length", str(len(_ANSWER))), ("connection", "close")]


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
        if self in self._server.connections:
            self._server.connections.remove(self)
            self._server.selector.unregister(self._peer)
            self._peer.close()


class HookRequest(Connection):
    def __init__(self, peer: socket.socket, server: "HookServer") -> None:
        super().__init__(peer, server)
        self.kind = self.agent = self.launch = ""
        self.payload: Json = {}
        self._received = bytearray()

    def take(self, data: bytes) -> None:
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
            body = bytes(received[end + 1 :])
            self.payload = from_lines(body) if self.kind == LAUNCH else table(parse(body))
            received.clear()
            self._server.arrived.append(self)

    @property
    def pid(self) -> int | None:
        """The client's process id as the supervisor knows it, which differs inside a sandbox."""
        with suppress(AttributeError, OSError):
            if sys.platform == "darwin":
                return self._peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID) or None
            credentials = self._peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            return int.from_bytes(credentials[:4], sys.byteorder) or None
        return None

    def answer(self, words: str = "", *, refuse: bool = False) -> None:
        self.send_and_close((b"2" if refuse else b"0") + words.encode(errors="replace") + b"\0")

    def as_call(self, caller: Caller | None, until_counted: Condition | None = None) -> HeldCall:
        """The tool call in the payload. Only a command from `loopguard ask` has no caller."""
        tool, args = normalise(text(self.payload.get("tool_name")), self.payload.get("tool_input"))
        return HeldCall(
            tool=tool,
            args=args,
            cwd=text(self.payload.get("cwd")),
            is_step=caller is not None,
            caller=caller,
            send_answer=self._answer_call,
            has_hung_up=lambda: self.hung_up,
            until_counted=until_counted,
        )

    def _answer_call(self, call: HeldCall) -> None:
        self.answer(call.refusal or context_for_model("PreToolUse", call.warning), refuse=not call.is_allowed)


class HookServer:
    """Every descriptor of the agents' side, behind one selector."""

    def __init__(self, exchange: Path) -> None:
        self.exchange = exchange
        self.selector = selectors.DefaultSelector()
        self.connections: set[Connection] = set()
        self.arrived: list[HookRequest] = []  # in the current `serve`
        self.receivers: dict[bytes, Callable[[Json], None]] = {}  # of telemetry, by the path of their URL
        self._telemetry_port: int | None = None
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
        self._listen(listener, lambda peer: HookRequest(peer, self))

    @property
    def has_unanswered(self) -> bool:
        return any(isinstance(each, HookRequest) and each.kind for each in self.connections)

    def telemetry_endpoint(self, env: Mapping[str, str], receive: Callable[[Json], None]) -> str | None:
        """An OTLP base URL whose log records go to `receive`. None if a program with this `env` could not reach it."""
        if _proxies_loopback(env):
            return None
        if self._telemetry_port is None:
            try:
                listener = socket.create_server(("127.0.0.1", 0))
            except OSError:
                return None
            self._telemetry_port = listener.getsockname()[1]
            self._listen(listener, lambda peer: _Export(peer, self))
        secret = os.urandom(12).hex()  # any local user can reach the port
        self.receivers[f"/{secret}/v1/logs".encode()] = receive
        return f"http://127.0.0.1:{self._telemetry_port}/{secret}"

    def serve(self, rounds: int = 1) -> list[HookRequest]:
        """Do the reading and writing that is ready, and return the requests that this has completed."""
        for _ in range(rounds):
            if not (ready := self.selector.select(0)):
                break
            for key, _ in ready:
                key.data()
        arrived, self.arrived = self.arrived, []
        return arrived

    def hang_up(self) -> None:
        """Drop every client, and forget the receivers of telemetry."""
        for connection in list(self.connections):
            connection.drop()
        self.receivers.clear()

    def close(self) -> None:
        self.hang_up()
        for listener in self._listeners:
            listener.close()
        self.selector.close()
        with suppress(OSError):
            os.unlink(self._path)

    def _listen(self, listener: socket.socket, connect: Callable[[socket.socket], Connection]) -> None:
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


def _proxies_loopback(env: Mapping[str, str]) -> bool:
    """Whether a request to 127.0.0.1 would go to a proxy."""
    lower = {name.lower(): value for name, value in env.items() if value}
    exempt = lower.get("no_proxy", "").replace(",", " ").split()
    return bool(lower.keys() & {"http_proxy", "https_proxy", "all_proxy"}) and not {"127.0.0.1", "*"} & {*exempt}


class _Export(Connection):
    """One POST of OpenTelemetry log records, as JSON."""

    _receive: Callable[[Json], None]

    def __init__(self, peer: socket.socket, server: HookServer) -> None:
        import h11

        super().__init__(peer, server)
        self._http = h11.Connection(h11.SERVER)
        self._body = bytearray()

    def take(self, data: bytes) -> None:
        import h11

        self._http.receive_data(data)
        try:
            while isinstance(event := self._http.next_event(), h11.Request | h11.Data):
                if isinstance(event, h11.Data):
                    self._body += event.data
                elif event.target in self._server.receivers:
                    self._receive = self._server.receivers[event.target]
                else:
                    self.drop()
                    return
        except h11.RemoteProtocolError:
            self.drop()
            return
        if isinstance(event, h11.EndOfMessage):
            for record in _records(parse(bytes(self._body))):
                self._receive(record)
            self.send_and_close(self._http.send(h11.Response(status_code=200, reason="OK", headers=_HEADERS)) + _ANSWER)


def _records(export: object) -> Iterator[Json]:
    for resource in tables(table(export).get("resourceLogs")):
        for scope in tables(resource.get("scopeLogs")):
            for record in tables(scope.get("logRecords")):
                pairs = tables(record.get("attributes"))
                yield {text(pair.get("key")): next(iter(table(pair, "value").values()), None) for pair in pairs}
