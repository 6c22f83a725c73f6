"""OpenAI's Chat Completions API, which most other providers and local servers speak too."""

import json
import re
from collections.abc import Iterator, Mapping

from loopguard.core.events import Json
from loopguard.metering.fields import count, table, tables, text
from loopguard.metering.receipts import openai_receipt
from loopguard.relay.dialects.base import (
    Attachment,
    Reply,
    Request,
    RequestedCall,
    Result,
    arguments,
    output_text,
)

_LIMITS = ("max_completion_tokens", "max_tokens")
_OPENAI_MODEL = r"(?:.*/)?(?:gpt-(?!oss)|chatgpt|o\d)"
_SEARCH_MODEL = "-search-"  # it searches once for each request, and its usage does not say so
_OLD_DEFAULT_LIMIT = 16  # tokens, which `/completions` writes unless it is told otherwise
_OLD_CALL = -1  # the index of a `function_call`, which came before `tool_calls`

_Place = tuple[int, int]  # of a call: its choice's index, and its own


class ChatRequest(Request):
    """A request to `/chat/completions`, or to the older `/completions`, which answers each of a list of prompts."""

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.output_limit = max(count(body.get(name)) for name in _LIMITS) or None
        if not path.rstrip("/").endswith("/chat/completions"):
            self.output_limit = self.output_limit or _OLD_DEFAULT_LIMIT
        self.replies = max(count(body.get("n")), count(body.get("best_of")), 1)
        if isinstance(prompts := body.get("prompt"), list):  # a list of numbers is the tokens of one
            self.replies *= sum(not isinstance(prompt, int) for prompt in prompts) or 1
        self.has_hosted_tools = "web_search_options" in body or _SEARCH_MODEL in self.model
        self._own_names = [name for name in _LIMITS if body.get(name)]
        self._usual_name = "max_completion_tokens" if re.match(_OPENAI_MODEL, self.model) else "max_tokens"

    def limit_output(self, tokens: int) -> None:
        """Lower the limit. OpenAI's newer models refuse its old name, and other servers ignore its new one."""
        for name in self._own_names or [self._usual_name]:
            self.body[name] = tokens

    def rename_limit(self, error: bytes) -> bool:
        """The name of an Azure deployment does not tell which model it is."""
        if self._own_names or self._usual_name != "max_tokens" or b"max_completion_tokens" not in error:
            return False
        del self.body[self._usual_name]
        self._usual_name = "max_completion_tokens"
        return True

    def attachments(self) -> Iterator[Attachment]:
        """The content parts that are no text."""
        for message in tables(self.body.get("messages")):
            for part in tables(message.get("content")):
                kind = text(part.get("type"))
                if kind in ("image_url", "file", "input_audio", "video_url"):
                    held = table(part, kind)
                    source = held.get("url") or held.get("file_data") or held.get("data") or held.get("file_id")
                    yield Attachment("image" if kind == "image_url" else "file", text(source or part.get(kind)))

    def results(self) -> Iterator[Result]:
        """The tool messages after the last assistant message."""
        for message in self._since_last_reply("messages"):
            if message.get("role") in ("tool", "function"):
                key = text(message.get("tool_call_id") or message.get("name"))
                yield Result(key, output_text(message.get("content")))

    def counting(self) -> tuple[str, Json] | None:
        """Only the Responses API counts. It gets the whole request as one text, which has more tokens than that."""
        is_openais_chat = re.match(_OPENAI_MODEL, self.model) and self.path.endswith("/chat/completions")
        if not is_openais_chat or any(self.attachments()):
            return None
        body = {"model": self.model, "input": json.dumps(self.body, ensure_ascii=False)}
        return self.path.replace("/chat/completions", "/responses/input_tokens"), body

    def asking_for_usage(self, data: bytes) -> bytes | None:
        """A stream has usage only with `include_usage`. Where it can, this leaves every other byte as it is."""
        options = table(self.body, "stream_options")
        if not self.is_streamed or options.get("include_usage"):
            return None
        if "stream_options" in self.body:
            return json.dumps(self.body | {"stream_options": options | {"include_usage": True}}).encode()
        members, brace, rest = data.rpartition(b"}")
        return b"".join([members, b',"stream_options":{"include_usage":true}', brace, rest])


