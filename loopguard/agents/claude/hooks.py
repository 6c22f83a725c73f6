"""Give Claude loopguard's hooks and briefing: each launch its own, and any other `claude` through its environment.

The hooks come as a plugin, since a second `--settings` would replace the user's.
"""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.claude import command
from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.commands import (
    CALL,
    HOOK_CLIENT,
    INHERITED,
    SUBAGENT_END,
    SUBAGENT_START,
    hook_entry,
    write_json,
)
from loopguard.agents.launch import AgentLaunch, add_last, has_flag, value_of
from loopguard.agents.reader import hooks_are_off
from loopguard.agents.session import InheritedHooks
from loopguard.core.events import Blind, Json

_CONTEXT_LIMIT = 9_500  # UTF-16 units; past 10,000, Claude shows the model only the start of a hook's text
FAILURE = "failure.json"  # in the folder of a launch that keeps no transcript

_BRIEFS = ["brief0", "brief1", "brief2"]  # kinds of hook, each of which gives an adopted launch a piece of the briefing
_PLUGIN_DIRS = "CLAUDE_CODE_PLUGIN_DIRS"
_INHERITED_PLUGIN = "loopguard-claude-plugin"
_SCRIPT_BYTES = 256 << 10
_STARTS_CLAUDE = (
    r"""(?:import|from|require)[ ("']+(?:@anthropic-ai/)?claude[-_]agent[-_]sdk"""
    r"""|/claude["']? +(?:-p|--print)\b"""
)


