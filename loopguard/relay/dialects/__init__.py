"""The model APIs that the relay speaks. A new one is one file and one row here."""

import re
from typing import NamedTuple

from loopguard.relay.dialects import anthropic, chat, gemini, responses
from loopguard.relay.dialects.base import EmbeddingsRequest, Reply, Request


class Dialect(NamedTuple):
    """One API: the paths that its requests are posted to, and how they and their replies are read."""

    path: str
    request: type[Request]
    reply: type[Reply]


_DIALECTS = (
    Dialect(r"(?!.*/threads/).*/messages", anthropic.MessagesRequest, anthropic.MessagesReply),
    Dialect(r".*/completions", chat.ChatRequest, chat.ChatReply),
    Dialect(r".*/responses", responses.ResponsesRequest, responses.ResponsesReply),
    Dialect(r".*:(?:stream)?generateContent", gemini.GeminiRequest, gemini.GeminiReply),
    Dialect(r".*/embeddings", EmbeddingsRequest, chat.ChatReply),
    Dialect(r".*:(?:batch)?embedContents?", EmbeddingsRequest, gemini.GeminiReply),
)


def dialect_at(path: str) -> Dialect | None:
    """The dialect of a request that is posted to this path, if it is a model request."""
    return next((dialect for dialect in _DIALECTS if re.fullmatch(f"(?i){dialect.path}/*", path)), None)
