"""The model APIs that the relay speaks. A new one is one file and one row here."""

import re
from typing import NamedTuple

from loopguard.relay.dialects.anthropic import MessagesReply, MessagesRequest
from loopguard.relay.dialects.base import Reply, Request
from loopguard.relay.dialects.chat import ChatReply, ChatRequest
from loopguard.relay.dialects.gemini import GeminiReply, GeminiRequest
from loopguard.relay.dialects.responses import ResponsesReply, ResponsesRequest


class Dialect(NamedTuple):
    """One API: the paths that its requests are posted to, and how they and their replies are read."""

    path: str
    request: type[Request]
    reply: type[Reply]


_DIALECTS = (
    Dialect(r"(?!.*/threads/).*/messages", MessagesRequest, MessagesReply),
    Dialect(r".*/chat/completions", ChatRequest, ChatReply),
    Dialect(r".*/responses", ResponsesRequest, ResponsesReply),
    Dialect(r".*:(?:stream)?generateContent", GeminiRequest, GeminiReply),
)


def dialect_at(path: str) -> Dialect | None:
    """The dialect of a request that is posted to this path, if it is a model request."""
    return next((dialect for dialect in _DIALECTS if re.fullmatch(f"(?i){dialect.path}/*", path)), None)
