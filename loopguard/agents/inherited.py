"""Reach a `claude` that does not start through loopguard, as from the Agent SDK, by the environment that it inherits.

Every run loads this file, so it stands apart from Claude's folder.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.hooks.commands import HOOK_CLIENT, hook_entry, write_json
from loopguard.agents.launch import AgentLaunch, read_settings, users_home
from loopguard.core.events import Json

INHERITED = "inherited"  # in place of a launch's key, in a hook that any process may run
PLUGIN_DIRS = "CLAUDE_CODE_PLUGIN_DIRS"
RESULT_TOOL = "StructuredOutput"
BRIEFS = ["brief0", "brief1", "brief2"]  # kinds of hook, each of which gives a piece of the briefing

_FOLDER = "loopguard-claude-plugin"
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_SCRIPT_BYTES = 256 << 10
_STARTS_CLAUDE = (
    r"""(?:import|from|require)[ ("']+(?:@anthropic-ai/)?claude[-_]agent[-_]sdk"""
    r"""|/claude["']? +(?:-p|--print)\b"""
)
_FORBIDDING = ("allowManagedHooksOnly", "disableSideloadFlags", "disableAllHooks")


def config_folder(env: Mapping[str, str]) -> Path:
    """Where Claude keeps the user's settings and the transcripts."""
    return Path(env.get("CLAUDE_CONFIG_DIR") or users_home(env) / ".claude")


def managed_settings(env: Mapping[str, str]) -> dict[str, Json]:
    """An organisation's settings by their file, the weakest first. The last is Claude's copy of the server's."""
    paths: list[Path] = []
    for folder in filter(os.path.isdir, _MANAGED):
        paths += [Path(folder, "managed-settings.json"), *sorted(Path(folder).glob("managed-settings.d/[!.]*.json"))]
    if not env.get("ANTHROPIC_BASE_URL"):  # behind one, Claude does not apply the server's
        paths.append(config_folder(env) / "remote-settings.json")
    return {str(path): read_settings(path) for path in paths}


def forbidding_policy(env: Mapping[str, str]) -> str | None:
    """The managed setting that forbids loopguard's hooks, with its file."""
    managed = managed_settings(env)
    for name in _FORBIDDING:
        choices = [(place, values[name]) for place, values in managed.items() if name in values]
        if choices and choices[-1][1] is True:
            return f'"{name}" in {choices[-1][0]}'
    return None


def shows_a_claude(command: list[str]) -> bool:
    """Whether the command, or a script that it names, imports the Agent SDK or starts `claude` by a path."""
    texts = [" ".join(command)]
    for word in filter(os.path.isfile, command):
        with suppress(OSError), open(word, errors="replace") as script:
            texts.append(script.read(_SCRIPT_BYTES))
    return any(re.search(_STARTS_CLAUDE, text) for text in texts)


def hook_groups(hook: Callable[[str], Json], briefs: list[str]) -> dict[str, Json]:
    """The hooks that every `claude` gets, by event. `hook` makes the entry for a kind."""
    kinds = {"SessionStart": briefs, "PreToolUse": ["call"], "SubagentStart": ["enter"], "SubagentStop": ["leave"]}
    kinds["Stop"] = ["stop"]
    groups: dict[str, Json] = {event: {"hooks": [hook(kind) for kind in names]} for event, names in kinds.items()}
    groups["PreToolUse"]["matcher"] = f"^(?!{RESULT_TOOL}$)"
    return groups


def write_plugin(folder: Path, groups: dict[str, Json]) -> None:
    """Write a plugin of these hooks."""
    write_json(folder / ".claude-plugin" / "plugin.json", {"name": "loopguard"})
    write_json(folder / "hooks" / "hooks.json", {"hooks": {event: [group] for event, group in groups.items()}})


def offer_plugin(exchange: Path) -> dict[str, str]:
    """Write the plugin, and return the variables that lead to it. There are none where a policy forbids it."""
    folder = exchange / _FOLDER
    if os.pathsep in str(folder) or forbidding_policy(os.environ):
        return {}
    write_plugin(folder, hook_groups(lambda kind: hook_entry(exchange, kind, "claude", INHERITED), BRIEFS))
    return {PLUGIN_DIRS: os.pathsep.join([*_users_plugins(os.environ), str(folder)]), "LOOPGUARD_HOOK": HOOK_CLIENT}


def has_plugin(env: Mapping[str, str]) -> bool:
    """Whether this environment leads to the plugin."""
    return _FOLDER in env.get(PLUGIN_DIRS, "")


def withdraw_plugin(env: dict[str, str]) -> None:
    """Take the plugin from a launch that gets one of its own."""
    if own := _users_plugins(env):
        env[PLUGIN_DIRS] = os.pathsep.join(own)
    else:
        env.pop(PLUGIN_DIRS, None)


def launch_above(hook_pid: int | None) -> AgentLaunch | None:
    """The process that ran a hook, as a launch whose key is the same for each of its hooks. None if it is gone."""
    import psutil

    if hook_pid is None:
        return None
    try:
        process = psutil.Process(hook_pid)
        while any(f" claude {INHERITED}" in word for word in process.cmdline()):  # the hook, and its shell
            process = psutil.Process(process.ppid())
        key = f"{INHERITED}-{process.pid}-{process.create_time():.0f}"
        return AgentLaunch(key, process.cmdline()[1:], process.environ(), process.cwd(), process.pid)
    except psutil.Error:
        return None


def _users_plugins(env: Mapping[str, str]) -> list[str]:
    return [path for path in env.get(PLUGIN_DIRS, "").split(os.pathsep) if path and not path.endswith(_FOLDER)]
