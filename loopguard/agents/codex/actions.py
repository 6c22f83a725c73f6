"""Pair Codex's tool calls with their results, so that each call is one action.

A model calls a tool directly, or from a script that it gives to the tool `exec`. A direct call has a row and a result
row. A script's call has only an item when it ends, and none if the sandbox refused it: then its hook tells of it.
"""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from loopguard.agents.reader import from_milliseconds
from loopguard.core.calls import HeldCall, normalise
from loopguard.core.events import Action, Json
from loopguard.metering.fields import parse, table, tables, text

CALLS = ("function_call", "custom_tool_call", "local_shell_call")
RESULTS = ("function_call_output", "custom_tool_call_output")
BLOCKED = r"\s*(?:Script error:\s*)?(?:Command|Tool call) blocked by PreToolUse hook"
DECLINED = "approval request failed"  # what the model reads when it asks to leave the sandbox

_HEADER = re.compile(
    r"(?:(?:Chunk ID:|Wall time|Process |Exit code:|Original token count:|Total output lines:|Script ).*\n)+Output:\n?"
)
_FAILED = r"(?m)^(?:Script failed|(?:Process exited with code|Exit code:) (?!0$))"
_NO_TERMINAL = r"(?m)^(?:write_stdin failed: stdin is closed|TTY execution is disabled)"
_SCRIPTED_COMMAND = r"""exec_command\(\s*\{[^{}]{0,200}?\bcmd["']?\s*:\s*("(?>\\.|[^"\\])*+")"""
_SCRIPTED_FOLDER = r"""\bworkdir["']?\s*:\s*("(?>\\.|[^"\\])*+")"""
_TYPED = r"""write_stdin\(\s*\{[^{}]{0,200}?\bchars["']?\s*:\s*(["'`])((?>\\.|(?!\1)[^\\])*+)\1"""


class HookedCall(NamedTuple):
    """A call that reached loopguard's hook, and the wall time at which it did."""

    call: HeldCall
    at: float


class Actions:
    def __init__(self, open_calls: dict[str, Action]) -> None:
        self.open = open_calls  # the model's calls that have no result yet
        self.hooked: dict[str, HookedCall] = {}  # filled in by a live session
        self.ran_unhooked = False  # a command ran that never reached the hook
        self._awaiting_item: set[str] = set()  # calls whose item is still to come
        self._scripted: list[tuple[str, Any]] = []  # the shell calls that the latest script spells out
        self._script_reported = False
        self._asked_at = 0.0  # the wall time of the first of the open calls

    def begin(self, call: Json, at: float = 0.0) -> None:
        """Take a call of the model's, written at the wall time `at`."""
        source = call.get("arguments", call.get("input", call.get("action")))
        args = parse(source) if isinstance(source, str) and "arguments" in call else source
        space, name = text(call.get("namespace")), text(call.get("name")) or "local_shell"
        tool = f"{space.rstrip('_')}__{name}" if space.startswith("mcp__") else name
        if tool == "exec":
            self._scripted = scripted_commands(tool, args) or []
        if not self.open:
            self._script_reported, self._asked_at = False, at
        args = {"command": args} if tool == "apply_patch" else args
        self.open[text(call.get("call_id"))] = Action(*normalise(tool, args))

    def add_folder(self, key: str, call: HeldCall) -> bool:
        """Give a shell call the working folder that its hook leaves out. False if its row has not been read yet."""
        if key in self.open:
            written = [self.open[key][:2]]
        elif any(each.tool in ("exec", "wait") for each in self.open.values()):  # a script starts, or goes on
            written = [each for each in self._scripted if each[1]["command"] == table(call.args).get("command")]
            if len(written) > 1:  # the same command in several folders
                self._scripted.remove(written[0])
        else:
            return False
        if written and (folder := table(written[0][1]).get("workdir")):
            call.args = table(call.args) | {"workdir": folder}
        return True

    def item(self, row: Json) -> list[Action]:
        """The action of the finished item in a row, unless a result row reports it."""
        item = table(row, "item")
        key, action = text(item.get("id")), action_of(item)
        if action is None:
            return []
        if key in self._awaiting_item:
            self._awaiting_item.remove(key)
            return []
        self.ran_unhooked |= action.tool == "Bash" and key not in self.hooked
        if key in self.open:
            self.open[key] = self.open[key]._replace(error=action.error)
            return []
        if action.error and not action.output and "exit_code" not in item:
            return []  # it never started, and only the script's result says why
        self._script_reported = True
        # An item's own duration leaves out its start, so the time is taken from the call that started it.
        began, ended = (from_milliseconds(row.get(moment)) or 0 for moment in ("started_at_ms", "completed_at_ms"))
        if 0 < self._asked_at <= began <= ended:
            action = action._replace(seconds=ended - self._asked_at)
        return [self._as_hooked(key, action)]

    def end(self, result: Json, at: float) -> list[Action]:
        """The actions that a result row, written at the wall time `at`, completes."""
        key = text(result.get("call_id"))
        call = self.open.pop(key, None)
        if call is None or is_aborted(result):  # that may still have been held; if it ran, its item follows
            return []
        output, failed = _read_output(result.get("output"))
        blocked = re.match(BLOCKED, output) is not None
        seconds = at - self._asked_at if 0 < self._asked_at < at else None
        # What a hook blocked did not run, so there is nothing to judge after the fact.
        action = call._replace(output=output, error=call.error or failed or blocked, gated=blocked, seconds=seconds)
        if call.tool == "exec" and isinstance(call.args, str):
            return self._end_script(call.args, action, at)
        if call.tool == "write_stdin":
            return [_typing(text(table(call.args).get("chars")), action)]
        self._awaiting_item.add(key)
        return [self._as_hooked(key, action)]

    def _end_script(self, source: str, script: Action, at: float) -> list[Action]:
        itemless = [key for key, hooked in self.hooked.items() if key not in self.open and _is_over(hooked, at)]
        actions = [self._as_hooked(key, script) for key in itemless]
        self._awaiting_item.update(itemless)
        if "write_stdin(" in source:
            typed = "".join(_unescape(chars) for _, chars in re.findall(_TYPED, source, re.DOTALL))
            actions.append(_typing(typed, script))
        if not actions and not self._script_reported:
            return [script._replace(args={"script": source})]
        return actions

    def _as_hooked(self, key: str, action: Action) -> Action:
        """The action in the words of its hook, which the supervisor has compared with earlier ones."""
        if key not in self.hooked:
            return action
        call = self.hooked.pop(key).call
        tool = call.tool if action.tool in ("exec", "Bash") or call.tool.startswith("mcp__") else action.tool
        return action._replace(tool=tool, args=call.args, gated=action.gated or call.is_answered)


