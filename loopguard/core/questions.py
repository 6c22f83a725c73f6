"""The questions that wait for a person, what a typed reply means, and the replies that wait for the agent."""

from typing import cast, get_args

from loopguard.core.events import Asked, Json, QuestionKind, Refused, Replied, Told
from loopguard.core.text.words import shorten

_YES = ("a", "approve", "y", "yes", "s", "sim")
_NO = ("d", "deny", "n", "no", "não", "nao")


class Questions:
    """Questions are answered in the order they were asked."""

    def __init__(self) -> None:
        self.open: list[Asked] = []
        self.undelivered: list[tuple[Asked, Replied]] = []  # for the next cycle's hand-over
        self.approved: list[str] = []  # commands that may each run once
        # Approved commands that have run in this cycle. When the agent reports one, the gate must not hold it again.
        self.let_through: list[str] = []
        self.answered = 0  # how many; this tells the current question from an earlier one in the same words
        self.token_digests: list[str] = []  # of the tokens that can answer the current question
        self.told: list[Told] = []  # for the next cycle that starts
        self.being_told: list[Told] = []  # in the latest cycle's hand-over, until a cycle has had the chance to read it

    @property
    def current(self) -> Asked | None:
        """The question that the next reply answers."""
        return self.open[0] if self.open else None

    @property
    def has_unused_approval(self) -> bool:
        """Whether a person approved a held call that no cycle has had the chance to make."""
        return any(asked.cause == "call" and asked.command in self.approved for asked, _ in self.undelivered)

    def knows_of(self, cause: str) -> bool:
        """Whether a question of this kind is open, or has a reply that no cycle has had the chance to act on."""
        return any(asked.cause == cause for asked in (*self.open, *(asked for asked, _ in self.undelivered)))

    def ask(self, asked: Asked) -> None:
        if asked not in self.open:
            self.open.append(asked)

    def reply(self, replied: Replied) -> Asked | None:
        """Close the current question, and return it."""
        if not self.open:
            return None
        asked = self.open.pop(0)
        self.answered += 1
        self.token_digests.clear()
        if replied.reply == "approve" and asked.command is not None:
            self.approved.append(asked.command)
        if not replied.live:
            self.undelivered.append((asked, replied))
        return asked

    @property
    def unread(self) -> list[Told]:
        """What a person told, and no cycle has had the chance to act on."""
        return [*self.being_told, *self.told]

    def begin_cycle(self) -> None:
        """Put what was told so far into this cycle's hand-over. What is told from now on waits for the next."""
        self.let_through.clear()
        self.being_told, self.told = self.unread, []

    def note_delivery(self) -> None:
        """A cycle has had the chance to act on its hand-over."""
        self.undelivered.clear()
        self.being_told.clear()

    def use_approval(self, command: str) -> None:
        if command in self.approved:
            self.approved.remove(command)
            self.let_through.append(command)

    def drop_refusals(self) -> None:
        """Close the questions about a missing credential. They need no reply, since the next start tries again."""
        self.open = [asked for asked in self.open if asked.cause != "refused"]


def is_fitting(replied: Replied, asked: Asked) -> bool:
    """Whether the reply can answer the question. One about whose changes some files hold needs a yes or a no."""
    return replied.reply != "answer" or asked.cause != "unclear_change"


def from_result(result: Json) -> Asked:
    """The question in a `need_input` result."""
    kind = result.get("kind") if result.get("kind") in get_args(QuestionKind) else "decision"
    parts = [str(result[key]) for key in ("question", "deliverable", "notes") if result.get(key)]
    text = shorten(" — ".join(parts), 2000) or "the agent needs input, and did not say what"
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
