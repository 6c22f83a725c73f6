"""What the relay needs to know of a model request and of its reply, whichever API they belong to."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic_core import from_json

from loopguard.core.events import Json, Usage
from loopguard.metering.fields import text


class Attachment(NamedTuple):
    """Input whose tokens do not follow from its bytes. A file is a document, a sound or a video."""

    kind: Literal["image", "file"]
    source: str  # its data in base64, its URL or its id


class Call(NamedTuple):
    """A tool call that the program is asked to make."""

    key: str  # by which its result names it
    tool: str
    args: Any


class Result(NamedTuple):
    """What the program says a call gave."""

    key: str
    output: str
    error: bool = False


class Request:
    """A request's body. Its fields are untrusted, so they are read with `metering.fields`."""

    default_limit: ClassVar[int] = 128_000  # tokens, given to a request that sets none when a cap is within reach

    def __init__(self, path: str, body: Json) -> None:
        self.body = body
        self.model = text(body.get("model"))
        self.is_streamed = bool(body.get("stream"))
        self.output_limit: int | None = None
        self.replies = 1  # each may be as long as the limit
        self.tier = text(body.get("service_tier"))
        self.is_regional = False  # it is kept within one region, at a premium
        self.continues: str | None = None  # the id of a conversation that the provider keeps
        self.has_hosted_tools = False  # the provider runs them, and bills their results as input

    def limit_output(self, tokens: int) -> None:
        """Change `body`, so that no reply is longer than this."""
        raise NotImplementedError

    def attachments(self) -> Iterator[Attachment]:
        """The images and files in the whole conversation."""
        raise NotImplementedError

    def results(self) -> Iterator[Result]:
        """The tool results since the model last spoke."""
        raise NotImplementedError

    def caches_for_an_hour(self, data: bytes) -> bool:
        """Whether the encoded body may ask for Claude's dearer cache, which gateways offer in their dialects too."""
        return "claude" in self.model and b'"1h' in data

    def asking_for_usage(self, data: bytes) -> bytes | None:
        """The encoded body with a request for usage, if the reply would have none without it."""
        return None


class Reply:
    """Takes in a reply, whole or event by event."""

    keep_alive: ClassVar[bytes] = b": withheld by loopguard\n\n"  # what a stream's reader skips

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.tier = ""
        self.usage: Usage | None = None
        self.cache_write_1h_tokens = 0
        self.has_content = False
        self.stop_reason = ""  # once it is set, the model has finished
        self.hit_limit = False
        self.error: Json | None = None  # one that came with status 200
        self.is_over = False  # the stream's last event has come

    def take_whole(self, body: Json) -> None:
        """Read a reply that was not streamed."""
        raise NotImplementedError

    def take_event(self, event: Json) -> None:
        """Read the next event of a stream."""
        raise NotImplementedError

    @property
    def has_calls(self) -> bool:
        """Whether any part of a tool call has come."""
        raise NotImplementedError

    def calls(self) -> list[Call]:
        """The tool calls, in order."""
        raise NotImplementedError

    def refuse_in_whole(self, body: Json, refusals: Mapping[int, str]) -> None:
        """Put words in the place of some calls. `refusals` has them by position in `calls`."""
        raise NotImplementedError

    def refuse_in_events(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """The same for the events from the first call on."""
        raise NotImplementedError

    def is_only_usage(self, event: Json) -> bool:
        """Whether the event is there only because usage was asked for."""
        return False


def arguments(encoded: Any) -> Any:
    """A call's arguments from their JSON text. SDKs make use of a text that is cut short, so the gate does too."""
    if not isinstance(encoded, str):
        return encoded
    with suppress(ValueError, RecursionError):
        return json.loads(encoded or "{}", strict=False)
    with suppress(ValueError):
        return from_json(encoded.encode(errors="replace"), allow_partial="trailing-strings")
    return encoded


def output_text(output: Any) -> str:
    """A tool's result as text. Blocks that are no text, such as screenshots, still tell two results apart."""
    if isinstance(output, list) and not all(isinstance(block, dict) and "text" in block for block in output):
        return json.dumps(output, sort_keys=True)
    if isinstance(output, dict):
        return json.dumps(output, sort_keys=True)
    return text(output)
