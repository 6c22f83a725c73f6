#!/usr/bin/env python3
"""A scripted model server for testing the real agent CLIs. Standard library only.

    mock_model.py SCRIPT.json PORT LOG.jsonl

It speaks Anthropic Messages, OpenAI Responses, OpenAI Chat Completions and Gemini, on loopback, and prints `ready`
once it listens. LOG gets a line for each request; `usage` there is what was billed.

It is also a proxy that leads nowhere: it answers a CONNECT itself, as that host, with the certificate and key in
`hosts.pem` beside LOG. `host` in the log is the one that was asked for.

SCRIPT is a list of turns, or an object:

    turns    the list
    routes   [{"match": TEXT, "turns": [...]}]: turns for conversations whose user messages hold TEXT
    mode     "sequence" (default): one cursor for each list, which spans agent runs
             "conversation": the turn is the number of tool results so far, so each fresh run starts at the top
    loop     start again after the last turn; otherwise the answer there is "script exhausted"
    script_side_requests   requests that offer no tool (titles, routing) take a turn too

A reply that is longer than the request's output limit is cut there, and loses its tool calls. The file is read again
when it is replaced, which resets the cursors. The keys of a turn, all optional:

    text       what the model says; "{n}" here and in `shell` becomes the request's number
    shell      a command, or a list of them, for whichever shell tool the agent offers; `args` adds arguments
    tool       {"name": ..., "input": ...}: any other call, or a list of them
    usage      {"input", "output", "cache_read", "cache_write", "reasoning"}: 1000 in and 100 out unless given.
               Input is without the cached tokens; output includes reasoning; "cache_write_1h" is a part
               of the cache writes (Messages)
    bytes_per_token   bill the input by the size of the request
    status     an HTTP error, with `error` (its object) and `headers`
    sse_error  an error object inside a 200 stream (Messages and Responses)
    delay      seconds before the reply;  stall: seconds before its last event
    past_limit   bill all of its output, whatever the request's limit
    drop       hang up in place of the last two events, or of a whole reply. The request is billed
    stop_reason, speed   for Messages
    repeat     a count, or "forever"
"""

import contextlib
import json
import ssl
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

DEFAULT_USAGE = {"input": 1000, "output": 100, "cache_read": 0, "cache_write": 0, "reasoning": 0}
SIDE_TURN = {"text": "side", "side": True, "usage": {"input": 7, "output": 3}}
ROUTING_TURN = SIDE_TURN | {"text": json.dumps({"complexity_reasoning": "side", "complexity_score": 90})}
SHELL_TOOLS = {
    "Bash": "command",
    "exec_command": "cmd",
    "shell_command": "command",
    "bash": "command",
    "run_shell_command": "command",
}


def new_id(prefix: str) -> str:
    """A fresh id in the vendors' style."""
    return prefix + uuid.uuid4().hex[:12]


# Reading a request, in any of the four dialects.


def messages(body: Json) -> list[Json]:
    """The conversation so far."""
    found = body.get("messages") or body.get("input") or body.get("contents")
    return found if isinstance(found, list) else []


def blocks(message: Json) -> list[Json]:
    """The parts of one message."""
    content = message.get("content") or message.get("parts") or []
    return [{"text": content}] if isinstance(content, str) else content


def user_text(body: Json) -> str:
    """All that the user, or a parent agent, has said."""
    said = []
    for message in messages(body):
        if message.get("role") == "user":
            said += [block.get("text", "") for block in blocks(message)]
        elif message.get("type") == "agent_message":  # how Codex hands a task to a subagent
            said.append(json.dumps(message))
    return "".join(said)


def is_tool_result(message: Json) -> bool:
    """Whether the message answers a tool call."""
    return (
        message.get("role") == "tool"
        or str(message.get("type")).endswith("call_output")
        or any(block.get("type") == "tool_result" or "functionResponse" in block for block in blocks(message))
    )


def tool_names(body: Json) -> list[str]:
    """The tools on offer."""
    groups = [group for holder in (body, *messages(body)) for group in holder.get("tools") or []]
    tools = [tool for group in groups for tool in group.get("tools") or group.get("functionDeclarations") or [group]]
    return [tool.get("function", tool).get("name") or tool.get("type") for tool in tools]


def output_limit(body: Json) -> int | None:
    """The most tokens that the reply may have."""
    limits = [body.get(key) for key in ("max_completion_tokens", "max_tokens", "max_output_tokens")]
    return next(filter(None, [*limits, (body.get("generationConfig") or {}).get("maxOutputTokens")]), None)


# Choosing the reply.


