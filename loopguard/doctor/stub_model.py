"""A model on loopback that asks for one shell command, in Anthropic's dialect or OpenAI's."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopguard.core.events import Json
from loopguard.metering.fields import parse, table, tables, text

MODEL = "loopguard-doctor"  # no provider has it, so a request that went astray would be refused, not billed
_USAGE = {"input_tokens": 1000, "output_tokens": 100}
_SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "shell_command": "command"}


@contextmanager
def serving(command: str) -> Iterator[str]:
    """Serve the model, and give its URL. It asks for `command` once, and then only says goodbye."""
    unasked = [command]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = table(parse(self.rfile.read(int(self.headers.get("Content-Length") or 0))))
            offered = (text(tool.get("name")) for tool in tables(request.get("tools")))
            tool = next((name for name in offered if name in _SHELL_TOOLS), None)
            call = (tool, json.dumps({_SHELL_TOOLS[tool]: unasked.pop()})) if tool and unasked else None
            dialect = _responses if "responses" in self.path else _messages
            body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in dialect(call))
            with suppress(OSError):  # the agent was stopped meanwhile
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _messages(call: tuple[str, str] | None) -> list[Json]:
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Bye."}
    if call:
        block = {"type": "tool_use", "id": "toolu_1", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call[1]}
    message = {"id": f"msg_{block['type']}", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": _USAGE},
        {"type": "message_stop"},
    ]


def _responses(call: tuple[str, str] | None) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Bye."}]}
    if call:
        item = {"type": "function_call", "call_id": "call_1", "name": call[0], "arguments": call[1]}
    response = {"id": f"resp_{item['type']}", "model": MODEL}
    usage = {**_USAGE, "total_tokens": sum(_USAGE.values())}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
