"""Anthropic's Messages API."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from loopguard.core.events import Json
from loopguard.metering.fields import amount, count, table, tables, text
from loopguard.metering.receipts import anthropic_receipt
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
_HOSTED_TOOLS = ("web_", "code_execution", "mcp_", "advisor", "tool_search")
_LONGEST_LOOP = 10  # calls of the model, after which the API pauses a turn


class MessagesRequest(Request):
    """A request to `/v1/messages`."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.tier = text(body.get("speed"))
        self.is_regional = body.get("inference_geo") == "us"
        self.continues = text(table(body, "thread").get("previous_message_id"))
        self.has_thinking_budget = "budget_tokens" in table(body, "thinking")
        hosted = [tool for tool in tables(body.get("tools")) if text(tool.get("type")).startswith(_HOSTED_TOOLS)]
        hosted += tables(body.get("mcp_servers"))
        self.has_hosted_tools = bool(hosted)
        advisors, fallbacks = [tool for tool in hosted if "model" in tool], tables(body.get("fallbacks"))
        self.other_models = tuple(text(each.get("model")) for each in (*advisors, *fallbacks))
        uses = sum(count(tool.get("max_uses")) or _LONGEST_LOOP for tool in (*hosted, *advisors))
        self.model_calls = min(1 + uses, _LONGEST_LOOP) + len(fallbacks)
        self._limited = [body, *advisors, *(each for each in fallbacks if each.get("max_tokens"))]
        self._own_limits = [amount(each.get("max_tokens")) for each in self._limited]  # 0 only fills the cache
        self.output_limit = None if None in self._own_limits else max(map(count, self._own_limits))

    def limit_output(self, tokens: int) -> None:
        """Lower each model's `max_tokens`, and a budget for thinking that would leave no room for the answer."""
        for holder, own in zip(self._limited, self._own_limits, strict=True):
            holder["max_tokens"] = tokens if own is None else min(int(own), tokens)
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
        """A refused call becomes a text block. It moves before the other calls, since no text may follow one."""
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
                blocks = tables(message.get("content"))
                message["content"] = [
                    {"type": "text", "text": words[index]} if index in words else blocks[index]
                    for index in self._calls_last(range(len(blocks)), words)
                ]
            ending = message or table(event, "delta")
            if ending.get("stop_reason") == "tool_use" and len(words) == len(self._blocks):
                ending["stop_reason"] = "end_turn"
        started = [count(event.get("index")) for event in kept if event.get("type") == "content_block_start"]
        moved = dict(zip(self._calls_last(started, words), started, strict=True))
        of_blocks = [event for event in kept if "index" in event]
        for event in of_blocks:
            event["index"] = moved.get(count(event["index"]), count(event["index"]))
        in_order = iter(sorted(of_blocks, key=lambda event: count(event["index"])))
        return [next(in_order) if "index" in event else event for event in kept]

    def _calls_last(self, indexes: Iterable[int], refused: Container[int]) -> list[int]:
        return sorted(indexes, key=lambda index: index in self._blocks and index not in refused)

    def _start_block(self, index: int, block: Json) -> None:
        self.has_content = True
        if block.get("type") == "tool_use":
            self.has_calls = True
            self._blocks[index], self._inputs[index] = block, []
        elif block.get("type") == "mcp_tool_use":
            self.ran_there.add("mcp_tool_use")

    def _take_ending(self, holder: Json, usage: Json) -> None:
        self.stop_reason = text(holder.get("stop_reason")) or self.stop_reason
        self.hit_limit = self.stop_reason == "max_tokens"
        self._counts |= {name: value for name, value in usage.items() if value is not None}
        self.receipt = anthropic_receipt(self._counts, self.model)
        self.tier = text(self._counts.get("speed"))


def _message_in(event: Json) -> Json:
    """A whole reply, or the message that opens a stream."""
    if "content" in event or event.get("type", "message") == "message":
        return event
    return table(event, "message") if event.get("type") == "message_start" else {}
