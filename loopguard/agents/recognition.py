"""Tell a known agent from a command line or a running process, and load its folder."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from loopguard.agents.cycle import RelayVariables
from loopguard.agents.hooks.commands import INHERITED
from loopguard.agents.launch import AgentLaunch, ancestors
from loopguard.agents.session import Adapter
from loopguard.core.registry import AGENTS
from loopguard.shell.wrappers import NPM_RUNNERS, PLAIN_WRAPPERS, command_starts

if TYPE_CHECKING:
    import psutil

_INTERPRETERS = {"node", "nodejs", "bun"}
_UNTIL_FIRST_HOOK = 15.0  # seconds from an agent's start
_TASK_WORDS = {"-p", "--print", "--prompt", "exec", "run"}


class AgentInCommand(NamedTuple):
    """An agent on a command line: `command[start:end]` is its program, and its arguments follow."""

    agent: str
    start: int
    end: int


@cache
def adapter_of(agent: str) -> Adapter:
    """The adapter of an agent in the registry. Its folder is loaded on first use."""
    adapter: Adapter = import_module(f"loopguard.agents.{agent}").ADAPTER
    return adapter


def recognise(command: list[str]) -> AgentInCommand | None:
    """The agent that `command` runs: by name or path, behind `env` and the like, or through a package runner."""
    if not any(_named(word) or _packaged(word) for word in command):
        return None
    start, *inner = [at for at in command_starts(command) if os.path.basename(command[at]) not in PLAIN_WRAPPERS] or [0]
    if agent := _named(command[start]):
        return AgentInCommand(agent, start, start + 1)
    operands = inner or [at for at in range(start + 1, len(command)) if not command[at].startswith("-")]
    if os.path.basename(command[start]) not in (*NPM_RUNNERS, *_INTERPRETERS) or not operands:
        return None
    program, end = command[operands[0]], operands[0] + 1
    if command[end : end + 1] == ["--"]:
        end += 1
    agent = _named(program) or _packaged(program)
    return AgentInCommand(agent, start, end) if agent else None


def agent_at_work(command: list[str]) -> AgentInCommand | None:
    """The agent that `command` runs, unless it is only asked for help or housekeeping."""
    found = recognise(command)
    return found if found and adapter_of(found.agent).calls_a_model(command[found.end :]) else None


def unreached_agents(
    processes: list[tuple[int, list[str]]], launches: Iterable[AgentLaunch]
) -> Iterator[tuple[str, int, list[str]]]:
    """The name, id and command line of each agent that did not start through loopguard, as by an absolute path."""
    by_pid = {launch.pid: launch for launch in launches}
    for pid, argv in processes:
        found = recognise(argv)
        # `timeout claude` and `npx claude` are not the agent: their child is.
        if not found or found.start or (found.end > 1 and os.path.basename(argv[0]) not in _INTERPRETERS):
            continue
        args = argv[found.end :]
        if pid not in by_pid and adapter_of(found.agent).calls_a_model(args) and _has_own_task(pid, args, by_pid):
            yield found.agent, pid, argv


def send_through_relay(agent: str, launch: AgentLaunch, relay: RelayVariables) -> bool:
    """Give an agent the user's own environment, unless it needs the relay and can use it. Say if it does."""
    relay.take_out(launch.env)
    if adapter_of(agent).needs_relay(launch.args, launch.env):
        variables = relay.variables(launch.env)
        if is_behind_relay(agent, replace(launch, env=launch.env | variables), relay):
            launch.env |= variables
            return True
    return False


def is_behind_relay(agent: str, launch: AgentLaunch, relay: RelayVariables) -> bool:
    """Whether the relay meters and gates an agent's requests. It reads none that may come with a login."""
    adapter = adapter_of(agent)
    url = adapter.model_url(launch.args, launch.env, launch.cwd)
    if url is None or not relay.gates(url, launch.env):
        return False
    is_unreadable = url.startswith("https:") and adapter.login(launch.env)
    return adapter.needs_relay(launch.args, launch.env) or not is_unreadable


def agent_at_port(port: int, processes: list[tuple[int, list[str]]]) -> tuple[str, AgentLaunch] | None:
    """The agent among the processes that has a connection from this port."""
    for pid, argv in processes:
        if found := recognise(argv):
            import psutil

            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if any(each.laddr and each.laddr.port == port for each in process.net_connections("tcp")):
                    return found.agent, _as_launch(process)
    return None


def out_of_reach(agent: str, pid: int, relay: RelayVariables) -> AgentLaunch | None:
    """An agent that loopguard did not start, unless it is gone, is relayed, or may yet run an inherited hook."""
    import psutil

    try:
        process = psutil.Process(pid)
        launch = _as_launch(process)
        is_starting = time.time() - process.create_time() < _UNTIL_FIRST_HOOK
    except psutil.Error as error:
        return None if isinstance(error, psutil.NoSuchProcess) else AgentLaunch("", [], {}, "", pid)
    if is_starting and adapter_of(agent).inherited.will_run(launch):
        return None
    return None if is_behind_relay(agent, launch, relay) else launch


def launch_above(hook_pid: int | None, agent: str) -> AgentLaunch | None:
    """The process that ran an inherited hook. None if it is gone."""
    import psutil

    if hook_pid is None:
        return None
    try:
        process = psutil.Process(hook_pid)
        while any(f" {agent} {INHERITED}" in word for word in process.cmdline()):  # the hook, and its shell
            process = psutil.Process(process.ppid())
        return _as_launch(process)
    except psutil.Error:
        return None


def _as_launch(process: "psutil.Process") -> AgentLaunch:
    """A process that loopguard did not start. Its key is the same at each look."""
    key = f"{INHERITED}-{process.pid}-{process.create_time():.0f}"
    return AgentLaunch(key, process.cmdline()[1:], process.environ(), process.cwd(), process.pid, is_adopted=True)


def _has_own_task(pid: int, args: list[str], launches: dict[int | None, AgentLaunch]) -> bool:
    """Whether a process is an agent of its own, and not part of a launch above it.

    A launch starts the agent's program again, as its real binary or as a helper. Those have no other task.
    """
    above = [launches[parent] for parent in ancestors(pid) if parent in launches]
    return all(args != launch.args and _TASK_WORDS & {*args} for launch in above)


def _named(program: str) -> str | None:
    name = os.path.basename(program)
    return name if name in AGENTS else None


def _packaged(word: str) -> str | None:
    for agent, package in AGENTS.items():
        if package and (word == package or word.startswith(f"{package}@") or f"/{package}/" in word):
            return agent
    return None
