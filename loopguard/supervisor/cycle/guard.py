"""Records what an agent does in a cycle, and finds the first reason to cut it short. `replay` uses it too."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from loopguard.core import events, guards
from loopguard.core.events import OTHER_JOBS
from loopguard.core.guards import Cut, Moment
from loopguard.core.repeat.fingerprint import Fingerprints
from loopguard.core.state import RunState
from loopguard.gate import Copies, Gate, Hold, Process
from loopguard.settings import Settings

FOR_A_PERSON = Cut("human", "a call needed a person")
# These cuts only prevent a next request or more silence. They are dropped if the command ends by itself first.
_FORESEEN = ("cost", "daily_cost", OTHER_JOBS, "cycle_cost", "cycle_tokens", "quota", "idle")


class RunRecord(Protocol):
    """Where events go: a live run's journal, or a replay's memory."""

    state: RunState

    def record(self, event: events.Event) -> None:
        """Fold an event into `state`."""

    def moment(self) -> Moment:
        """What a verdict needs to know now."""


class CycleGuard:
    """The caps and the gate of one cycle. It does no I/O of its own: whoever feeds it acts on `cut`."""

    def __init__(
        self,
        run: RunRecord,
        settings: Settings,
        gate: Callable[[], Gate],
        copies: Callable[[], Copies | None] = lambda: None,
    ) -> None:
        self.cut: Cut | None = None
        self._run = run
        self._settings = settings
        self._gate = gate
        self._copies = copies
        self._fingerprints = Fingerprints(settings.repeat.allow)
        self._started_at = run.moment().at
        self._request_follows = True
        self._is_over = False

    def take(self, event: events.AgentEvent) -> None:
        """Record an event, and judge the cycle as it then stands."""
        if isinstance(event, events.Action):
            self._take_action(event)
        else:
            self._run.record(event)
        if isinstance(event, events.AgentSeen) and event.billing is None:  # a wrapper starts its next agent
            self.expect_request()
        if isinstance(event, events.Usage) and not event.correction:
            self._request_follows = not event.closing
        self._judge()

    def expect_request(self) -> None:
        """An agent is starting, or making a tool call, so another request will follow."""
        self._request_follows = True
        self._judge()
        if not self._is_over:
            self.cut_short(guards.out_of_quota(self._run.state, self._run.moment()))

    def hold_for(
        self, tool: str, args: Any, cwd: str | None, processes: Callable[[], Sequence[Process]] | None = None
    ) -> Hold | None:
        """Why the gate holds a call, if it does. A call that has yet to run comes with the `processes` to spare."""
        if not self._settings.gate.enabled:
            return None
        if processes is None:  # the processes and the files are no longer as the call found them
            return self._gate().judge(tool, args, cwd, list)
        return self._gate().judge(tool, args, cwd, processes, self._copies())

    def cut_short(self, cut: Cut | None) -> None:
        """Keep the first reason to end the cycle."""
        self.cut = self.cut or cut

    def end(self, *, by_itself: bool) -> None:
        """The command is gone. A cap that was passed counts still, also in events that come after this."""
        self._is_over = True
        if by_itself and self.cut and self.cut.cause in _FORESEEN:
            self.cut = None
        self._judge()

    def _judge(self) -> None:
        if self.cut is None:
            follows = self._request_follows and not self._is_over
            self.cut = guards.cut_now(self._run.state, self._run.moment(), request_follows=follows)

    def _take_action(self, action: events.Action) -> None:
        """A call that ran without passing the hook is judged afterwards."""
        questions = self._run.state.questions
        elapsed = self._run.moment().at - self._started_at  # zero in a replay, which has no clock
        step = self._fingerprints.step_for(action, elapsed or None)
        hold = None if action.gated or questions.open else self.hold_for(action.tool, action.args, None)
        if hold is None:
            self._run.record(step)
        elif hold.command in questions.let_through or hold.command in questions.approved:
            if hold.command not in questions.let_through:
                self._run.record(events.ApprovalUsed(hold.command))
            self._run.record(step._replace(approval=hold.command))
        else:
            self._run.record(step)
            self._run.record(events.Asked(hold.kind, f"{hold.why}; it has already run", "ran", hold.command))
            self.cut_short(FOR_A_PERSON)