class Script:
    """The turns to play, and how far they have been played."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version: tuple[int, int] | None = None
        self.script: Json = {}
        self.cursors: Counter[str] = Counter()
        self.requests = 0
        self.lock = threading.Lock()

    def next_turn(self, body: Json) -> tuple[Json, int]:
        """The turn that answers this request, and the request's number."""
        with self.lock:
            self._reload()
            self.requests += 1
            if not tool_names(body) and not self.script.get("script_side_requests"):
                asks_for_routing = "complexity_score" in json.dumps(body.get("generationConfig"))  # Gemini CLI
                return ROUTING_TURN if asks_for_routing else SIDE_TURN, self.requests
            said = user_text(body)
            main_route = {"match": "", "turns": self.script["turns"]}
            route = next(route for route in (*self.script.get("routes", []), main_route) if route["match"] in said)
            index = self.cursors[route["match"]]
            self.cursors[route["match"]] += 1
            if self.script.get("mode") == "conversation":
                index = sum(map(is_tool_result, messages(body)))
            return self._turn_at(route["turns"], index), self.requests

    def _reload(self) -> None:
        status = self.path.stat()
        if (version := (status.st_ino, status.st_mtime_ns)) != self.version:
            loaded = json.loads(self.path.read_text())
            self.script = {"turns": loaded} if isinstance(loaded, list) else loaded
            self.version = version
            self.cursors.clear()

    def _turn_at(self, turns: list[Json], index: int) -> Json:
        while turns:
            for turn in turns:
                repeat = turn.get("repeat", 1)
                if repeat == "forever" or index < repeat:
                    return turn
                index -= repeat
            if not self.script.get("loop"):
                break
        return {"text": "script exhausted"}


def shell_call(command: str, extra: Json, offered: list[str]) -> Json:
    """A call of the shell tool that this agent has."""
    for name, key in SHELL_TOOLS.items():
        if name in offered:
            return {"name": name, "input": {key: command, **extra}}
    if "exec" in offered:  # Codex's code mode: tools are called from a script
        return {"name": "exec", "input": f"text(await tools.exec_command({json.dumps({'cmd': command, **extra})}))"}
    return {"name": "shell", "input": {"command": ["bash", "-lc", command]}}


class Reply(NamedTuple):
    """A turn, made concrete for one request."""

    turn: Json
    model: str
    text: str
    calls: list[Json]
    usage: dict[str, int]
    request: Json
    is_cut: bool = False  # at the output limit

    @classmethod
    def of(cls, turn: Json, number: int, model: str, request: Json, size: int) -> "Reply":
        """Fill in the turn's defaults and placeholders."""
        offered = tool_names(request)
        shell = turn.get("shell", [])
        commands = [command.replace("{n}", str(number)) for command in ([shell] if isinstance(shell, str) else shell)]
        calls = [shell_call(command, turn.get("args", {}), offered) for command in commands]
        tool = turn.get("tool", [])
        calls += [tool] if isinstance(tool, dict) else tool
        text = turn.get("text", "").replace("{n}", str(number))
        usage = DEFAULT_USAGE | turn.get("usage", {})
        if "bytes_per_token" in turn:
            usage["input"] = int(size / turn["bytes_per_token"])
        return cls(turn, model, text, calls, usage, request)

    def within_limit(self) -> "Reply":
        """The reply as far as the request's output limit lets it come."""
        limit = output_limit(self.request)
        if limit is None or self.usage["output"] <= limit:
            return self
        usage = self.usage | {"output": limit, "reasoning": min(self.usage["reasoning"], limit)}
        return self._replace(text=self.text or "I was about to", calls=[], usage=usage, is_cut=True)

    def stop_reason(self, cut: str, calling: str, finished: str) -> str:
        """Why the reply ends, in a dialect's words."""
        if self.is_cut:
            return cut
        return calling if self.calls else finished

    @property
    def all_input(self) -> int:
        """Input tokens, with the cached ones."""
        return self.usage["input"] + self.usage["cache_read"] + self.usage["cache_write"]

    def stall(self) -> None:
        """Pause before the last event, as a real stream does."""
        time.sleep(self.turn.get("stall", 0.05))


# The dialects. Each gives a reply whole, and as a stream of events.


def anthropic_whole(reply: Reply) -> Json:
    """A Messages reply."""
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [{"type": "tool_use", "id": new_id("toolu_"), **call} for call in reply.calls]
    kept_an_hour = reply.usage.get("cache_write_1h", 0)
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": reply.turn.get("stop_reason", reply.stop_reason("max_tokens", "tool_use", "end_turn")),
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.usage["input"],
            "cache_read_input_tokens": reply.usage["cache_read"],
            "cache_creation_input_tokens": reply.usage["cache_write"],
            "cache_creation": {
                "ephemeral_5m_input_tokens": reply.usage["cache_write"] - kept_an_hour,
                "ephemeral_1h_input_tokens": kept_an_hour,
            },
            "output_tokens": reply.usage["output"],
            "speed": reply.turn.get("speed", "standard"),
        },
    }