def action_of(item: Json) -> Action | None:
    """The action in an item of a rollout or of `--json` output, if it is a tool's."""
    failed = item.get("status") in ("failed", "declined")
    instead = DECLINED if item.get("status") == "declined" else ""
    match text(item.get("type")).replace("_", "").lower():
        case "commandexecution":
            args = {"command": item.get("command"), "workdir": unquote(text(item.get("cwd")).removeprefix("file://"))}
            return Action(*normalise("Bash", args), text(item.get("aggregated_output")) or instead, failed)
        case "filechange":
            output = instead or text(item.get("stdout")) + text(item.get("stderr"))
            return Action("apply_patch", {"changes": item.get("changes")}, output, failed)
        case "mcptoolcall":
            tool = f"mcp__{text(item.get('server'))}__{text(item.get('tool'))}"
            output = text(table(item, "result").get("content")) or text(table(item, "error").get("message"))
            return Action(tool, item.get("arguments"), output, failed)
    return None


def scripted_commands(tool: str, args: Any) -> list[tuple[str, Any]] | None:
    """The shell calls that a script spells out. None if the call is no script."""
    script = table(args).get("script", args) if tool == "exec" else None
    if not isinstance(script, str) or "tools." not in script:
        return None
    calls = []
    for piece in re.split(r"(?=exec_command\()", script):
        if command := re.match(_SCRIPTED_COMMAND, piece):
            folder = re.search(_SCRIPTED_FOLDER, piece.replace(command[1], ""))
            calls.append(
                normalise("Bash", {"command": text(parse(command[1])), "workdir": folder and parse(folder[1])})
            )
    return calls


def is_aborted(result: Json) -> bool:
    """Whether a signal to Codex cut the call off."""
    return re.match(r"(?:Wall time: .*\n)?aborted|Script terminated", text(result.get("output"))) is not None


def _is_over(hooked: HookedCall, at: float) -> bool:
    """A call that was never answered is left out: if it ran all the same, its item says so."""
    return hooked.call.is_answered and hooked.at <= at


def _typing(chars: str, action: Action) -> Action:
    """A line typed into a running program passes no hook, so it is put to the gate afterwards, as a command."""
    was_typed = not re.search(_NO_TERMINAL, action.output)
    if was_typed and chars.strip() and "\n" in chars:
        return action._replace(tool="Bash", args={"command": chars.strip()}, gated=False)
    return action._replace(tool="write_stdin", args={"chars": chars}, gated=action.gated or not was_typed)


def _unescape(literal: str) -> str:
    return re.sub(r"\\(.)", lambda found: {"n": "\n", "r": "\n", "t": "\t"}.get(found[1], found[1]), literal)


def _read_output(output: Any) -> tuple[str, bool]:
    """What a tool printed, without Codex's timings and chunk ids, and whether it failed."""
    parts, failed = [], False
    for part in [output] if isinstance(output, str) else [text(block.get("text")) for block in tables(output)]:
        if header := _HEADER.match(part):
            failed |= re.search(_FAILED, header[0]) is not None
            part = part[header.end() :]
        elif part.startswith('{"chunk_id"') and (chunk := table(parse(part))):
            failed |= bool(chunk.get("exit_code"))
            part = text(chunk.get("output"))
        parts.append(part)
    return "".join(parts), failed
