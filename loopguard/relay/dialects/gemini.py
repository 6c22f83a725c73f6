"""Google's `generateContent` API. It takes each field of a request in camel case or in snake case."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from loopguard.core.events import Json
from loopguard.metering.fields import count, table, tables, text
from loopguard.metering.receipts import gemini_receipt
from loopguard.relay.dialects.base import Attachment, Reply, Request, RequestedCall, Result, output_text

_HOSTED_TOOLS = ("googleSearch", "googleSearchRetrieval", "urlContext", "codeExecution", "fileSearch", "googleMaps")
_FIELDS = (
    *("generationConfig", "maxOutputTokens", "candidateCount", "thinkingConfig", "thinkingBudget", "cachedContent"),
    *("serviceTier", "inlineData", "fileData", "mimeType", "fileUri", "functionCall", "functionResponse"),
    *_HOSTED_TOOLS,
)
_SNAKE_CASE = {name: re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name) for name in _FIELDS}


def _spelling(holder: Json, name: str) -> str:
    return _SNAKE_CASE[name] if _SNAKE_CASE[name] in holder else name


def _field(holder: Json, name: str) -> Any:
    return holder.get(_spelling(holder, name))


def _objects(value: Any) -> list[Json]:
    """One object may stand for a list of one."""
    return [value] if isinstance(value, dict) else tables(value)


def _key(call: Json) -> str:
    """Most calls have no id, so a call is known by what it asks."""
    return json.dumps([call.get("name"), call.get("args") or {}], sort_keys=True)


class GeminiRequest(Request):
    """A request to `/models/MODEL:generateContent` or `:streamGenerateContent`."""

    default_limit = 65_536

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.model, _, method = path.rpartition("/")[2].rpartition(":")
        self.is_streamed = method.startswith("stream")
        self._config = table(_field(body, "generationConfig"))
        self.output_limit = count(_field(self._config, "maxOutputTokens")) or None
        self.replies = count(_field(self._config, "candidateCount")) or 1
        self.has_thinking_budget = count(_field(table(_field(self._config, "thinkingConfig")), "thinkingBudget")) > 0
        self.tier = text(_field(body, "serviceTier")).lower()
        self.continues = text(_field(body, "cachedContent"))
        tools = _objects(body.get("tools"))
        self.has_hosted_tools = any(_field(tool, name) is not None for tool in tools for name in _HOSTED_TOOLS)

    def limit_output(self, tokens: int) -> None:
        """Set `maxOutputTokens`, and lower a budget for thinking that would leave no room for the answer."""
        self.body[_spelling(self.body, "generationConfig")] = self._config
        self._config[_spelling(self._config, "maxOutputTokens")] = tokens
        thinking = table(_field(self._config, "thinkingConfig"))
        if count(_field(thinking, "thinkingBudget")) >= tokens:
            thinking[_spelling(thinking, "thinkingBudget")] = tokens // 2

    def attachments(self) -> Iterator[Attachment]:
        """Inline data and files, also inside tools' responses."""
        for content in _objects(self.body.get("contents")):
            for outer in _objects(content.get("parts")):
                for part in (outer, *tables(table(_field(outer, "functionResponse")).get("parts"))):
                    if held := table(_field(part, "inlineData") or _field(part, "fileData")):
                        is_image = text(_field(held, "mimeType")).startswith("image/")
                        source = text(held.get("data") or _field(held, "fileUri"))
                        yield Attachment("image" if is_image else "file", source)

    def results(self) -> Iterator[Result]:
        """The responses after the model's last turn, each paired with the first open call of its name."""
        calls: list[Json] = []
        responses: list[Json] = []
        for content in reversed(_objects(self.body.get("contents"))):
            parts, is_the_models = _objects(content.get("parts")), content.get("role") == "model"
            if calls and not is_the_models:
                break
            calls[:0] = [call for part in parts if (call := table(_field(part, "functionCall")))]
            responses[:0] = [response for part in parts if (response := table(_field(part, "functionResponse")))]
            if is_the_models and not responses:
                break
        for response in responses:
            if named := [call for call in calls if call.get("name") == response.get("name")]:
                calls.remove(named[0])
                given = response.get("response")
                yield Result(_key(named[0]), output_text(given), "error" in table(given))

    def counting(self) -> tuple[str, Json]:
        """`countTokens`, which takes a whole request."""
        request = self.body | {"model": f"models/{self.model}"}
        return f"{self.path.rpartition(':')[0]}:countTokens", {"generateContentRequest": request}


class GeminiReply(Reply):
    """A response. Each event of a stream is one too, with whole calls."""

    keep_alive = b"\n\n"  # Google's SDK takes a comment for an error

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Json] = []
        self._fees: dict[str, int] = {}

    def take(self, event: Json) -> None:
        self.id = text(event.get("responseId")) or self.id
        self.model = text(event.get("modelVersion")) or self.model
        if error := table(event, "error"):
            self.error, self.is_over = error, True
        self.stop_reason = text(table(event, "promptFeedback").get("blockReason")) or self.stop_reason
        for candidate in tables(event.get("candidates")):
            self.has_content = True
            self.stop_reason = text(candidate.get("finishReason")) or self.stop_reason
            self.hit_limit = self.hit_limit or self.stop_reason == "MAX_TOKENS"
            queries = table(candidate, "groundingMetadata").get("webSearchQueries")
            if queries and isinstance(queries, list):  # before Gemini 3, one fee covers all of a request's
                self._fees["web_searches"] = 1 if self.model.startswith("gemini-2") else len(queries)
        self._calls += [part["functionCall"] for part in _call_parts(event)]
        self.has_calls = bool(self._calls)
        if usage := table(event, "usageMetadata"):
            self.receipt = gemini_receipt(usage)._replace(fees=self._fees)

    def calls(self) -> list[RequestedCall]:
        return [RequestedCall(_key(call), text(call.get("name")), call.get("args") or {}) for call in self._calls]

    def refuse(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes a text part. The API wants the reply's signature back on its first call."""
        parts = [part for event in events for part in _call_parts(event)]
        kept = [part for position, part in enumerate(parts) if position not in refusals]
        if kept and "thoughtSignature" in parts[0] and "thoughtSignature" not in kept[0]:
            kept[0]["thoughtSignature"] = parts[0].pop("thoughtSignature")
        for position, words in refusals.items():
            del parts[position]["functionCall"]
            parts[position]["text"] = words
        return events


def _call_parts(response: Json) -> Iterator[Json]:
    for candidate in tables(response.get("candidates")):
        yield from (part for part in tables(table(candidate, "content").get("parts")) if table(part, "functionCall"))
