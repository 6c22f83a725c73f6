"""What is known of one cycle."""

from loopguard.core.events import Checked, Checkpointed, CycleEnded, Refused, Regressed
from loopguard.core.reasons import CUTS

_SPENDING_CUTS = ("cost", "cycle_cost", "cycle_tokens")


class Cycle:
    """Filled in by `RunState` as the cycle's events arrive."""

    def __init__(self, number: int, at: float, clock: float) -> None:
        self.number = number
        self.started_at = at
        self.started_clock = clock
        self.agent: str | None = None  # a recognised agent that ran in it
        self.command = 0  # as in `CycleStarted`
        self.program: str | None = None
        self.unwatched = False  # that agent's calls could not be seen
        self.usd: float | None = None
        self.tokens: int | None = None
        self.steps = 0  # tool calls that have run
        self.calls = 0  # tool calls that the hook let through, some of which may still run
        self.doing: str | None = None  # the latest tool call
        self.is_calling = False  # that call is still running
        self.last_activity = clock  # when that call began or ended
        self.repeat: str | None = None
        self.unchanged_failure: str | None = None  # a call whose failure outlasted many edits
        self.refusal: Refused | None = None
        self.rejection: str | None = None  # the provider's words on a request that failed for no known cause
        self.requests = 0
        self.ended: CycleEnded | None = None
        self.checked: Checked | None = None
        self.checkpoint: Checkpointed | None = None
        self.measure: float | None = None
        self.unit: str | None = None
        self.plan_fault: str | None = None  # it left the plan unreadable
        self.gained = False
        self.regressed_from: float | None = None
        self.broke_check = False  # `done` passed at the best cycle, and fails now
        self.is_worse = False  # than the best cycle, in any way
        self.regression: Regressed | None = None
        self.is_counted = True  # stopped for a person or by the provider: it uses no turn and feeds no counter
        self.false_claim = False
        self.is_fresh = True  # neither a stop nor new settings have come since

    @property
    def worker(self) -> str | None:
        """Which agent or program it used, in a run that has a fallback."""
        if self.program is None:
            return None
        name = self.agent or self.program
        return f"{name} (fallback {self.command})" if self.command else name

    @property
    def cut(self) -> str | None:
        """Why loopguard ended the cycle, if it did."""
        return self.ended.cut if self.ended else None

    @property
    def was_cut_short(self) -> bool:
        """Whether a cap on one cycle ended it."""
        return self.cut in CUTS

    @property
    def was_interrupted(self) -> bool:
        """Whether a signal or a crash ended it, which says nothing of the agent."""
        return self.ended is not None and (self.ended.exit_code is None or self.cut == "interrupted")

    @property
    def failed(self) -> bool:
        """Whether it was cut short, exited non-zero or broke the plan."""
        if self.ended is None or self.was_interrupted:
            return False
        return self.was_cut_short or self.ended.exit_code != 0 or self.plan_fault is not None

    @property
    def ended_cleanly(self) -> bool:
        """Whether it exited with 0 by itself. A last request that took it past a cost cap does not change that."""
        return self.ended is not None and self.ended.exit_code == 0 and self.cut in (None, *_SPENDING_CUTS)

    @property
    def claims_done(self) -> bool:
        """Whether it gave a `done` result that nothing later in the cycle has made void."""
        return self.status == "done" and self.ended_cleanly and self.is_counted and not self.was_reverted

    @property
    def was_reverted(self) -> bool:
        """Whether its changes were taken back."""
        return self.regression is not None and self.regression.reverted

    @property
    def did_nothing(self) -> bool:
        """Whether a recognised agent left neither a change nor a commit, or made no call at all."""
        left_nothing = self.checked is not None and self.checked.changed == 0 and not self.checked.commits
        return self.agent is not None and (left_nothing or (self.steps == 0 and not self.unwatched))

    @property
    def status(self) -> str | None:
        """The status of its final result."""
        return str(self.ended.result["status"]) if self.ended and self.ended.result else None
