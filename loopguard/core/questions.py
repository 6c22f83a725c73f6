"""The questions that wait for a person, what a typed reply means, and the replies that wait for the agent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast, get_args

from loopguard.core import events
from loopguard.core.events import Asked, Decided, Json, QuestionKind, Refused, Replied, Told
from loopguard.core.plan.tracked import TrackedItem
from loopguard.core.words import said_in, shorten

_YES = ("a", "approve", "y", "yes", "s", "sim")
_NO = ("d", "deny", "n", "no", "não", "nao")
REVIEWER_ASKS = "the reviewer asks: "


class Questions:
    """An open question stops the run, and those are answered in order. A deferred one lets the run go on."""

    def __init__(self) -> None:
        self.open: list[Asked] = []
        self.deferred: dict[int, Asked] = {}  # by number
        self.decisions: dict[Decided, None] = {}  # for every hand-over: each once, oldest first
        self.undelivered: list[tuple[Asked, Replied]] = []  # for a later cycle's hand-over
        self.of_parked_items: dict[int, TrackedItem] = {}  # by number; a reply waits until that item has its work back
        self._approvals: list[str] = []
        # Approved commands that have run in this cycle. When the agent reports one, the gate must not hold it again.
        self.let_through: list[str] = []
        self.serial = 0  # tells the current question from every earlier one, also one in the same words
        self.token_digests: list[str] = []  # of the tokens that can answer the current question
        self.unread: list[Told] = []  # until a cycle has had the chance to act on it
        self.being_told: list[Told] = []  # the start of `unread` that is in the latest cycle's hand-over
        self.was_told = False  # in this run
        self._handed_over: list[tuple[Asked, Replied]] = []  # of `undelivered`, to the latest cycle
        self._last_number = 0

    @property
    def unanswered(self) -> list[Asked]:
        """All that wait for a reply, the open ones first."""
        return [*self.open, *self.deferred.values()]

    @property
    def current(self) -> Asked | None:
        """The question that a reply with no number answers."""
        return next(iter(self.unanswered), None)

    @property
    def due(self) -> list[tuple[Asked, Replied]]:
        """The replies for the next cycle's hand-over."""
        return [(asked, replied) for asked, replied in self.undelivered if not self._is_early(asked)]

    @property
    def approved(self) -> list[str]:
        """The commands that may each run once. A parked item's push must not go out without that item's work."""
        early = [asked.command for asked, _ in self.undelivered if self._is_early(asked)]
        return [command for command in self._approvals if command not in early]

    @property
    def unheard(self) -> list[str]:
        """What a person has told, replied to the agent or approved, and no cycle has had the chance to act on."""
        said = [told.text for told in self.unread]
        for asked, replied in self.due:
            if asked.cause == "call" and asked.command in self.approved:
                said.append(f"approve {asked.command}")
            elif asked.cause == "result" and not asked.text.startswith(REVIEWER_ASKS):
                said.append(replied.text or replied.reply)
        return said

    def knows_of(self, cause: str) -> bool:
        """Whether a question of this kind is open, or has a reply that no cycle has had the chance to act on."""
        return any(asked.cause == cause for asked in (*self.open, *(asked for asked, _ in self.undelivered)))

    def ask(self, asked: Asked) -> None:
        if asked not in self.open:
            with self._following_current():
                self.open.append(asked)

    def defer(self, asked: Asked) -> int:
        """Keep a question for later, and return its number. One that is asked again keeps the number that it has."""
        number = asked.number or self.number_of(asked) or self._last_number + 1
        self._last_number = max(self._last_number, number)
        with self._following_current():
            self.deferred[number] = asked._replace(number=number)
        return number

    def number_of(self, asked: Asked) -> int | None:
        """The number under which this question was deferred, if it was."""
        return next((each.number for each in self.deferred.values() if each._replace(number=0) == asked), None)

    def answered_by(self, replied: Replied) -> Asked | None:
        return self.deferred.get(replied.number) if replied.number else self.current

    def reply(self, replied: Replied) -> Asked | None:
        """Close the question that a reply answers, and return it."""
        if (asked := self.answered_by(replied)) is None:
            return None
        self.drop(lambda each: each is asked)
        if replied.reply == "approve" and asked.command is not None:
            self._approvals.append(asked.command)
        if not replied.live:
            self.undelivered.append((asked, replied))
        if replied.reply != "approve" or asked.cause == "result":  # any other yes is used up by what it allows
            self.apply(decision(asked, replied))
        return asked

    def drop(self, is_moot: Callable[[Asked], bool]) -> None:
        """Close the questions that need no reply any more."""
        with self._following_current():
            self.open = [asked for asked in self.open if not is_moot(asked)]
            self.deferred = {number: asked for number, asked in self.deferred.items() if not is_moot(asked)}

    def apply(self, event: events.PersonEvent) -> None:
        match event:
            case Told(always=True):
                self.apply(Decided("tell", event.text))
            case Told():
                self.unread.append(event)
                self.was_told = True
            case Decided():
                self.decisions.pop(event, None)
                self.decisions[event] = None
            case events.DecisionsDropped():
                self.decisions.clear()
            case events.Posted():
                self.token_digests.append(event.token_digest)
            case events.ApprovalUsed() if event.command in self._approvals:
                self._approvals.remove(event.command)
                self.let_through.append(event.command)

    def begin_cycle(self) -> None:
        """Put what was said so far into this cycle's hand-over. What is said from now on waits for the next."""
        self.being_told, self._handed_over = list(self.unread), self.due

    def note_delivery(self) -> None:
        """A cycle has had the chance to act on its hand-over."""
        self.undelivered = [each for each in self.undelivered if each not in self._handed_over]
        del self.unread[: len(self.being_told)]
        self.being_told, self._handed_over = [], []

    def forget(self, is_moot: Callable[[Asked], bool]) -> None:
        """Whoever asked these has finished, so no other cycle gets the replies, or may use the approvals."""
        self.drop(is_moot)
        commands = [asked.command for asked, _ in self.undelivered if is_moot(asked)]
        self.undelivered = [(asked, replied) for asked, replied in self.undelivered if not is_moot(asked)]
        self._approvals = [command for command in self._approvals if command not in commands]

    def _is_early(self, asked: Asked) -> bool:
        return asked.number in self.of_parked_items and not self.of_parked_items[asked.number].is_finished

    @contextmanager
    def _following_current(self) -> Iterator[None]:
        """A reply that was meant for one question must not answer the next."""
        before = self.current
        yield
        if before is not None and self.current != before:
            self.serial += 1
            self.token_digests.clear()


