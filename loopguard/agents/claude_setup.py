"""What loopguard adds to a launch of Claude: hooks, the briefing and a telemetry endpoint.

The hooks come as a plugin, since a second `--settings` would replace the user's.
"""

import json
import shlex
from pathlib import Path

from loopguard.agents import claude_options as options
from loopguard.agents.adapter import Launch
from loopguard.agents.arguments import add_last, has_flag, value_of
from loopguard.agents.claude_rows import RESULT_TOOL
from loopguard.agents.cycle import Cycle
from loopguard.agents.rows import table
from loopguard.core.events import Blind, Json

_CONTEXT_LIMIT = 9_500  # UTF-16 units; past 10,000, Claude shows the model only the start of a hook's text
_BRIEF = "brief"
FAILURE = "failure.json"  # in the folder of a launch that keeps no transcript


def pieces(briefing: str) -> dict[str, str]:
    """The briefing in pieces that each fit one hook, by the hook's kind. There is always one."""
    found = [""]
    for line in briefing.splitlines(keepends=True):
        for start in range(0, len(line), _CONTEXT_LIMIT // 2):
            part = line[start : start + _CONTEXT_LIMIT // 2]
            if len((found[-1] + part).encode("utf-16-le", "replace")) > 2 * _CONTEXT_LIMIT:
                found.append("")
            found[-1] += part
    return {f"{_BRIEF}{number}": piece for number, piece in enumerate(found)}


def hooks_off(launch: Launch, settings: dict[str, Json]) -> str | None:
    """What keeps loopguard's hooks from running, if anything does.

    `disableAllHooks` is overridden only where that wakes no hook of anyone else's.
    """
    if switch := options.hook_switch(launch.args, launch.env):
        return switch
    choices = [(place, values["disableAllHooks"]) for place, values in settings.items() if "disableAllHooks" in values]
    if not choices or choices[-1][1] is not True:
        return None
    others = any(table(values, "hooks") or table(values, "enabledPlugins") for values in settings.values())
    others = others or has_flag(launch.args, "--settings", "--plugin-dir", "--plugin-url")
    return f'"disableAllHooks" in {choices[-1][0]}' if others else None


def gate_is_down(switch: str) -> Blind:
    """The complaint about a flag, variable or setting that turns the hooks off."""
    cure = "Remove it, or do without the gate: --set gate.enabled=false"
    return Blind("gate", f"the gate is down: {switch} turns claude's hooks off. {cure}")


def add_hooks(cycle: Cycle, launch: Launch, briefs: list[str]) -> None:
    """Give the launch loopguard's hooks, beside the user's."""
    kinds = {"SessionStart": briefs, "PreToolUse": ["call"], "SubagentStart": ["enter"], "SubagentStop": ["leave"]}
    kinds["Stop"] = ["stop"]
    if not options.keeps_transcript(launch.args, launch.env):
        kinds["PostToolBatch"] = ["results"]
        launch.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "3")  # its retries cannot be seen, and ten take minutes
    groups: dict[str, Json] = {
        event: {"hooks": [cycle.hook(kind, "claude", launch.key) for kind in names]} for event, names in kinds.items()
    }
    groups["PreToolUse"]["matcher"] = f"^(?!{RESULT_TOOL}$)"
    if "PostToolBatch" in kinds:  # Claude exits without waiting for this one, sooner than Python starts
        keep = f"cat > {shlex.quote(str(cycle.folder(launch) / FAILURE))}"
        groups["StopFailure"] = {"hooks": [{"type": "command", "command": keep}]}
    plugin = cycle.folder(launch) / "plugin"
    _write(plugin / ".claude-plugin" / "plugin.json", {"name": "loopguard"})
    _write(plugin / "hooks" / "hooks.json", {"hooks": {event: [group] for event, group in groups.items()}})
    if not has_flag(launch.args, "--settings"):  # so that a settings file written in mid-cycle turns none off
        launch.args[:0] = ["--settings", '{"disableAllHooks":false}']
    launch.args.insert(0, f"--plugin-dir={plugin}")


def add_to_system_prompt(launch: Launch, briefing: str) -> None:
    """Brief a launch that runs no hooks. A resumed conversation keeps its first system prompt unless told not to."""
    if not briefing or has_flag(launch.args, "--append-system-prompt-file"):  # Claude takes only one of the two
        return
    own = value_of(launch.args, "--append-system-prompt")
    add_last(launch.args, "--append-system-prompt", "\n\n".join(filter(None, [own, briefing])))
    if options.resumes(launch.args) and not has_flag(launch.args, "--system-prompt-snapshot"):
        add_last(launch.args, "--system-prompt-snapshot=off")


def add_telemetry(launch: Launch, endpoint: str, *, urgent: bool) -> None:
    """Have each request reported. Claude keeps the OTEL variables from the commands that it runs."""
    launch.env |= {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_LOGS_EXPORT_INTERVAL": "20" if urgent else "500",
    }


def _write(path: Path, content: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
