"""Anthropic's Messages API."""

from collections.abc import Iterator, Mapping
from typing import Any

from loopguard.core.events import Json, Usage
from loopguard.metering.fields import count, table, tables, text
from loopguard.relay.dialects.base import (
    Attachment,
    Reply,
    Request,
    RequestedCall,
    Result,
    arguments,
    by_index,
    output_text,
)

_LEAST_THINKING = 1024  # tokens; the API takes no smaller budget, and none that reaches the output limit
_HOSTED_TOOLS = ("web_", "code_execution", "mcp_", "advisor")
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesRequest(Request):
    """A request to `/v1/messages`."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.output_limit = count(body.get("max_tokens")) or None
        self.tier = text(body.get("speed"))
        self.is_regional = body.get("inference_geo") == "us"
        self.continues = text(table(body, "thread").get("previous_message_id"))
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
        unread: list[Any] = tables(self.body.get("messages"))[::-1]
        while unread:
            block = unread.pop()
            if not isinstance(block, dict):
                continue
            if isinstance(content := block.get("content"), list):
                unread += content[::-1]
            elif "source" in block and (source := table(block, "source")).get("type") in ("base64", "url", "file"):
                found = text(source.get("data") or source.get("url") or source.get("file_id"))
                yield Attachment("image" if block.get("type") == "image" else "file", found)

    def results(self) -> Iterator[Result]:
        """The `tool_result` blocks after the last assistant message."""
        for message in self._since_last_reply("messages"):
            for block in tables(message.get("content")):
                if block.get("type") == "tool_result":
                    output = output_text(block.get("content"))
                    yield Result(text(block.get("tool_use_id")), output, bool(block.get("is_error")))

    def counting(self) -> tuple[str, Json] | None:
        """`count_tokens`, which refuses the fields that only shape a reply, and knows no stored thread."""
        body = self._only("model", "system", "messages", "tools", "tool_choice", "thinking")
        return None if self.continues else (f"{self.path}/count_tokens", body)


class MessagesReply(Reply):
    """A message, or the events that build one."""

    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}  # those that are calls, by their index in the content
        self._inputs: dict[int, list[str]] = {}
        self._counts: Json = {}

    def take(self, event: Json) -> None:
        """Read an event. The message that opens a stream may hold calls already."""
        if message := _message_in(event):
            self.id, self.model = text(message.get("id")), text(message.get("model"))
            for index, block in enumerate(tables(message.get("content"))):
                self._start_block(index, block)
            self._take_ending(message, table(message, "usage"))
        index = count(event.get("index"))
        match event.get("type"):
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

    def calls(self) -> list[RequestedCall]:
        found = []
        for index, block in self._blocks.items():
            streamed = "".join(self._inputs[index])
            args = arguments(streamed) if streamed else block.get("input")
            found.append(RequestedCall(text(block.get("id")), text(block.get("name")), args))
        return found

    def refuse(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes a text block with the same index."""
        words, kept = by_index(self._blocks, refusals), []
        for event in events:
            kind, index = event.get("type"), count(event.get("index"))
            if kind == "content_block_start" and index in words:
                delta = {"type": "text_delta", "text": words[index]}
                kept.append(event | {"content_block": {"type": "text", "text": ""}})
                kept.append({"type": "content_block_delta", "index": index, "delta": delta})
            elif kind != "content_block_delta" or index not in words:
                kept.append(event)
            if message := _message_in(event):
                message["content"] = [
                    {"type": "text", "text": words[index]} if index in words else block
                    for index, block in enumerate(tables(message.get("content")))
                ]
            ending = message or table(event, "delta")
            if ending.get("stop_reason") == "tool_use" and len(words) == len(self._blocks):
                ending["stop_reason"] = "end_turn"
        return kept

    def _start_block(self, index: int, block: Json) -> None:
        self.has_content = True
        if block.get("type") == "tool_use":
            self.has_calls = True
            self._blocks[index], self._inputs[index] = block, []

    def _take_ending(self, holder: Json, usage: Json) -> None:
        self.stop_reason = text(holder.get("stop_reason")) or self.stop_reason
        self.hit_limit = self.stop_reason == "max_tokens"
        self._counts |= {name: value for name, value in usage.items() if value is not None}
        counts = self._counts
        parts = tables(counts.get("iterations")) or [counts]  # a compaction is in no other count
        fresh, output, read, written = (sum(count(part.get(name)) for part in parts) for name in _TOKEN_FIELDS)
        self.usage = Usage(None, fresh, output, read, written, regional=counts.get("inference_geo") == "us")
        self.cache_write_1h_tokens = count(table(counts, "cache_creation").get("ephemeral_1h_input_tokens"))
        self.searches = count(table(counts, "server_tool_use").get("web_search_requests"))
        self.tier = text(counts.get("speed"))


def _message_in(event: Json) -> Json:
    """A whole reply, or the message that opens a stream."""
    if "content" in event or event.get("type", "message") == "message":
        return event
    return table(event, "message") if event.get("type") == "message_start" else {}
