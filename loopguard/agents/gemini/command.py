"""Gemini CLI's command line and settings, and the extension that gives a launch its hooks and its subagents the rules.

Gemini takes extensions only from a folder in the user's home, and has no flag or variable for another. So a script that
Node loads first adds ours to that folder's listing. Gemini then applies its own settings and policy to it.
"""

import json
import os
import re
import shlex
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.commands import BEFORE_REQUEST, CALL, HOOK_CLIENT, HOOK_FAILED, write_json
from loopguard.agents.launch import AgentLaunch, carried_over, has_flag, users_home, value_of
from loopguard.agents.reader import hooks_are_off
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
IN_A_CONTAINER = Blind(
    "ungated",
    "gemini's sandbox is out of the hook's reach, so a call can only stop the run after it has run. "
    "Use loopguard's `read_only` in its place",
)

NAME = "loopguard"
AFTER_CALL = "result"  # a kind of hook

_PRELOAD = """
const fs = require("node:fs"), path = require("node:path")
const { existsSync } = fs, { readdir } = fs.promises
const isTheFolder = (name) => typeof name === "string" && path.resolve(name) === given.extensions
fs.existsSync = (name) => isTheFolder(name) || existsSync(name)
fs.promises.readdir = async (name, ...options) => {
  if (!isTheFolder(name) || options.length) return readdir(name, ...options)
  // This process is Gemini itself, and no wrapper. Its tools get the user's environment.
  if (given.options === null) delete process.env.NODE_OPTIONS
  else process.env.NODE_OPTIONS = given.options
  return [...(existsSync(name) ? await readdir(name) : []), path.relative(name, given.extension)]
}
require("node:module").syncBuiltinESMExports()
"""


def calls_a_model(args: list[str]) -> bool:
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
        return IN_A_CONTAINER
    for name, forbids in _HOOK_SWITCHES.items():
        value, path = _setting(settings, name)
        if path and forbids(value):
            return hooks_are_off("gemini", f'"{name}" in {path}', is_policy=path.parent.name != ".gemini")
    return None


def unattended_args(in_git: bool) -> list[str]:
    """It would ask before each tool, and whether to trust the folder."""
    return ["--yolo", "--skip-trust"]


def reviewing_args(args: list[str]) -> list[str]:
    """With nobody to ask, it leaves out the tools that would need approval."""
    return ["--approval-mode", "default", "--skip-trust", *carried_over(args, "-m", "--model")]


def prints_json(args: list[str]) -> bool:
    return value_of(args, "-o", "--output-format") in ("json", "stream-json")


def gemini_home(env: Mapping[str, str], cwd: str = "") -> Path:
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


def install_extension(cycle: AgentCycle, launch: AgentLaunch) -> None:
    folder = cycle.folder(launch)
    extension = folder / NAME
    write_json(extension / "gemini-extension.json", {"name": NAME, "version": "1.0.0"})
    write_json(extension / "hooks" / "hooks.json", {"hooks": _hooks(cycle, launch)})
    if cycle.rules:
        (extension / "GEMINI.md").write_text(without_imports(cycle.rules), errors="replace")
    own = launch.env.get("NODE_OPTIONS")
    given = {"extensions": str(gemini_home(launch.env, launch.cwd) / "extensions"), "extension": str(extension)}
    preload = folder / "preload.cjs"
    preload.write_text(f"const given = {json.dumps({**given, 'options': own})}\n{_PRELOAD}")
    launch.env["NODE_OPTIONS"] = f"{own or ''} --require {json.dumps(str(preload), ensure_ascii=False)}".lstrip()
    _add_to_chosen_extensions(launch.args)


def _hooks(cycle: AgentCycle, launch: AgentLaunch) -> Json:
    # Gemini runs a call whose hook was killed, unless it finds a refusal. It reads stderr only if stdout is empty.
    refusal = shlex.quote(json.dumps({"decision": "deny", "reason": HOOK_FAILED}))
    gate = f"echo {refusal} >&2; said=$( (%s) 2>&1 ) && echo '{{}}' || {{ echo \"$said\"; exit 2; }}"
    unread = "%s </dev/null"  # the payload is the whole conversation
    events = {
        "SessionStart": ("start", unread),
        "BeforeModel": (BEFORE_REQUEST, unread),
        "BeforeTool": (CALL, gate),
        "AfterTool": (AFTER_CALL, "%s"),
    }
    hooks = {}
    for event, (kind, shell) in events.items():
        hook = cycle.hook(kind, "gemini", launch)
        hook |= {"name": NAME, "command": shell % hook["command"], "timeout": hook["timeout"] * 1000}
        hook["env"] = {"LOOPGUARD_HOOK": HOOK_CLIENT}  # Gemini may be set to keep variables from its hooks
        hooks[event] = [{"hooks": [hook]}]
    return hooks


def _add_to_chosen_extensions(args: list[str]) -> None:
    """`--extensions` names the only ones to load. Its `none` is no extension's name."""
    for index, word in enumerate(args):
        if word in ("-e", "--extensions") and index + 1 < len(args):
            args[index + 1] += f",{NAME}"
        elif word.startswith(("-e=", "--extensions=")):
            args[index] += f",{NAME}"
