"""The caps file that `init` writes, and what it tells the user."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from shutil import which
from typing import Any, NamedTuple

from loopguard.agents.recognition import adapter_of
from loopguard.core.changes import first_few
from loopguard.core.registry import AGENTS
from loopguard.core.text.words import plural
from loopguard.onboarding.imported import Imported
from loopguard.onboarding.project import FoundPlan, Project, find_plans
from loopguard.onboarding.suites import Suite, find_suites
from loopguard.project.git import Git
from loopguard.project.installing import setup_command
from loopguard.settings import KEYS
from loopguard.settings.files import assignment
from loopguard.settings.model import DEFAULTS

FIX_TESTS = "Make the failing tests pass. Do not change the tests."
WORK_ON_PLAN = "Work on the plan."
ANY_TASK = "YOUR TASK"

# Written out, these two would no longer be defaults: the cost cap would hold under a subscription and be an error
# for an agent that cannot be metered, and the memory cap would not follow the machine.
_LEFT_AS_DEFAULTS = {
    "memory": f"By default {KEYS['memory'].shown_default}.",
    "cost": f"US dollars a run. By default {KEYS['cost'].shown_default}, of real money only.",
}


class Starter(NamedTuple):
    """A drafted caps file, what was found, the lines that start a run (best first), and what to know before one."""

    text: str
    found: dict[str, str]
    commands: list[str]
    advice: list[str]
    if_green: str | None = None  # the line for new work, where the others start no cycle once the tests pass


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
    values |= given

    has_check = bool(values.get("done") or values.get("progress"))
    if prompt:
        task = None
    elif plans:
        task = WORK_ON_PLAN
    else:
        task = FIX_TESTS if has_check else ANY_TASK
    agents = [agent for agent in AGENTS if which(agent)]
    found = {
        "done": values.get("done") or "no tests found, so only the agent's word can finish a run",
        "protected": ", ".join(values.get("protect", ())) or "nothing",
        "agents": ", ".join(agents) or "none on PATH",
    }
    if plans:
        found = {"plan": f"{plans[0].file}, with {plural(plans[0].open_items, 'open item')}"} | found
    if "keep_passing" in values:
        found["tests"] = f"the agent may edit {', '.join(values['keep_passing'])}, while your versions must still pass"
    if suites and suites[0].unprotected:
        found["unguarded"] = f"the tests inside {first_few(suites[0].unprotected)} are not protected"
    offered = agents or [*AGENTS][:1]
    commands = [_run_command(agent, task, project.in_git) for agent in offered]
    if_green = None
    if suites and not plans:
        if_green = _run_command(offered[0], task and ANY_TASK, project.in_git, _flags_for_new_work(suites[0]))
    return Starter(_text(values), found, commands, _advice(suites, plans, agents, task), if_green)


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


def _flags_for_new_work(suite: Suite) -> list[str]:
    protect = [word for path in suite.defined_by or ["off"] for word in ("--protect", path)]
    return ["--until", "both", *protect, *(word for path in suite.test_paths for word in ("--keep-passing", path))]


def _run_command(agent: str, task: str | None, in_git: bool, flags: Sequence[str] = ()) -> str:
    """With no `task`, the agent reads the prompt file from its stdin."""
    return shlex.join(["loopguard", "run", *flags, "--", agent, *adapter_of(agent).unattended_args(task, in_git)])


def _prompt_file(project: Project) -> str | None:
    names = (path.name for path in project.files if len(path.parts) == 1)
    return next((name for name in names if name.lower() == "prompt.md" and project.text(name).strip()), None)


def _advice(suites: list[Suite], plans: list[FoundPlan], agents: list[str], task: str | None) -> list[str]:
    advice = [f"{gap}." for suite in suites[:1] for gap in suite.gaps]
    advice += [
        f"There are {suite.runner} tests too. To need them, add `&& {suite.command}` to done." for suite in suites[1:]
    ]
    if not agents:
        advice.append(f"Install one of {', '.join(AGENTS)} first, or put any other command after the --.")
    if task == ANY_TASK:
        advice.append(f"Put your own words in the place of {ANY_TASK}.")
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
        "done": "make test",
        "progress": "cat score.txt",
        "until": "both",
        "plan": "PLAN.md",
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
