"""The extension that gives one launch of Gemini CLI loopguard's hooks, and its subagents the rules.

Gemini takes extensions only from a folder in the user's home, and has no flag or variable for another. So a script that
Node loads first adds ours to that folder's listing. Gemini then applies its own settings and policy to it.
"""

import json
import shlex

from loopguard.agents.cycle import AgentCycle
from loopguard.agents.gemini.command import gemini_home, without_imports
from loopguard.agents.hooks.calls import BEFORE_REQUEST
from loopguard.agents.hooks.commands import HOOK_CLIENT, HOOK_FAILED, write_json
from loopguard.agents.launch import AgentLaunch
from loopguard.core.events import Json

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


def install_extension(cycle: AgentCycle, launch: AgentLaunch) -> None:
    """Add the extension to the launch."""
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
        "BeforeTool": ("call", gate),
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
