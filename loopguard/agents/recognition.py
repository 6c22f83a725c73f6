"""Tell a known agent from a command line or a running process, load its folder, and say if the relay has it."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol

from loopguard.agents.hooks import INHERITED
from loopguard.agents.launch import AgentLaunch, Origin
from loopguard.agents.session import Adapter
from loopguard.core.calls import AGENTS
from loopguard.shell.wrappers import NPM_RUNNERS, PLAIN_WRAPPERS, command_starts

if TYPE_CHECKING:
    import psutil

_INTERPRETERS = {"node", "nodejs", "bun"}
_UNTIL_FIRST_HOOK = 15.0  # seconds from an agent's start
_TASK_WORDS = {"-p", "--print", "--prompt", "exec", "run"}


class RelayVariables(Protocol):
    """The relay, as far as an agent's environment is concerned."""

    def variables(self, environment: Mapping[str, str], *, is_aside: bool = False) -> dict[str, str]:
        """What leads a program with this environment to the relay."""

    def take_out(self, environment: dict[str, str]) -> None:
        """Put the user's own variables back."""

    def gates(self, url: str, environment: Mapping[str, str]) -> bool:
        """Whether a program with this environment has its requests to the URL metered and gated."""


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


def names_no_task(command: list[str]) -> bool:
    """Whether it is an agent's command as `init` writes it, which reads its task from stdin."""
    agent, *args = command
    return agent in AGENTS and args in map(adapter_of(agent).launch().unattended_args, (True, False))


def agent_at_work(command: list[str]) -> AgentInCommand | None:
    """The agent that `command` runs, unless it is only asked for help or housekeeping."""
    found = recognise(command)
    return found if found and adapter_of(found.agent).launch(command[found.end :]).calls_a_model else None


def send_through_relay(launch: AgentLaunch, relay: RelayVariables) -> AgentLaunch:
    """The launch with the user's own environment, unless it needs the relay and can use it."""
    relay.take_out(launch.env)
    if launch.needs_relay:
        relayed = replace(launch, env=launch.env | relay.variables(launch.env), is_relayed=True)
        if is_behind_relay(relayed, relay):
            return relayed
    return launch


def is_behind_relay(launch: AgentLaunch, relay: RelayVariables) -> bool:
    """Whether the relay meters and gates an agent's requests. It reads none that may come with a login."""
    url = launch.model_url
    if url is None or not relay.gates(url, launch.env):
        return False
    return launch.needs_relay or not (url.startswith("https:") and launch.login)


def unreached_agents(
    processes: list[tuple[int, list[str]]], launches: Iterable[AgentLaunch], relay: RelayVariables
) -> Iterator[AgentLaunch]:
    """The agents that neither the launcher nor the relay has reached, as by an absolute path, and no hook will."""
    by_pid = {launch.pid: launch for launch in launches}
    for pid, argv in processes:
        found = None if pid in by_pid else agent_at_work(argv)
        # `timeout claude` and `npx claude` are not the agent: their child is.
        if not found or found.start or (found.end > 1 and os.path.basename(argv[0]) not in _INTERPRETERS):
            continue
        if not _has_own_task(pid, argv[found.end :], by_pid):
            continue
        import psutil

        try:
            process = psutil.Process(pid)
            launch = _as_launch(found.agent, process)
            is_starting = time.time() - process.create_time() < _UNTIL_FIRST_HOOK
        except psutil.NoSuchProcess:
            continue
        except psutil.Error:
            launch, is_starting = adapter_of(found.agent).launch(argv[found.end :], {}, origin=Origin.ADOPTED), False
        if not ((is_starting and launch.will_run_inherited_hooks) or is_behind_relay(launch, relay)):
            yield launch


def agent_at_port(port: int, processes: list[tuple[int, list[str]]]) -> AgentLaunch | None:
    """The agent among the processes that has a connection from this port."""
    for pid, argv in processes:
        if found := recognise(argv):
            import psutil

            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if any(each.laddr and each.laddr.port == port for each in process.net_connections("tcp")):
                    return _as_launch(found.agent, process)
    return None


def launch_above(hook_pid: int, agent: str) -> AgentLaunch | None:
    """The process that ran an inherited hook. None if it is gone."""
    import psutil

    try:
        process = psutil.Process(hook_pid)
        while any(f" {agent} {INHERITED}" in word for word in process.cmdline()):  # the hook, and its shell
            process = psutil.Process(process.ppid())
        return _as_launch(agent, process)
    except psutil.Error:
        return None


def ancestors(pid: int | None) -> list[int]:
    """The ids of the processes above one, the nearest first."""
    import psutil

    try:
        return [parent.pid for parent in psutil.Process(pid).parents()] if pid else []
    except psutil.Error:
        return []


def own_process(launch: AgentLaunch) -> int | None:
    """The agent itself, behind any wrapper. That has work to finish once the agent has gone."""
    import psutil

    with suppress(psutil.Error):
        if launch.wrapper and (children := psutil.Process(launch.pid).children()):
            return children[0].pid
    return launch.pid


def _as_launch(agent: str, process: "psutil.Process") -> AgentLaunch:
    """A process that loopguard did not start. Its key is the same at each look."""
    key = f"{INHERITED}-{process.pid}-{process.create_time():.0f}"
    args, env, cwd = process.cmdline()[1:], process.environ(), process.cwd()
    return adapter_of(agent).launch(args, env, cwd, process.pid, key, Origin.ADOPTED)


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
