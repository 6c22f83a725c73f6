"""Lead a run's agents to loopguard: by the launcher in the command, by shims on PATH, and by inherited hooks."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from loopguard.agents.hooks import launcher, write_shims
from loopguard.agents.hooks.server import HookServer
from loopguard.agents.recognition import RelayVariables, adapter_of, agent_at_work, send_through_relay
from loopguard.agents.session import EVENTS, LAUNCHES, SOURCES, AgentCycle, Briefing, is_worth_telling
from loopguard.agents.source import AgentSource
from loopguard.agents.tail import Inotify
from loopguard.core.calls import AGENTS
from loopguard.core.events import Blind, Notice, Usage
from loopguard.metering.meter import Meter


@dataclass(frozen=True)
class RoutedCommand:
    """A user's command, ready to be started."""

    given: list[str]
    argv: list[str]  # with the launcher before an agent
    agent: str | None = None  # the recognised agent that the command is
    foreseen: list[Blind | Notice] = field(default_factory=list)  # what will not be metered or gated
    is_relayed: bool = True  # it is given the relay's variables. A recognised agent is only if it has no hooks


class Agents:
    """What the agents' side keeps from cycle to cycle. With `is_generic`, no agent is recognised or reached."""

    def __init__(
        self,
        exchange: Path,
        relay: RelayVariables,
        prices: Mapping[str, Mapping[str, float]],
        *,
        gate: bool,
        is_generic: bool = False,
    ) -> None:
        self.meter = Meter(prices)
        self._exchange = exchange.absolute()
        self._relay = relay
        self._gate = gate
        self._is_generic = is_generic
        self._server = HookServer(self._exchange)
        self._inotify = Inotify(self._server.selector)
        self._totals: dict[str, Usage] = {}
        self._installed = [name for name in AGENTS if shutil.which(name)]
        self.variables = {"LOOPGUARD_EVENTS": str(self._exchange / EVENTS)}
        if not is_generic:
            self.variables |= self._offer_hooks()

    def route(self, command: list[str], agent: str = "auto", folder: Path = Path()) -> RoutedCommand:
        """Put the launcher before an agent in a command that will run in `folder`. `agent` is the setting."""
        if self._is_generic:
            return RoutedCommand(command, command)
        if (found := agent_at_work(command)) is None:
            if agent in AGENTS:
                return RoutedCommand(command, command, agent, is_relayed=False)
            unreachable = [blind for name in AGENTS for blind in adapter_of(name).foresee_in_script(command)]
            return RoutedCommand(command, command, None, [*unreachable] if self._gate else [])

        assigned = dict(word.split("=", 1) for word in command[: found.start] if "=" in word)
        launch = adapter_of(found.agent).launch(command[found.end :], os.environ | assigned, str(folder.absolute()))
        launch = send_through_relay(launch, self._relay)
        foreseen = [event for event in launch.foresee() if is_worth_telling(event, gate=self._gate)]
        argv = list(command)
        if found.start or shutil.which(command[0]):  # else the keeper reports it as missing
            argv[found.start : found.start] = launcher(self._exchange, found.agent, found.end - found.start)
        return RoutedCommand(command, argv, found.agent, foreseen, launch.is_relayed)

    def writable(self, command: RoutedCommand) -> tuple[str, ...]:
        """The agents' own folders and files, which `read_only` must leave writable."""
        agents = {*self._installed, *filter(None, [command.agent])}
        paths = [path for agent in sorted(agents) for path in adapter_of(agent).launch().writable()]
        for folder in (path for path in paths if path.suffix != ".json"):
            with suppress(OSError):  # a new agent could not make it inside, and would then run no hook
                os.makedirs(folder, mode=0o700, exist_ok=True)
        return tuple(os.path.abspath(path) for path in paths if os.path.exists(path))

    def forget_last_cycle(self) -> None:
        """Call it before the next cycle is recorded as begun, or a crash would count the last one's usage again."""
        (self._exchange / SOURCES).unlink(missing_ok=True)
        shutil.rmtree(self._exchange / LAUNCHES, ignore_errors=True)
        events = self._exchange / EVENTS
        if not events.is_file() or events.stat().st_size:
            events.unlink(missing_ok=True)
            events.touch()
        self.meter.clear()

    def begin_cycle(self, command: RoutedCommand, briefing: Briefing, *, meters_tools: bool = False) -> AgentSource:
        """With `meters_tools`, what the agents' tools ask of a model goes through the relay."""
        cycle = AgentCycle(self._server, self._inotify, self.meter, self._totals, briefing, self._gate)
        return AgentSource(cycle, self._relay, command.agent, is_generic=self._is_generic, meters_tools=meters_tools)

    def close(self) -> None:
        self._server.close()
        self._inotify.close()

    def _offer_hooks(self) -> dict[str, str]:
        """The variables that reach the agents which a script starts."""
        variables = {}
        if self._installed:
            variables["PATH"] = os.pathsep.join([write_shims(self._exchange, self._installed), *os.get_exec_path()])
        for agent in AGENTS:
            variables |= adapter_of(agent).offer_hooks(self._exchange)
        return variables
