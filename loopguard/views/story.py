"""A whole run, cycle by cycle: what the report needs beyond the state."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopguard.core import events
from loopguard.core.cycle import Cycle
from loopguard.core.events import Asked, Record, Replied
from loopguard.core.state import RunState
from loopguard.core.words import last_line, plural, shorten
from loopguard.views import phrases
from loopguard.views.sheet import Rows
from loopguard.views.text import printable


class Chapter(NamedTuple):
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


class Stretch(NamedTuple):
    """Cycles in a row that a long report sums up."""

    chapters: Sequence[Chapter]

    @property
    def seconds(self) -> float:
        """Their time."""
        return sum(chapter.seconds for chapter in self.chapters)

    @property
    def usd(self) -> float | None:
        """Their dollars, if any are known."""
        known = [chapter.usd for chapter in self.chapters if chapter.usd is not None]
        return sum(known) if known else None

    @property
    def text(self) -> str:
        """Which cycles they are, and how many of them set a new best."""
        gains = sum(chapter.gained for chapter in self.chapters)
        span = f"cycles {self.chapters[0].number:,}–{self.chapters[-1].number:,}"
        return f"{span}, with {plural(gains, 'new best') if gains else 'no new best'}"


@dataclass
class Exchange:
    """A question for a person, and what came of it."""

    cycle: int
    asked: Asked
    replied: Replied | None = None
    is_open: bool = True
    ran: bool = False

    @property
    def title(self) -> str:
        """`cycle 3, irreversible`."""
        return f"{f'cycle {self.cycle:,}' if self.cycle else 'before the first cycle'}, {printable(self.asked.kind)}"

    @property
    def outcome(self) -> str:
        """The reply, in printable words."""
        if self.replied is None:
            return "no reply yet" if self.is_open else "tried again with no reply"
        is_unused = self.replied.reply == "approve" and self.asked.cause == "call" and not self.ran
        return phrases.reply(self.replied) + ", and it ran" * self.ran + ", but it has not run" * is_unused


class Story:
    """Folds a run's records."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.state = RunState()
        self.baseline: float | None = None
        self.chapters: list[Chapter] = []
        self.exchanges: list[Exchange] = []
        self._open: list[Exchange] = []
        self._approved: list[Exchange] = []
        for record in records:
            self._apply(record)
        self._write_chapter()

    @property
    def last_gain(self) -> int:
        """The last cycle that set a new best, or 0."""
        return next((chapter.number for chapter in reversed(self.chapters) if chapter.gained), 0)

    @property
    def usd_per_gain(self) -> float | None:
        """All of the run's dollars, for each cycle that set a new best."""
        usd, gains = self.state.usd.total, self.state.gains
        return usd / gains if usd is not None and gains else None

    @property
    def after_last_gain(self) -> Stretch:
        """The cycles since the last new best: all of them, if there was none."""
        last_gain = self.last_gain
        return Stretch([chapter for chapter in self.chapters if chapter.number > last_gain])

    def returns(self) -> Rows:
        """What the money bought, where there is a measure to tell."""
        state, after = self.state, self.after_last_gain
        if state.progress.best is None or not self.chapters:
            return []
        gains = f"{state.gains:,} of {plural(state.cycles, 'cycle')} set a new best"
        if self.usd_per_gain is not None:
            gains += f"; cost per gain {phrases.money(self.usd_per_gain, state)}"
        spent = "nothing spent"
        if after.chapters:
            spent = phrases.effort(len(after.chapters), after.seconds, after.usd, state)
        return [
            ("gains", [gains, f"after the last gain: {spent}"] if state.gains else [gains, f"for no gain: {spent}"])
        ]

    def abridged(self, most: int) -> Iterator[Chapter | Stretch]:
        """Every cycle or, beyond `most`, the first, the last and the latest gains, with the rest summed up."""
        chapters = self.chapters
        gains = [index for index, chapter in enumerate(chapters) if chapter.gained]
        kept = {*range(most // 8), *gains[-(most // 4 or 1) :], *range(len(chapters) - most // 3, len(chapters))}
        skipped: list[Chapter] = []
        for index, chapter in enumerate(chapters):
            if len(chapters) > most and index not in kept:
                skipped.append(chapter)
                continue
            yield from [Stretch(skipped)] if len(skipped) > 1 else skipped
            skipped = []
            yield chapter

    def _apply(self, record: Record) -> None:
        state, event = self.state, record.event
        if isinstance(event, events.CycleStarted):
            self._write_chapter()
        state.apply(record)
        if isinstance(event, events.Checked):
            if state.cycle is None:
                self.baseline = state.progress.best
            elif state.cycle.checked is event:
                self._write_chapter()
        elif isinstance(event, Replied) and self._open:
            self._open[0].replied = event
            self._approved += [self._open[0]] * (event.reply == "approve" and self._open[0].asked.cause == "call")
        elif isinstance(event, events.ApprovalUsed):
            self._use_approval(event.command)
        if self._open or state.questions.open:
            self._follow_questions()

    def _follow_questions(self) -> None:
        """The state also opens and drops questions by itself, with no event to say so."""
        still_open = self.state.questions.open
        for exchange in self._open:
            exchange.is_open = exchange.asked in still_open
        self._open = [exchange for exchange in self._open if exchange.is_open]
        known = [exchange.asked for exchange in self._open]
        fresh = [Exchange(self.state.cycles, asked) for asked in still_open if asked not in known]
        self._open += fresh
        self.exchanges += fresh

    def _use_approval(self, command: str) -> None:
        for index, exchange in enumerate(self._approved):
            if exchange.asked.command == command:
                self._approved.pop(index).ran = True
                return

    def _write_chapter(self) -> None:
        state, cycle = self.state, self.state.cycle
        if cycle is None or (self.chapters and self.chapters[-1].number == cycle.number):
            return
        result = (cycle.ended.result if cycle.ended else None) or {}
        says = phrases.claim(cycle) or "says"
        chapter = Chapter(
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
        )
        self.chapters.append(chapter)


def _changes(cycle: Cycle) -> str:
    count = cycle.checked.changed if cycle.checked else None
    named = [shorten(change, 80) for change in cycle.checkpoint.changes[:5]] if cycle.checkpoint else []
    if not named:
        return "" if count is None else f"{plural(count, 'file')} changed" if count else "no file changed"
    more = (count or 0) - len(named)
    return ", ".join(named) + f" and {more:,} more" * (more > 0)


def _trouble(cycle: Cycle) -> Iterator[str]:
    ended = cycle.ended
    if ended is None:
        yield "not finished"
        return
    if cycle.cut or ended.exit_code != 0:
        error = "" if cycle.cut else last_line(ended.error)
        yield shorten(phrases.how_it_ended(cycle) + f": {error}" * bool(error), 240)
    if cycle.refusal:
        yield shorten(cycle.refusal.text, 200)
    if ended.result_fault:
        yield shorten(f"invalid result: {ended.result_fault}", 200)
    yield shorten("; ".join(ended.debris), 200)
