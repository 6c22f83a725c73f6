"""Rows in Claude's formats, and a program named `claude` that prints them and runs no hook."""

import json
import os
import sys
from datetime import UTC, datetime

MODEL = "claude-opus-5-6"  # $4 in and $20 out, a million tokens
TELLS_ITS_LAUNCH = "print(json.dumps([sys.argv[1:], dict(os.environ)]), flush=True)\n"
TELLS_AND_WAITS = TELLS_ITS_LAUNCH + "time.sleep(100)"


def reply(message="m1", *content, output=100, fresh=1000, stop=None, **fields):
    usage = {"input_tokens": fresh, "output_tokens": output}
    body = {"id": message, "model": MODEL, "content": list(content), "usage": usage, "stop_reason": stop}
    return {"type": "assistant", "message": body, "session_id": "s1", **fields}


def says(text):
    return {"type": "text", "text": text}


def runs(command, call="t1"):
    return {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command, "description": "Why"}}


def tool_result(output, call="t1", error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": error}
    return {"type": "user", "message": {"content": [block]}, **fields}


def result(text="Finished.", **fields):
    return {"type": "result", "subtype": "success", "is_error": False, "result": text, "session_id": "s1", **fields}


def totals(output):
    usd = output * 20 / 1e6
    return {"total_cost_usd": usd, "modelUsage": {MODEL: {"outputTokens": output, "costUSD": usd}}}


def failure(label, text, **fields):
    message = {"id": "x", "model": "<synthetic>", "content": [says(text)]}
    return {"type": "assistant", "message": message, "error": label, **fields}


def request_record(source="sdk", **fields):
    """The telemetry record of a request that ends now."""
    ended = datetime.now(UTC).isoformat()
    known = {"event.name": "api_request", "event.timestamp": ended, "model": MODEL, "output_tokens": "100"}
    return known | {"query_source": source, "request_id": ended, **fields}


def hook_commands(args, event):
    """The commands that a launch with these arguments would run at an event."""
    with open(args[0].partition("=")[2] + "/hooks/hooks.json") as file:
        return [hook["command"] for hook in json.load(file)["hooks"][event][0]["hooks"]]


def hook_command(args, event):
    return hook_commands(args, event)[0]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class StandIn:
    """`bin/claude`, or another agent's name, first on PATH. It runs the Python that it was last given."""

    def __init__(self, folder, monkeypatch, name="claude"):
        self.path = folder / "bin" / name
        self.path.parent.mkdir()
        for variable in list(os.environ):
            if variable.startswith(("ANTHROPIC", "CLAUDE", "CODEX", "GEMINI", "OTEL", "LOOPGUARD")):
                monkeypatch.delenv(variable)
        monkeypatch.setenv("PATH", f"{self.path.parent}:/usr/bin:/bin")
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.chdir(folder)
        self.does("")

    def does(self, code):
        self.path.write_text(f"#!{sys.executable} -IS\nimport json, os, sys, time\n{code}\n")
        self.path.chmod(0o755)

    def prints(self, text, then=""):
        self.does(f"print({text!r}, end='', flush=True)\n{then}")
