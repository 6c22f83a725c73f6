"""The supervisor's one door to the agents."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loopguard.agents import shims
from loopguard.agents.adapter import Briefing, Lingering
from loopguard.agents.calls import ToolCall
from loopguard.agents.cycle import Cycle, Run
from loopguard.agents.dispatch import Dispatcher
from loopguard.agents.ledger import Ledger
from loopguard.agents.recovery import EVENTS, LAUNCHES, SOURCES, recount
from loopguard.agents.registry import KNOWN, adapter_class, recognise
from loopguard.agents.strays import stray_agent
from loopguard.agents.switchboard import Switchboard
from loopguard.agents.tail import Tail
from loopguard.agents.wakeup import Wakeup
from loopguard.core.events import AgentEvent, Blind, Notice, Undercounted

__all__ = ["Agents", "Briefing", "Lingering", "ToolCall", "recount"]

LINGER_SECONDS = 30.0
_CATCHING_UP = 0.005  # seconds between polls while a held call waits for its request to be counted
_UNWATCHED = 0.015  # while nothing wakes the supervisor on a write
_AGENT_AT_WORK = 0.25  # new session files wake nobody
_AGENT_ASTIR, _ASTIR_FOR = 0.03, 2.0  # one is likeliest just after a request or a call, and may fill fast
_AT_REST = 1.0
_WATCH_AFTER = 0.05  # a cycle shorter than this is not worth setting up inotify for


class Agents:
    """Meters, gates and briefs the agents of one run. It reports and obeys; the supervisor decides."""

    def __init__(
        self,
        exchange: Path,
        command: list[str],
        *,
        agent: str = "auto",
        prices: Mapping[str, Mapping[str, float]],
        gate: bool,
        hook_wait: float,
    ) -> None:
        exchange = exchange.absolute()
        self._run = Run(exchange, gate, hook_wait, Ledger(prices), Switchboard(exchange), {})
        self._generic = agent == "generic"
        found = None if self._generic else recognise(command)
        self.recognised: str | None = agent if agent in KNOWN else None
        self.foreseen: list[Blind | Notice] = []
        self._command = list(command)
        self._env = {"LOOPGUARD_EVENTS": str(exchange / EVENTS)}
        self._installed = [name for name in KNOWN if shims.on_path(name)]
        if self._installed and not self._generic:
            self._env["PATH"] = os.pathsep.join([shims.write_shims(exchange, self._installed), *os.get_exec_path()])
        if found and (kind := adapter_class(found.agent)).works(command[found.end :]):
            self.recognised = found.agent
            assigned = dict(word.split("=", 1) for word in command[: found.start] if "=" in word)
            self.foreseen = kind.foresee(command[found.end :], {**os.environ, **assigned}, gate)
            if found.start or shims.on_path(command[0]):  # else the keeper reports it as missing
                self._command[found.start : found.start] = shims.launcher(
                    exchange, found.agent, found.end - found.start
                )
        self._held: list[ToolCall] = []
        self._wakeup: Wakeup | None = None
        self._watches: dict[tuple[Tail, int | None], int | None] = {}
        self._open_cycle(Briefing)

    @cached_property
    def writable(self) -> tuple[str, ...]:
        """The installed agents' own folders and files, which `read_only` must leave writable."""
        agents = {*self._installed, *filter(None, [self.recognised])}
        paths = [path for agent in sorted(agents) for path in adapter_class(agent).writable(os.environ)]
        for folder in (path for path in paths if not path.endswith(".json")):
            with suppress(OSError):  # a new agent could not make it inside, and Claude would then run no hook
                os.makedirs(folder, mode=0o700, exist_ok=True)
        return tuple(path for path in paths if os.path.exists(path))

    @property
    def final_message(self) -> str | None:
        """A recognised agent's last message, or its structured output as JSON text."""
        return self._cycle.final_message

    @property
    def concurrency(self) -> int:
        """How many conversations may have a request in flight now."""
        return max(1, sum(adapter.conversations() for adapter in self._dispatcher.adapters.values()))

    @property
    def interval(self) -> float:
        """The longest that the supervisor may sleep before the next `poll`."""
        if self._cycle.is_behind:
            return 0.0
        if self._dispatcher.is_delaying or any(call.held and not call.caught_up for call in self._held):
            return _CATCHING_UP
        events_file = self._cycle.events_file
        if self._watches.get((events_file, events_file.inode)) is None:
            return _UNWATCHED
        if not self._dispatcher.adapters:
            return _AT_REST
        return _AGENT_ASTIR if self._is_astir else _AGENT_AT_WORK

    def fileno(self) -> int:
        """A descriptor that is readable when `poll` has work."""
        descriptor: int = self._run.board.selector.fileno()
        return descriptor

    def begin_cycle(self, briefing: Callable[[], Briefing]) -> tuple[list[str], dict[str, str]]:
        """The command to start, and what to add to its environment."""
        events = self._env["LOOPGUARD_EVENTS"]
        with suppress(FileNotFoundError):
            os.unlink(f"{self._run.exchange}/{SOURCES}")
        shutil.rmtree(f"{self._run.exchange}/{LAUNCHES}", ignore_errors=True)
        if not _is_empty_file(events):
            with suppress(FileNotFoundError):
                os.unlink(events)
            os.close(os.open(events, os.O_CREAT | os.O_WRONLY, 0o666))
        self._open_cycle(briefing)
        if self.recognised:
            self._dispatcher.adapter(self.recognised)
        return list(self._command), dict(self._env)

    def feed(self, stream: int, data: bytes) -> None:
        """Take a piece of the command's stdout (1) or stderr (2)."""
        if self._dispatcher.adapters:
            self._cycle.stirred = True
            if stream == 1:
                self._cycle.printed = True
                self._dispatcher.feed(data)
            else:
                for adapter in self._dispatcher.adapters.values():
                    adapter.on_stderr(data)

    def poll(self, now: float) -> list[AgentEvent | ToolCall | Lingering]:
        """What happened since the last poll, events before the calls that follow them. It never blocks."""
        self._run.board.serve()
        calls = self._dispatcher.poll(now)
        self._cycle.read_files()
        self._watch_files(now)
        for adapter in self._dispatcher.adapters.values():
            adapter.poll(now)
        self._held = [call for call in (*self._held, *calls) if call.held]
        for call in self._held:
            call.refresh()
        if self._cycle.stirred or self._held:
            self._cycle.stirred, self._stirred_at = False, now
        self._is_astir = now - self._stirred_at < _ASTIR_FOR
        return [*self._cycle.take_events(), *calls, *self._lingering(now)]

    def hold(self) -> None:
        """The cycle is being ended: from now on no agent starts, and none goes on from a subagent's end."""
        self._dispatcher.ending = True

    def inspect(self, processes: list[tuple[int, list[str]]]) -> list[AgentEvent]:
        """Report the agents among the tree's processes that loopguard did not reach."""
        cycle = self._cycle
        for pid, argv in [] if self._generic else processes:
            if agent := stray_agent(pid, argv, cycle.launches.values()):
                where = f"{agent} is running out of loopguard's reach, so it is"
                cure = f"Start it as plain `{agent}`, through the PATH that the script inherits"
                if self._run.gate:
                    cycle.emit(Blind("ungated", f"{where} not gated. {cure}"))
                # With `agent` set, what it prints as JSON is read.
                if agent != self.recognised or cycle.launches or not any(word.endswith("json") for word in argv):
                    cycle.emit(Blind("usage", f"{where} unmetered. {cure}"))
        return cycle.take_events()

    def end_cycle(self, killed: bool) -> list[AgentEvent]:
        """The events that were left when the tree died. Held calls are dropped."""
        cycle, board = self._cycle, self._run.board
        for _ in range(100):  # the last reports, and callers that the next cycle must not meet
            if not board.serve():
                break
        board.hang_up()
        self._dispatcher.feed(b"\n")
        for adapter in self._dispatcher.adapters.values():
            cycle.read_files_to_end()
            adapter.poll(float("inf"))
        cycle.read_files_to_end()
        for adapter in self._dispatcher.adapters.values():
            adapter.finish(killed)
        if skipped := cycle.events_file.rows.skipped:
            cycle.emit(Undercounted(f"{skipped} of the lines in LOOPGUARD_EVENTS held no JSON object"))
        self._held = []
        return cycle.take_events()

    def close(self) -> None:
        """Give every descriptor back."""
        self._run.board.close()
        if self._wakeup:
            self._wakeup.close()

    def _open_cycle(self, briefing: Callable[[], Briefing]) -> None:
        for handle in self._watches.values():
            if self._wakeup and handle is not None:
                self._wakeup.forget(handle)
        self._watches.clear()
        self._run.ledger.clear()
        self._cycle = Cycle(self._run, briefing)
        self._cycle.recognised = self.recognised
        self._dispatcher = Dispatcher(self._cycle)
        self._held = []
        self._first_poll: float | None = None
        self._stirred_at = 0.0
        self._is_astir = False
        self._ended: set[int] = set()

    def _watch_files(self, now: float) -> None:
        if self._first_poll is None:
            self._first_poll = now
        if now - self._first_poll >= _WATCH_AFTER:
            self._wakeup = self._wakeup or Wakeup(self._run.board.selector)
            for tail in self._cycle.followed:
                if tail.inode is not None and (tail, tail.inode) not in self._watches:
                    self._watches[tail, tail.inode] = self._wakeup.watch(tail.path)
                    tail.behind = True  # what was written since its last read woke nobody

    def _lingering(self, now: float) -> list[Lingering]:
        if now - self._stirred_at < LINGER_SECONDS:
            return []
        launches = self._cycle.launches.values()
        pids = {launch.pid for launch in launches if launch.finished and launch.pid and launch.alive} - self._ended
        self._ended |= pids
        return [Lingering(pid) for pid in pids]


def _is_empty_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)
