"""Open a session for each launch of a cycle, hand it its hooks and output, and close it."""

import json
import os
from collections.abc import Callable
from typing import Any

from loopguard.agents.cycle import AgentCycle, RelayVariables
from loopguard.agents.hooks.calls import (
    BEFORE_EXIT,
    BEFORE_REQUEST,
    SUBAGENT_END,
    SUBAGENT_START,
    RequestHook,
    ToolCall,
)
from loopguard.agents.hooks.commands import HOOK_CLIENT
from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.inherited import INHERITED, launch_above
from loopguard.agents.launch import AgentLaunch, ancestors, has_flag
from loopguard.agents.recognition import adapter_of, is_behind_relay, send_through_relay
from loopguard.agents.session import AgentSession, Stage
from loopguard.agents.tail import Rows
from loopguard.core.events import AgentSeen, Blind, Json
from loopguard.core.money.spend import MAIN
from loopguard.core.registry import AGENTS
from loopguard.metering.fields import count, table, text
from loopguard.suspension import running_time

_LONGEST_COUNT = 2.0  # seconds that a hook waits for the request before it to be counted

_Session = AgentSession[Any]


class Dispatcher:
    """The sessions of one cycle. `recognised` is the agent that the command itself is, if any."""

    def __init__(self, cycle: AgentCycle, recognised: str | None, relay: RelayVariables) -> None:
        self.launches: dict[str, AgentLaunch] = {}
        self.sessions: dict[str, _Session] = {}  # by the launch's key; with no launch, by the agent's name
        self.is_ending = False
        self._cycle = cycle
        self._relay = relay
        self._recognised = recognised
        self._by_agent: dict[str, list[_Session]] = {recognised: []} if recognised else {}
        self.main_sessions: dict[str, _Session] = {}  # by agent: the latest that is not nested, which gets stdout
        self._stdout = Rows()
        self._printed = False
        self._delayed: list[Callable[[], None]] = []  # answers that wait a poll, so that the cycle can be ended first

    @property
    def has_agents(self) -> bool:
        """Whether a known agent is at work, or expected."""
        return bool(self._by_agent)

    @property
    def is_delaying(self) -> bool:
        """Whether a hook waits for an answer that a later poll will bring."""
        return bool(self._delayed) and not self.is_ending

    @property
    def open_sessions(self) -> list[_Session]:
        """The sessions that have not been closed."""
        return [session for session in self.sessions.values() if session.stage is not Stage.CLOSED]

    @property
    def is_starting_main_session(self) -> bool:
        """Whether the latest session is a main one, and waits to be let go."""
        latest = next(reversed(self.sessions.values()), None)
        return bool(self._delayed) and latest is not None and latest.is_main

    def feed_stdout(self, data: bytes) -> None:
        """Take a piece of the command's stdout."""
        self._printed = True
        self._give_to_sessions(self._stdout.feed(data))

    def feed_stderr(self, data: bytes) -> None:
        """Take a piece of the command's stderr."""
        for session in self.main_sessions.values():
            session.on_stderr(data)

    def answer_hooks(self) -> list[ToolCall | RequestHook]:
        """Answer the requests that need no verdict, and return those that do."""
        while self._delayed and not self.is_ending:
            self._delayed.pop(0)()
        server = self._cycle.run.server
        requests, server.waiting = server.waiting, []
        return [call for request in requests if (call := self._take(request))]

    def close(self, killed: bool) -> None:
        """Close every session. The tree is dead."""
        self._give_to_sessions(self._stdout.flush())
        for session in self.open_sessions:  # all first, so that a file which two of them share is read once
            session.catch_up()
        for session in self.open_sessions:
            session.close(killed)
        if self._recognised and self._printed and not killed:
            source = adapter_of(self._recognised).stdout
            if source and not any(session.is_understood for session in self._by_agent[self._recognised]):
                self._cycle.emit(source.unmetered)

    def _give_to_sessions(self, rows: list[Json]) -> None:
        for row in rows:
            for agent in self._by_agent:
                if agent not in self.main_sessions and (source := adapter_of(agent).stdout) and source.is_its_row(row):
                    self._open(agent, None)
                if session := self.main_sessions.get(agent):
                    session.on_output(row)

    def _open(self, agent: str, launch: AgentLaunch | None) -> _Session:
        peers = self._by_agent.setdefault(agent, [])
        session = adapter_of(agent).session(self._cycle, launch, peers)
        if any(other.launch and other.is_alive and other.main_conversation == MAIN for other in self.open_sessions):
            session.main_conversation = session.key
        self.sessions[session.key] = session
        peers.append(session)
        if session.is_main:
            self.main_sessions[agent] = session
        if not (launch and launch.is_relayed):
            session.emit(AgentSeen(agent))
        return session

    def _take(self, request: HookRequest) -> ToolCall | RequestHook | None:
        self._cycle.saw_activity = True
        if request.launch == INHERITED and request.agent in AGENTS:
            self._adopt(request)
        if request.kind == "launch" and request.agent in AGENTS:
            self._take_launch(request)
        elif request.kind == "ask":
            return self._take_call(request, None)
        elif (session := self.sessions.get(request.launch)) is None:
            request.answer("This agent was not started in loopguard's current cycle.", refuse=True)
        elif session.launch and session.launch.is_relayed:  # the relay has judged its calls, and holds its requests
            request.answer(session.on_hook(request.kind, request.payload))
        elif request.kind == "call":
            return self._take_call(request, session)
        else:
            return self._take_hook(request, session)
        return None

    def _take_call(self, request: HookRequest, session: _Session | None) -> ToolCall | None:
        payload = request.payload
        if not (tool := text(payload.get("tool_name"))):
            request.answer("loopguard could not read this call.", refuse=True)
            self._cycle.emit(Blind("gate", f"{request.agent} sent a call in an unknown format. Upgrade loopguard"))
            return None
        call = ToolCall(request, tool, payload.get("tool_input"), text(payload.get("cwd")))
        self._cycle.calls[text(payload.get("tool_use_id"))] = call
        if session and session.stage is not Stage.CLOSED:
            session.describe(call, payload)
            call.wait_for(session.on_call(call, payload))
        return call

    def _take_hook(self, request: HookRequest, session: _Session) -> RequestHook | None:
        def answer() -> None:
            request.answer("" if session.stage is Stage.CLOSED else session.on_hook(request.kind, request.payload))

        if request.kind in (BEFORE_REQUEST, SUBAGENT_START, SUBAGENT_END):
            hook = RequestHook(request, answer)
            session.describe(hook, request.payload)
            counted, due = session.counted_before(request.kind, request.payload), running_time() + _LONGEST_COUNT
            hook.wait_for(lambda: counted is None or counted() or running_time() >= due)
            return hook
        if request.kind == BEFORE_EXIT:  # its last telemetry may be on its way, and it would not wait for that
            self._delayed.append(answer)
        else:
            answer()
        return None

    def _adopt(self, request: HookRequest) -> None:
        """Give a hook that came through the environment its launch, and that launch a session."""
        if (launch := launch_above(request.pid)) is None:
            return
        request.launch = launch.key
        if launch.key in self.launches:
            return
        self.launches[launch.key] = launch
        launch.is_relayed = is_behind_relay(request.agent, launch, self._relay)
        # The reply to a program that drives it through an SDK is not the cycle's result.
        has_outer = launch.env.get("LOOPGUARD_LAUNCH") in self.launches or self._adopted_above(launch) is not None
        launch.is_nested = has_outer or has_flag(launch.args, "--input-format")
        self._open(request.agent, launch).adopt(launch)

    def _take_launch(self, request: HookRequest) -> None:
        launch, adapter = _read_launch(request), adapter_of(request.agent)
        outer = self.launches.get(launch.env.get("LOOPGUARD_LAUNCH", "")) or self._adopted_above(launch)
        # A package runner, or a user's script of the agent's name, brings a prepared launch here a second time.
        is_prepared = outer is not None and (outer.pid == launch.pid or any(outer.key in word for word in launch.args))
        if adapter.calls_a_model(launch.args) and not is_prepared:
            launch.is_relayed = send_through_relay(request.agent, launch.args, launch.env, launch.cwd, self._relay)
            needs_hooks = self._cycle.run.gate and not launch.is_relayed
            self._cycle.emit(*adapter.foresee(launch.args, launch.env, needs_hooks))
            self.launches[launch.key] = launch
            launch.is_nested = outer is not None
            for earlier in self.open_sessions:
                if not earlier.is_alive:  # its last message may be a question, which keeps this one from starting
                    earlier.catch_up()
            launch.env |= {"LOOPGUARD_LAUNCH": launch.key, "LOOPGUARD_HOOK": HOOK_CLIENT}
            if adapter.is_in_reach(launch.args):
                self._open(request.agent, launch).prepare(launch)
            self._cycle.meter.prices.warm()  # it waits, since with no hook it could spend meanwhile
        elif not is_prepared:
            self._relay.take_out(launch.env)
        answer = json.dumps({"args": launch.args, "env": launch.env, "filter": launch.output_filter})
        self._delayed.append(lambda: request.answer(answer))

    def _adopted_above(self, launch: AgentLaunch) -> AgentLaunch | None:
        """The adopted agent whose tool has started this one. It could not be given a variable that says so."""
        adopted = {each.pid: each for key, each in self.launches.items() if key.startswith(INHERITED)}
        return next((adopted[pid] for pid in ancestors(launch.pid) if pid in adopted), None) if adopted else None


def _read_launch(request: HookRequest) -> AgentLaunch:
    payload = request.payload
    args = [text(word) for word in payload["args"]] if isinstance(payload.get("args"), list) else []
    env = {name: text(value) for name, value in table(payload, "env").items()}
    pid = request.pid or count(payload.get("pid")) or None
    return AgentLaunch(os.urandom(6).hex(), args, env, text(payload.get("cwd")), pid)
