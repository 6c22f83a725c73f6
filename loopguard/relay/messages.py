"""What the relay's process and the supervisor say to each other, over a socket pair that only they hold.

The process knows HTTP and the dialects, and decides nothing. The supervisor knows the caps, the prices and the gate.
Besides these messages, the process sends the core's own events.
"""

import pickle
from typing import Any, Literal, NamedTuple

from loopguard.core.events import AgentEvent, Usage

HEADER = 4  # bytes, which give the size of a message


class Route(NamedTuple):
    """Where the requests under one of the relay's paths go."""

    provider: str
    origin: str
    default_version: str  # for the provider's own host: what goes before a path that names no version
    key_digests: frozenset[str] | None  # of the keys that may go there. None: any key would have
    key_variable: str
    url_variable: str


class Setup(NamedTuple):
    """From the supervisor, before any other message and whenever it changes."""

    routes: dict[str, Route]  # by the first part of the path, which nobody can guess
    network: dict[str, str]  # the user's proxy and CA variables


class Wanted(NamedTuple):
    """A request waits to be sent. It is answered by `Granted`, or never."""

    request: int
    model: str
    input_tokens: int  # at most
    output_tokens: int  # at most, in each reply
    replies: int = 1
    tier: str = ""
    is_regional: bool = False
    caches_for_an_hour: bool = False
    needs_limit: bool = False  # nothing keeps a reply to `output_tokens`, unless the relay sets that limit


class Granted(NamedTuple):
    """The request may be sent."""

    request: int
    limit: int | None = None  # on its output. None: it goes as it is
    is_lowered: bool = False  # the limit is all that a cap has room for


class Failure(NamedTuple):
    """A request that the provider did not serve."""

    route: Route
    status: int  # 0: there was no answer
    said: str
    retry_after: float | None = None


class Ended(NamedTuple):
    """A request is over. There is one for each `Wanted`, and it comes before the program has the reply's end."""

    request: int
    bill: Literal["known", "none", "unknown"]
    usage: Usage | None = None
    cache_write_1h_tokens: int = 0
    failure: Failure | None = None
    hit_lowered_limit: bool = False


class Withheld(NamedTuple):
    """The tool calls of a reply, each as its tool and arguments. It is answered by `Judged`, or never."""

    request: int
    calls: list[tuple[str, Any]]


class Judged(NamedTuple):
    """The reply may go on, with words in the place of the calls that were refused."""

    request: int
    refusals: dict[int, str]


class Abandoned(NamedTuple):
    """The program no longer waits for the withheld calls."""

    request: int


ToRelay = Setup | Granted | Judged
ToSupervisor = Wanted | Ended | Withheld | Abandoned | AgentEvent


def encode(message: ToRelay | ToSupervisor) -> bytes:
    """A message with its header."""
    data = pickle.dumps(message)
    return len(data).to_bytes(HEADER) + data


def take_whole(received: bytearray) -> list[Any]:
    """Take the messages that have arrived whole off the front of `received`."""
    found = []
    while len(received) >= HEADER and len(received) >= (end := HEADER + int.from_bytes(received[:HEADER])):
        found.append(pickle.loads(received[HEADER:end]))
        del received[:end]
    return found


def key_digest(key: str) -> str:
    """What the process knows a key by, so that it holds none."""
    from hashlib import sha256

    return sha256(key.strip().encode(errors="replace")).hexdigest()
