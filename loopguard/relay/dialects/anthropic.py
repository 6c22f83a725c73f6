"""Anthropic's Messages API."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from loopguard.core.events import Json, Usage
from loopguard.metering.fields import count, table, tables, text
from loopguard.relay.dialects.base import Attachment, Call, Reply, Request, Result, arguments, output_text

_LEAST_THINKING = 1024  # tokens; the API takes no smaller budget, and none that reaches the output limit
_HOSTED_TOOLS = ("web_", "code_execution", "mcp_", "advisor")
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesRequest(Request):
    """A request to `/v1/messages`."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.output_limit = count(body.get("max_tokens")) or None
        self.tier = text(body.get("speed"))
        self.is_regional = _is_regional(body)
        self.continues = text(table(body, "thread").get("previous_message_id")) or None
        kinds = [text(tool.get("type")) for tool in tables(body.get("tools"))]
        self.has_hosted_tools = bool(body.get("mcp_servers")) or any(kind.startswith(_HOSTED_TOOLS) for kind in kinds)

    def limit_output(self, tokens: int) -> None:
        """Lower `max_tokens`, and with it a budget for thinking that would leave no room for the answer."""
        self.body["max_tokens"] = tokens
        thinking = table(self.body, "thinking")
        if count(thinking.get("budget_tokens")) >= tokens:
            thinking["budget_tokens"] = max(_LEAST_THINKING, tokens // 2)

    def attachments(self) -> Iterator[Attachment]:
        """Image and document blocks, also inside tool results."""
        return _attachments(self.body.get("messages"))

    def results(self) -> Iterator[Result]:
        """The `tool_result` blocks after the last assistant message."""
        messages = reversed(tables(self.body.get("messages")))
        for message in reversed(list(takewhile(lambda message: message.get("role") != "assistant", messages))):
            for block in tables(message.get("content")):
                if block.get("type") == "tool_result":
                    output = output_text(block.get("content"))
                    yield Result(text(block.get("tool_use_id")), output, bool(block.get("is_error")))


def _is_regional(holder: Json) -> bool:
    return holder.get("inference_geo") == "us"


def _attachments(messages: Any) -> Iterator[Attachment]:
    unread: list[Any] = tables(messages)[::-1]
    while unread:
        block = unread.pop()
        if not isinstance(block, dict):
            continue
        if isinstance(content := block.get("content"), list):
            unread += content[::-1]
        elif "source" in block and (source := table(block, "source")).get("type") in ("base64", "url", "file"):
            found = text(source.get("data") or source.get("url") or source.get("file_id"))
            yield Attachment("image" if block.get("type") == "image" else "file", found)


class MessagesReply(Reply):
    """A message, or the events that build one."""

    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}  # those that are calls, by their index in the content
        self._inputs: dict[int, list[str]] = {}
        self._counts: Json = {}

    def take_whole(self, body: Json) -> None:
        """Read a message. The one that opens a stream may hold calls already."""
        self.id, self.model = text(body.get("id")), text(body.get("model"))
        for index, block in enumerate(tables(body.get("content"))):
            self._start_block(index, block)
        self._take_ending(body, table(body, "usage"))

    def take_event(self, event: Json) -> None:
        """Read an event."""
        index = count(event.get("index"))
        match event.get("type"):
            case "message_start":
                self.take_whole(table(event, "message"))
            case "content_block_start":
                self._start_block(index, table(event, "content_block"))
            case "content_block_delta" if index in self._inputs:
                self._inputs[index].append(text(table(event, "delta").get("partial_json")))
            case "message_delta":
                self._take_ending(table(event, "delta"), table(event, "usage"))
            case "message_stop":
                self.is_over = True
            case "error":
                self.error, self.is_over = table(event, "error"), True

    @property
    def has_calls(self) -> bool:
        """Whether a `tool_use` block has begun."""
        return bool(self._blocks)

    def calls(self) -> list[Call]:
        """The `tool_use` blocks."""
        found = []
        for index, block in self._blocks.items():
            streamed = "".join(self._inputs[index])
            args = arguments(streamed) if streamed else block.get("input")
            found.append(Call(text(block.get("id")), text(block.get("name")), args))
        return found

    def refuse_in_whole(self, body: Json, refusals: Mapping[int, str]) -> None:
        """A refused call becomes a text block."""
        words = self._by_index(refusals)
        body["content"] = [
            {"type": "text", "text": words[index]} if index in words else block
            for index, block in enumerate(tables(body.get("content")))
        ]
        self._correct_stop_reason(body, refusals)

    def refuse_in_events(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes a text block with the same index."""
        words, kept = self._by_index(refusals), []
        for event in events:
            kind, index = event.get("type"), count(event.get("index"))
            if kind == "content_block_start" and index in words:
                delta = {"type": "text_delta", "text": words[index]}
                kept.append(event | {"content_block": {"type": "text", "text": ""}})
                kept.append({"type": "content_block_delta", "index": index, "delta": delta})
            elif kind != "content_block_delta" or index not in words:
                kept.append(event)
            if kind == "message_start":
                self.refuse_in_whole(table(event, "message"), refusals)
            elif kind == "message_delta":
                self._correct_stop_reason(table(event, "delta"), refusals)
        return kept

    def _by_index(self, refusals: Mapping[int, str]) -> dict[int, str]:
        return {index: refusals[position] for position, index in enumerate(self._blocks) if position in refusals}

    def _correct_stop_reason(self, holder: Json, refusals: Mapping[int, str]) -> None:
        if holder.get("stop_reason") == "tool_use" and len(refusals) == len(self._blocks):
            holder["stop_reason"] = "end_turn"

    def _start_block(self, index: int, block: Json) -> None:
        self.has_content = True
        if block.get("type") == "tool_use":
            self._blocks[index], self._inputs[index] = block, []

    def _take_ending(self, holder: Json, usage: Json) -> None:
        self.stop_reason = text(holder.get("stop_reason")) or self.stop_reason
        self.hit_limit = self.stop_reason == "max_tokens"
        self._counts |= {name: value for name, value in usage.items() if value is not None}
        if not self._counts:
            return
        parts = tables(self._counts.get("iterations")) or [self._counts]  # a compaction is in no other count
        fresh, written, read, stored = (sum(count(part.get(name)) for part in parts) for name in _TOKEN_FIELDS)
        self.usage = Usage(None, fresh, written, read, stored, regional=_is_regional(self._counts))
        self.cache_write_1h_tokens = count(table(self._counts, "cache_creation").get("ephemeral_1h_input_tokens"))
        self.tier = text(self._counts.get("speed"))
