"""Hand each launch, hook and line of output of a cycle to the adapter that it belongs to."""

import json
import os
from collections.abc import Callable
from typing import NamedTuple

from loopguard.agents.adapter import Adapter, Launch
from loopguard.agents.calls import ToolCall
from loopguard.agents.cycle import Cycle
from loopguard.agents.registry import KNOWN, adapter_class
from loopguard.agents.rows import Rows, count, table, text
from loopguard.agents.shims import HOOK_CLIENT
from loopguard.agents.switchboard import Caller
from loopguard.core.events import Blind, Json

LONGEST_COUNT = 2.0  # seconds that a hook waits for the request before it to be counted


class _Delayed(NamedTuple):
    """An answer that a request follows. It waits for a later poll, so that the supervisor can end the cycle first."""

    answer: Callable[[], None]
    due: float = 0.0
    counted: Callable[[], bool] | None = None  # once this holds, it need not wait until `due`


class Dispatcher:
    """The adapters at work in one cycle."""

    def __init__(self, cycle: Cycle) -> None:
        self.cycle = cycle
        self.adapters: dict[str, Adapter] = {}
        self.ending = False
        self._stdout = Rows()
        self._delayed: list[_Delayed] = []

    def adapter(self, agent: str) -> Adapter:
        """The adapter of `agent`, which from now on reads the output."""
        if agent not in self.adapters:
            self.adapters[agent] = adapter_class(agent)(self.cycle)
        return self.adapters[agent]

    @property
    def is_delaying(self) -> bool:
        """Whether a caller waits for an answer that a later poll will bring."""
        return bool(self._delayed) and not self.ending

    def feed(self, data: bytes) -> None:
        """Take a piece of the command's stdout."""
        for row in self._stdout.feed(data):
            for adapter in self.adapters.values():
                adapter.on_output(row)

    def poll(self, now: float) -> list[ToolCall]:
        """Answer the callers that need no verdict, and return the calls that do."""
        delayed, self._delayed = self._delayed, []
        for item in delayed:
            if not self.ending and (item.due <= now or (item.counted and item.counted())):
                item.answer()
            else:
                self._delayed.append(item)
        board = self.cycle.run.board
        callers, board.waiting = board.waiting, []
        return [call for caller in callers if (call := self._take(caller, now))]

    def _take(self, caller: Caller, now: float) -> ToolCall | None:
        self.cycle.stirred = True
        if caller.kind == "launch" and caller.agent in KNOWN:
            self._launch(caller, now)
            return None
        payload, counted = caller.payload, None
        if caller.kind != "ask":
            launch = self.cycle.launches.get(caller.launch)
            if launch is None or caller.agent not in self.adapters:
                caller.answer("This agent was not started in loopguard's current cycle.", refuse=True)
                return None
            if caller.kind != "call":
                self._hook(caller, launch, now)
                return None
            counted = self.adapters[caller.agent].on_call(launch, payload)
        if not (tool := text(payload.get("tool_name"))):
            caller.answer("loopguard could not read this call.", refuse=True)
            self.cycle.emit(Blind("gate", f"{caller.agent} sent a call in an unknown format. Upgrade loopguard"))
            return None
        call = ToolCall(caller.agent, tool, payload.get("tool_input"), text(payload.get("cwd")), caller, counted)
        self.cycle.calls[text(payload.get("tool_use_id"))] = call
        return call

    def _hook(self, caller: Caller, launch: Launch, now: float) -> None:
        adapter = self.adapters[caller.agent]

        def answer() -> None:
            caller.answer(adapter.on_hook(launch, caller.kind, caller.payload))

        if counted := adapter.counted_before(launch, caller.kind, caller.payload):
            self._delayed.append(_Delayed(answer, now + LONGEST_COUNT, counted))
        else:
            answer()

    def _launch(self, caller: Caller, now: float) -> None:
        launch = _read_launch(caller)
        kind = adapter_class(caller.agent)
        if kind.works(launch.args) and not self._prepared(launch):
            self.cycle.emit(*kind.foresee(launch.args, launch.env, self.cycle.run.gate))
            launch.nested = launch.env.get("LOOPGUARD_LAUNCH") in self.cycle.launches
            self.cycle.launches[launch.key] = launch
            launch.env |= {"LOOPGUARD_LAUNCH": launch.key, "LOOPGUARD_HOOK": HOOK_CLIENT}
            self.adapter(caller.agent).prepare(launch)
            self.cycle.ledger.warm()
        answer = json.dumps({"args": launch.args, "env": launch.env})
        self._delayed.append(_Delayed(lambda: caller.answer(answer)))

    def _prepared(self, launch: Launch) -> bool:
        """Whether this is a launch come round again, through a package runner or a user's script of the same name."""
        outer = self.cycle.launches.get(launch.env.get("LOOPGUARD_LAUNCH", ""))
        return outer is not None and (outer.pid == launch.pid or any(outer.key in word for word in launch.args))


def _read_launch(caller: Caller) -> Launch:
    payload: Json = caller.payload
    args = [text(word) for word in payload["args"]] if isinstance(payload.get("args"), list) else []
    env = {name: text(value) for name, value in table(payload, "env").items()}
    pid = caller.pid or count(payload.get("pid")) or None
    return Launch(os.urandom(6).hex(), args, env, text(payload.get("cwd")), pid)
