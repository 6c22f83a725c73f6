"""Watches the command while it runs: feeds the guard what it does, and ends it when the guard says so."""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace

from loopguard.agents.source import AgentSource, Lingering
from loopguard.checks.plans import PlanError, read_plan
from loopguard.contain import Exit
from loopguard.core import events, guards
from loopguard.core.calls import Polled
from loopguard.core.events import Checked, CycleEnded, Json
from loopguard.core.guards import Cut, Moment
from loopguard.core.words import duration
from loopguard.errors import UsageError
from loopguard.supervisor.checking import check
from loopguard.supervisor.commands import Watcher
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.calls import CallQueue
from loopguard.supervisor.cycle.guard import CycleGuard
from loopguard.supervisor.cycle.output import Output, ResultFinder
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.wakeups import Interrupted
from loopguard.suspension import running_time

_SHORT_GRACE = 1.0  # for a command that may spend or act while it is given time
_FIRST_INSPECTION, _BETWEEN_INSPECTIONS = 0.5, 2.0
_SHORTEST_WAIT, _LONGEST_WAIT = 60.0, 600.0  # for a background task; the second is where there is no timeout


class CycleWatcher(Watcher):
    """One cycle, from its start until its tree is gone."""

    merges_streams = False

    def __init__(
        self,
        context: RunContext,
        sources: Sources,
        agents: AgentSource,
        guard: CycleGuard,
        calls: CallQueue,
        output: Output,
        results: ResultFinder,
    ) -> None:
        self.lingering: Lingering | None = None  # the last agent that was ended for it
        self.output = output
        self.results = results
        self._context = context
        self._recorder = context.recorder
        self._commands = context.commands
        self._grace = context.settings.grace
        self._sources = sources
        self._agents = agents
        self._relay = sources.relay
        self._guard = guard
        self._calls = calls
        self._is_ending = False
        self._ran_its_last_round = False
        self._last_activity = running_time()
        self._inspect_at = self._last_activity + _FIRST_INSPECTION

    def take(self, stream: int, data: bytes) -> None:
        self._last_activity = running_time()
        self.output.take(stream, data)
        self._agents.feed(stream, data)

    def accepts(self, stream: int) -> bool:
        """A slow reader slows the command, as in any pipeline."""
        return self.output.accepts(stream)

    def reader_left(self, stream: int) -> bool:
        return self.output.reader_left(stream)

    def readers(self) -> list[int]:
        """The agents' hooks and files, the relay, and a person's reply."""
        return [*self._agents.readers(), *self._relay.readers(), *self._calls.readers()]

    def poll(self) -> float:
        now = running_time()
        self._take(self._relay.poll(self._agents.poll(now)))
        if self._agents.repeated_launch and not (self._is_ending or self._commands.is_interrupted):
            self._end_round()
        for lingering in self._agents.lingering(self._patience):
            self.lingering, self._last_activity = lingering, now
            self._commands.keeper.end_process(lingering.pid)
        self.results.watch_file()
        if now >= self._inspect_at:
            self._inspect_at = now + _BETWEEN_INSPECTIONS
            self._recorder.check_disk()
            self._take(Polled(self._agents.inspect(self._commands.keeper.processes())))
        if self._recorder.fault:
            self._guard.cut_short(Cut("error", str(self._recorder.fault)))
        if self._commands.is_interrupted:
            self._calls.stop_asking()
        elif self._guard.cut is None:
            self._guard.cut_short(self._calls.serve() or self._sources.admit_requests())
        until_idle, until_expiry = self._check_idleness(now), self._check_expiry()
        self._end_if_cut()
        polls = (self._agents.next_poll, self._relay.next_poll, self._calls.next_poll)
        return min(*polls, self._inspect_at - now, until_idle, until_expiry, self._sources.look_for_bypasses())

    def disk_is_short(self, words: str) -> None:
        """Cut the cycle short, so that it is recorded like any other."""
        self._guard.cut_short(Cut("disk", words))

    def finish(self, outcome: Exit) -> Exit:
        """Take in what was still on its way when the tree died. Return how the command counts as having ended."""
        if self._ran_its_last_round and outcome.cause in ("requested", None):
            outcome = _as_finished(outcome)
        self._calls.stop_asking()
        self._guard.end(by_itself=outcome.cause is None)
        self._sources.look_for_bypasses(is_last=True)
        last_events = self._agents.finish(killed=outcome.cause is not None)
        for event in self._relay.finish(last_events, succeeded=outcome.code == 0):
            self._guard.take(self._on_our_clock(event))
        return outcome

    def _end_round(self) -> None:
        """A script has come round to an agent that it started before. Let that start, unless the work is done.

        So `while true; do claude -p …; done` ends, and a script whose agents have different tasks is left alone.
        """
        result = self.results.final("").result
        if not self.results.question() and _is_last_round(self._context, self._sources, result):
            self._ran_its_last_round = self._is_ending = True
            self._agents.start_no_more()
            self._commands.keeper.end(min(self._grace, _SHORT_GRACE))
        elif not self._commands.is_interrupted:
            self._take(Polled(self._agents.allow_repeated_launch()))
        self._last_activity = running_time()

    def _take(self, polled: Polled) -> None:
        """Record the events, and then put the calls that followed them to the gate."""
        self._calls.add(polled.calls)
        for event in polled.events:
            self._guard.take(self._on_our_clock(event))
            if isinstance(event, events.AgentSeen) and self._agents.is_next_round and self.results.question():
                self._guard.cut_short(Cut("human", "it asked for a person, so its next agent did not start"))
            if self._is_ending and isinstance(event, events.Usage) and _is_new_spending(event):
                self._commands.keeper.end(0)  # It made another paid request after SIGTERM: skip the grace.
            self._end_if_cut()
        self._calls.judge()
        if polled.events or polled.calls:
            self._last_activity = running_time()

    def _patience(self, final_message: str | None) -> float:
        """How long an agent may wait for its background tasks. Nothing tells a long job from a server but time."""
        result = self.results.in_text(final_message or "").result
        if result and result["status"] != "continue":
            return 0.0
        timeout = self._recorder.state.caps.timeout
        if timeout is None:
            return _LONGEST_WAIT
        return min(max(timeout / 3, _SHORTEST_WAIT), timeout * 0.75)

    def _on_our_clock(self, event: events.AgentEvent) -> events.AgentEvent:
        if isinstance(event, events.Refused | events.QuotaUsed) and event.reset_at is not None:
            return event._replace(reset_at=self._recorder.clock.from_wall(event.reset_at))
        return event

    def _check_idleness(self, now: float) -> float:
        """Cut a cycle that has been silent for too long. Return the seconds until it may have been."""
        idle = self._recorder.state.caps.idle
        if idle is None or self._guard.cut:
            return float("inf")
        is_queued = self._relay.traffic and self._relay.traffic.reservations.waiting
        if self._calls.is_busy or is_queued or not (self.accepts(1) and self.accepts(2)):
            self._last_activity = now  # it is waiting for loopguard, or for loopguard's reader
        if now - self._last_activity >= idle:
            self._guard.cut_short(Cut("idle", f"it was silent for {duration(idle)}"))
        return self._last_activity + idle - now

    def _check_expiry(self) -> float:
        """The calendar runs on while the keeper's clock stands: through Ctrl-Z, a question, or the machine's sleep."""
        for left, cut in guards.time_left(self._recorder.state, Moment(self._recorder.clock.at())):
            if cut.cause == "expired":
                if left > 0:
                    return left
                self._guard.cut_short(cut)
        return float("inf")

    def _end_if_cut(self) -> None:
        cut = self._guard.cut
        if cut is None or self._is_ending:
            return
        self._is_ending = True
        self._agents.start_no_more()
        self._calls.stop_asking()
        self._commands.keeper.end(self._grace if cut.cause in ("idle", "expired") else min(self._grace, _SHORT_GRACE))


