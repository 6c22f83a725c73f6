"""A whole run, cycle by cycle: what the report needs beyond the state."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopguard.core import events
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Record, Replied
from loopguard.core.plan.tracking import Status, TrackedItem
from loopguard.core.state import RunState
from loopguard.core.text.words import and_more, dollars, duration, last_line, plural, shorten
from loopguard.views import phrases
from loopguard.views.text import Rows, printable

ITEM_COLUMNS = ("state", "cycles", "time", "cost", "item")
_ITEM_STATES = {
    Status.OPEN: "open",
    Status.TICKED: "ticked",
    Status.FINISHED: "done",
    Status.EVADED: "still owed",
    Status.PARKED: "set aside",
    Status.SKIPPED: "skipped",
}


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
    said: str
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


class _Effort(NamedTuple):
    """One cycle's part in the items that it finished, or else in the one that it was given."""

    cycle: int
    seconds: float
    usd: float | None
    changes: str


class ItemRow(NamedTuple):
    """An item's cells under `ITEM_COLUMNS`, and what its cycles changed. All are printable."""

    cells: tuple[str, ...]
    changes: str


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
        self._efforts: defaultdict[TrackedItem, list[_Effort]] = defaultdict(list)
        self._given: TrackedItem | None = None  # the item that the latest cycle was told to do
        for record in records:
            self._apply(record)
        self._add_row()
        self.items = self._item_rows()
        self.state, self.questions, self.told = self.state.mask.over((self.state, self.questions, self.told))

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
        """What the money bought, where there is a measure to tell."""
        state, after = self.state, self.after_last_gain
        if state.progress.best is None or not self.rows:
            return []
        gains = f"{state.gains:,} of {plural(state.cycles, 'cycle')} set a new best"
        if self.usd_per_gain is not None:
            gains += f"; cost per gain {phrases.money(self.usd_per_gain, state)}"
        spent = "nothing spent"
        if after.rows:
            spent = phrases.effort(len(after.rows), after.seconds, after.usd, state)
        label = "after the last gain" if state.gains else "for no gain"
        return [("gains", [gains, f"{label}: {spent}"])]

    def abridged(self, most: int) -> Iterator[CycleRow | CycleRange]:
        """Every cycle or, beyond `most`, the first, the last and the latest gains, with the rest summed up."""
        rows = self.rows
        gains = [index for index, row in enumerate(rows) if row.gained]
        kept = {*range(most // 8), *gains[-(most // 4 or 1) :], *range(len(rows) - most // 3, len(rows))}
        skipped: list[CycleRow] = []
        for index, row in enumerate(rows):
            if len(rows) > most and index not in kept:
                skipped.append(row)
                continue
            yield from [CycleRange(skipped)] if len(skipped) > 1 else skipped
            skipped = []
            yield row

    def abridged_items(self, most: int) -> list[ItemRow]:
        """At most so many items, in their order: first those that a cycle worked on, then those that are left."""
        rows = self.items
        ranked = sorted(range(len(rows)), key=lambda index: (not rows[index].cells[1], rows[index].cells[0] == "done"))
        return [rows[index] for index in sorted(ranked[:most])]

    def _apply(self, record: Record) -> None:
        state, event = self.state, record.event
        if isinstance(event, events.CycleStarted):
            self._add_row()
            self._given = state.plan.stuck_on if state.plan else None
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
        if cycle is None or (self.rows and self.rows[-1].number == cycle.number):
            return
        cycle = state.mask.over(cycle)
        result = (cycle.ended.result if cycle.ended else None) or {}
        says = phrases.claim(cycle) or "says"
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
            said=printable(shorten(f"{says}: {result.get('deliverable', '')}", 200)) if result else "",
            worker=printable(cycle.worker or ""),
        )
        self.rows.append(row)
        if state.plan:
            finished = [entry for entry in state.plan.entries if entry.finished_in == row.number]
            self._share_out(row, finished or list(filter(None, [self._given])))

    def _share_out(self, row: CycleRow, entries: list[TrackedItem]) -> None:
        """Divide a cycle's time and dollars equally among these items."""
        for entry in entries:
            usd = None if row.usd is None else row.usd / len(entries)
            self._efforts[entry].append(_Effort(row.number, row.seconds / len(entries), usd, row.changes))

    def _item_rows(self) -> list[ItemRow]:
        entries = self.state.plan.entries if self.state.plan else []
        return [_item_row(entry, self._efforts[entry], self.state.mask.text(entry.item.title)) for entry in entries]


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


def _item_row(entry: TrackedItem, efforts: Sequence[_Effort], title: str) -> ItemRow:
    state = _ITEM_STATES[entry.status] if entry.item.is_required else "optional"
    usd = _known_sum(effort.usd for effort in efforts)
    numbers = [str(effort.cycle) for effort in efforts]
    cells = (
        state,
        ", ".join(numbers) if len(numbers) <= 3 else f"{numbers[0]}–{numbers[-1]}",
        duration(sum(effort.seconds for effort in efforts)) if efforts else "",
        "" if usd is None else dollars(usd),
        printable(shorten(title, 200) + ("" if entry.is_users else " (added by the agent)")),
    )
    return ItemRow(
        cells, shorten("; ".join(dict.fromkeys(effort.changes for effort in efforts if effort.changes)), 300)
    )


def _known_sum(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None
