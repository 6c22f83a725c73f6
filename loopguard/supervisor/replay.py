"""Feeds a recording to the guard of a live cycle, in the place of the agent and its hook. Nothing is executed."""

from pathlib import Path
from typing import NamedTuple

from loopguard.agents.recordings import GENERIC, NewCycle, Recorded, Recording, Unanswered, calls_in
from loopguard.core import events, guards
from loopguard.core.events import CUTS
from loopguard.core.guards import Cut, Moment
from loopguard.core.state import RunState
from loopguard.gate import Gate, Hold
from loopguard.settings import Loaded
from loopguard.store.places import state_root
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.task import caps_of, gate_of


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
    run = _ReplayedRun(recording, loaded)
    for event in recording.events():
        run.take(event)
    run.end_cycle(by_itself=recording.agent != GENERIC)  # generic lines never say that a request was the last
    state = run.state
    tokens = None if state.tokens.total is None else int(state.tokens.total)
    warnings = [*_warnings(recording, state), *(f"its totals are lower bounds: {why}" for why in run.uncounted)]
    return Replayed(recording.agent, run.stop, run.position, state.usd.total, tokens, run.usd_at_stop, warnings)


def _warnings(recording: Recording, state: RunState) -> list[str]:
    if recording.agent is None:
        return ["it is empty, so there was nothing to replay"]
    warnings = [] if guards.unenforceable(state) else list(state.blind.values())
    if state.estimated:
        warnings.append("some of its dollars are estimated, since a model or a tier has no listed price")
    if recording.skipped:
        warnings.append(f"{recording.skipped} of its lines held no JSON object, and were left out")
    if state.caps.wants_usage and state.usd.total is None and state.tokens.total is None:
        warnings.append("unmetered: it holds no usage, so the cost and token caps could not act")
    return warnings


class _ReplayedRun:
    """The run that a recording stands for. After the first stop it only keeps the totals."""

    def __init__(self, recording: Recording, loaded: Loaded) -> None:
        self.state = RunState()
        self.stop: Stop | None = None
        self.position = 0  # the tool calls read from the recording
        self.usd_at_stop: float | None = None
        self.uncounted: list[str] = []  # why some spending cannot be seen
        self._recording = recording
        self._loaded = loaded
        caps = caps_of(loaded)
        caps = caps._replace(cost=None if caps.cost_is_default else caps.cost, daily_cost=None, quota=None)
        self.record(events.RunStarted("replay", "", "", [], caps._asdict()))
        self._start_cycle()

    def record(self, event: events.Event) -> None:
        self.state.apply(events.Record(event, 0.0, 0.0))

    def moment(self) -> Moment:
        return Moment()

    def take(self, event: Recorded) -> None:
        """A provider's refusal or a broken hook befell the recorded run, and is no verdict of loopguard's."""
        match event:
            case NewCycle():
                self.end_cycle(by_itself=True)
                self._stop_at(guards.no_room_for_a_cycle(self.state, self.moment()))
                self._start_cycle()
            case events.Action() | Unanswered():
                self._take_call(event)
            case events.Usage():
                if not event.correction:  # the agent went on, so a cut would have caught it
                    self._stop_at(self._guard.cut)
                self._guard.take(event)
            case events.Undercounted(why) if why not in self.uncounted:
                self.uncounted.append(why)
            case events.Blind(what="usage" | "price"):
                self._guard.take(event)

    def end_cycle(self, *, by_itself: bool) -> None:
        self._guard.end(by_itself=by_itself)
        self._stop_at(self._guard.cut)

    def _start_cycle(self) -> None:
        self.record(events.CycleStarted(self.state.cycles + 1))
        self._guard = CycleGuard(self, self._loaded.settings, self._gate)

    def _take_call(self, call: events.Action | Unanswered) -> None:
        guard = self._guard
        guard.expect_request()
        self._stop_at(guard.cut)
        self.position += 1
        if self.stop:
            return
        holds = (guard.hold_for(tool, args, self._recording.cwd) for tool, args in calls_in(call.tool, call.args))
        if hold := next(filter(None, holds), None):
            self._stop_at(Cut("human", hold.why), hold)
        elif isinstance(call, events.Action):
            guard.take(call._replace(gated=True))
            self._stop_at(guard.cut)
        else:
            self._stop_at(guards.next_step_is_too_many(self.state))

    def _gate(self) -> Gate:
        project = self._recording.project  # a log of several sessions may name several
        return gate_of(self._loaded, Path(project) if project else None, state_root())

    def _stop_at(self, cut: Cut | None, hold: Hold | None = None) -> None:
        if cut and self.stop is None:
            self.stop = Stop(CUTS.get(cut.cause, cut.cause), self.position, cut.detail, hold)
            self.usd_at_stop = self.state.usd.total
