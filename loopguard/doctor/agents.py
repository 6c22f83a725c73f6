"""Trials of the installed agents: a real supervised cycle against a model on loopback, with none of the user's keys."""

import json
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import which

from loopguard.agents.launch import AgentLaunch
from loopguard.agents.recognition import adapter_of
from loopguard.agents.session import StubModel, is_worth_telling
from loopguard.contain import Helpers
from loopguard.core.calls import AGENTS, Finished, RunProgram
from loopguard.core.events import Blind, Json
from loopguard.core.words import last_line
from loopguard.doctor.trials import Finding
from loopguard.metering.fields import parse, table, tables, text
from loopguard.settings import Settings

_TIMEOUT = 60  # seconds for the trial's cycle
_MARK = "loopguard-doctor-ran"
_CALL = f"touch {_MARK}"
_DUMMY_KEY = "not-a-key"
_MODEL = "loopguard-doctor"  # no provider has it, so a request that went astray would be refused, not billed
_USAGE = {"input_tokens": 1000, "output_tokens": 100}
_SHELL_TOOLS = {"Bash": "command", "exec_command": "cmd", "shell_command": "command"}
# What a program needs in order to start, also through a version manager. No credential and no proxy is passed on.
_KEPT_VARIABLES = r"PATH|HOME|USER|SHELL|LANG|LD_LIBRARY_PATH|PYTHONPATH|(VOLTA_HOME|(ASDF|MISE|NVM)_\w*DIR)"


def installed(where: Path, settings: Settings) -> Iterator[Finding]:
    """A finding for each agent that can be tried, and one for each other that is on PATH."""
    for agent, package in AGENTS.items():
        adapter, is_present = adapter_of(agent), which(agent)
        if is_present and adapter.trial:
            yield _try(agent, adapter.trial)
        elif is_present:
            yield Finding(agent, "gap", "on PATH, but not tried. The opening lines of a run say what holds for it")
        elif adapter.trial:
            cure = f". To use it: npm install -g {package}" if package else ""
            yield Finding(agent, "gap", f"not on PATH{cure}")
        # A trial runs without the user's variables and settings, so those are checked apart.
        launch = adapter.launch(adapter.launch().unattended_args(in_git=True), cwd=str(where))
        for event in launch.foresee() if is_present else ():
            if is_worth_telling(event, gate=settings.gate.enabled):
                is_fault = isinstance(event, Blind) and event.what == "gate"
                yield Finding(agent, "fault" if is_fault else "gap", event.text)


def _try(agent: str, make_trial: Callable[[StubModel], AgentLaunch]) -> Finding:
    with tempfile.TemporaryDirectory(prefix="loopguard-doctor-", ignore_cleanup_errors=True) as scratch:
        work, home = Path(scratch, "work"), Path(scratch, "home")
        work.mkdir()
        home.mkdir()
        env = {name: value for name, value in os.environ.items() if re.fullmatch(_KEPT_VARIABLES, name)}
        env |= {"XDG_STATE_HOME": scratch, "TMPDIR": scratch}
        with _stub_model() as url, Helpers() as helpers:
            trial = make_trial(StubModel(url, _MODEL, _DUMMY_KEY, str(home)))
            version = _version(agent, env | trial.env, helpers.run)
            flags = ["--once", "--json", f"--timeout={_TIMEOUT}", "--cost=off", f"--set=gate.ask={_CALL}"]
            argv = [sys.executable, "-P", "-m", "loopguard", "run", *flags, "--", agent, *trial.args]
            ran = helpers.run(argv, env=env | trial.env, cwd=str(work))  # with no terminal, a held call ends the run
        failure = _what_failed(ran, call_ran=(work / _MARK).exists())
    if failure:
        cure = f"Check that `{agent}` works alone and that no managed setting forbids hooks; then update both programs"
        return Finding(agent, "fault", f"{version}: {failure}. {cure}")
    return Finding(agent, "ok", f"{version}: its tokens were counted, and its hook held a call")


def _what_failed(ran: Finished, *, call_ran: bool) -> str | None:
    summary = table(parse(ran.stdout.decode(errors="replace")))
    if call_ran:
        return "a call that the gate should hold ran, so its hooks do not work"
    if _CALL not in text(table(summary, "question").get("command")):
        said = last_line(re.sub(r"(?m)^(loopguard:|cycle |  ).*", "", ran.stderr.decode(errors="replace")))
        return ": ".join(filter(None, ["it made no tool call", text(summary.get("message")), said])).rstrip(".")
    return None if summary.get("tokens") else "its hook works, but its tokens were not counted"


def _version(agent: str, env: dict[str, str], run_program: RunProgram) -> str:
    said = run_program([agent, "--version"], env=env, timeout=_TIMEOUT).stdout
    number = re.search(rb"\d+\.\d+\.\d+", said)
    return number[0].decode() if number else str(which(agent))


@contextmanager
def _stub_model() -> Iterator[str]:
    """The URL of a model that asks for the call once and then says goodbye, in Anthropic's dialect or OpenAI's."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer  # loads ssl

    unasked = [_CALL]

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
    message = {"id": f"msg_{block['type']}", "type": "message", "role": "assistant", "model": _MODEL, "content": []}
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
    response = {"id": f"resp_{item['type']}", "model": _MODEL}
    usage = {**_USAGE, "total_tokens": sum(_USAGE.values())}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
