"""OpenAI's Responses API."""

from collections.abc import Iterator, Mapping

from loopguard.core.events import Json, Usage
from loopguard.metering.fields import count, table, tables, text
from loopguard.relay.dialects.base import Attachment, Call, Reply, Request, Result, arguments, output_text

_HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "mcp", "image_generation")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FILE_TOOLS = {"create_file": "write", "update_file": "edit", "delete_file": "delete"}


class ResponsesRequest(Request):
    """A request to `/responses`."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.output_limit = count(body.get("max_output_tokens")) or None
        kept = table(body, "conversation").get("id") or body.get("conversation") or table(body, "prompt").get("id")
        self.continues = text(body.get("previous_response_id") or kept) or None
        kinds = [text(tool.get("type")) for tool in tables(body.get("tools"))]
        self.has_hosted_tools = any(kind.startswith(_HOSTED_TOOLS) for kind in kinds)

    def limit_output(self, tokens: int) -> None:
        """Set `max_output_tokens`, which includes reasoning."""
        self.body["max_output_tokens"] = tokens

    def attachments(self) -> Iterator[Attachment]:
        """Images and files in messages and in tools' output."""
        for item in tables(self.body.get("input")):
            for part in (*tables(item.get("content")), *tables(item.get("output")), table(item, "output")):
                if part.get("type") in ("input_image", "computer_screenshot"):
                    yield Attachment("image", text(part.get("image_url") or part.get("file_id")))
                elif part.get("type") == "input_file":
                    yield Attachment("file", text(part.get("file_data") or part.get("file_url") or part.get("file_id")))

    def results(self) -> Iterator[Result]:
        """The outputs after the last call or assistant message."""
        found = []
        for item in reversed(tables(self.body.get("input"))):
            if text(item.get("type")).endswith("_call_output"):
                found.append(Result(_key(item), output_text(item.get("output")), item.get("status") == "failed"))
            elif item.get("role") == "assistant":
                break
        return reversed(found)


class ResponsesReply(Reply):
    """A response, or the events that build one."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Json] = {}  # those that are calls, by their index in the output
        self._deltas: dict[int, list[str]] = {}  # of the calls that are not done

    def take_whole(self, body: Json) -> None:
        """Read a response, in whatever state it is."""
        self.id, self.model = text(body.get("id")), text(body.get("model"))
        self.tier = text(body.get("service_tier"))
        known = {_key(item): index for index, item in self._items.items()}
        for index, item in enumerate(tables(body.get("output"))):
            self._take_item(known.get(_key(item), index), item)
        if body.get("status") in ("completed", "incomplete"):
            self.stop_reason = body["status"]
        self.hit_limit = table(body, "incomplete_details").get("reason") == "max_output_tokens"
        self.error = table(body, "error") or None
        if usage := table(body, "usage"):
            details = table(usage, "input_tokens_details")
            read, stored = count(details.get("cached_tokens")), count(details.get("cache_write_tokens"))
            fresh = max(count(usage.get("input_tokens")) - read - stored, 0)
            self.usage = Usage(None, fresh, count(usage.get("output_tokens")), read, stored)

    def take_event(self, event: Json) -> None:
        """Read an event."""
        kind, index = text(event.get("type")), count(event.get("output_index"))
        if response := table(event, "response"):
            self.take_whole(response)
        if kind in _LAST_EVENTS:
            self.is_over = True
            if kind != "response.failed":
                self.stop_reason = self.stop_reason or "completed"
        elif kind == "error":
            self.error, self.is_over = table(event, "error") or event, True
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._take_item(index, table(event, "item"))
        elif kind.endswith(".delta") and index in self._items:
            self._deltas.setdefault(index, []).append(text(event.get("delta")))

    @property
    def has_calls(self) -> bool:
        """Whether an item that is a call has been added."""
        return bool(self._items)

    def calls(self) -> list[Call]:
        """Function calls, and those of the built-in tools that the program runs."""
        return [_call(item, "".join(self._deltas.get(index, []))) for index, item in self._items.items()]

    def refuse_in_whole(self, body: Json, refusals: Mapping[int, str]) -> None:
        """A refused call becomes a message."""
        words = {_key(self._items[index]): said for index, said in self._by_index(refusals).items()}
        body["output"] = [
            _message(item, words[_key(item)]) if _is_call(item) and _key(item) in words else item
            for item in tables(body.get("output"))
        ]

    def refuse_in_events(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes a message with the same index."""
        words, kept = self._by_index(refusals), []
        for event in events:
            index = count(event["output_index"]) if "output_index" in event else None
            if index is None or index not in words:
                kept.append(event)
            elif event.get("type") == "response.output_item.added":
                kept += _message_events(event, _message(self._items[index], words[index]))
            if response := table(event, "response"):
                self.refuse_in_whole(response, refusals)
        return kept

    def _by_index(self, refusals: Mapping[int, str]) -> dict[int, str]:
        return {index: refusals[position] for position, index in enumerate(self._items) if position in refusals}

    def _take_item(self, index: int, item: Json) -> None:
        self.has_content = True
        if _is_call(item):
            self._items[index] = item


def _is_call(item: Json) -> bool:
    """The calls that the provider runs by itself have no `call_id`."""
    kind = text(item.get("type"))
    return kind in ("function_call", "mcp_approval_request") or (kind.endswith("_call") and bool(item.get("call_id")))


def _key(item: Json) -> str:
    return text(item.get("call_id") or item.get("id"))


def _call(item: Json, streamed: str) -> Call:
    kind, name = text(item.get("type")).removesuffix("_call"), text(item.get("name"))
    if kind == "custom_tool":
        return Call(_key(item), name, text(item.get("input")) or streamed)
    if kind == "apply_patch":
        operation = table(item, "operation")
        args = {"path": operation.get("path"), "patch": operation.get("diff")}
        return Call(_key(item), _FILE_TOOLS.get(text(operation.get("type")), "edit"), args)
    if kind == "mcp_approval_request":
        name = f"mcp__{text(item.get('server_label'))}__{name}"
    action = item.get("action") or item.get("actions")
    return Call(_key(item), name or kind, action or arguments(item.get("arguments") or streamed))


def _message(call: Json, words: str) -> Json:
    content = [{"type": "output_text", "text": words, "annotations": []}]
    return {
        "type": "message",
        "id": f"msg_{_key(call)}",
        "role": "assistant",
        "status": "completed",
        "content": content,
    }


def _message_events(added: Json, message: Json) -> list[Json]:
    [part] = message["content"]
    place: Json = {name: added[name] for name in ("output_index", "sequence_number") if name in added}
    in_part = place | {"item_id": message["id"], "content_index": 0}
    return [
        added | {"item": message | {"content": [], "status": "in_progress"}},
        {"type": "response.content_part.added", **in_part, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **in_part, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", **in_part, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **in_part, "part": part},
        {"type": "response.output_item.done", **place, "item": message},
    ]
