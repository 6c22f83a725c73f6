"""The agents of one cycle, as a source of events and held calls. It reports and obeys; the supervisor decides.

It opens a session for each launch, hands that session its hooks and the command's output, and closes it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from loopguard.agents.hooks import ASK, BEFORE_EXIT, CALL, HOOK_CLIENT, INHERITED, LAUNCH
from loopguard.agents.hooks.hook_client import as_lines
from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.launch import AgentLaunch, Origin
from loopguard.agents.reader import RowReader, out_of_reach
from loopguard.agents.recognition import (
    RelayVariables,
    adapter_of,
    ancestors,
    is_behind_relay,
    launch_above,
    own_process,
    send_through_relay,
    unreached_agents,
)
from loopguard.agents.session import AgentCycle, AgentSession, Stage
from loopguard.agents.tail import Rows
from loopguard.core.calls import AGENTS, Caller, HeldCall, Polled
from loopguard.core.events import AgentEvent, AgentSeen, Blind, Json, Undercounted
from loopguard.core.guards import Conversations
from loopguard.metering.fields import text

_LINGER_SECONDS = 30.0
_RECENT = 2.0  # seconds after a request or a call, when a new session file is likeliest and may fill fast
_LAST_ROUNDS = 100  # of reading the sockets, once the tree is dead

# Seconds between polls. Hooks, telemetry and writes to watched files wake the supervisor by themselves.
_FOR_LAST_TELEMETRY = 0.005
_WITHOUT_INOTIFY = 0.015
_AFTER_RECENT_ACTIVITY = 0.03
_WITH_AN_AGENT = 0.25  # a new session file wakes nobody
_AT_REST = 1.0

_Session = AgentSession[AgentLaunch, RowReader]


@dataclass(frozen=True)
class Lingering:
    """A recognised agent gave its final result, and has made no request, call or output since."""

    pid: int
    was_waiting: bool = False  # for a background task or a hook, longer than it may


class AgentSource:
    """`recognised` is the agent that the command itself is, if any."""

    def __init__(
        self, cycle: AgentCycle, relay: RelayVariables, recognised: str | None, *, is_generic: bool, meters_tools: bool
    ) -> None:
        self.repeated_launch: HookRequest | None = None  # it waits for `allow_repeated_launch`
        self._first_starts: set[str] = set()  # how the command has started its agents
        self._cycle = cycle
        self._server = cycle.server
        self._relay = relay
        self._recognised = recognised
        self._is_generic = is_generic
        self._meters_tools = meters_tools
        self._launches: dict[str, AgentLaunch] = {}
        self._sessions: list[_Session] = cycle.sessions
        self._stdout = Rows()
        self._has_printed = False
        self._delayed: list[Callable[[], None]] = []  # answers that wait a poll, so that the cycle can be ended first
        self._delay = 0.0  # seconds until that poll
        self._is_ending = False
        self._last_activity = self._quiet_for = 0.0
        self._told_as_lingering: set[str] = set()

    def readers(self) -> list[int]:
        """The descriptors that call for a `poll`."""
        return [self._server.selector.fileno()]

    @property
    def next_poll(self) -> float:
        """The seconds until `poll` is due, if nothing becomes readable."""
        if self._cycle.is_behind:
            return 0.0
        if self._delayed and not self._is_ending:
            return self._delay
        if not self._cycle.inotify.watches(self._cycle.events_file):
            return _WITHOUT_INOTIFY
        if not self.has_agents:
            return _AT_REST
        return _AFTER_RECENT_ACTIVITY if self._quiet_for < _RECENT else _WITH_AN_AGENT

    def poll(self, now: float) -> Polled:
        """Answer the hooks that need no verdict, and read the followed files. It never blocks."""
        cycle = self._cycle
        requests = self._server.serve()
        while self._delayed and not self._is_ending:
            self._delayed.pop(0)()
        calls = [call for request in requests if (call := self._take_request(request))]
        cycle.read_files()
        for session in self._open_sessions:
            session.poll(now)
        if requests or cycle.saw_activity or self._server.has_unanswered:
            cycle.saw_activity = False
            self._last_activity = now
        self._quiet_for = now - self._last_activity
        return Polled(cycle.take_events(), calls)

    def feed(self, stream: int, data: bytes) -> None:
        """Take a piece of the command's stdout (1) or stderr (2)."""
        if not self.has_agents:
            return
        self._cycle.saw_activity = True
        if stream == 1:
            self._has_printed = True
            self._hand_out(self._stdout.feed(data))
        else:
            for session in self._main_sessions.values():
                session.on_stderr(data)

    def allow_repeated_launch(self) -> list[AgentEvent]:
        """Prepare the waiting launch, and return its events. It starts at the next poll, unless they end the cycle."""
        if request := self.repeated_launch:
            self.repeated_launch = None
            self._take_launch(request)
        return self._cycle.take_events()

    def start_no_more(self) -> None:
        """The cycle is being ended, so a launch gets no answer from now on."""
        self._is_ending = True

    def finish(self, killed: bool) -> list[AgentEvent]:
        """The events that were left when the tree died. Held calls are dropped."""
        cycle = self._cycle
        self._server.serve(_LAST_ROUNDS)  # the last telemetry, and requests that the next cycle must not meet
        self._server.hang_up()
        cycle.inotify.forget_all()  # now, so that the run's end does not wait for the kernel
        cycle.read_to_end(cycle.followed)
        self._hand_out(self._stdout.flush())
        for session in self._open_sessions:  # all first, so that a file which two of them share is read once
            session.catch_up()
        for session in self._open_sessions:
            session.close(killed)
        if self._recognised and self._has_printed and not killed:
            is_understood = any(each.is_understood for each in self._sessions if each.launch.agent == self._recognised)
            if (complaint := adapter_of(self._recognised).unread_stdout) and not is_understood:
                cycle.queue([complaint])
        if skipped := cycle.events_file.rows.skipped:
            cycle.queue([Undercounted(f"{skipped} of the lines in LOOPGUARD_EVENTS held no JSON object")])
        return cycle.take_events()

    # What the supervisor may ask.

    @property
    def final_message(self) -> str | None:
        """A recognised agent's last message, or its structured output as JSON text."""
        latest_first = sorted(self._main_sessions.values(), key=lambda session: -session.started)
        return next((session.final_message for session in latest_first if session.final_message), None)

    @property
    def final_messages(self) -> list[str]:
        """The last message of each agent that the command itself has started, in order."""
        return [session.final_message for session in self._sessions if session.is_main and session.final_message]

    @property
    def is_next_round(self) -> bool:
        """Whether the command is starting an agent, and has not got its answer yet."""
        return bool(self._delayed and self._sessions) and self._sessions[-1].is_main

    def conversations(self, held: Sequence[HeldCall]) -> Conversations:
        """Which conversations may have a request in flight now, and which wait at one of the `held` calls."""
        callers = [call.caller for call in held if call.caller and call.is_waiting and call.is_counted]
        sessions = [session for session in self._sessions if session.is_at_work]
        at_work: list[str] = []
        at_a_hook: list[str] = []
        for session in sessions:
            its_own = (caller for caller in callers if caller.launch == session.launch.key)
            waiting = {caller.conversation for caller in its_own if session.can_wait}
            at_work += [name for name in session.expected_requests() if name not in waiting]
            at_a_hook += waiting
        # An agent that another started cannot wait for it: that one waits for its tool.
        can_wait = bool(sessions) and all(session.can_wait and session.is_main for session in sessions)
        return Conversations(tuple(at_work), tuple(at_a_hook), can_wait)

    def lingering(self, patience: Callable[[str | None], float]) -> list[Lingering]:
        """Each agent that should have exited, once. `patience` gives, for its last message, its time for its tasks."""
        if self._quiet_for < _LINGER_SECONDS:
            return []
        found = []
        for session in self._sessions:
            if not (session.is_finished and session.launch.is_alive) or session.launch.key in self._told_as_lingering:
                continue
            allowed = patience(session.final_message) if session.is_waiting else 0.0
            if self._quiet_for >= allowed and (pid := own_process(session.launch)):
                self._told_as_lingering.add(session.launch.key)
                found.append(Lingering(pid, was_waiting=allowed > 0))
        return found

    def inspect(self, processes: list[tuple[int, list[str]]]) -> list[AgentEvent]:
        """Report the agents among the tree's processes that loopguard did not reach."""
        launches = self._launches.values()
        for launch in () if self._is_generic else unreached_agents(processes, launches, self._relay):
            # Beside an agent that is gated, it may be a helper of the user's own hooks, which must run none.
            lack_of_hooks = None if launches else launch.lack_of_hooks()
            self._cycle.queue([lack_of_hooks or out_of_reach(launch.agent, "ungated")])
            if launches or not (launch.agent == self._recognised and launch.prints_json):  # else its stdout meters it
                self._cycle.queue([out_of_reach(launch.agent, "usage")])
        return self._cycle.take_events()

    # The sessions.

    @property
    def has_agents(self) -> bool:
        """Whether a known agent is at work, or expected."""
        return bool(self._recognised or self._sessions)

    @property
    def _open_sessions(self) -> list[_Session]:
        return [session for session in self._sessions if session.stage is not Stage.CLOSED]

    @property
    def _main_sessions(self) -> dict[str, _Session]:
        """For each agent, the latest session that is not nested. The command's output goes to these."""
        return {session.launch.agent: session for session in self._sessions if session.is_main}

    def _open(self, launch: AgentLaunch) -> _Session:
        session = adapter_of(launch.agent).session(self._cycle, launch)
        self._sessions.append(session)
        if not launch.is_relayed:
            session.emit(AgentSeen(launch.agent))
        return session

    def _hand_out(self, rows: list[Json]) -> None:
        """Give stdout's rows to the sessions. The command's own agent gets one with its first row, if it has none."""
        main = self._main_sessions
        for row in rows:
            if (agent := self._recognised) and agent not in main:
                adapter = adapter_of(agent)
                if adapter.unread_stdout and adapter.reader.recognises(row):
                    main[agent] = self._open(adapter.launch(env={}, origin=Origin.STDOUT))
            for session in main.values():
                session.on_output(row)

    # The requests of hooks and launchers.

    def _take_request(self, request: HookRequest) -> HeldCall | None:
        """Answer a request, or return the call that it holds."""
        if request.kind == LAUNCH and request.agent in AGENTS:
            for earlier in self._open_sessions:
                if not earlier.launch.is_alive:  # its last message may keep this one from starting
                    earlier.catch_up()
            if self._begins_another_round(request):
                self.repeated_launch = request
            else:
                self._take_launch(request)
            return None
        if request.kind == ASK:
            return request.as_call(None)

        if (session := self._session_of(request)) is None:
            request.answer("This agent was not started in loopguard's current cycle.", refuse=True)
            return None
        session.audit.any_hook_ran = True
        if session.launch.is_relayed:  # the relay has judged its calls, and holds its requests
            session.answer_hook(request)
        elif request.kind == CALL and not text(request.payload.get("tool_name")):
            request.answer("loopguard could not read this call.", refuse=True)
            session.emit(Blind("gate", f"{request.agent} sent a call in an unknown format. Upgrade loopguard"))
        elif request.kind == CALL:
            is_closed = session.stage is Stage.CLOSED
            call = request.as_call(Caller(session.launch.key)) if is_closed else session.hold_call(request)
            self._cycle.hooked[call] = text(request.payload.get("tool_use_id"))
            return call
        elif session.precedes_a_request(request.kind, request.payload):
            return session.hold_request(request)
        elif request.kind == BEFORE_EXIT:  # its last telemetry may be on its way, and it would not wait for that
            self._delayed.append(partial(session.answer_hook, request))
            self._delay = _FOR_LAST_TELEMETRY
        else:
            session.answer_hook(request)
        return None

    def _session_of(self, request: HookRequest) -> _Session | None:
        """An inherited hook names no launch, so the process that ran it is adopted as one."""
        key, agent = request.launch, request.agent
        if key == INHERITED and agent in AGENTS and (pid := request.pid) and (found := launch_above(pid, agent)):
            key = found.key
            if key not in self._launches:
                is_nested = self._outer_of(found) is not None or found.is_driven
                launch = replace(found, is_nested=is_nested, is_relayed=is_behind_relay(found, self._relay))
                self._launches[key] = launch
                return self._open(launch)
        return next((session for session in self._sessions if session.launch.key == key), None)

    def _begins_another_round(self, request: HookRequest) -> bool:
        """Whether the command starts an agent just as it did before, and none is at work."""
        launch = _launch_in(request)
        start = repr((request.agent, launch.args, launch.cwd, request.payload.get("stdin_size")))
        is_repeated = start in self._first_starts and launch.calls_a_model
        self._first_starts.add(start)
        return is_repeated and not (self.repeated_launch or any(each.is_alive for each in self._launches.values()))

    def _take_launch(self, request: HookRequest) -> None:
        launch = _launch_in(request)
        outer = self._outer_of(launch)
        # A package runner, or a user's script of the agent's name, brings a prepared launch here a second time.
        is_prepared = outer is not None and (outer.pid == launch.pid or any(outer.key in word for word in launch.args))
        if not is_prepared and launch.calls_a_model:
            launch = send_through_relay(replace(launch, is_nested=outer is not None), self._relay)
            self._prepare(launch)
        elif not is_prepared:
            self._relay.take_out(launch.env)
        variables = [f"{name}={value}" for name, value in launch.env.items()]
        self._delayed.append(partial(request.answer, as_lines(args=launch.args, env=variables, wrapper=launch.wrapper)))
        self._delay = 0.0

    def _prepare(self, launch: AgentLaunch) -> None:
        self._cycle.queue(launch.foresee())
        self._launches[launch.key] = launch
        launch.env |= {"LOOPGUARD_LAUNCH": launch.key, "LOOPGUARD_HOOK": HOOK_CLIENT}
        if launch.is_in_reach:
            session = self._open(launch)
            if self._meters_tools and (why := launch.reach_tools(self._tool_variables, session.folder)):
                session.emit(Undercounted(f"{why}, so what they spend on models is not counted"))
            session.prepare()
        self._cycle.meter.prices.warm()  # the agent waits for this, since with no hook it could spend meanwhile

    def _tool_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        self._relay.take_out(own := dict(environment))
        return self._relay.variables(own, is_aside=True)

    def _outer_of(self, launch: AgentLaunch) -> AgentLaunch | None:
        """The agent whose tool has started this one. An adopted agent could not be given a variable that says so."""
        if outer := self._launches.get(launch.env.get("LOOPGUARD_LAUNCH", "")):
            return outer
        adopted = {each.pid: each for each in self._launches.values() if each.origin is Origin.ADOPTED}
        return next((adopted[pid] for pid in ancestors(launch.pid) if pid in adopted), None) if adopted else None


def _launch_in(request: HookRequest) -> AgentLaunch:
    fields = request.payload
    env = {name: value for name, _, value in (variable.partition("=") for variable in fields.get("env", []))}
    cwd, told_pid = "".join(fields.get("cwd", [])), "".join(fields.get("pid", []))
    pid = request.pid or (int(told_pid) if told_pid.isdecimal() else None)
    return adapter_of(request.agent).launch(list(fields.get("args", [])), env, cwd, pid)
