"""OpenAI's Responses API."""

from collections import Counter
from collections.abc import Iterator, Mapping

from loopguard.core.events import Json
from loopguard.metering.fields import count, table, tables, text
from loopguard.metering.receipts import openai_receipt
from loopguard.relay.dialects import base
from loopguard.relay.dialects.base import Attachment, Reply, Request, RequestedCall, Result, arguments, output_text

_HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "mcp", "image_generation")
_FEES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_FREE_CALLS = ("mcp_call", "tool_search_call")  # any other that the provider runs may have a fee
_ACTING_CALLS = ("mcp_call", "shell_call")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_INPUT_FIELDS = ("model", "instructions", "input", "tools", "tool_choice", "text", "reasoning")
_FILE_TOOLS = {"create_file": "write", "update_file": "edit", "delete_file": "delete"}


class ResponsesRequest(Request):
    """A request to `/responses`."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.output_limit = count(body.get("max_output_tokens")) or None
        kept = table(body, "conversation").get("id") or body.get("conversation") or table(body, "prompt").get("id")
        self.continues = text(body.get("previous_response_id") or kept)
        self.has_hosted_tools = any(
            text(tool.get("type")).startswith(_HOSTED_TOOLS) or _is_in_a_container(tool)
            for tool in tables(body.get("tools"))
        )

    def add_results(self, results: list[Json]) -> None:
        given = self.body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else tables(given)
        self.body["input"] = [*results, *items]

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
        """The outputs after the last assistant message."""
        for item in self._since_last_reply("input"):
            if text(item.get("type")).endswith("_call_output"):
                yield Result(_key(item), output_text(item.get("output")), item.get("status") == "failed")

    def counting(self) -> tuple[str, Json] | None:
        """`input_tokens`, which knows a stored conversation but no stored prompt."""
        body = self._only(*_INPUT_FIELDS, "previous_response_id", "conversation")
        return None if self.body.get("prompt") else (f"{self.path}/input_tokens", body)


class ResponsesReply(Reply):
    """A response, or the events that build one."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Json] = {}  # those that are calls, by their index in the output
        self._deltas: dict[int, list[str]] = {}  # of the calls that are not done
        self._conversation = ""

    def take(self, event: Json) -> None:
        kind, index = text(event.get("type")), count(event.get("output_index"))
        if response := _response_in(event):
            self._take_response(response)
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

    def calls(self) -> list[RequestedCall]:
        """Function calls, and those of the built-in tools that the program runs."""
        return [_call(item, "".join(self._deltas.get(index, []))) for index, item in self._items.items()]

    def refuse(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes a message with the same index."""
        words, kept = base.by_index(self._items, refusals), []
        messages = {_key(self._items[index]): _message(self._items[index], said) for index, said in words.items()}
        for event in events:
            index = count(event["output_index"]) if "output_index" in event else None
            if index is None or index not in words:
                kept.append(event)
            elif event.get("type") == "response.output_item.added":
                kept += _message_events(event, messages[_key(self._items[index])])
            if response := _response_in(event):
                output = tables(response.get("output"))
                response["output"] = [messages.get(_key(item), item) if _is_call(item) else item for item in output]
        return kept

    def owed_results(self, refusals: Mapping[int, str]) -> dict[str, list[Json]]:
        words = base.by_index(self._items, refusals)
        return {self._conversation or self.id: [_result(self._items[index], said) for index, said in words.items()]}

    def _take_response(self, response: Json) -> None:
        self.id, self.model = text(response.get("id")), text(response.get("model"))
        self.tier = text(response.get("service_tier"))
        output = tables(response.get("output"))
        known = {_key(item): index for index, item in self._items.items()}
        for index, item in enumerate(output):
            self._take_item(known.get(_key(item), index), item)
        self._conversation = text(table(response, "conversation").get("id"))
        if response.get("status") in ("completed", "incomplete"):
            self.stop_reason = response["status"]
        self.hit_limit = table(response, "incomplete_details").get("reason") == "max_output_tokens"
        self.error = table(response, "error") or None
        own = {_key(item) for item in self._items.values()}
        ran = [item for item in output if text(item.get("type")).endswith("_call") and _key(item) not in own]
        # Opening a page is free.
        kinds = Counter(item["type"] for item in ran if table(item, "action").get("type", "search") == "search")
        self.ran_there = {kind for kind in kinds if kind in _ACTING_CALLS}
        receipt = openai_receipt(table(response, "usage"))
        self.receipt = receipt._replace(
            fees={fee: kinds[kind] for kind, fee in _FEES.items()},
            unknown=(*receipt.unknown, *(kind for kind in kinds if kind not in (*_FEES, *_FREE_CALLS))),
        )

    def _take_item(self, index: int, item: Json) -> None:
        self.has_content = True
        if _is_call(item):
            self.has_calls = True
            self._items[index] = item
        elif text(item.get("type")).endswith("_output"):  # so the provider has run that call
            self._items = {place: call for place, call in self._items.items() if _key(call) != _key(item)}


def _response_in(event: Json) -> Json:
    """A whole reply, or the response as an event shows it."""
    return event if "type" not in event or event.get("object") == "response" else table(event, "response")


def _is_call(item: Json) -> bool:
    """Whether the program is to run it. Most calls that the provider runs by itself have no `call_id`."""
    kind = text(item.get("type"))
    if _is_in_a_container(item) or item.get("execution") == "server":
        return False
    return kind in ("function_call", "mcp_approval_request") or (kind.endswith("_call") and bool(item.get("call_id")))


def _is_in_a_container(tool: Json) -> bool:
    return text(table(tool, "environment").get("type")).startswith("container")


def _key(item: Json) -> str:
    return text(item.get("call_id") or item.get("id"))


def _call(item: Json, streamed: str) -> RequestedCall:
    kind, name = text(item.get("type")).removesuffix("_call"), text(item.get("name"))
    if kind == "custom_tool":
        return RequestedCall(_key(item), name, text(item.get("input")) or streamed)
    if kind == "apply_patch":
        operation = table(item, "operation")
        args = {"path": operation.get("path"), "patch": operation.get("diff")}
        return RequestedCall(_key(item), _FILE_TOOLS.get(text(operation.get("type")), "edit"), args)
    if kind == "mcp_approval_request":
        name = f"mcp__{text(item.get('server_label'))}__{name}"
    action = item.get("action") or item.get("actions")
    return RequestedCall(_key(item), name or kind, action or arguments(item.get("arguments") or streamed))


def _result(call: Json, words: str) -> Json:
    """What the program would have sent for a call that failed with these words."""
    if call["type"] == "mcp_approval_request":
        return {"type": "mcp_approval_response", "approval_request_id": _key(call), "approve": False, "reason": words}
    own_fields: dict[str, Json] = {
        "shell_call": {"output": [{"stdout": "", "stderr": words, "outcome": {"type": "exit", "exit_code": 1}}]},
        "local_shell_call": {"id": _key(call)},
        "apply_patch_call": {"status": "failed"},
    }
    return {"type": f"{call['type']}_output", "call_id": _key(call), "output": words} | own_fields.get(call["type"], {})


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