def decision(asked: Asked, replied: Replied) -> Decided:
    """A reply, with as much of its question as an agent needs to understand it."""
    about = shorten(asked.text, 400)
    if asked.command is not None and asked.cause == "call":
        about = f"your call `{shorten(asked.command, 400)}`, which did not run"
    return Decided(replied.reply, replied.text, about)


def is_fitting(replied: Replied, asked: Asked) -> bool:
    """Whether the reply can answer the question. One about whose changes some files hold needs a yes or a no."""
    return replied.reply != "answer" or asked.cause != "unclear_change"


def from_result(result: Json) -> Asked:
    """The question in a `need_input` result."""
    kind = result.get("kind") if result.get("kind") in get_args(QuestionKind) else "decision"
    said = said_in(result, "question", "deliverable", "notes")
    text = shorten(said, 2000) or "the agent needs input, and did not say what"
    options = tuple(shorten(str(option), 300) for option in (result.get("options") or ())[:20])
    return Asked(cast(QuestionKind, kind), text, "result", options=options)


def from_refusal(refused: Refused) -> Asked:
    """The question for an agent that lacks a credential, credit or permission."""
    return Asked("missing", refused.text, "refused")


def read_reply(line: str, asked: Asked) -> Replied | None:
    """What a typed line means; None for an empty one. Only a bare yes approves: `a bad idea` is an answer."""
    line = line.strip()
    word, _, rest = line.partition(" ")
    if not line:
        return None
    if line.lower() in _YES:
        return Replied("approve")
    if line.lower() in _NO or word.lower().rstrip(":,") in ("d", "deny"):
        return Replied("deny", rest.strip())
    return Replied("answer", chosen_option(line, asked))


def chosen_option(text: str, asked: Asked) -> str:
    """The option that a bare number stands for, else the text itself."""
    return {str(index): option for index, option in enumerate(asked.options, 1)}.get(text.strip(), text)
