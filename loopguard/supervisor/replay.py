"""Puts a recording through the core and the gate, as a live cycle is put through them. Nothing is executed."""

from pathlib import Path
from typing import Any, NamedTuple

from loopguard.agents.recordings import GENERIC, NewCycle, Recorded, Recording, Unanswered, calls_in
from loopguard.core import events, guards
from loopguard.core.fingerprint import fingerprint
from loopguard.core.guards import Cut, Moment
from loopguard.core.reasons import CUTS
from loopguard.core.state import RunState
from loopguard.gate import Gate, Hold
from loopguard.settings import Loaded
from loopguard.supervisor.session import caps_of


class Stop(NamedTuple):
    """Where loopguard would have stepped in."""

    reason: str
    step: int  # the tool call, from 1; for a cap on spending, the calls made before it
    message: str
    hold: Hold | None = None


class Replayed(NamedTuple):
    """The verdict on a recording, and the totals of all of it."""

    agent: str | None
    stop: Stop | None
    steps: int
    usd: float | None
    tokens: int | None
    usd_at_stop: float | None
    warnings: list[str]


def replay_file(path: str, loaded: Loaded) -> Replayed:
    """Find the first stop in a recording. A file that is no recording is a `UsageError`."""
    recording = Recording(path, loaded.settings.prices)
    run = _Rerun(recording, loaded)
    for event in recording.events():
        run.take(event)
    if recording.agent == GENERIC:  # these lines never say that a request was the last
        run.judge(request_follows=True)
    state = run.state
    tokens = None if state.tokens.total is None else int(state.tokens.total)
    warnings = _warnings(recording, state)
    return Replayed(recording.agent, run.stop, run.steps, state.usd.total, tokens, run.usd_at_stop, warnings)


def _warnings(recording: Recording, state: RunState) -> list[str]:
    if recording.agent is None:
        return ["it is empty, so there was nothing to replay"]
    warnings = [] if guards.unenforceable(state) else list(state.blind.values())
    if recording.skipped:
        warnings.append(f"{recording.skipped} of its lines held no JSON object, and were left out")
    if state.caps.wants_usage and state.usd.total is None and state.tokens.total is None:
        warnings.append("unmetered: it holds no usage, so the cost and token caps could not act")
    return warnings


class _Rerun:
    """The run that a recording stands for. After the first stop it only keeps count."""

    def __init__(self, recording: Recording, loaded: Loaded) -> None:
        self.state = RunState()
        self.stop: Stop | None = None
        self.steps = 0
        self.usd_at_stop: float | None = None
        self._recording = recording
        self._settings = loaded.settings
        caps = caps_of(loaded, once=False)
        caps = caps._replace(cost=None if caps.cost_is_default else caps.cost, daily_cost=None)
        self._apply(events.RunStarted("replay", "", "", [], caps._asdict()))
        self._apply(events.CycleStarted(1))

    def take(self, event: Recorded) -> None:
        match event:
            case NewCycle():
                self._end(guards.run_spend(self.state, Moment(), 1))
                self._apply(events.CycleStarted(self.state.cycles + 1))
            case events.Action() | Unanswered():
                self.judge(request_follows=True)
                self.steps += 1
                if self.stop is None:
                    self._take_call(event)
            case events.Usage():
                self.judge(request_follows=not event.correction)
                self._apply(event)
            case events.Blind(what="usage" | "price"):
                self._apply(event)
        # The rest, such as a provider's refusal or a broken hook, befell the recorded run and is no guard's verdict.
        self.judge(request_follows=False)

    def judge(self, *, request_follows: bool) -> None:
        if self.stop is None:
            self._end(guards.cut_now(self.state, Moment(), request_follows=request_follows))

    def _take_call(self, call: events.Action | Unanswered) -> None:
        if hold := self._hold(call.tool, call.args):
            self._end(Cut("human", hold.why), hold)
        elif isinstance(call, events.Action):
            self._apply(fingerprint(call, self._settings.repeat.allow))
        elif self.state.cycle:
            self._end(guards.too_many_steps(self.state, self.state.cycle.steps + 1))

    def _hold(self, tool: str, args: Any) -> Hold | None:
        rules, project = self._settings.gate, self._recording.project
        if not rules.enabled:
            return None
        gate = Gate(Path(project) if project else None, ask=rules.ask, allow=rules.allow)
        holds = (gate.judge(*call, self._recording.cwd) for call in calls_in(tool, args))
        return next(filter(None, holds), None)

    def _apply(self, event: events.Event) -> None:
        self.state.apply(events.Record(event, 0.0, 0.0))

    def _end(self, cut: Cut | None, hold: Hold | None = None) -> None:
        if cut and self.stop is None:
            self.stop = Stop(CUTS.get(cut.cause, cut.cause), self.steps, cut.detail, hold)
            self.usd_at_stop = self.state.usd.total
