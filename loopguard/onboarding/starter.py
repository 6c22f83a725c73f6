"""The caps file that `init` writes, and what it tells the user."""

import shlex
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from loopguard.agents.recognition import adapter_of
from loopguard.core.calls import AGENTS
from loopguard.core.words import first_few, plural
from loopguard.onboarding.project import FoundPlan, Project, find_plans
from loopguard.onboarding.suites import Suite, find_suites, packages_with_tests
from loopguard.project.git import Git
from loopguard.project.packages import setup_command
from loopguard.settings import KEYS
from loopguard.settings.files import assignment
from loopguard.settings.model import DEFAULTS

_ANY_TASK = "YOUR TASK"

# Written out, these two would no longer be defaults: the cost cap would hold under a subscription and be an error
# for an agent that cannot be metered, and the memory cap would not follow the machine.
_LEFT_AS_DEFAULTS = {
    "memory": f"By default {KEYS['memory'].shown_default}.",
    "cost": f"US dollars a run. By default {KEYS['cost'].shown_default}, of real money only.",
}


class Unused(NamedTuple):
    """A line that could not be used. `key` is the setting that it was meant for, if that much is clear."""

    line: int
    text: str
    why: str
    key: str | None = None


class Imported(NamedTuple):
    """Checked values by key, and what was left over."""

    values: dict[str, Any]
    unused: list[Unused]


class Starter(NamedTuple):
    """A drafted caps file, what was found, the lines that start a run by what they do, and what to know before one."""

    text: str
    found: dict[str, str]
    commands: dict[str, str]
    advice: list[str]


def draft(folder: Path, git: Git, imported: Imported | None = None) -> Starter:
    """Look at `folder` and draft its caps file. Imported values win over whatever is found."""
    project = Project(folder, git)
    given = imported.values if imported else {}
    meant = {*given, *(line.key for line in (imported.unused if imported else ()))}
    suites = [] if meant & {"progress", "done"} else find_suites(project)
    plans = [] if meant & {"progress", "done", "plan"} else find_plans(project)
    values = _work(suites[0] if suites else None, plans[0] if plans else None)
    if prompt := _prompt_file(project):
        values["prompt"] = prompt
    if project.in_git and (setup := setup_command(project.folder)):
        values["setup"] = setup
    agents = [agent for agent in AGENTS if which(agent)]
    if agents:
        values["command"] = _command(agents[0], project)
    if agents and plans:
        values["review"] = "auto"
    values |= given

    found = {
        "done": values.get("done") or "no tests found, so a task rests on its review",
        "protected": ", ".join(values.get("protect", ())) or "nothing",
        "agent": values.get("command") or "none on PATH",
    }
    if plans:
        found = {"plan": f"{plans[0].file}, with {plural(plans[0].open_items, 'open item')}"} | found
    if "keep_passing" in values:
        found["tests"] = f"the agent may edit {', '.join(values['keep_passing'])}, while your versions must still pass"
    if suites and suites[0].unprotected:
        found["unguarded"] = f"the tests inside {first_few(suites[0].unprotected)} are not protected"
    advice = _advice(project, suites, plans, agents)
    return Starter(_text(values), found, _ways_to_start(values, in_git=project.in_git), advice)


def _work(suite: Suite | None, plan: FoundPlan | None) -> dict[str, Any]:
    """The settings that say what the work is. Work on a plan adds tests, so they cannot be protected."""
    values: dict[str, Any] = {}
    if suite:
        values = {"done": suite.command, "protect": suite.protect}
    if plan:
        values |= {"plan": plan.file, "turns": max(plan.turns, DEFAULTS.turns or 0)}
    if suite and plan:
        values |= {"protect": suite.defined_by, "keep_passing": suite.test_paths}
    return {name: value for name, value in values.items() if value}


def _command(agent: str, project: Project) -> str:
    """It names no task: the agent reads that from its stdin."""
    return shlex.join([agent, *adapter_of(agent).launch().unattended_args(project.in_git)])


def _ways_to_start(values: dict[str, Any], *, in_git: bool) -> dict[str, str]:
    ways = {}
    if "plan" in values:
        ways[f"To work through {values['plan']}"] = "loopguard run"
    elif "prompt" in values:
        ways[f"To work on {values['prompt']}"] = "loopguard run --until both"
    ways["To build something"] = f"loopguard run --task '{_ANY_TASK}'{'' if in_git else ' --no-worktree'}"
    if "plan" not in values and (values.get("done") or values.get("progress")):
        ways["To mend a check that fails"] = "loopguard run"
    agent = "" if "command" in values else " -- YOUR AGENT"
    return {purpose: line + agent for purpose, line in ways.items()}


def _prompt_file(project: Project) -> str | None:
    names = (path.name for path in project.files if len(path.parts) == 1)
    return next((name for name in names if name.lower() == "prompt.md" and project.text(name).strip()), None)


def _advice(project: Project, suites: list[Suite], plans: list[FoundPlan], agents: list[str]) -> list[str]:
    advice = [f"{gap}." for suite in suites[:1] for gap in suite.gaps]
    advice += [
        f"There are {suite.runner} tests too. To need them, add `&& {suite.command}` to done." for suite in suites[1:]
    ]
    if suites and not (suites[0].test_paths or suites[0].unprotected):
        advice.append("No test file was found, so the agent could weaken the tests. Name their paths in protect.")
    if not suites and (packages := packages_with_tests(project)):
        advice.append(f"There are tests in {first_few(packages)}, and no command here for them. Set done to one.")
    if not agents:
        advice.append(f"Install one of {', '.join(AGENTS)} and run init again, or put any other command after the --.")
    advice += [f'To use {agent}, set command = "{_command(agent, project)}".' for agent in agents[1:]]
    advice += [f"{plan.file} has open items too. To work on those, change plan." for plan in plans[1:4]]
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
        "command": "claude -p --allowedTools Bash,Edit,Write",
        "done": "make test",
        "progress": "cat score.txt",
        "until": "both",
        "plan": "PLAN.md",
        "review": "auto",
        "protect": ("tests",),
        "keep_passing": ("spec",),
        "prompt": "PROMPT.md",
        "setup": "make install",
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
