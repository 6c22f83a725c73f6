"""How agents reach the supervisor: the command lines of the launcher, its shims on PATH, the hook and `ask`."""

import json
import os
import shlex
import sys
from pathlib import Path

from loopguard.agents.hooks.hook_client import request
from loopguard.core.events import Json
from loopguard.errors import UsageError

# Kinds of request, besides those that an agent's folder names for itself.
LAUNCH, CALL, ASK, BEFORE_EXIT = "launch", "call", "ask", "end"
# A model request follows each of these at once. In a subagent, their payload has its `agent_id`.
BEFORE_REQUEST, SUBAGENT_START, SUBAGENT_END = "request", "enter", "leave"
STOP = "stop"  # the turn ends, unless another hook sends the agent on
BRIEF = "brief"  # with a number: each gives a piece of the briefing, at a session's start and after a compaction
INHERITED = "inherited"  # in place of a launch's key, in a hook that any process may run
INHERITED_BRIEFS = 4

_HERE = os.path.dirname(__file__)
_PYTHON = [sys.executable, "-I", "-S"]
HOOK_CLIENT = os.path.join(_HERE, "hook_client.py")
# Agents quote a hook's command in any refusal. The apostrophe keeps this text from standing in the command as it is.
HOOK_FAILED = "loopguard's hook failed, so this call was refused."
SHIMS = "agent-shims"  # the launcher skips folders of this name
# As long as can be, since a hook must outlast any Ctrl-Z. The agents' timers overflow at 2**31 ms.
_HOOK_SECONDS = 2_000_000


def launcher(exchange: Path, agent: str, words: int) -> list[str]:
    """What to put before an agent's command, whose first `words` words name the program."""
    return [*_PYTHON, os.path.join(_HERE, "launcher.py"), str(exchange), agent, str(words)]


def write_shims(exchange: Path, agents: list[str]) -> str:
    """Write a stand-in for each agent, and return their folder."""
    folder = exchange / SHIMS
    folder.mkdir(exist_ok=True)
    for agent in agents:
        shim = folder / agent
        shim.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(launcher(exchange, agent, 1))} {agent} "$@"\n'))
        shim.chmod(0o700)
    return str(folder)


def hook_command(exchange: Path, kind: str, agent: str, launch: str, seconds: float) -> str:
    """A hook's shell command. For a tool call, any end of the client but a yes becomes exit 2 with a text."""
    # A variable names the client, so that killing it by name spares the shell that turns its death into a refusal.
    arguments = shlex.join([str(exchange), f"{kind} {agent} {launch}", str(seconds)])
    client = f'{shlex.join(_PYTHON)} "$LOOPGUARD_HOOK" {arguments}'
    if kind != CALL:
        return client
    return f"{client} || {{ [ $? = 3 ] || echo {shlex.quote(HOOK_FAILED)} >&2; exit 2; }}"


def hook_entry(exchange: Path, kind: str, agent: str, launch: str) -> Json:
    """A hook's entry for an agent's settings. The client gives up first: an agent's own timeout runs the call."""
    command = hook_command(exchange, kind, agent, launch, _HOOK_SECONDS)
    return {"type": "command", "command": command, "timeout": _HOOK_SECONDS + 30}


def context_for_model(event: str, text: str | None) -> str:
    """What a hook prints to put `text` before the model. It holds no decision, so it grants nothing."""
    if not text:
        return ""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})


def write_json(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def ask_the_gate(argv: list[str]) -> str | None:
    """Wait for the gate's verdict on `argv`: None if it may run, else the reason why not."""
    outside = "`loopguard ask` works only inside a cycle. Call it from a command that `loopguard run` started"
    events = os.environ.get("LOOPGUARD_EVENTS")
    if not events:
        raise UsageError(outside)
    call = {"tool_name": "Bash", "tool_input": {"command": shlex.join(argv)}, "cwd": os.getcwd()}
    try:
        passed, text = request(os.path.dirname(events), f"{ASK} script -", json.dumps(call).encode())
    except (FileNotFoundError, ConnectionRefusedError):
        raise UsageError(outside) from None
    except OSError:
        return "the cycle ended before the gate let this command through"
    return None if passed else text.decode(errors="replace")
