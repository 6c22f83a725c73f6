"""A whole run: the cycles and the questions that its state lets go of, and what each item of its work took."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from loopguard.core import events
from loopguard.core.changes import FileChange
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Record, Replied
from loopguard.core.plan.tracked import Status, TrackedItem
from loopguard.core.state import RunState
from loopguard.core.words import duration, first_few, plural, shorten
from loopguard.views import phrases
from loopguard.views.text import Rows, printable

_ITEM_STATES = {Status.FINISHED: "done", Status.EVADED: "still owed", Status.PARKED: "blocked"}


class Piece(NamedTuple):
    """An item of the plan, the task of a run that has none, or a commit that no run made. Its texts are printable."""

    state: str
    title: str
    rows: Rows
    cycles: Sequence[Cycle] = ()
    files: Sequence[FileChange] = ()


@dataclass
class QuestionRow:
    """A question for a person, and what came of it."""

    cycle: int
    asked: Asked
    replied: Replied | None = None
    is_open: bool = True
    ran: bool = False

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


class RunHistory:
    """A run's state, with each of its cycles and questions. All are masked, also of the `secrets` given."""

    def __init__(self, records: Iterable[Record], secrets: Mapping[str, str] | None = None) -> None:
        self.state = RunState()
        self.state.mask.learn(secrets or {})
        self.baseline: float | None = None
        self.cycles: list[Cycle] = []
        self.questions: list[QuestionRow] = []
        self.told: dict[str, tuple[str, str]] = {}  # by id: to which cycles, and what
        self._open: dict[Asked, QuestionRow] = {}
        self._approved: list[QuestionRow] = []  # whose calls have not run
        for record in records:
            self._apply(record)
        kept = self.state, self.cycles, self.questions, self.told
        self.state, self.cycles, self.questions, self.told = self.state.mask.over(kept)

    def seconds(self, cycles: Iterable[Cycle]) -> float:
        """The time of these cycles and their reviews."""
        return sum(each.seconds(self.state.clock) for cycle in cycles for each in (cycle, *cycle.reviews))

    def usd(self, cycles: Iterable[Cycle]) -> float | None:
        """The dollars of these cycles and their reviews, if any are known."""
        known = [each.usd for cycle in cycles for each in (cycle, *cycle.reviews) if each.usd is not None]
        return sum(known) if known else None

    @property
    def after_last_gain(self) -> list[Cycle]:
        """The cycles since the last new best: all of them, if there was none."""
        last_gain = max((cycle.number for cycle in self.cycles if cycle.gained), default=0)
        return [cycle for cycle in self.cycles if cycle.number > last_gain]

    def gain_rows(self) -> Rows:
        """What the money bought, in a job that is about a measure."""
        state, after = self.state, self.after_last_gain
        if not (phrases.is_about_a_measure(state) and self.cycles):
            return []
        lines = [f"{state.gains:,} of {plural(state.cycles, 'cycle')} set a new best"]
        if state.gains and state.usd.total is not None:
            lines[0] += f"; cost per gain {phrases.money(state.usd.total / state.gains, state)}"
        if state.gains and after:
            money = "" if (usd := self.usd(after)) is None else f" · {phrases.money(usd, state)}"
            lines.append(f"after the last gain: {plural(len(after), 'cycle')} · {duration(self.seconds(after))}{money}")
        return [("gains", lines)]

    def abridged(self, most: int) -> Iterator[list[Cycle]]:
        """Each cycle by itself or, beyond `most`, only the first, the last and the latest gains."""
        cycles = self.cycles
        gains = [cycle for cycle in cycles if cycle.gained]
        kept = {*cycles[: most // 8], *gains[-(most // 4 or 1) :], *cycles[len(cycles) - most // 3 :]}
        for is_kept, group in groupby(cycles, lambda cycle: cycle in kept or len(cycles) <= most):
            in_a_row = list(group)
            yield from ([cycle] for cycle in in_a_row) if is_kept else [in_a_row]

    def pieces(self) -> Iterator[tuple[object, Piece]]:
        """The plan's items, or else the task, each with a key that is the same in every run.

        A cycle belongs to the items that it finished, or else to the one that it was about.
        """
        plan = self.state.plan
        if plan is None:
            yield from [(self.state.task or self.state.run_id, self._task())] if self.cycles else []
            return
        finished: defaultdict[int | None, list[TrackedItem | None]] = defaultdict(list)
        for entry in plan.entries:
            finished[entry.finished_in].append(entry)
        shares: defaultdict[TrackedItem | None, dict[Cycle, int]] = defaultdict(dict)
        for cycle in self.cycles:
            owners = finished[cycle.number] or [cycle.entry]
            for owner in owners:
                shares[owner][cycle] = len(owners)
        tampering = {each.cycle: each for each in self.questions if each.asked.cause == "tampering"}
        namesakes: Counter[tuple[str, str]] = Counter()
        for entry in plan.entries:
            name = entry.item.section, entry.item.title
            namesakes[name] += 1
            asked = [tampering[cycle.number] for cycle in shares[entry] if cycle.number in tampering]
            yield (name, namesakes[name]), self._item(entry, shares[entry], asked)

    def _task(self) -> Piece:
        state = self.state
        title = next(filter(None, map(made_by, reversed(self.cycles))), f"the work of run {state.run_id}")
        is_done = state.ended is not None and state.ended.reason == "done"
        return Piece("done" if is_done else "not done", title, [("passed", phrases.passing_tests(state))], self.cycles)

    def _item(self, entry: TrackedItem, shares: dict[Cycle, int], tampering: list[QuestionRow]) -> Piece:
        """`shares` has each of its cycles, with the number of items that share its time and dollars."""
        state = _ITEM_STATES.get(entry.status, entry.status.value) if entry.item.is_required else "optional"
        if any(question.is_open for question in tampering):
            state = "tampered"
        doubts = [f"cycle {each.cycle} changed protected files: {each.outcome}" for each in tampering]
        if entry.evasion and (entry.present or entry.status is Status.EVADED):
            doubts.append(f"in the plan it was {entry.evasion}")
        cycles = list(shares)
        rows = [
            ("basis", [] if state == "tampered" else [printable(entry.rests_on)]),
            ("but", doubts),
            ("says", list(map(made_by, cycles[-1:]))),
            ("kept in", [printable(entry.parked.work.kept or "")] if entry.parked and entry.parked.work else []),
            ("used", [self._effort(shares)] if shares else []),
        ]
        title = shorten(entry.item.title, 200) + ("" if entry.is_users else " (added by the agent)")
        return Piece(state, printable(title), rows, cycles)

    def _effort(self, shares: dict[Cycle, int]) -> str:
        """`cycles 3, 4 · 2m · $0.50`."""
        numbers = [f"{cycle.number:,}" for cycle in shares]
        text = f"cycle{'s' if numbers[1:] else ''} {first_few(numbers, most=5)}"
        if others := list(shares.values())[-1] - 1:
            text += f", with {plural(others, 'other item')}"
        text += f" · {duration(sum(self.seconds([cycle]) / count for cycle, count in shares.items()))}"
        if self.usd(shares) is not None:
            usd = sum((self.usd([cycle]) or 0) / count for cycle, count in shares.items())
            text += f" · {phrases.short_money(usd, self.state)}"
        return text

    def _apply(self, record: Record) -> None:
        state, event = self.state, record.event
        if isinstance(event, Replied) and (asked := state.questions.answered_by(event)):
            self._open[asked].replied = event
            self._approved += [self._open[asked]] if self._open[asked].is_approved_call else []
        state.apply(record)
        match event:
            case events.CycleStarted() if state.cycle:
                self.cycles.append(state.cycle)
                self.told |= {told.id: (f"cycle {event.cycle:,}", told.text) for told in state.questions.being_told}
            case events.Checked() if state.cycle is None:
                self.baseline = state.progress.best
            case events.Told():
                self.told[event.id] = "every later cycle" if event.always else "the next cycle", event.text
            case events.ApprovalUsed():
                if question := next((each for each in self._approved if each.asked.command == event.command), None):
                    self._approved.remove(question)
                    question.ran = True
        self._follow_questions()

    def _follow_questions(self) -> None:
        """The state also opens and drops questions by itself, with no event to say so."""
        unanswered = self.state.questions.unanswered
        for asked in self._open.keys() - unanswered:
            self._open.pop(asked).is_open = False
        for asked in unanswered:
            if asked not in self._open:
                self._open[asked] = QuestionRow(self.state.cycles, asked)
                self.questions.append(self._open[asked])


def made_by(cycle: Cycle) -> str:
    """What a cycle says that it made, unless it gave up, asked or wrongly claimed to be done; printable."""
    is_believed = cycle.status == "continue" or phrases.claim(cycle) == "says done"
    return printable(shorten(cycle.said("deliverable"), 400)) if is_believed else ""
