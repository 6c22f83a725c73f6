"""A whole run, cycle by cycle: what the report needs beyond the state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopguard.core import events
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Record, Replied
from loopguard.core.plan.tracked import Status, TrackedItem
from loopguard.core.state import RunState
from loopguard.core.words import and_more, as_text, duration, last_line, plural, shorten
from loopguard.views import phrases, tests
from loopguard.views.text import Rows, printable

_ITEM_STATES = {"finished": "done", "evaded": "still owed", "parked": "blocked"}  # the others keep their status


class CycleRow(NamedTuple):
    """One cycle, without the bulk of its output and result. Its texts are printable."""

    number: int
    measure: float | None
    best: float | None  # so far
    gained: bool
    regressed: bool
    seconds: float
    usd: float | None
    tokens: int | None
    changes: str
    trouble: str
    said: list[tuple[str, str]]  # such as `says done` or `notes`, and the words
    worker: str = ""

    @property
    def trend(self) -> str:
        if self.gained:
            return "new best"
        return "regression" if self.regressed else ""


class CycleRange(NamedTuple):
    """Cycles in a row that a long report sums up."""

    rows: Sequence[CycleRow]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def usd(self) -> float | None:
        return _known_sum(row.usd for row in self.rows)

    @property
    def text(self) -> str:
        """Which cycles they are, and how many of them set a new best."""
        gains = sum(row.gained for row in self.rows)
        span = f"cycles {self.rows[0].number:,}–{self.rows[-1].number:,}"
        return f"{span}, with {plural(gains, 'new best') if gains else 'no new best'}"


class Subject(NamedTuple):
    """What cycles worked on: an item of the plan, or the whole task. Its texts are printable."""

    key: object  # the same in every run
    state: str
    title: str
    rows: Rows
    cycles: list[int]


@dataclass
class QuestionRow:
    """A question for a person, and what came of it."""

    cycle: int
    asked: Asked
    replied: Replied | None = None
    is_open: bool = True
    ran: bool = False

    @property
    def title(self) -> str:
        """`cycle 3, irreversible`."""
        when = f"cycle {self.cycle:,}" if self.cycle else "before the first cycle"
        return f"{when}, {printable(self.asked.kind)}"

    @property
    def outcome(self) -> str:
        """The reply, in printable words."""
        if self.replied is None:
            return "no reply yet" if self.is_open else "tried again with no reply"
        reply = phrases.reply(self.replied)
        if self.ran:
            return f"{reply}, and it ran"
        return f"{reply}, but it has not run" if self.is_approved_call else reply

    @property
    def is_approved_call(self) -> bool:
        return self.replied is not None and self.replied.reply == "approve" and self.asked.cause == "call"


@dataclass
class ToldRow:
    """What a person told, and the latest cycle that was given it."""

    text: str
    cycle: int | None = None

    @property
    def title(self) -> str:
        """`to cycle 3`."""
        return "to the next cycle" if self.cycle is None else f"to cycle {self.cycle:,}"


class RunHistory:
    """A run's state, with a row for each of its cycles and questions. All are masked, also of the `secrets` given."""

    def __init__(self, records: Iterable[Record], secrets: Mapping[str, str] | None = None) -> None:
        self.state = RunState()
        self.state.mask.learn(secrets or {})
        self.baseline: float | None = None
        self.rows: list[CycleRow] = []
        self.questions: list[QuestionRow] = []
        self.told: dict[str, ToldRow] = {}  # by id
        self._open: list[QuestionRow] = []
        self._approved: list[QuestionRow] = []
        self._given: dict[int, TrackedItem] = {}  # the item that each cycle was told to do
        for record in records:
            self._apply(record)
        self._add_row()
        masked = self.state.mask.over((self.state, self.questions, self.told, self._given))
        self.state, self.questions, self.told, self._given = masked

    @property
    def id(self) -> str:
        return self.state.started.run if self.state.started else ""

    @property
    def last_gain(self) -> int:
        """The last cycle that set a new best, or 0."""
        return next((row.number for row in reversed(self.rows) if row.gained), 0)

    @property
    def usd_per_gain(self) -> float | None:
        """All of the run's dollars, for each cycle that set a new best."""
        usd, gains = self.state.usd.total, self.state.gains
        return usd / gains if usd is not None and gains else None

    @property
    def after_last_gain(self) -> CycleRange:
        """The cycles since the last new best: all of them, if there was none."""
        last_gain = self.last_gain
        return CycleRange([row for row in self.rows if row.number > last_gain])

    def gain_rows(self) -> Rows:
        """What the money bought, in a job that is about a measure."""
        state, after = self.state, self.after_last_gain
        if not (phrases.is_about_a_measure(state) and self.rows):
            return []
        lines = [f"{state.gains:,} of {plural(state.cycles, 'cycle')} set a new best"]
        if self.usd_per_gain is not None:
            lines[0] += f"; cost per gain {phrases.money(self.usd_per_gain, state)}"
        if after.rows and state.gains:
            lines.append(f"after the last gain: {phrases.effort(len(after.rows), after.seconds, after.usd, state)}")
        return [("gains", lines)]

    def abridged(self, most: int) -> Iterator[CycleRow | CycleRange]:
        """Every cycle or, beyond `most`, the first, the last and the latest gains, with the rest summed up."""
        rows = self.rows
        if len(rows) <= most:
            yield from rows
            return
        gains = [index for index, row in enumerate(rows) if row.gained]
        kept = {*range(most // 8), *gains[-(most // 4 or 1) :], *range(len(rows) - most // 3, len(rows))}
        skipped: list[CycleRow] = []
        for index, row in enumerate(rows):
            if index not in kept:
                skipped.append(row)
                continue
            yield from [CycleRange(skipped)] if len(skipped) > 1 else skipped
            skipped = []
            yield row

    def subjects(self) -> Iterator[Subject]:
        """The plan's items, or else the task. A cycle belongs to the items that it finished, or to the one it got."""
        plan = self.state.plan
        if plan is None:
            yield from [self._task()] if self.rows else []
            return
        finished: defaultdict[int | None, list[TrackedItem | None]] = defaultdict(list)
        for entry in plan.entries:
            finished[entry.finished_in].append(entry)
        shares: defaultdict[TrackedItem | None, list[tuple[CycleRow, int]]] = defaultdict(list)
        for row in self.rows:
            for owner in finished[row.number] or [self._given.get(row.number)]:
                shares[owner].append((row, len(finished[row.number]) or 1))
        tampering = {each.cycle: each for each in self.questions if each.asked.cause == "tampering"}
        namesakes: Counter[tuple[str, str]] = Counter()
        for entry in plan.entries:
            name = entry.item.section, entry.item.title
            namesakes[name] += 1
            asked = [tampering[row.number] for row, _ in shares[entry] if row.number in tampering]
            yield self._item((name, namesakes[name]), entry, shares[entry], asked)

    def _task(self) -> Subject:
        ended = self.state.ended
        made = (text for row in reversed(self.rows) for label, text in row.said if label in ("says", "says done"))
        state = "done" if ended and ended.reason == "done" else "not done"
        rows = [("passed", tests.rests_on(self.state))]
        return Subject(
            self.id, state, next(made, f"the work of run {self.id}"), rows, [row.number for row in self.rows]
        )

    def _item(
        self, key: object, entry: TrackedItem, shares: list[tuple[CycleRow, int]], tampering: list[QuestionRow]
    ) -> Subject:
        """`shares` has each of its cycles, with the number of items that share its time and dollars."""
        state = _ITEM_STATES.get(entry.status.value, entry.status.value)
        if not entry.item.is_required:
            state = "optional"
        if any(question.is_open for question in tampering):
            state = "tampered"
        doubts = [f"cycle {each.cycle} changed protected files: {each.outcome}" for each in tampering]
        if entry.evasion and (entry.present or entry.status is Status.EVADED):
            doubts.append(f"in the plan it was {entry.evasion}")
        numbers = [row.number for row, _ in shares]
        rows = [
            ("basis", [] if state == "tampered" else [printable(entry.rests_on)]),
            ("but", doubts),
            ("says", [text for row, _ in shares[-1:] for label, text in row.said if label in ("says", "says done")]),
            ("kept in", [printable(entry.parked.work.kept or "")] if entry.parked and entry.parked.work else []),
            ("used", [self._effort(shares)] if shares else []),
        ]
        title = shorten(entry.item.title, 200) + ("" if entry.is_users else " (added by the agent)")
        return Subject(key, state, printable(title), rows, numbers)

    def _effort(self, shares: list[tuple[CycleRow, int]]) -> str:
        """`cycles 3, 4 · 2m · $0.50`."""
        numbers = [f"{row.number:,}" for row, _ in shares]
        cycles = f"cycle{'s' if numbers[1:] else ''} {and_more(numbers[:5], len(numbers))}"
        if (others := shares[-1][1] - 1) > 0:
            cycles += f", with {plural(others, 'other item')}"
        usd = _known_sum(None if row.usd is None else row.usd / count for row, count in shares)
        seconds = sum(row.seconds / count for row, count in shares)
        return " · ".join([cycles, duration(seconds), *([] if usd is None else [phrases.short_money(usd, self.state)])])

    def _apply(self, record: Record) -> None:
        state, event = self.state, record.event
        if isinstance(event, events.CycleStarted):
            self._add_row()
            if state.plan and (entry := state.plan.stuck_on):
                self._given[event.cycle] = entry
        elif isinstance(event, events.CycleEnded) and state.cycle and state.cycle.is_review and self.rows:
            row = self.rows[-1]  # a review counts toward the cycle that it judges
            self.rows[-1] = row._replace(
                seconds=row.seconds + event.seconds, usd=_known_sum([row.usd, state.cycle.usd])
            )
        answered = state.questions.answered_by(event) if isinstance(event, Replied) else None
        state.apply(record)
        if isinstance(event, events.Checked):
            if state.cycle is None:
                self.baseline = state.progress.best
            elif state.cycle.checked is event:
                self._add_row()
        elif isinstance(event, Replied):
            for question in (question for question in self._open if question.asked == answered):
                question.replied = event
                if question.is_approved_call:
                    self._approved.append(question)
        elif isinstance(event, events.Told):
            self.told[event.id] = ToldRow(event.text)
        elif isinstance(event, events.CycleStarted):
            for told in state.questions.being_told:
                self.told[told.id].cycle = event.cycle
        elif isinstance(event, events.ApprovalUsed):
            self._use_approval(event.command)
        if self._open or state.questions.unanswered:
            self._follow_questions()

    def _follow_questions(self) -> None:
        """The state also opens and drops questions by itself, with no event to say so."""
        still_open = self.state.questions.unanswered
        for question in self._open:
            question.is_open = question.asked in still_open
        self._open = [question for question in self._open if question.is_open]
        known = [question.asked for question in self._open]
        fresh = [QuestionRow(self.state.cycles, asked) for asked in still_open if asked not in known]
        self._open += fresh
        self.questions += fresh

    def _use_approval(self, command: str) -> None:
        for index, question in enumerate(self._approved):
            if question.asked.command == command:
                self._approved.pop(index).ran = True
                return

    def _add_row(self) -> None:
        state, cycle = self.state, self.state.cycle
        if cycle is None or cycle.is_review or (self.rows and self.rows[-1].number == cycle.number):
            return
        cycle = state.mask.over(cycle)
        is_question = cycle.status == "need_input"  # which has a row of its own
        result = (cycle.ended.result if cycle.ended and not is_question else None) or {}
        said = {phrases.claim(cycle) or "says": result.get("deliverable"), "notes": result.get("notes")}
        row = CycleRow(
            number=cycle.number,
            measure=cycle.measure,
            best=state.progress.best,
            gained=cycle.gained,
            regressed=cycle.regressed_from is not None,
            seconds=cycle.ended.seconds if cycle.ended else state.clock - cycle.started_clock,
            usd=cycle.usd,
            tokens=cycle.tokens,
            changes=printable(_changes(cycle)),
            trouble=printable(" · ".join(filter(None, _trouble(cycle)))),
            said=[(label, printable(shorten(as_text(text), 400))) for label, text in said.items() if text],
            worker=printable(cycle.worker or ""),
        )
        self.rows.append(row)


def _changes(cycle: Cycle) -> str:
    count = cycle.checked.changed if cycle.checked else None
    named = [shorten(change, 80) for change in cycle.checkpoint.changes[:5]] if cycle.checkpoint else []
    if named:
        return and_more(named, count or 0)
    if count is None:
        return ""
    return f"{plural(count, 'file')} changed" if count else "no file changed"


def _trouble(cycle: Cycle) -> Iterator[str]:
    ended = cycle.ended
    if ended is None:
        yield "not finished"
        return
    if cycle.cut or ended.exit_code != 0:
        error = "" if cycle.cut else last_line(ended.error)
        yield shorten(": ".join(filter(None, [cycle.outcome, error])), 240)
    if cycle.refusal and cycle.refusal.text not in cycle.outcome:
        yield shorten(cycle.refusal.text, 200)
    if ended.result_fault:
        yield shorten(f"invalid result: {ended.result_fault}", 200)
    yield shorten("; ".join(ended.debris), 200)


def _known_sum(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None