def _is_last_round(context: RunContext, sources: Sources, result: Json | None) -> bool:
    """Whether the run would be done, or would ask about work that looks done, if the cycle ended now with `result`.

    Nothing is recorded: the verdict is that of the check after the cycle.
    """
    state, caps = context.state, context.state.caps
    if caps.once or not caps.has_goal or state.cycle is None or state.cycle.ended or state.cycle.is_review:
        return False
    evidence, checked = deepcopy(state.evidence), Checked(worked=True)
    cycle = replace(state.cycle, ended=CycleEnded(0, result=result))
    try:
        if plan := evidence.plan:
            plan.read(plan.splice_to(read_plan(context.task.folder / plan.file), by_user=False))
            plan.note_rework()
        if caps.progress or caps.done:
            with closing(context.commands.another()) as commands:
                checked = check(replace(context, commands=commands), sources, evidence, checked, cycle.number)
    except (PlanError, UsageError, Interrupted):  # the cycle's own end meets these too, and deals with them
        return False
    evidence.take_cycle(checked, cycle)
    only_reviews_are_left = plan and plan.to_review and plan.next is None
    return bool(only_reviews_are_left or evidence.done_by(cycle) or evidence.doubt(cycle))


def _as_finished(outcome: Exit) -> Exit:
    """The end of a script that was not let start its next round. The signal was loopguard's, and is no failure."""
    return outcome._replace(code=0, cause=None, leftovers=(), detail="ended its loop, since the work looks done")


def _is_new_spending(usage: events.Usage) -> bool:
    """The relay sends nothing once the cycle is being ended, so its usage is of a request from before."""
    return not usage.correction and usage.source != "relay"
