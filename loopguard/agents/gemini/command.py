"""Gemini CLI's command line and settings, as far as loopguard reads and extends them."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.launch import AgentLaunch, has_flag, users_home
from loopguard.core.events import Blind, Notice

_PROMPTS = ("-p", "--prompt", "-i", "--prompt-interactive")
_VALUED = {*_PROMPTS, "-m", "--model", "-w", "--worktree", "--approval-mode", "-r", "--resume", "-o", "--output-format"}
_VALUED |= {"--session-file", "--session-id", "--delete-session", "--policy", "--admin-policy", "-e", "--extensions"}
_VALUED |= {"--allowed-mcp-server-names", "--allowed-tools", "--include-directories"}
_NO_MODEL_WORDS = {"mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models", "update"}
_NO_MODEL_FLAGS = ("-v", "--version", "-h", "--help", "-l", "--list-extensions", "--list-models", "--list-sessions")
_LONGEST_ARGUMENT = 128 * 1024 - 1  # bytes, on Linux
_TELEMETRY_ON = r'"telemetry"\s*:\s*\{[^{}]*"enabled"\s*:\s*true'  # the files may hold comments
_UNGATED = Blind(
    "ungated",
    "gemini takes no hook from loopguard, so its calls are not gated: one can only stop the run after it has run. "
    "Deny what it must never do with `--policy FILE`",
)


def calls_a_model(args: list[str]) -> bool:
    """Whether this is more than help or housekeeping."""
    words = [args[index] for index in _positionals(args)]
    return _NO_MODEL_WORDS.isdisjoint(words[:1]) and not has_flag(args, *_NO_MODEL_FLAGS, "--delete-session")


def writable(env: Mapping[str, str]) -> list[str]:
    """Its settings and sessions."""
    return [str(gemini_home(env).absolute())]


def foresee(args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
    """No call can be held."""
    return [_UNGATED] if gate else []


def unattended_args(task: str | None, in_git: bool) -> list[str]:
    """It would ask before each tool, and whether to trust the folder."""
    return ["--yolo", "--skip-trust", *(["-p", task] if task else [])]


def prints_json(args: list[str]) -> bool:
    """Whether its stdout is `json` or `stream-json`."""
    return re.search(r"\0(?:-o|--output-format)[\0=](?:stream-)?json\0", "\0".join(["", *args, ""])) is not None


def gemini_home(env: Mapping[str, str]) -> Path:
    """The folder of its settings and sessions."""
    return Path(env.get("GEMINI_CLI_HOME") or users_home(env), ".gemini")


def exports_telemetry(launch: AgentLaunch, exchange: Path) -> bool:
    """Whether the user has a use of their own for its telemetry."""
    if launch.env.get("GEMINI_TELEMETRY_ENABLED", "").lower() in ("true", "1"):
        return not launch.env.get("GEMINI_TELEMETRY_OUTFILE", "").startswith(str(exchange))
    system = launch.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or "/etc/gemini-cli/settings.json"
    for path in (Path(system), gemini_home(launch.env) / "settings.json", Path(launch.cwd, ".gemini/settings.json")):
        with suppress(OSError):
            if path.is_file() and re.search(_TELEMETRY_ON, path.read_text(errors="replace")):
                return True
    return False


def add_to_prompt(launch: AgentLaunch, briefing: str) -> bool:
    """Put the briefing after the user's prompt, wherever that is given. False if no argument can be that long."""
    args = launch.args
    addition = "\n\n" + briefing.replace("\0", "").replace("@", r"\@")  # Gemini reads in the file after an @
    flagged = [index + 1 for index, word in enumerate(args[:-1]) if word in _PROMPTS]
    joined = [index for index, word in enumerate(args) if word.startswith(tuple(f"{flag}=" for flag in _PROMPTS))]
    places = flagged or joined or _positionals(args)
    if len(((args[places[-1]] if places else "") + addition).encode(errors="replace")) > _LONGEST_ARGUMENT:
        return False
    if places:
        args[places[-1]] += addition
    elif _may_have_input(launch):  # with no task at all, Gemini's own complaint is the right answer
        args[:0] = ["--prompt", addition]
    return True


def _positionals(args: list[str]) -> list[int]:
    after = zip(["", *args], args, strict=False)
    return [index for index, (before, word) in enumerate(after) if not word.startswith("-") and before not in _VALUED]


def _may_have_input(launch: AgentLaunch) -> bool:
    try:
        return not stat.S_ISCHR(os.stat(f"/proc/{launch.pid}/fd/0").st_mode)
    except OSError:
        return True
