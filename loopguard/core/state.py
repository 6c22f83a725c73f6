"""A run's state, folded from its records.

The live loop, resuming, `status`, `report` and `replay` all fold the same records here, so they cannot disagree.
The state's size does not grow with the run.
"""

from collections import deque

from loopguard.core import events, questions
from loopguard.core.caps import Caps
from loopguard.core.cycle import Cycle
from loopguard.core.events import OTHER_JOBS, Record
from loopguard.core.money import Billing, Consumption, Quota
from loopguard.core.parking import Parking
from loopguard.core.plan.tracked import Status, TrackedItem
from loopguard.core.plan.tracking import Plan
from loopguard.core.progress.evidence import CHANGED_TESTS, Evidence
from loopguard.core.progress.measures import Progress
from loopguard.core.repeat.tracker import RepeatTracker
from loopguard.core.retry import Breaker, Fallback
from loopguard.core.review import Reviews
from loopguard.core.secrets import Fingerprint, Mask

PROVIDER_REFUSALS = ("usage_limit", "unavailable")
_CYCLES_BEYOND_WINDOW = 20  # kept until a `summarize` command has had its chance at them
_MOST_REASONS = 10


class RunState:
    """Everything that the judge and the views know of a run."""

    def __init__(self) -> None:
        self.started: events.RunStarted | None = None
        self.ended: events.RunEnded | None = None
        self.caps = Caps()
        self.mask = Mask()
        self.first_at = self.at = self.clock = 0.0
        self.turns_used = 0
        self.cycle: Cycle | None = None  # the agent's latest or, only while it runs, a review
        self.review: Cycle | None = None  # the latest review, until the agent's next cycle
        self.recent: deque[Cycle] = deque()  # the agent's
        self.summary: events.Summarized | None = None
        self.gains = self.failed_cycles = 0
        self.evidence = Evidence()
        self.reviews = Reviews(self.evidence)
        self.checkpoints: dict[int, str] = {}  # of the baseline and the best cycle
        self.checkpoint_store: str | None = None
        self.lost = events.FilesLost()
        self.caveats: dict[TrackedItem | None, tuple[int, str]] = {}  # by item, the latest notes with their cycle
        self.dependencies: tuple[str, ...] = ()  # as in `DependenciesAdded`
        self.tests: events.TestsCompared | None = None  # while the work looks done
        self.branch: events.BranchLeft | None = None
        self.breaker = Breaker(None)
        self.repeats = RepeatTracker(None, 0)
        self.questions = questions.Questions()
        self.parking = Parking(self.evidence, self.questions)
        self.usd, self.tokens = Consumption(), Consumption()
        self.metered_by: str | None = None
        self.billing = Billing()
        self.quota = Quota()
        self.undercounted = False
        self.uncounted: list[str] = []  # the first few reasons why some spending was not seen
        self.estimated = False
        self.blind: dict[str, str] = {}  # what cannot be seen in this process, and why
        self.waiting: events.Waiting | None = None
        self.waiting_since = 0.0
        self.fallback, self.review_fallback = Fallback(), Fallback()
        self.refusals = 0  # by the provider, in a row
        self.refused_seconds = 0.0

    @property
    def run_id(self) -> str:
        return self.started.run if self.started else ""

    @property
    def task(self) -> str:
        """The words of `--task`, if the job is one."""
        return (self.started and self.started.task) or ""

    @property
    def cycles(self) -> int:
        return self.cycle.number if self.cycle else 0

    @property
    def latest_cycle(self) -> Cycle | None:
        """The one that began last, be it the agent's or a review."""
        return self.review or self.cycle

    @property
    def latest_fallback(self) -> Fallback:
        return self.review_fallback if self.review else self.fallback

    @property
    def needs_review(self) -> bool:
        """Whether the next cycle is a review."""
        return not self.questions.open and self.reviews.is_due(self.cycle)

    @property
    def cost_cap(self) -> float | None:
        """The cap on `capped_usd`. The default one is off while a subscription is seen to pay for everything."""
        is_free = self.billing.latest == "subscription" and not self.billing.maybe_real
        return None if is_free and self.caps.cost_is_default else self.caps.cost

    @property
    def capped_usd(self) -> float:
        """The dollars that count toward `cost`. A cap that the user set counts the notional ones too."""
        return self.billing.maybe_real if self.caps.cost_is_default else self.usd.total or 0.0

    @property
    def needs_check(self) -> bool:
        """Whether the tree must be checked before the next verdict."""
        may_be_tampered_with = any(asked.cause == "unclear_change" for asked in self.questions.open)
        return self.checked is None and not self.caps.once and not may_be_tampered_with

    @property
    def checked(self) -> events.Checked | None:
        return self.evidence.current

    @property
    def progress(self) -> Progress:
        return self.evidence.progress

    @property
    def plan(self) -> Plan | None:
        return self.evidence.plan

    @property
    def in_hand(self) -> TrackedItem | None:
        return self.plan.in_hand if self.plan else None

    @property
    def done_by(self) -> str | None:
        """What shows the work to be done, if anything does: as in `Evidence.done_by`, or "review"."""
        done_by = self.evidence.done_by(self.cycle) if self.reviews.is_satisfied else None
        return "review" if done_by == "result" and self.reviews.is_on else done_by

    @property
    def is_blocked(self) -> bool:
        """Whether the run has gone on past blocked items and held calls, and can go no further without a person."""
        parking = self.parking
        has_only_questions = bool(self.questions.deferred and self.done_by)
        return parking.leaves_nothing_to_do or parking.is_too_many_in_a_row or has_only_questions

    @property
    def needs_reply(self) -> bool:
        """Whether nothing more will happen until a person answers."""
        has_no_work = self.checked is not None and not (self.needs_review or self.questions.unheard)
        return bool(self.questions.open or (self.questions.deferred and has_no_work and self.is_blocked))

    @property
    def is_past_its_best(self) -> bool:
        """Whether the files are no longer the best cycle's, in a run that is not done."""
        cycle = self.cycle
        if cycle is None or cycle.was_reverted or (self.ended and self.ended.reason == "done"):
            return False
        return self.progress.best_cycle != cycle.number and (cycle.is_worse or self.progress.best_cycle > 0)

    def quota_refusal(self, at: float) -> events.Refused | None:
        """A usage limit, if an agent of the latest cycle has used the share of a window that `quota` allows."""
        if self.cycle is None or self.caps.quota is None:
            return None
        return self.quota.refusal(self.billing.launches.values(), self.cycle.command, self.caps.quota, at)

    def apply(self, record: Record) -> None:
        event, self.at, self.clock = record
        match event:
            case events.RunStarted():
                self._start(event)
            case events.CycleStarted():
                self._start_cycle(event)
            case events.ReviewStarted():
                self._start_review(event)
            case events.Checked():
                self._check(event)
            case events.TestsCompared():
                self.tests = event
                if self.plan:
                    self.plan.forget_tests(event.dropped)
            case events.Inherited():
                self.evidence.inherit(event)
                if event.review:
                    self.reviews.inherit(event.review)
            case events.PlanRead():
                self._read_plan(event)
            case events.Regressed() if self.cycle:
                self.evidence.take_regression(event, self.cycle)
            case events.Checkpointed():
                self._checkpoint(event)
            case events.DependenciesAdded():
                self.dependencies = event.by_manifest
            case events.FilesLost():
                self.lost = event
            case events.Asked() if event.cause == CHANGED_TESTS and self.reviews.is_on:
                self.reviews.question = event
            case events.BranchLeft():
                self.branch = event
            case events.Asked():
                self._ask(event)
            case events.Parked():
                if self.parking.park(event):
                    self._give_up_the_item()
            case events.WorkTakenOut():
                self.parking.take_out(event)
                self.reviews.has_unreviewed_work &= not (event.is_clean and self.started)
            case events.Unparked():
                self.parking.unpark(event.id)
            case events.WorkPutBack():
                self.parking.note_put_back(event)
                self.reviews.has_unreviewed_work = True
            case events.Replied():
                self._reply(event)
            case events.Waiting():
                self.waiting, self.waiting_since = event, self.at
                self.fallback.note_wait()
                self.review_fallback.note_wait()
                self.refused_seconds += event.seconds if event.why in PROVIDER_REFUSALS else 0
            case events.Summarized():
                self.summary = event
            case events.Blind():
                self._go_blind(event)
            case events.Undercounted():
                self._undercount(event.why)
            case events.SecretsKnown():
                self.mask.fingerprints += [Fingerprint(*fields) for fields in event.fingerprints]
            case events.RunEnded():
                self.ended, self.waiting = event, None
                if event.reason == "done":  # an earlier release's run stays done, whatever today's rules would ask
                    self.questions.open.clear()
                    if self.plan:
                        self.plan.finish(self.plan.with_status(Status.TICKED))
            case events.Usage(aside=True):
                self._count(self.cycle, event)
            case _ if isinstance(event, events.PersonEvent):
                self.questions.apply(event)
            case _ if self.cycle:
                self._apply_to_cycle(self.cycle, event)

    def _start(self, event: events.RunStarted) -> None:
        old, caps = self.caps, Caps.from_json(event.caps)
        if self.started is None:
            self.first_at = self.at
        latest = self.latest_cycle
        if self.ended and latest:
            latest.refusal = None  # the refusal has been acted on: try again
            self.refusals, self.refused_seconds = 0, 0.0
            self.questions.drop(lambda asked: asked.cause == "refused")  # so its question needs no reply
        if self.ended or (caps.fallbacks, caps.review) != (old.fallbacks, old.review):
            self.fallback = Fallback(1 + caps.fallbacks)
            self.review_fallback = Fallback(1 + caps.fallbacks if caps.review == "auto" else 1)
            self.reviews.failures = 0
        if self.ended or caps != old:
            self.blind = {}
            for cycle in filter(None, (self.cycle, self.review)):
                cycle.predates_restart = True
        self.evidence.start(caps, was_stopped=self.ended is not None)
        self.parking.start(event)
        self.started, self.ended, self.caps = event, None, caps
        self.breaker.threshold = caps.breaker_failures
        self.metered_by = self.metered_by or event.agent

    def _start_cycle(self, event: events.CycleStarted) -> None:
        caps = self.caps
        self.cycle = Cycle(
            event.cycle, self.clock, event.command, event.program, is_for_a_task=bool(self.task), entry=self.in_hand
        )
        self.recent.append(self.cycle)
        while len(self.recent) > caps.context_window + _CYCLES_BEYOND_WINDOW:
            self.recent.popleft()
        self.turns_used += 1
        self.tests = None
        self.review = None
        self.questions.begin_cycle()
        self.parking.begin(self.cycle.entry)
        self.evidence.begin_cycle()
        self.reviews.begin_work()
        self._reset_for_a_cycle()

    def _start_review(self, event: events.ReviewStarted) -> None:
        self.cycle = self.review = Cycle(event.cycle, self.clock, event.command, is_review=True)
        self.reviews.begin()
        self.parking.begin(next(iter(self.reviews.items), None))
        self._reset_for_a_cycle()

    def _reset_for_a_cycle(self) -> None:
        caps = self.caps
        self.usd.begin_cycle()
        self.tokens.begin_cycle()
        self.billing.begin_cycle()
        self.questions.let_through.clear()
        self.waiting = None
        self.repeats = RepeatTracker(caps.repeat_limit, caps.repeat_window, caps.repeat_compare)

    def _apply_to_cycle(self, cycle: Cycle, event: events.Event) -> None:
        match event:
            case events.Usage():
                self._spend(cycle, event)
            case events.Step():
                self._step(cycle, event)
            case events.Calling():
                cycle.calls += event.is_step
                cycle.doing, cycle.is_calling, cycle.call_clock = event.summary, True, self.clock
            case events.AgentSeen():
                cycle.agent = self.metered_by = event.agent
                self.billing.note_launch(event)
            case events.QuotaUsed():
                self.quota.note(event, cycle.command, self.at)
            case events.Rejected():
                cycle.rejection = event.text
            case events.Refused(was_survived=True):
                cycle.survived_refusal = event
            case events.Refused() if cycle.refusal is None or event.cause != "permission":
                cycle.refusal = event
            case events.CycleEnded():
                self._end_cycle(cycle, event)

    def _spend(self, cycle: Cycle, usage: events.Usage) -> None:
        if not usage.correction:
            self.repeats.note_reply()
            cycle.requests[usage.launch] += 1
        self._count(cycle, usage)
        if not usage.correction and usage.source != "relay":  # the relay sizes each request by itself
            self.usd.note_request(usage.usd or 0, usage.next_usd, usage.conversation)
            self.tokens.note_request(usage.tokens, None, usage.conversation)
        if usage.ends_conversation:
            self.usd.end_conversation(usage.conversation)
            self.tokens.end_conversation(usage.conversation)
        if usage.source == "relay":
            self.metered_by = "relay"
        elif usage.usd is not None or usage.tokens:
            self.metered_by = self.metered_by or "events"

    def _count(self, cycle: Cycle | None, usage: events.Usage) -> None:
        """Add to the totals. A check's usage goes to the cycle before it, if there was one."""
        self.estimated = self.estimated or usage.estimated
        self.billing.add(usage)
        self.undercounted |= usage.usd is None and usage.tokens > 0
        if usage.usd is not None:
            self.usd.add(usage.usd)
            if cycle:
                cycle.usd = (cycle.usd or 0) + usage.usd
        if usage.tokens:
            self.tokens.add(usage.tokens)
            if cycle:
                cycle.tokens = (cycle.tokens or 0) + usage.tokens

    def _step(self, cycle: Cycle, step: events.Step) -> None:
        cycle.steps += 1
        if step.approval in self.questions.let_through:
            self.questions.let_through.remove(step.approval)
        cycle.doing, cycle.is_calling, cycle.call_clock = step.summary, False, self.clock
        cycle.repeat = cycle.repeat or self.repeats.add(step)
        cycle.unchanged_failure = self.repeats.unchanged_failure

    def _go_blind(self, blind: events.Blind) -> None:
        self.blind.setdefault(blind.what, blind.text)
        if blind.what == "usage":
            self._undercount(blind.text)
        self.undercounted |= blind.what == "price"

    def _undercount(self, why: str) -> None:
        self.undercounted = True
        if why not in self.uncounted and len(self.uncounted) < _MOST_REASONS:
            self.uncounted.append(why)

    def _end_cycle(self, cycle: Cycle, ended: events.CycleEnded) -> None:
        cycle.ended = ended
        # The notes of a question are part of it, and those of a reviewer are its findings.
        if (notes := cycle.said("notes")) and cycle.status != "need_input" and not cycle.is_review:
            about = self.plan.given if self.plan else None
            self.caveats.pop(about, None)
            self.caveats[about] = cycle.number, notes
        cycle.unwatched = "usage" in self.blind
        refusal = cycle.fatal_refusal
        if refusal or not cycle.survived_refusal:  # else its check has the last word
            self._settle_refusal(cycle)
        if ended.result and cycle.status == "need_input" and not self.questions.open:
            asked = questions.from_result(ended.result)
            self._ask(asked._replace(text=questions.REVIEWER_ASKS + asked.text) if cycle.is_review else asked)
            self._leave_uncounted(cycle)
        must_wait = refusal is not None or ended.cut in ("daily_cost", OTHER_JOBS, "quota")
        if not (must_wait or cycle.was_interrupted or cycle.is_review):
            self.questions.note_delivery()
            self.parking.note_delivery()
        if must_wait or self.questions.open or ended.cut in ("human", "error"):
            self._leave_uncounted(cycle)
        if cycle.is_review:
            self._end_review(cycle)

    def _end_review(self, review: Cycle) -> None:
        self.cycle = self.recent[-1] if self.recent else None
        if self.cycle:
            self.cycle.reviews.append(review)
        if self.reviews.end(review) is None:
            return
        calls = self.reviews.held_calls  # they are not the agent's to make
        self.questions.forget(lambda asked: asked.cause == "call" and asked.command in calls)
        calls.clear()
        if doubt := self.evidence.doubt(self.cycle):
            self.questions.ask(doubt)

    def _settle_refusal(self, cycle: Cycle) -> None:
        """Note whether the provider served the cycle, and whether `quota` lets it serve another."""
        if refusal := cycle.fatal_refusal:
            self._leave_uncounted(cycle)
            if refusal.cause not in PROVIDER_REFUSALS:
                self.questions.ask(questions.from_refusal(refusal))
        if by_quota := self.quota_refusal(self.at):
            outlasts_refusal = refusal is not None and refusal.cause in PROVIDER_REFUSALS and not by_quota.may_wait
            if refusal is None or outlasts_refusal:
                cycle.refusal = by_quota  # the run then waits or ends as for a usage limit
        if not refusal:
            self.latest_fallback.note_work(cycle.command)
        if cycle.refusal and cycle.refusal.cause in PROVIDER_REFUSALS:
            self.latest_fallback.note_refusal(cycle.command, cycle.refusal, self.at)
        if cycle.tokens or cycle.usd or not refusal:
            self.refusals, self.refused_seconds = 0, 0.0
        if refusal:
            self.refusals += 1

    def _leave_uncounted(self, cycle: Cycle) -> None:
        if cycle.is_counted and not cycle.is_review:
            self.turns_used -= 1
        cycle.is_counted = False

    def _check(self, checked: events.Checked) -> None:
        self.reviews.question = None  # the last check asks it anew
        self.tests = None
        cycle = self.cycle
        if cycle and cycle.checked is None:
            cycle.checked = checked
            if cycle.ended_cleanly or checked.changed:
                self.reviews.note_rework()
            self.evidence.take_cycle(checked, cycle)
            if doubt := self.evidence.doubt(cycle):
                self.questions.ask(doubt)
            self._score(cycle)
            return
        if self.evidence.take_baseline(checked, cycle):
            self.breaker.record(failed=False)
        doubt = self.evidence.doubt(cycle)
        if doubt and not self.questions.knows_of(doubt.cause):
            self.questions.ask(doubt)

    def _score(self, cycle: Cycle) -> None:
        if cycle.gained:
            self.gains += 1
        if self.progress.best_cycle == cycle.number:
            self._keep_best_checkpoint(cycle)
        got_nowhere = cycle.checked is not None and cycle.checked.changed == 0 and not cycle.gained
        if cycle.survived_refusal and not cycle.fatal_refusal:
            # A cycle that did some work was not stopped by the provider: the refused request was, say, a test's.
            if got_nowhere and self.done_by is None:
                cycle.refusal = cycle.survived_refusal
            self._settle_refusal(cycle)
        if cycle.refusal and cycle.refusal.cause == "permission" and got_nowhere:
            self.questions.ask(questions.from_refusal(cycle.refusal))
        if self.questions.open:
            self._leave_uncounted(cycle)
        means_its_item = cycle.gained and self.plan is not None and not self.plan.is_complete
        cycle.false_claim = cycle.claims_done and not (self.done_by or self.needs_review or means_its_item)
        self.failed_cycles += cycle.failed and cycle.is_counted
        if cycle.gained:
            self.breaker.record(failed=False)
        elif cycle.is_counted:
            self.evidence.count_cycle_without_gain(cycle)
            if not cycle.was_interrupted:
                self.breaker.record(failed=cycle.failed)

    def _checkpoint(self, event: events.Checkpointed) -> None:
        self.checkpoint_store = event.store
        if self.cycle is None:
            self.checkpoints.setdefault(0, event.ref)
        else:
            self.cycle.checkpoint = event

    def _keep_best_checkpoint(self, cycle: Cycle) -> None:
        self.checkpoints = {number: ref for number, ref in self.checkpoints.items() if number == 0}
        if cycle.checkpoint:
            self.checkpoints[cycle.number] = cycle.checkpoint.ref

    def _ask(self, asked: events.Asked) -> None:
        is_new_call = asked.cause == "call" and self.questions.number_of(asked) is None
        if is_new_call and asked.command and self.cycle and self.cycle.is_review:
            self.reviews.held_calls.append(asked.command)
        if not self.parking.defers(asked):
            self.questions.ask(asked)

    def _read_plan(self, read: events.PlanRead) -> None:
        plan = self.plan if read.by_user else None
        before = list(plan.entries) if plan else []
        worked_on = plan.in_hand if plan and plan.has_unfinished_work else None
        self.evidence.take_plan(read, self.cycle)
        if plan and self.parking.follow_users_edit(plan, before, worked_on):
            self._give_up_the_item()

    def _give_up_the_item(self) -> None:
        self.progress.stagnation = self.reviews.failures = 0
        self.reviews.unblock()
        if self.cycle:
            self.cycle.was_given_up = True

    def _reply(self, replied: events.Replied) -> None:
        asked = self.questions.reply(replied)
        if asked is None:
            return
        self.parking.take_reply(asked)
        if not asked.number:  # a deferred question is not about the item that is being worked on now
            self.progress.stagnation = 0
        if asked.kept or asked.cause == "unclear_change":
            self.evidence.note_users_change()
        self.evidence.take_reply(asked, replied)
