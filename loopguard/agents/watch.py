"""What the supervisor uses: it starts each cycle here, polls for events and calls, and ends the cycle."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from loopguard.agents.cycle import EVENTS, AgentCycle, AgentRun, Briefing, RelayVariables
from loopguard.agents.dispatcher import Dispatcher
from loopguard.agents.hooks.audit import hooks_are_off
from loopguard.agents.hooks.calls import HeldHook, RequestHook, ToolCall
from loopguard.agents.hooks.commands import launcher, write_shims
from loopguard.agents.inherited import forbidding_policy, offer_plugin, shows_a_claude
from loopguard.agents.recognition import adapter_of, out_of_reach, recognise, send_through_relay, unreached_agents
from loopguard.agents.tail import Inotify
from loopguard.core.events import AgentEvent, Blind, Notice, Undercounted
from loopguard.core.guards import Conversations
from loopguard.core.money.spend import MAIN
from loopguard.core.registry import AGENTS
from loopguard.suspension import running_time

_LINGER_SECONDS = 30.0
_UNTIL_REQUEST_SHOWS = 2.0  # seconds from a subagent's hook until the session files show who is at work
_WATCH_AFTER = 0.05  # seconds; a shorter cycle is not worth setting up inotify for
_RECENT = 2.0  # seconds after a request or a call, when a new session file is likeliest and may fill fast

# Seconds between polls. Hooks, telemetry and writes to watched files wake the supervisor by themselves.
_WHILE_CATCHING_UP = 0.005  # a held call waits for its request to be counted
_WITHOUT_INOTIFY = 0.015
_AFTER_RECENT_ACTIVITY = 0.03
_WITH_AN_AGENT = 0.25  # a new session file wakes nobody
_AT_REST = 1.0

Patience = Callable[[str | None], float]  # given an agent's last message: the seconds it may wait for its own tasks


class Lingering(NamedTuple):
    """A recognised agent gave its final result, and has made no request, call or output since."""

    pid: int
    was_waiting: bool = False  # for a background task, longer than it may


class Agents:
    """Meters, gates and briefs the agents of one run. It reports and obeys; the supervisor decides."""

    _held: list[HeldHook]
    _unreported: list[ToolCall | RequestHook]
    _first_poll: float | None

    def __init__(
        self,
        exchange: Path,
        command: list[str],
        relay: RelayVariables,
        *,
        agent: str = "auto",
        prices: Mapping[str, Mapping[str, float]],
        gate: bool,
    ) -> None:
        exchange = exchange.absolute()
        self._run = AgentRun(exchange, prices, gate)
        self._inotify = Inotify(self._run.server.selector)
        self._relay = relay
        self._is_generic = agent == "generic"
        self._env = {"LOOPGUARD_EVENTS": str(exchange / EVENTS)}
        self._installed = [name for name in AGENTS if shutil.which(name)]
        if self._installed and not self._is_generic:  # a shim, for the agents that a script starts
            self._env["PATH"] = os.pathsep.join([write_shims(exchange, self._installed), *os.get_exec_path()])
        if not self._is_generic:
            self._env |= offer_plugin(exchange)
        self.use(command, agent)
        self._open_cycle(Briefing)

    def use(self, command: list[str], agent: str = "auto") -> None:
        """Start this command in the cycles to come."""
        self.recognised: str | None = agent if agent in AGENTS else None
        self.foreseen: list[Blind | Notice] = []
        self._relayed_variable: str | None = None  # of a recognised agent that needs the relay
        self._command = list(command)
        if self._is_generic:
            return
        self._route_through_launcher()
        policy = forbidding_policy(os.environ) if self._run.gate and not self.recognised else None
        if policy and shows_a_claude(command):  # no shim will see that one start
            self.foreseen = [hooks_are_off("claude", policy, is_policy=True)]

    @cached_property
    def writable(self) -> tuple[str, ...]:
        """The installed agents' own folders and files, which `read_only` must leave writable."""
        agents = {*self._installed, *filter(None, [self.recognised])}
        paths = [path for agent in sorted(agents) for path in adapter_of(agent).writable(os.environ)]
        for folder in (path for path in paths if not path.endswith(".json")):
            with suppress(OSError):  # a new agent could not make it inside, and Claude would then run no hook
                os.makedirs(folder, mode=0o700, exist_ok=True)
        return tuple(path for path in paths if os.path.exists(path))

    @property
    def final_message(self) -> str | None:
        """A recognised agent's last message, or its structured output as JSON text."""
        latest_first = sorted(self._dispatcher.main_sessions.values(), key=lambda session: -session.started)
        return next((session.final_message for session in latest_first if session.final_message), None)

    @property
    def final_messages(self) -> list[str]:
        """The last message of each agent that the command itself has started, in order."""
        sessions = self._dispatcher.sessions.values()
        return [session.final_message for session in sessions if session.is_main and session.final_message]

    @property
    def is_next_round(self) -> bool:
        """Whether the command is starting an agent, and has not got its answer yet."""
        return self._dispatcher.is_starting_main_session

    @property
    def conversations(self) -> Conversations:
        """Which conversations may have a request in flight now, and which wait at a hook."""
        sessions = [session for session in self._dispatcher.open_sessions if session.is_alive]
        at_work: list[str] = []
        parked: list[str] = []
        for session in sessions:
            hooks = [hook for hook in self._held if session.launch and hook.launch == session.launch.key]
            waiting = {hook.conversation for hook in hooks if session.can_wait and hook.held and hook.caught_up}
            names = [name or session.main_conversation for name in session.conversations]
            let_go = {hook.next_to_ask or MAIN for hook in hooks if _was_just_let_go(hook)}
            names += let_go - {*names}
            at_work += [name for name in names if name not in waiting]
            parked += waiting
        # An agent that another started cannot wait for it: that one waits for its tool.
        can_wait = bool(sessions) and all(session.can_wait and session.is_main for session in sessions)
        return Conversations(tuple(at_work), tuple(parked), can_wait)

    @property
    def interval(self) -> float:
        """The longest that the supervisor may sleep before the next `poll`."""
        if self._cycle.is_behind:
            return 0.0
        is_behind_a_call = self._unreported or any(call.held and not call.caught_up for call in self._held)
        if self._dispatcher.is_delaying or is_behind_a_call:
            return _WHILE_CATCHING_UP
        if not self._inotify.watches(self._cycle.events_file):
            return _WITHOUT_INOTIFY
        if not self._dispatcher.has_agents:
            return _AT_REST
        return _AFTER_RECENT_ACTIVITY if self._quiet_for < _RECENT else _WITH_AN_AGENT

    def uses(self, variable: str) -> bool:
        """Whether the command is given one of the relay's variables. A recognised agent keeps the user's own."""
        return self.recognised is None or variable == self._relayed_variable

    def fileno(self) -> int:
        """A descriptor that is readable when `poll` has work."""
        descriptor: int = self._run.server.selector.fileno()
        return descriptor

    def load_prices(self) -> None:
        """Load the price table before any command starts, so that a cap is not passed while it loads."""
        self._run.meter.prices.warm()

    def begin_cycle(self, briefing: Callable[[], Briefing]) -> tuple[list[str], dict[str, str]]:
        """The command to start, and what to add to its environment."""
        self._run.clear()
        self._inotify.forget_all()
        self._open_cycle(briefing)
        return list(self._command), self._env | ({} if self.recognised else self._relay.variables)

    def feed(self, stream: int, data: bytes) -> None:
        """Take a piece of the command's stdout (1) or stderr (2)."""
        if self._dispatcher.has_agents:
            self._cycle.saw_activity = True
            if stream == 1:
                self._dispatcher.feed_stdout(data)
            else:
                self._dispatcher.feed_stderr(data)

    def poll(
        self, now: float, patience: Patience = lambda said: 0.0
    ) -> list[AgentEvent | ToolCall | RequestHook | Lingering]:
        """What happened since the last poll, events before the calls that follow them. It never blocks."""
        cycle = self._cycle
        self._run.server.serve()
        calls = self._dispatcher.answer_hooks()
        cycle.read_files()
        if self._first_poll is None:
            self._first_poll = now
        if now - self._first_poll >= _WATCH_AFTER:
            self._inotify.watch(cycle.tails.values())
        for session in self._dispatcher.open_sessions:
            session.poll(now)
        self._held = [call for call in (*self._held, *calls) if call.held or _was_just_let_go(call)]
        for call in self._held:
            call.refresh()
        if cycle.saw_activity or self._held:
            cycle.saw_activity = False
            self._last_activity = now
        self._quiet_for = now - self._last_activity
        self._unreported += calls
        ready = list(takewhile(lambda call: call.can_be_judged(), self._unreported))
        del self._unreported[: len(ready)]
        return [*cycle.take_events(), *ready, *self._lingering(patience)]

    def hold(self) -> None:
        """The cycle is being ended: from now on no agent starts, and none goes on from a subagent's end."""
        self._dispatcher.is_ending = True

    def inspect(self, processes: list[tuple[int, list[str]]]) -> list[AgentEvent]:
        """Report the agents among the tree's processes that loopguard did not reach."""
        launches = self._dispatcher.launches
        for agent, pid, argv in [] if self._is_generic else unreached_agents(processes, launches.values()):
            if (launch := out_of_reach(agent, pid, self._relay)) is None:
                continue
            causes = adapter_of(agent).check_setup(launch.env, launch.cwd, self._run.gate)
            self._cycle.emit(*(cause for cause in causes if isinstance(cause, Blind)))
            where = f"{agent} is running out of loopguard's reach, so it is"
            cure = f"Start it as plain `{agent}`, through the PATH that the script inherits"
            if self._run.gate:
                # Beside an agent that is gated, it may be a helper of the user's own hooks, which must run none.
                refusal = None if launches else adapter_of(agent).refuses_hooks(launch.args, launch.env, launch.cwd)
                self._cycle.emit(refusal or Blind("ungated", f"{where} not gated. {cure}"))
            stdout_meters_it = agent == self.recognised and not launches and any(word.endswith("json") for word in argv)
            if not stdout_meters_it:
                self._cycle.emit(Blind("usage", f"{where} unmetered. {cure}"))
        return self._cycle.take_events()

    def end_cycle(self, killed: bool) -> list[AgentEvent]:
        """The events that were left when the tree died. Held calls are dropped."""
        cycle, server = self._cycle, self._run.server
        for _ in range(100):  # the last reports, and requests that the next cycle must not meet
            if not server.serve():
                break
        server.hang_up()
        cycle.read_to_end(cycle.tails)
        self._dispatcher.close(killed)
        if skipped := cycle.events_file.rows.skipped:
            cycle.emit(Undercounted(f"{skipped} of the lines in LOOPGUARD_EVENTS held no JSON object"))
        self._held, self._unreported = [], []
        return cycle.take_events()

    def close(self) -> None:
        """Give every descriptor back."""
        self._run.server.close()
        self._inotify.close()

    def _route_through_launcher(self) -> None:
        """Put the launcher before an agent in the command."""
        command, exchange = self._command, self._run.exchange
        found = recognise(command)
        if found is None or not adapter_of(found.agent).calls_a_model(command[found.end :]):
            return
        self.recognised = found.agent
        assigned = dict(word.split("=", 1) for word in command[: found.start] if "=" in word)
        adapter, args, env = adapter_of(found.agent), command[found.end :], os.environ | assigned
        if send_through_relay(found.agent, args, dict(env), os.getcwd(), self._relay):
            self._relayed_variable = adapter.base_url_variable(args, env, os.getcwd())
        self.foreseen = adapter.foresee(args, env, self._run.gate and self._relayed_variable is None)
        if found.start or shutil.which(command[0]):  # else the keeper reports it as missing
            command[found.start : found.start] = launcher(exchange, found.agent, found.end - found.start)

    def _open_cycle(self, briefing: Callable[[], Briefing]) -> None:
        self._cycle = AgentCycle(self._run, briefing)
        self._dispatcher = Dispatcher(self._cycle, self.recognised, self._relay)
        self._held, self._unreported = [], []
        self._first_poll = None
        self._last_activity = self._quiet_for = 0.0
        self._lingerers: set[int] = set()

    def _lingering(self, patience: Patience) -> list[Lingering]:
        if self._quiet_for < _LINGER_SECONDS:
            return []
        lingering = []
        for session in self._dispatcher.sessions.values():
            launch = session.launch
            if not (session.is_finished and launch and launch.pid and launch.is_alive) or launch.pid in self._lingerers:
                continue
            allowed = patience(session.final_message) if session.has_background_tasks else 0.0
            if self._quiet_for >= allowed:
                self._lingerers.add(launch.pid)
                lingering.append(Lingering(launch.pid_behind_filter() or launch.pid, was_waiting=allowed > 0))
        return lingering


def _was_just_let_go(hook: HeldHook) -> bool:
    released_at = hook.released_at if isinstance(hook, RequestHook) and not hook.hooks_each_request else None
    return released_at is not None and running_time() - released_at < _UNTIL_REQUEST_SHOWS
