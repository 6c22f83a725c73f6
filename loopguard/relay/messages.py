"""The relay's process as the supervisor holds it, and what they say to each other over a socket pair of their own.

The process knows HTTP and the dialects, and decides nothing. The supervisor knows the caps, the prices and the gate.
Besides these messages, the process sends the core's own events. It ends itself when the socket pair closes, so it
cannot outlive loopguard, however that ends.
"""

import os
import pickle
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any, NamedTuple

from loopguard.core.events import AgentEvent, Usage
from loopguard.core.words import last_line
from loopguard.metering.quotes import Demand
from loopguard.metering.receipts import Receipt
from loopguard.suspension import starting_a_process

_HEADER = 4  # bytes, which give the size of a message
_CHUNK = 1 << 18
_READS_AT_A_TIME = 64
_LONGEST_SEND = 10.0  # seconds. The process reads whenever it runs
_NEEDED_BY_PYTHON = ("PYTHONHOME", "PYTHONPYCACHEPREFIX", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# Otherwise glibc gives each large request's buffers back to the kernel, and the next request faults them in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(8 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}


class Route(NamedTuple):
    """A host whose requests the relay reads."""

    provider: str
    origin: str
    key_variable: str
    is_aside: bool = False  # a check or an agent's tool is asking: it is metered, and none of it is the agent's doing


class Identity(NamedTuple):
    """The certificate that the relay shows for those hosts, and its key."""

    pem: bytes
    password: bytes  # of the key, which Python loads only from a file


class RelaySetup(NamedTuple):
    """From the supervisor, before any other message and whenever it changes. Hosts are given as `host:port`."""

    proxied: dict[str, Route]  # by host
    replaced: dict[str, Route]  # by host, which is the second part of the path. The first is a password
    passwords: tuple[str, ...]  # the command's, and the one for what runs aside
    identity: Identity | None
    network: dict[str, str]  # the user's proxy and CA variables
    must_meter: bool  # the user has set a cap on spending, so what has no known price is not sent


class Connecting(NamedTuple):
    """A program asks for a model host, from this port of its own. It is answered by `Identified`."""

    request: int
    port: int


class Identified(NamedTuple):
    request: int
    is_private: bool  # it is a recognised agent's own connection, which may carry a login, and must not be read


class Distrusted(NamedTuple):
    """A program gave up its TLS handshake with the relay."""

    host: str
    is_certain: bool  # it named the certificate as the cause. Node only hangs up, as others do for no such cause


class Wanted(NamedTuple):
    """A request waits to be sent. It is answered by `Granted` or `CountFirst`, or never."""

    request: int
    demand: Demand


class CountFirst(NamedTuple):
    """The request does not fit at its bound. Have the provider count it, and ask again."""

    request: int


class Granted(NamedTuple):
    """The request may be sent."""

    request: int
    limit: int | None  # on its output. None: it goes as it is
    is_lowered: bool  # the limit is all that a cap has room for
    has_price: bool
    is_trial: bool = False  # the limit is a share of the room. A reply that reaches it is asked for again


class Failure(NamedTuple):
    """A request that the provider did not serve."""

    route: Route
    status: int  # 0: there was no answer
    said: str
    retry_after: float | None = None


class Ended(NamedTuple):
    """A request is over. This comes once, before the program has the reply's end."""

    request: int
    is_billed: bool  # as far as is known
    is_served: bool = False
    usage: Usage | None = None  # the provider's final count
    receipt: Receipt = Receipt(())  # which `usage` sums up
    failure: Failure | None = None
    hit_limit: bool = False  # one that the relay set, to fit it under a cap
    was_abandoned: bool = False  # the relay closed the connection, so the model has stopped


class Withheld(NamedTuple):
    """The tool calls of a reply, each as its tool and arguments. It is answered by `Judged`, or never."""

    request: int
    calls: list[tuple[str, Any]]


class Judged(NamedTuple):
    """The reply may go on, with words in the place of the calls that were refused."""

    request: int
    refusals: dict[int, str]


class Abandoned(NamedTuple):
    """The program no longer waits for the withheld calls; or, from the supervisor, nobody waits for the bill."""

    request: int


ToRelay = RelaySetup | Identified | Granted | CountFirst | Judged | Abandoned
Question = Connecting | Wanted | Withheld
ToSupervisor = Question | Distrusted | Ended | Abandoned | AgentEvent


def encode(message: ToRelay | ToSupervisor) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_HEADER) + data


def take_whole(received: bytearray) -> list[Any]:
    """Take the messages that have arrived whole off the front of `received`."""
    found = []
    while len(received) >= _HEADER and len(received) >= (end := _HEADER + int.from_bytes(received[:_HEADER])):
        found.append(pickle.loads(received[_HEADER:end]))
        del received[:end]
    return found


class RelayProcess:
    """The process that serves a listening socket. It has none of the user's variables, and so none of their keys."""

    def __init__(self, listener: socket.socket) -> None:
        self.fault: str | None = None  # why it is gone
        self._received = bytearray()
        self.link, theirs = socket.socketpair()  # readable when there is a message, or the process has died
        self.link.settimeout(_LONGEST_SEND)
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        env = {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ} | _KEEP_FREED_MEMORY
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        descriptors = [listener.fileno(), theirs.fileno()]
        with theirs, starting_a_process():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "loopguard.relay.server", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=env,
                cwd="/",
                pass_fds=descriptors,
                start_new_session=True,  # a Ctrl-C is for the supervisor to act on
            )

    def send(self, message: ToRelay) -> None:
        """Send a message, if the process lives."""
        try:
            self.link.sendall(encode(message))
        except OSError:
            self._note_death()

    def receive(self, seconds: float = 0) -> list[ToSupervisor]:
        """The messages that have come. It waits at most `seconds` for the first."""
        for _ in range(_READS_AT_A_TIME):
            if self.fault or not select.select([self.link], [], [], seconds)[0]:
                break
            data, seconds = b"", 0
            with suppress(OSError):
                data = self.link.recv(_CHUNK)
            self._received += data
            if not data:
                self._note_death()
        return take_whole(self._received)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.link.close()
        self._stderr.close()

    def _note_death(self) -> None:
        if self.fault:
            return
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        code = self._process.wait()
        self._stderr.seek(max(self._stderr.seek(0, os.SEEK_END) - 2000, 0))
        said = last_line(self._stderr.read().decode(errors="replace"))
        self.fault = f"was killed by signal {-code}" if code < 0 else f"exited with {code} ({said or 'no output'})"