class ChatReply(Reply):
    """A completion, or its chunks."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: dict[_Place, list[Json]] = {}

    def take(self, event: Json) -> None:
        self.id = text(event.get("id")) or self.id
        self.model = text(event.get("model")) or self.model
        self.tier = text(event.get("service_tier")) or self.tier
        if event.get("error"):
            self.error, self.is_over = table(event, "error") or {"message": text(event["error"])}, True
        for choice in tables(event.get("choices")):
            self.has_content = True
            self.stop_reason = text(choice.get("finish_reason")) or self.stop_reason
            self.hit_limit = self.hit_limit or self.stop_reason == "length"
            for place, piece in _call_pieces(choice):
                self.has_calls = True
                self._pieces.setdefault(place, []).append(piece)
        if usage := table(event, "usage"):
            self.receipt = openai_receipt(usage)._replace(fees={"web_searches": int(_SEARCH_MODEL in self.model)})

    def calls(self) -> list[RequestedCall]:
        return [call for _, call in self._placed_calls()]

    def refuse(self, events: list[Json], refusals: Mapping[int, str]) -> list[Json]:
        """A refused call becomes content. The others are numbered anew, as SDKs take the index for a list's."""
        places = [place for place, _ in self._placed_calls()]
        unsaid = {places[position]: words for position, words in refusals.items()}
        kept = [place for place in self._pieces if place not in unsaid]
        for choice in (choice for event in events for choice in tables(event.get("choices"))):
            message, pieces = _message(choice), list(_call_pieces(choice))
            siblings = [place for place in kept if place[0] == count(choice.get("index"))]
            message.pop("tool_calls", None)
            for place, piece in pieces:
                if place in unsaid:
                    message["content"] = f"{text(message.get('content'))}\n{unsaid.pop(place)}"
                if place not in kept:
                    message.pop("function_call", None)
                elif place[1] != _OLD_CALL:
                    numbered = piece | {"index": siblings.index(place)} if "index" in piece else piece
                    message.setdefault("tool_calls", []).append(numbered)
            if choice.get("finish_reason") in ("tool_calls", "function_call") and not siblings:
                choice["finish_reason"] = "stop"
        return events

    def is_only_usage(self, event: Json) -> bool:
        """A program that did not ask for this chunk would trip over its empty `choices`."""
        return bool(event.get("usage")) and not event.get("choices")

    def _placed_calls(self) -> Iterator[tuple[_Place, RequestedCall]]:
        for place, pieces in self._pieces.items():
            runs: list[list[Json]] = []
            for piece in pieces:  # some servers give every call one index, and tell them apart by id
                if not runs or (piece.get("id") not in (None, "", runs[-1][0].get("id")) and _name(piece)):
                    runs.append([])
                runs[-1].append(piece)
            for run in runs:
                yield place, _call(run)


def _message(choice: Json) -> Json:
    return table(choice, "delta") or table(choice, "message")


def _call_pieces(choice: Json) -> Iterator[tuple[_Place, Json]]:
    message, choice_index = _message(choice), count(choice.get("index"))
    for position, piece in enumerate(tables(message.get("tool_calls"))):
        is_numbered = "delta" in choice and piece.get("index") is not None
        yield (choice_index, count(piece["index"]) if is_numbered else position), piece
    if function := table(message, "function_call"):
        yield (choice_index, _OLD_CALL), {"function": function}


def _function(piece: Json) -> Json:
    return table(piece, "function") or table(piece, "custom")


def _name(piece: Json) -> str:
    return text(_function(piece).get("name"))


def _call(pieces: list[Json]) -> RequestedCall:
    name = "".join(dict.fromkeys(map(_name, pieces)))  # some servers say it again in every piece
    functions = [_function(piece) for piece in pieces]
    given = [function["arguments"] for function in functions if function.get("arguments") is not None]
    if not given:
        args = "".join(text(function.get("input")) for function in functions)
    elif isinstance(given[-1], str):
        args = arguments("".join(map(text, given)))
    else:
        args = given[-1]
    return RequestedCall(text(pieces[0].get("id")) or name, name, args)
