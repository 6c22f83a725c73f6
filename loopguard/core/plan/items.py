"""An item of a plan, and finding it again after the plan has been edited."""

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from loopguard.core.events import Json
from loopguard.core.words import shorten

PRIORITIES = {"critical": -2, "high": -1, "medium": 0, "low": 1}
_WORD = r"[^\W_]+"
_DONE_WORDS = frozenset({"done", "complete", "completed"})
_CANCELLING_NOTE = (
    r"(?:skip(?:ped|ping)?|cancell?ed|deferred|postponed|dropped|blocked|obsolete|wontfix|n a|out of scope"
    r"|(?:won t|will not|cannot|can t) (?:do|fix|be)|(?:not|no longer) (?:needed|required|done|implemented|possible))\b"
)


class PlanError(Exception):
    """The plan cannot be read. The text is the cause and the cure."""


class Item(NamedTuple):
    """One piece of work, as the plan's file has it."""

    text: str
    is_ticked: bool = False
    is_required: bool = True
    id: str = ""
    section: str = ""  # the heading or the item above it
    details: str = ""  # for the agent, who may rewrite them
    criteria: tuple[str, ...] = ()  # to remove one is to reword the item
    priority: float = 0  # the lowest comes first
    depends_on: tuple[str, ...] = ()  # ids
    is_group: bool = False  # its work is that of the items under it

    @classmethod
    def from_json(cls, stored: Json) -> "Item":
        known = {name: value for name, value in stored.items() if name in cls._fields}
        known |= {name: tuple(known.get(name, ())) for name in ("criteria", "depends_on")}
        return cls(**known)

    def to_json(self) -> Json:
        """The fields that differ from their defaults."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults.get(name)}

    @property
    def title(self) -> str:
        """Its id and its text, on one line."""
        return " ".join([self.id, *self.text.split()]).strip()

    def quoted(self, limit: int = 200) -> str:
        return f'"{shorten(self.title, limit)}"'


def find_again(known: Sequence[Item], present: Sequence[Item]) -> dict[int, int]:
    """For the index of each known item, its index among those present.

    An item is the same wherever it stands and however it is numbered, also with a note appended to it.
    """
    known_words, present_words = [_words(item.text) for item in known], [_words(item.text) for item in present]
    found: dict[int, int] = {}
    lengths = set(map(len, known_words))

    def exact(index: int) -> Iterator[tuple[str, ...]]:
        yield present_words[index]

    def without_note(index: int) -> Iterator[tuple[str, ...]]:
        for start in reversed(_note_starts(present[index].text)):
            if start in lengths:
                yield present_words[index][:start]

    # Plans repeat texts such as "Write tests", so items that are still in their place are paired first.
    places: tuple[Callable[[Item], Hashable], ...] = (lambda item: (item.id, item.section), lambda _: None)
    for place in places:
        for readings in (exact, without_note):
            waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
            for index, item in enumerate(known):
                if index not in found:
                    waiting[place(item), known_words[index]].append(index)
            taken = set(found.values())
            for index, item in enumerate(present):
                if index in taken or not waiting:
                    continue
                if same := next(filter(None, (waiting.get((place(item), words)) for words in readings(index))), None):
                    found[same.popleft()] = index
    return found


def weakening(known: Item, present: Item) -> str | None:
    """How an item that was found again now asks for less, if it does."""
    note = " ".join(_words(present.text)[len(_words(known.text)) :])
    if re.match(_CANCELLING_NOTE, note):
        return "cancelled"
    if known.is_required and not present.is_required:
        return "made optional or cancelled"
    if known.criteria != present.criteria:
        criteria = " ".join(_words(" ".join(present.criteria)))
        if any(" ".join(_words(criterion)) not in criteria for criterion in known.criteria):
            return "stripped of a criterion"
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@lru_cache(maxsize=10_000)
def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(_WORD, _folded(text)))


def _note_starts(text: str) -> list[int]:
    """The words at which a note may begin. Words that only go on with the sentence are a rewording."""
    pairs = re.findall(rf"([\W_]*)({_WORD})", _folded(text) + " end")[:-1]
    return [index for index, (gap, word) in enumerate(pairs) if index and (gap != " " or word in _DONE_WORDS)]


def held_with(index: int, items: Sequence[Item], *, is_skipped: bool) -> set[int]:
    """An item, its parts, and all that depends on one of them. A group waits for a part, unless that is skipped."""
    held: set[int] = set()
    waiting = [(index, True)]
    while waiting:
        at, with_parts = waiting.pop()
        if at in held:
            continue
        held.add(at)
        item = items[at]
        for other_at, other in enumerate(items):
            is_part = with_parts and item.is_group and other.section == item.title
            if is_part or (item.id and item.id in other.depends_on):
                waiting.append((other_at, True))
            elif other.is_group and other.title == item.section and not is_skipped:
                waiting.append((other_at, False))
    return held
