"""Gemini CLI's command line and settings, as far as loopguard reads and extends them."""

import os
import re
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.hooks.audit import hooks_are_off
from loopguard.agents.launch import AgentLaunch, has_flag, users_home
from loopguard.core.events import Blind, Json, Notice
from loopguard.metering.fields import parse, table

_PROMPTS = ("-p", "--prompt", "-i", "--prompt-interactive")
_VALUED = {*_PROMPTS, "-m", "--model", "-w", "--worktree", "--approval-mode", "-r", "--resume", "-o", "--output-format"}
_VALUED |= {"--session-file", "--session-id", "--delete-session", "--policy", "--admin-policy", "-e", "--extensions"}
_VALUED |= {"--allowed-mcp-server-names", "--allowed-tools", "--include-directories"}
_NO_MODEL_WORDS = {"mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma", "models", "update"}
_NO_MODEL_FLAGS = ("-v", "--version", "-h", "--help", "-l", "--list-extensions", "--list-models", "--list-sessions")
_LONGEST_ARGUMENT = 128 * 1024 - 1  # bytes, on Linux
_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"
_STRING_OR_COMMENT = r'("(?:[^"\\]|\\.)*")|//.*|/\*(?s:.*?)\*/'
_HOOK_SWITCHES: dict[str, Callable[[object], bool]] = {
    "hooksConfig.enabled": lambda value: value is False,
    "hooksConfig.disabled": lambda names: isinstance(names, list) and "loopguard" in names,
    "security.allowedExtensions": bool,
}
_IN_A_CONTAINER = Blind(
    "ungated",
    "gemini's sandbox is out of the hook's reach, so a call can only stop the run after it has run. "
    "Use loopguard's `read_only` in its place",
)


def calls_a_model(args: list[str]) -> bool:
    """Whether this is more than help or housekeeping."""
    words = [args[index] for index in _positionals(args)]
    return _NO_MODEL_WORDS.isdisjoint(words[:1]) and not has_flag(args, *_NO_MODEL_FLAGS, "--delete-session")


def writable(env: Mapping[str, str]) -> list[str]:
    """Its settings and sessions."""
    return [str(gemini_home(env))]


def foresee(args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
    """Hooks that the settings here turn off."""
    fault = lack_of_hooks(args, env, os.getcwd())
    return [fault] if gate and fault else []


def lack_of_hooks(args: list[str], env: Mapping[str, str], cwd: str) -> Blind | None:
    """Why loopguard's hooks would not run, if they would not."""
    settings = _settings_files(env, cwd)
    sandbox = env.get("GEMINI_SANDBOX") or has_flag(args, "-s", "--sandbox") or _setting(settings, "tools.sandbox")[0]
    if isinstance(sandbox, dict):
        sandbox = sandbox.get("enabled")
    if sandbox and sandbox not in ("0", "false") and not has_flag(args, "--no-sandbox"):
        return _IN_A_CONTAINER
    for name, forbids in _HOOK_SWITCHES.items():
        value, path = _setting(settings, name)
        if path and forbids(value):
            return hooks_are_off("gemini", f'"{name}" in {path}', is_policy=path.parent.name != ".gemini")
    return None


def unattended_args(task: str | None, in_git: bool) -> list[str]:
    """It would ask before each tool, and whether to trust the folder."""
    return ["--yolo", "--skip-trust", *(["-p", task] if task else [])]


def prints_json(args: list[str]) -> bool:
    """Whether its stdout is `json` or `stream-json`."""
    return re.search(r"\0(?:-o|--output-format)[\0=](?:stream-)?json\0", "\0".join(["", *args, ""])) is not None


def gemini_home(env: Mapping[str, str], cwd: str = "") -> Path:
    """The folder of its settings and sessions."""
    return Path(os.path.abspath(Path(cwd, env.get("GEMINI_CLI_HOME") or users_home(env), ".gemini")))


def without_imports(words: str) -> str:
    """The words as Gemini must be given them, since it reads in the file after an @."""
    return words.replace("\0", "").replace("@", r"\@")


def exports_telemetry(launch: AgentLaunch, exchange: Path) -> bool:
    """Whether the user has a use of their own for its telemetry."""
    if launch.env.get("GEMINI_TELEMETRY_ENABLED", "").lower() in ("true", "1"):
        return not launch.env.get("GEMINI_TELEMETRY_OUTFILE", "").startswith(str(exchange))
    return _setting(_settings_files(launch.env, launch.cwd), "telemetry.enabled")[0] is True


def add_to_prompt(launch: AgentLaunch, briefing: str) -> bool:
    """Put the briefing after the user's prompt, wherever that is given. False if no argument can be that long."""
    args = launch.args
    addition = "\n\n" + without_imports(briefing)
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


def _settings_files(env: Mapping[str, str], cwd: str) -> dict[Path, Json]:
    """The settings by their file, the strongest first. The files may hold comments."""
    system = Path(env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{_SYSTEM_FOLDER}/settings.json")
    defaults = Path(env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    found = {}
    for path in (system, Path(cwd, ".gemini/settings.json"), gemini_home(env, cwd) / "settings.json", defaults):
        with suppress(OSError):
            if path.is_file():
                found[path] = table(parse(re.sub(_STRING_OR_COMMENT, r"\1", path.read_text("utf-8-sig", "replace"))))
    return found


def _setting(settings: dict[Path, Json], name: str) -> tuple[object, Path | None]:
    """The value of `section.key` that wins, and its file."""
    section, key = name.split(".")
    for path, values in settings.items():
        if key in table(values, section):
            return values[section][key], path
    return None, None


def _positionals(args: list[str]) -> list[int]:
    after = zip(["", *args], args, strict=False)
    return [index for index, (before, word) in enumerate(after) if not word.startswith("-") and before not in _VALUED]


def _may_have_input(launch: AgentLaunch) -> bool:
    try:
        return not stat.S_ISCHR(os.stat(f"/proc/{launch.pid}/fd/0").st_mode)
    except OSError:
        return True
