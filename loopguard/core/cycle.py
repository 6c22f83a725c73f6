"""What is known of one cycle."""

from collections import Counter
from dataclasses import dataclass, field

from loopguard.core.events import CUTS, Checked, Checkpointed, CycleEnded, Refused, Regressed
from loopguard.core.plan.tracked import TrackedItem
from loopguard.core.words import said_in

_SPENDING_CUTS = ("cost", "cycle_cost", "cycle_tokens")


@dataclass(eq=False)
class Cycle:
    """Filled in by `RunState` as the cycle's events arrive."""

    number: int
    started_clock: float
    command: int = 0  # these two are as in `CycleStarted`
    program: str | None = None
    is_review: bool = False
    is_for_a_task: bool = False  # the job is a `--task`, so all its work is in its files
    entry: TrackedItem | None = None  # the plan's item that it is about

    # While it runs.
    agent: str | None = None  # a recognised agent that ran in it
    usd: float | None = None
    tokens: int | None = None
    requests: Counter[str] = field(default_factory=Counter)  # by launch
    steps: int = 0  # tool calls that have run
    calls: int = 0  # tool calls that the hook let through, some of which may still run
    doing: str | None = None  # the latest tool call
    is_calling: bool = False  # that call is still running
    call_clock: float | None = None  # when that call began or ended
    repeat: str | None = None  # why the repeat guard stops it
    unchanged_failure: str | None = None  # a call whose failure outlasted many edits
    refusal: Refused | None = None
    survived_refusal: Refused | None = None  # it becomes `refusal` if the check shows that the cycle got nowhere
    rejection: str | None = None  # the provider's words on a request that failed for no known cause

    # When it has ended.
    ended: CycleEnded | None = None
    unwatched: bool = False  # its agent's calls could not be seen
    checkpoint: Checkpointed | None = None
    plan_fault: str | None = None  # it left the plan unreadable
    is_counted: bool = True  # False if a person or the provider stopped it: it uses no turn, and is not stagnant
    predates_restart: bool = False  # the run has stopped or got new settings since

    # When it has been checked.
    checked: Checked | None = None
    measure: float | None = None
    unit: str | None = None
    best: float | None = None  # the run's, by then
    gained: bool = False
    fails_anew: bool = False  # the check was failing, and now fails in a way that this run has not seen
    is_worse: bool = False  # than the best cycle, in any way
    regressed_from: float | None = None  # the best measure, if this one is worse
    broke_check: bool = False  # `done` passed at the best cycle, and fails now
    regression: Regressed | None = None
    was_given_up: bool = False  # its item has been parked, so how it ended says nothing of the next one
    false_claim: bool = False  # it reported `done`, and the work is not
    reviews: list["Cycle"] = field(default_factory=list)  # of its work

    def seconds(self, clock: float) -> float:
        """How long it ran, or has run by now."""
        return self.ended.seconds if self.ended else clock - self.started_clock

    def said(self, *keys: str) -> str:
        """These fields of its result, as text."""
        return said_in(self.ended.result, *keys) if self.ended and self.ended.result else ""

    @property
    def worker(self) -> str | None:
        """Which agent or program it used, in a run that has a fallback."""
        if self.program is None:
            return None
        name = self.agent or self.program
        return f"{name} (fallback {self.command})" if self.command else name

    @property
    def fatal_refusal(self) -> Refused | None:
        """The refusal that ends it. A denied permission does not: the agent may find another way."""
        return self.refusal if self.refusal and self.refusal.cause != "permission" else None

    @property
    def cut(self) -> str | None:
        """Why loopguard ended the cycle, if it did."""
        return self.ended.cut if self.ended else None

    @property
    def was_cut_short(self) -> bool:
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
        return self.regression is not None and self.regression.reverted

    @property
    def did_nothing(self) -> bool:
        """Whether it left neither a change nor a commit, or made no call at all.

        Any other command than a recognised agent may do its work elsewhere, unless it was given a `--task` to build.
        """
        left_nothing = self.checked is not None and self.checked.changed == 0 and not self.checked.commits
        if self.is_for_a_task and left_nothing:
            return True
        return self.agent is not None and (left_nothing or (self.steps == 0 and not self.unwatched))

    @property
    def outcome(self) -> str:
        """`exit 1`, or `cut short: ...`, once it has ended."""
        assert self.ended is not None
        if self.cut or self.ended.exit_code is None:
            return f"cut short: {self.ended.detail or self.cut}"
        return f"exit {self.ended.exit_code}"

    @property
    def status(self) -> str | None:
        return self.said("status") or None
