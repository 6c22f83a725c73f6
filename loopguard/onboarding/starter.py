"""The caps file that `init` writes, and what it tells the user."""

import shlex
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from loopguard.agents.recognition import adapter_of
from loopguard.core.registry import AGENTS
from loopguard.onboarding.imported import Imported
from loopguard.onboarding.project import Project
from loopguard.onboarding.suites import Suite, find_suites
from loopguard.settings import KEYS
from loopguard.settings.model import DEFAULTS
from loopguard.settings.writing import assignment

FIX_TESTS = "Make the failing tests pass. Do not change the tests."
ANY_TASK = "YOUR TASK"

# Written out, these two would no longer be defaults: the cost cap would hold under a subscription and be an error
# for an agent that cannot be metered, and the memory cap would not follow the machine.
_LEFT_AS_DEFAULTS = {
    "memory": f"By default {KEYS['memory'].shown_default}.",
    "cost": f"US dollars a run. By default {KEYS['cost'].shown_default}; off on a subscription.",
}


class Starter(NamedTuple):
    """A drafted caps file, what was found, the lines that start a run (best first), and what to know before one."""

    text: str
    found: dict[str, str]
    commands: list[str]
    advice: list[str]


def draft(folder: Path, imported: Imported | None = None) -> Starter:
    """Look at `folder` and draft its caps file. Imported values win over whatever is found."""
    project = Project(folder)
    given = imported.values if imported else {}
    meant = {*given, *(line.key for line in (imported.unused if imported else ()))}
    suites = [] if meant & {"progress", "done"} else find_suites(project)
    values: dict[str, Any] = {}
    if suites:
        values["done"] = suites[0].command
        if suites[0].protect:
            values["protect"] = suites[0].protect
    if prompt := _prompt_file(project):
        values["prompt"] = prompt
    values |= given

    has_check = bool(values.get("done") or values.get("progress"))
    task = None if prompt else FIX_TESTS if has_check else ANY_TASK
    agents = [agent for agent in AGENTS if which(agent)]
    found = {
        "done": values.get("done") or "no tests found, so only the agent's word can finish a run",
        "protected": ", ".join(values.get("protect", ())) or "nothing",
        "agents": ", ".join(agents) or "none on PATH",
    }
    commands = [_run_command(agent, task, project.in_git) for agent in agents or [*AGENTS][:1]]
    return Starter(_text(values), found, commands, _advice(suites, agents, task))


def _run_command(agent: str, task: str | None, in_git: bool) -> str:
    """With no `task`, the agent reads the prompt file from its stdin."""
    return shlex.join(["loopguard", "run", "--", agent, *adapter_of(agent).unattended_args(task, in_git)])


def _prompt_file(project: Project) -> str | None:
    names = (path.name for path in project.files if len(path.parts) == 1)
    return next((name for name in names if name.lower() == "prompt.md" and project.text(name).strip()), None)


def _advice(suites: list[Suite], agents: list[str], task: str | None) -> list[str]:
    advice = [f"{gap}." for suite in suites[:1] for gap in suite.gaps]
    advice += [
        f"There are {suite.runner} tests too. To need them, add `&& {suite.command}` to done." for suite in suites[1:]
    ]
    if not agents:
        advice.append(f"Install one of {', '.join(AGENTS)} first, or put any other command after the --.")
    if task == ANY_TASK:
        advice.append(f"Put your own words in the place of {ANY_TASK}.")
    if suites:
        advice.append("If the tests already pass, say what you want built and add --until both before the --.")
    return advice


def _text(values: dict[str, Any]) -> str:
    def line(name: str, example: Any = None, comment: str = "") -> str:
        """The key's line; commented out, with an example, where it has no value."""
        key = KEYS[name]
        if name in values:
            return assignment(key, values[name], key.help)
        return assignment(key, example, comment or key.help, disabled=True)

    values = {name: getattr(DEFAULTS, name) for name in ("turns", "timeout", "stagnation")} | values
    caps = ["turns", "timeout", "memory", "stagnation", "cost"]
    work = {
        "done": "make test",
        "progress": "cat score.txt",
        "until": "both",
        "protect": ("tests",),
        "prompt": "PROMPT.md",
        "human": ("before adding a dependency",),
    }
    lines = [
        '# Caps for `loopguard run`. "off" turns one off; `loopguard config` shows every setting.',
        "",
        *(line(name, getattr(DEFAULTS, name), _LEFT_AS_DEFAULTS.get(name, "")) for name in caps),
        *(line(name) for name in values if name not in (*caps, *work)),
        "",
        "# With no progress command, the measure is the count of passed tests that done prints.",
        *(line(name, example) for name, example in work.items()),
    ]
    return "\n".join(lines) + "\n"
