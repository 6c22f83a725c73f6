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
from collections.abc import Callable
from pathlib import Path

from loopguard.agents.hooks import BEFORE_REQUEST, CALL, HOOK_CLIENT, HOOK_FAILED, write_json
from loopguard.agents.launch import (
    AFTER_DASHES,
    PLAIN,
    AgentLaunch,
    Layers,
    ToolVariables,
    deciding,
    is_on,
    read_settings,
)
from loopguard.core.events import Blind, Json
from loopguard.metering.fields import parse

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

_NAME = "loopguard"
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


class GeminiLaunch(AgentLaunch):
    agent = "gemini"
    valued_options = _VALUED
    housekeeping = (*_NO_MODEL_WORDS, *_NO_MODEL_FLAGS, "--delete-session")
    format_options = ("-o", "--output-format")
    unattended = ("--yolo", "--skip-trust")  # it would ask before each tool, and whether to trust the folder
    reviewing = ("--approval-mode", "default", "--skip-trust")  # it leaves out the tools that would need approval
    model_options = ("-m", "--model")

    def lack_of_hooks(self) -> Blind | None:
        if self._is_sandboxed:
            return _IN_A_CONTAINER
        settings = self.settings()
        for name, forbids in _HOOK_SWITCHES.items():
            value, place = deciding(settings, name)
            if forbids(value):
                return self.hooks_are_off(f'"{name}" in {place}', is_policy=Path(place).parent.name != ".gemini")
        return None

    def writable(self) -> list[Path]:
        return [self.gemini_home]

    def escaped(self, prompt: str) -> str:
        """It reads in the file after an @."""
        return prompt.replace("\0", "").replace("@", r"\@")

    def reach_tools(self, variables: ToolVariables, folder: Path) -> str | None:
        """Its shell tool is `bash -c`, with GEMINI_CLI set. A bash script that starts it has not."""
        if self._is_sandboxed:
            return "gemini's sandbox keeps its tools from the relay"
        self.export_before_commands("BASH_ENV", folder, '[ -n "$GEMINI_CLI" ]', variables(self.env))
        return None

    @property
    def gemini_home(self) -> Path:
        return Path(os.path.abspath(Path(self.cwd, self.env.get("GEMINI_CLI_HOME") or self.home, ".gemini")))

    def settings(self) -> Layers:
        system = Path(self.env.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or f"{_SYSTEM_FOLDER}/settings.json")
        defaults = Path(self.env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
        paths = (defaults, self.gemini_home / "settings.json", Path(self.cwd, ".gemini/settings.json"), system)
        return {str(path): read_settings(path, _parse_with_comments) for path in paths}

    def exports_telemetry(self, exchange: Path) -> bool:
        """Whether the user has a use of their own for its telemetry."""
        if is_on(self.env, "GEMINI_TELEMETRY_ENABLED"):
            return not self.env.get("GEMINI_TELEMETRY_OUTFILE", "").startswith(str(exchange))
        return deciding(self.settings(), "telemetry.enabled").value is True

    def add_to_prompt(self, briefing: str) -> bool:
        """Put the briefing after the user's prompt, wherever that is given. False if no argument can be that long."""
        addition = "\n\n" + self.escaped(briefing)
        flagged = [option for option in self.options(*_PROMPTS) if option.value is not None]
        places = [option.places[-1] for option in flagged or self.options(PLAIN, AFTER_DASHES)]
        if len(((self.args[places[-1]] if places else "") + addition).encode(errors="replace")) > _LONGEST_ARGUMENT:
            return False
        if places:
            self.args[places[-1]] += addition
        elif self._may_have_input:  # with no task at all, Gemini's own complaint is the right answer
            self.args[:0] = ["--prompt", addition]
        return True

    def add_extension(self, hook: Callable[[str], Json], rules: str, folder: Path) -> None:
        """`hook` makes the entry for a kind."""
        extension = folder / _NAME
        write_json(extension / "gemini-extension.json", {"name": _NAME, "version": "1.0.0"})
        write_json(extension / "hooks" / "hooks.json", {"hooks": _hooks(hook)})
        if rules:
            (extension / "GEMINI.md").write_text(self.escaped(rules), errors="replace")
        own = self.env.get("NODE_OPTIONS")
        given = {"extensions": str(self.gemini_home / "extensions"), "extension": str(extension), "options": own}
        preload = folder / "preload.cjs"
        preload.write_text(f"const given = {json.dumps(given)}\n{_PRELOAD}")
        self.env["NODE_OPTIONS"] = f"{own or ''} --require {json.dumps(str(preload), ensure_ascii=False)}".lstrip()
        for chosen in self.options("-e", "--extensions"):  # it loads only these. Its `none` is no extension's name
            if chosen.value is not None:
                self.args[chosen.places[-1]] += f",{_NAME}"

    @property
    def _is_sandboxed(self) -> bool:
        flags = [option.value or "true" for option in self.options("-s", "--sandbox")]
        sandbox = self.env.get("GEMINI_SANDBOX") or (flags[-1] if flags else None)
        sandbox = sandbox or deciding(self.settings(), "tools.sandbox").value
        if isinstance(sandbox, dict):
            sandbox = sandbox.get("enabled")
        return bool(sandbox) and sandbox not in ("0", "false") and not self.has("--no-sandbox")

    @property
    def _may_have_input(self) -> bool:
        try:
            return not stat.S_ISCHR(os.stat(f"/proc/{self.pid}/fd/0").st_mode)
        except OSError:
            return True


def _parse_with_comments(source: str) -> object:
    return parse(re.sub(_STRING_OR_COMMENT, r"\1", source))


def _hooks(entry: Callable[[str], Json]) -> Json:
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
        hook = entry(kind)
        hook |= {"name": _NAME, "command": shell % hook["command"], "timeout": hook["timeout"] * 1000}
        hook["env"] = {"LOOPGUARD_HOOK": HOOK_CLIENT}  # Gemini may be set to keep variables from its hooks
        hooks[event] = [{"hooks": [hook]}]
    return hooks