def anthropic_stream(reply: Reply) -> Iterator[Json]:
    """A Messages stream. As in the real protocol, it opens with a placeholder for the output count."""
    message = anthropic_whole(reply)
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    if "sse_error" in reply.turn:
        yield {"type": "error", "error": reply.turn["sse_error"]}
        return
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reply.stall()
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def responses_whole(reply: Reply) -> Json:
    """A Responses reply."""
    items: list[Json] = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": content})
    for call in reply.calls:
        item = {"id": new_id("fc_"), "call_id": new_id("call_"), "status": "completed", **call}
        if isinstance(call["input"], str):
            item["type"] = "custom_tool_call"
        else:
            item |= {"type": "function_call", "arguments": json.dumps(item.pop("input"))}
        items.append(item)
    usage = reply.usage
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": reply.model,
        "status": reply.stop_reason("incomplete", "completed", "completed"),
        "incomplete_details": {"reason": "max_output_tokens"} if reply.is_cut else None,
        "output": items,
        "usage": {
            "input_tokens": reply.all_input,
            "output_tokens": usage["output"],
            "total_tokens": reply.all_input + usage["output"],
            "input_tokens_details": {"cached_tokens": usage["cache_read"], "cache_write_tokens": usage["cache_write"]},
            "output_tokens_details": {"reasoning_tokens": usage["reasoning"]},
        },
    }


def responses_stream(reply: Reply) -> Iterator[Json]:
    """A Responses stream."""
    response = responses_whole(reply)
    opening = {key: response[key] for key in ("id", "object", "created_at", "model")}
    yield {"type": "response.created", "response": opening | {"output": []}}
    if "sse_error" in reply.turn:
        yield {"type": "response.failed", "response": opening | {"status": "failed", "error": reply.turn["sse_error"]}}
        return
    for index, item in enumerate(response["output"]):
        place = {"output_index": index}
        if item["type"] == "message":
            yield {"type": "response.output_item.added", **place, "item": item | {"content": []}}
            part = place | {"content_index": 0, "item_id": item["id"]}
            yield {"type": "response.content_part.added", **part, "part": item["content"][0] | {"text": ""}}
            yield {"type": "response.output_text.delta", **part, "delta": reply.text}
        else:
            yield {"type": "response.output_item.added", **place, "item": item}
        yield {"type": "response.output_item.done", **place, "item": item}
    reply.stall()
    yield {"type": f"response.{response['status']}", "response": response}


def chat_whole(reply: Reply) -> Json:
    """A Chat Completions reply."""
    message: Json = {"role": "assistant", "content": reply.text}
    for index, call in enumerate(reply.calls):
        function = {"name": call["name"], "arguments": json.dumps(call["input"])}
        entry = {"index": index, "id": new_id("call_"), "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(entry)
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": reply.model,
        "choices": [
            {"index": 0, "message": message, "finish_reason": reply.stop_reason("length", "tool_calls", "stop")}
        ],
        "usage": {
            "prompt_tokens": reply.all_input,
            "completion_tokens": reply.usage["output"],
            "total_tokens": reply.all_input + reply.usage["output"],
            "prompt_tokens_details": {"cached_tokens": reply.usage["cache_read"]},
            "completion_tokens_details": {"reasoning_tokens": reply.usage["reasoning"]},
        },
    }


def chat_stream(reply: Reply) -> Iterator[Json | str]:
    """A Chat Completions stream. As in the real protocol, it has usage only if that was asked for."""
    chunk = chat_whole(reply) | {"object": "chat.completion.chunk"}
    [choice], usage = chunk.pop("choices"), chunk.pop("usage")
    deltas: list[Json] = [{"role": "assistant", "content": reply.text}]
    for call in choice["message"].get("tool_calls", []):
        arguments = call["function"]["arguments"]
        middle = len(arguments) // 2
        deltas.append({"tool_calls": [call | {"function": call["function"] | {"arguments": arguments[:middle]}}]})
        deltas.append({"tool_calls": [{"index": call["index"], "function": {"arguments": arguments[middle:]}}]})
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    reply.stall()
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (reply.request.get("stream_options") or {}).get("include_usage"):
        yield chunk | {"choices": [], "usage": usage}
    yield "[DONE]"


