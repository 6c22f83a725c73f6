"""What the relay's process and the supervisor say to each other, over a socket pair that only they hold.

The process knows HTTP and the dialects, and decides nothing. The supervisor knows the caps, the prices and the gate.
Besides these messages, the process sends the core's own events.
"""

import pickle
from hashlib import sha256
from typing import Any, NamedTuple

from loopguard.core.events import AgentEvent, Usage

_HEADER = 4  # bytes, which give the size of a message


class Route(NamedTuple):
    """Where the requests under one of the relay's paths go."""

    provider: str
    origin: str
    default_version: str  # for the provider's own host: what goes before a path that names no version
    key_digests: frozenset[str] | None  # of the keys that may go there. None: any key would have
    key_variable: str
    url_variable: str


class RelaySetup(NamedTuple):
    """From the supervisor, before any other message and whenever it changes."""

    routes: dict[str, Route]  # by the first part of the path, which nobody can guess
    network: dict[str, str]  # the user's proxy and CA variables


class Wanted(NamedTuple):
    """A request waits to be sent. It is answered by `Granted` or `CountFirst`, or never."""

    request: int
    model: str
    input_tokens: int  # at most
    output_tokens: int  # at most, in each reply
    replies: int
    tier: str
    is_regional: bool
    caches_for_an_hour: bool
    has_hosted_tools: bool
    needs_limit: bool  # nothing keeps a reply to `output_tokens`, unless the relay sets that limit
    hides_input: bool  # nothing keeps the input to `input_tokens`
    can_be_counted: bool


class CountFirst(NamedTuple):
    """The request does not fit at its bound. Have the provider count it, and ask again."""

    request: int


class Granted(NamedTuple):
    """The request may be sent."""

    request: int
    limit: int | None  # on its output. None: it goes as it is
    is_lowered: bool  # the limit is all that a cap has room for
    has_price: bool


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
    cache_write_1h_tokens: int = 0
    searches: int = 0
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
    """The program no longer waits for the withheld calls; or, from the supervisor, nobody waits for the bill."""

    request: int


ToRelay = RelaySetup | Granted | CountFirst | Judged | Abandoned
ToSupervisor = Wanted | Ended | Withheld | Abandoned | AgentEvent


def encode(message: ToRelay | ToSupervisor) -> bytes:
    """A message with its header."""
    data = pickle.dumps(message)
    return len(data).to_bytes(_HEADER) + data


def take_whole(received: bytearray) -> list[Any]:
    """Take the messages that have arrived whole off the front of `received`."""
    found = []
    while len(received) >= _HEADER and len(received) >= (end := _HEADER + int.from_bytes(received[:_HEADER])):
        found.append(pickle.loads(received[_HEADER:end]))
        del received[:end]
    return found


def key_digest(key: str) -> str:
    """What the process knows a key by, so that it holds none."""
    return sha256(key.strip().encode(errors="replace")).hexdigest()