def split_briefing(briefing: str) -> dict[str, str]:
    """The briefing in pieces that each fit one hook, by the hook's kind. There is always one."""
    found = [""]
    for line in briefing.splitlines(keepends=True):
        for start in range(0, len(line), _CONTEXT_LIMIT // 2):
            part = line[start : start + _CONTEXT_LIMIT // 2]
            if len((found[-1] + part).encode("utf-16-le", "replace")) > 2 * _CONTEXT_LIMIT:
                found.append("")
            found[-1] += part
    return {f"brief{number}": piece for number, piece in enumerate(found)}


def add_hooks(cycle: AgentCycle, launch: AgentLaunch, briefs: list[str]) -> None:
    """Give the launch loopguard's hooks, beside the user's."""
    groups = _hook_groups(lambda kind: cycle.hook(kind, "claude", launch), briefs)
    if _has_plugin(launch.env):  # it would run each hook twice, but a `claude` that its tools start needs the variable
        export = shlex.quote(f"export {_PLUGIN_DIRS}={shlex.quote(launch.env[_PLUGIN_DIRS])}")
        pass_to_tools = f'[ -z "$CLAUDE_ENV_FILE" ] || printf "%s\\n" {export} >> "$CLAUDE_ENV_FILE"'
        groups["SessionStart"]["hooks"].append({"type": "command", "command": pass_to_tools})
        withdraw_plugin(launch.env)
    if not command.keeps_transcript(launch.args, launch.env):
        groups["PostToolBatch"] = {"hooks": [cycle.hook("results", "claude", launch)]}
        launch.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "3")  # its retries cannot be seen, and ten take minutes
        # Claude exits without waiting for this hook, sooner than Python starts.
        keep = f"cat > {shlex.quote(str(cycle.folder(launch) / FAILURE))}"
        groups["StopFailure"] = {"hooks": [{"type": "command", "command": keep}]}
    plugin = cycle.folder(launch) / "plugin"
    _write_plugin(plugin, groups)
    if not has_flag(launch.args, "--settings"):  # so that a settings file written in mid-cycle turns none off
        launch.args[:0] = ["--settings", '{"disableAllHooks":false}']
    launch.args.insert(0, f"--plugin-dir={plugin}")


def add_to_system_prompt(launch: AgentLaunch, briefing: str) -> None:
    """Brief a launch that runs no hooks. A resumed conversation keeps its first system prompt unless told not to."""
    if not briefing or has_flag(launch.args, "--append-system-prompt-file"):  # Claude takes only one of the two
        return
    own = value_of(launch.args, "--append-system-prompt")
    add_last(launch.args, "--append-system-prompt", "\n\n".join(filter(None, [own, briefing])))
    if command.resumes(launch.args) and not has_flag(launch.args, "--system-prompt-snapshot"):
        add_last(launch.args, "--system-prompt-snapshot=off")


class InheritedPlugin(InheritedHooks):
    """Reaches a `claude` that does not start through loopguard, as from the Agent SDK."""

    def offer(self, exchange: Path) -> dict[str, str]:
        """Write the plugin, unless a policy forbids it."""
        folder = exchange / _INHERITED_PLUGIN
        if os.pathsep in str(folder) or command.forbidding_policy(os.environ):
            return {}
        _write_plugin(folder, _hook_groups(lambda kind: hook_entry(exchange, kind, "claude", INHERITED), _BRIEFS))
        return {
            _PLUGIN_DIRS: os.pathsep.join([*_users_plugins(os.environ), str(folder)]),
            "LOOPGUARD_HOOK": HOOK_CLIENT,
        }

    def foresee(self, argv: list[str]) -> list[Blind]:
        policy = command.forbidding_policy(os.environ)
        return [hooks_are_off("claude", policy, is_policy=True)] if policy and _starts_claude(argv) else []

    def will_run(self, launch: AgentLaunch) -> bool:
        return _has_plugin(launch.env) and not self.refusal(launch)

    def refusal(self, launch: AgentLaunch) -> Blind | None:
        return command.refuses_hooks(launch.args, launch.env, launch.cwd)

    def is_driven(self, launch: AgentLaunch) -> bool:
        return has_flag(launch.args, "--input-format")


def withdraw_plugin(env: dict[str, str]) -> None:
    """Take the inherited plugin from a launch that gets one of its own."""
    if own := _users_plugins(env):
        env[_PLUGIN_DIRS] = os.pathsep.join(own)
    else:
        env.pop(_PLUGIN_DIRS, None)


def _has_plugin(env: Mapping[str, str]) -> bool:
    return _INHERITED_PLUGIN in env.get(_PLUGIN_DIRS, "")


def _users_plugins(env: Mapping[str, str]) -> list[str]:
    return [
        path for path in env.get(_PLUGIN_DIRS, "").split(os.pathsep) if path and not path.endswith(_INHERITED_PLUGIN)
    ]


def _hook_groups(hook: Callable[[str], Json], briefs: list[str]) -> dict[str, Json]:
    """The hooks that every `claude` gets, by event. `hook` makes the entry for a kind."""
    kinds = {
        "SessionStart": briefs,
        "PreToolUse": [CALL],
        "SubagentStart": [SUBAGENT_START],
        "SubagentStop": [SUBAGENT_END],
        "Stop": ["stop"],
    }
    groups: dict[str, Json] = {event: {"hooks": [hook(kind) for kind in names]} for event, names in kinds.items()}
    groups["PreToolUse"]["matcher"] = f"^(?!{command.RESULT_TOOL}$)"
    return groups


def _write_plugin(folder: Path, groups: dict[str, Json]) -> None:
    write_json(folder / ".claude-plugin" / "plugin.json", {"name": "loopguard"})
    write_json(folder / "hooks" / "hooks.json", {"hooks": {event: [group] for event, group in groups.items()}})


def _starts_claude(argv: list[str]) -> bool:
    """Whether the command, or a script that it names, imports the Agent SDK or starts `claude` by a path."""
    texts = [" ".join(argv)]
    for word in filter(os.path.isfile, argv):
        with suppress(OSError), open(word, errors="replace") as script:
            texts.append(script.read(_SCRIPT_BYTES))
    return any(re.search(_STARTS_CLAUDE, text) for text in texts)