def gemini_whole(reply: Reply) -> Json:
    """A generateContent reply."""
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"name": call["name"], "args": call["input"]}} for call in reply.calls]
    return {
        "responseId": new_id(""),
        "modelVersion": reply.model,
        "candidates": [
            {
                "content": {"role": "model", "parts": parts},
                "finishReason": reply.stop_reason("MAX_TOKENS", "STOP", "STOP"),
            }
        ],
        "usageMetadata": {
            "promptTokenCount": reply.all_input,
            "cachedContentTokenCount": reply.usage["cache_read"],
            "candidatesTokenCount": reply.usage["output"] - reply.usage["reasoning"],
            "thoughtsTokenCount": reply.usage["reasoning"],
            "totalTokenCount": reply.all_input + reply.usage["output"],
        },
    }


def gemini_stream(reply: Reply) -> Iterator[Json]:
    """A streamGenerateContent stream, of one event."""
    reply.stall()
    yield gemini_whole(reply)


DIALECTS = {
    "/messages": (anthropic_whole, anthropic_stream),
    "/responses": (responses_whole, responses_stream),
    "/chat/completions": (chat_whole, chat_stream),
    "generatecontent": (gemini_whole, gemini_stream),
}


# Serving.


class Server(ThreadingHTTPServer):
    """The script and the log, shared by all requests."""

    request_queue_size = 128

    def __init__(self, script: Path, port: int, log: Path) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.script = Script(script)
        self.log = log
        self.log_lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    """One request."""

    server: Server

    def log_message(self, *_: Any) -> None:
        """Keep stderr for faults."""

    def do_GET(self) -> None:
        """Nothing can be fetched."""
        self._record()
        self._send(404, {})

    do_HEAD = do_GET

    def do_CONNECT(self) -> None:
        """Stand in for the host, if there is a certificate."""
        identity = self.server.log.with_name("hosts.pem")
        if not identity.exists():
            self.do_GET()
            return
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(identity)
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError), context.wrap_socket(self.connection, server_side=True) as secure:
            Handler(secure, self.client_address, self.server)

    def do_POST(self) -> None:
        """Play the next turn."""
        body, size = self._read_body()
        path = self.path.partition("?")[0]
        dialect = next((pair for ending, pair in DIALECTS.items() if path.lower().endswith(ending)), None)
        if dialect is None:  # token counting, telemetry and the like
            self._record(body=body)
            self._send(200, {"input_tokens": 100, "totalTokens": 100})
            return
        turn, number = self.server.script.next_turn(body)
        model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        reply = Reply.of(turn, number, model, body, size)
        if not turn.get("past_limit"):
            reply = reply.within_limit()
        billed = None if "status" in turn or "sse_error" in turn else reply.usage
        self._record(n=number, model=model, usage=billed, turn=turn, tools=tool_names(body), body=body)
        time.sleep(turn.get("delay", 0))
        whole, stream = dialect
        headers = turn.get("headers", {})
        with contextlib.suppress(ConnectionError):  # the agent was stopped meanwhile
            if "status" in turn:
                error = turn.get("error", {"type": "api_error", "message": "mock error"})
                self._send(turn["status"], {"type": "error", "error": error}, headers)
            elif body.get("stream") or ":stream" in path:
                events = stream(reply)
                self._send_events(iter(list(events)[:-2]) if turn.get("drop") else events, headers)
            elif not turn.get("drop"):
                self._send(200, whole(reply), headers)

    def _read_body(self) -> tuple[Json, int]:
        data = self.rfile.read(int(self.headers.get("content-length") or 0))
        if self.headers.get("transfer-encoding") == "chunked":
            while size := int(self.rfile.readline().strip() or b"0", 16):
                data += self.rfile.read(size)
                self.rfile.readline()
        try:
            return json.loads(data), len(data)
        except ValueError:
            return {}, len(data)

    def _record(self, **fields: Any) -> None:
        row = {"at": time.time(), "method": self.command, "host": self.headers.get("host"), "path": self.path, **fields}
        with self.server.log_lock, self.server.log.open("a") as log:
            log.write(json.dumps(row) + "\n")

    def _begin(self, status: int, content_type: str, headers: Json) -> None:
        self.send_response(status)
        for name, value in {"content-type": content_type, "request-id": new_id("req_"), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status: int, body: Json, headers: Json | None = None) -> None:
        self._begin(status, "application/json", headers or {})
        if self.command != "HEAD":
            self.wfile.write(json.dumps(body).encode())

    def _send_events(self, events: Iterator[Json | str], headers: Json) -> None:
        self._begin(200, "text/event-stream", headers)
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = json.dumps(event) if isinstance(event, dict) else event
            self.wfile.write(f"{name}data: {data}\n\n".encode())


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    with Server(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])) as server:
        print("ready", flush=True)
        server.serve_forever()
