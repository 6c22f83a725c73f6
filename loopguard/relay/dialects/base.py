"""What the relay needs to know of a model request and of its reply, whichever API they belong to."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic_core import from_json

from loopguard.core.events import Json
from loopguard.metering.fields import tables, text
from loopguard.metering.receipts import Receipt


class Attachment(NamedTuple):
    """Input whose tokens do not follow from its bytes. A file is a document, a sound or a video."""

    kind: Literal["image", "file"]
    source: str  # its data in base64, its URL or its id


class RequestedCall(NamedTuple):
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
    framing_tokens: ClassVar[int] = 2_000  # what a provider adds: its words on tool use, and its built-in tools

    def __init__(self, path: str, body: Json) -> None:
        self.path = path
        self.body = body
        self.model = text(body.get("model"))
        self.is_streamed = bool(body.get("stream"))
        self.output_limit: int | None = None
        self.replies = 1  # each may be as long as the limit
        self.model_calls = 1  # in a row, for hosted tools. Each reads the input, and may be as long as the limit
        self.other_models: tuple[str, ...] = ()  # that the provider may call for it
        self.has_thinking_budget = False  # which a low limit would change
        self.tier = text(body.get("service_tier"))
        self.is_regional = False  # it is kept within one region, at a premium
        self.continues = ""  # the id of a conversation that the provider keeps
        self.has_hosted_tools = False  # the provider runs them, and bills their results as input

    def limit_output(self, tokens: int) -> None:
        """Change `body`, so that no reply is longer than this."""
        raise NotImplementedError

    def attachments(self) -> Iterable[Attachment]:
        """The images and files in the whole conversation."""
        return ()

    def results(self) -> Iterable[Result]:
        """The tool results since the model last spoke."""
        return ()

    def counting(self) -> tuple[str, Json] | None:
        """The path and the body with which the provider counts the input without running the model, if it can."""
        return None

    def cache_kind(self, data: bytes) -> str:
        """The dearest kind of cache write that the encoded body may ask for. Gateways offer Claude's in any dialect."""
        lifetime = "1h" if "claude" in self.model else "12h"
        is_named = data.rfind(f'"{lifetime}'.encode()) >= 0  # `in` is slower
        return f"cache_write_{lifetime}" if is_named else "cache_write"

    def rename_limit(self, error: bytes) -> bool:
        """Have `limit_output` use another field, if the provider's error asks for one."""
        return False

    def add_results(self, results: list[Json]) -> None:
        """Put `Reply.owed_results` of the reply that this request continues into `body`."""

    def asking_for_usage(self, data: bytes) -> bytes | None:
        """The encoded body with a request for usage, if the reply would have none without it."""
        return None

    def _only(self, *names: str) -> Json:
        return {name: self.body[name] for name in names if name in self.body}

    def _since_last_reply(self, conversation: str) -> Iterator[Json]:
        latest_first = reversed(tables(self.body.get(conversation)))
        return reversed(list(takewhile(lambda message: message.get("role") != "assistant", latest_first)))


class Reply:
    """Takes in a reply, whole or event by event."""

    keep_alive: ClassVar[bytes] = b": withheld by loopguard\n\n"  # what a stream's reader skips

    def __init__(self) -> None:
        self.id = ""
        self.model = ""
        self.tier = ""
        self.receipt = Receipt(())
        self.ran_there: set[str] = set()  # the kinds of tool call with effects that the provider ran by itself
        self.has_content = False
        self.has_calls = False  # some part of a tool call has come
        self.stop_reason = ""  # once it is set, the model has finished
        self.hit_limit = False
        self.error: Json | None = None  # one that came with status 200
        self.is_over = False  # the stream's last event has come

    def take(self, event: Json) -> None:
        """Read the next event of a stream. A whole reply counts as a stream of one."""
        raise NotImplementedError

    def calls(self) -> list[RequestedCall]:
        return []

    def refuse(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """The events from the first call on, with words in the place of the calls at these positions in `calls`."""
        raise NotImplementedError

    def owed_results(self, refusals: Mapping[int, str]) -> dict[str, list[Json]]:
        """Results for refused calls that stay open in a conversation which the provider keeps, by that one's id."""
        return {}

    def is_only_usage(self, event: Json) -> bool:
        return False


def by_index(indexes: Iterable[int], refusals: Mapping[int, str]) -> dict[int, str]:
    """The refusals by each call's index in the reply, given the indexes of all calls."""
    return {index: refusals[position] for position, index in enumerate(indexes) if position in refusals}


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
    is_mixed = isinstance(output, list) and not all(isinstance(block, dict) and "text" in block for block in output)
    return json.dumps(output, sort_keys=True) if is_mixed or isinstance(output, dict) else text(output)


class EmbeddingsRequest(Request):
    """A request to `/embeddings`, or to `/models/MODEL:embedContent` or `:batchEmbedContents`. It has no output.

    Its reply gives usage as that of Chat Completions or of Gemini does.
    """

    framing_tokens = 0

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.model = path.rpartition("/")[2].rpartition(":")[0] or self.model
        self.output_limit = 0
