"""Reads what a command or a tool does from its verb, its nouns, and what is known of where it acts."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from loopguard.gate.rules import vocabulary as words
from loopguard.gate.verdict import Held

ACTING = words.PAYS | words.SENDS | words.DESTROYS | words.REMOVES | words.CHANGES | words.RUNS
VERBS = ACTING | words.READS | words.WORKS_HERE

PLAIN_READS = ("list", "ls", "get", "show", "view", "describe", "status")

_PIECE = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
# As in `deletetable`, `ldapdelete` and `payinvoice`. The short verbs start too many other words to count alone.
_JOINED_VERB = re.compile(
    r"\b(?:delete|destroy)(?=[a-z]{4})|(?<=[a-z]{2})(?<!un)(?:delete|destroy|uploader)\b"
    rf"|\b(?:pay|send|remove|rm|del|drop)(?=(?:{'|'.join(sorted(words.ON_A_SERVICE | words.HOSTED))})s?\b)"
)
_GRAVE = words.PAYS | words.SENDS | words.DESTROYS
_NAMES_WORK = words.PAYS | words.SENDS | (words.ALSO_NOUNS & words.CHANGES)  # which can be read, as in `deploy list`
_AFTER_A_NOUN = words.DESTROYS | words.REMOVES | {"create", "update", "trigger", "submit", "promote"}
_CAN_BE_SENT = ("release", "bundle", "docs", "report", "template", "archive")  # unlike `test` in `test upload`


class Reach(IntEnum):
    """How sure it is that a call goes to a service. One sign makes it possible, and two make it likely."""

    HERE = -1
    UNKNOWN = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


class Phrase(NamedTuple):
    """A verb, and the words that say what it acts on."""

    verb: str
    before: list[str]
    after: list[str]

    @property
    def nouns(self) -> list[str]:
        """The words on both sides of the verb."""
        return [*self.before, *self.after]

    @property
    def is_grave(self) -> bool:
        """Whether the verb is held with no sign of a service."""
        return self.verb in _GRAVE


def pieces(name: str) -> list[str]:
    """The words in `delete-stream`, `delete_stream` or `DeleteStream`, in lower case."""
    spaced = " ".join(_PIECE.findall(name[:200])).lower()
    spaced = _JOINED_VERB.sub(r" \g<0> ", spaced)
    return re.sub(r"\b(?:pull|merge) requests?\b", "pr", spaced).split()  # these are nouns


def names_any(candidates: Sequence[str], nouns: frozenset[str]) -> bool:
    """Whether one of the words is one of the nouns, or its plural."""
    return any(word in nouns or (word.endswith("s") and _is_plural_of(word, nouns)) for word in candidates)


def _is_plural_of(word: str, nouns: frozenset[str]) -> bool:
    return not nouns.isdisjoint((word[:-1], word.removesuffix("es"), f"{word.removesuffix('ies')}y"))


def verb_index(sequence: Sequence[str]) -> int | None:
    """Where the verb stands. One that is also a noun gives way to a later one, as in `run list` or `logs delete`."""
    found = [index for index, word in enumerate(sequence) if word in VERBS]
    if not found:
        return None
    first = sequence[found[0]]
    for index in found[1:]:
        later = sequence[index]
        if first in words.ALSO_NOUNS and later in _AFTER_A_NOUN:
            return index
        if first in _CAN_BE_SENT and later in words.SENDS and index == found[0] + 1:
            return index
        if found[0] > 0 and later not in PLAIN_READS and later not in ACTING:
            continue  # after a noun the first one is a verb, and this is its object, as in `workflow run test`
        if first in words.RUNS and (later not in words.WORKS_HERE or index == found[0] + 1):
            return index
        if first in _NAMES_WORK and later in words.READS:
            return index if index <= found[0] + 2 else found[0]
    return found[0]


def judge(name: str, phrase: Phrase, reach: Reach) -> None:
    """Raise `Held` if the phrase says that `name` acts on a service. The milder the verb, the surer that must be."""
    verb = phrase.verb
    it = name if reach is Reach.CERTAIN else f"{name} looks as if it"
    if reach is Reach.HERE:
        return
    if verb in words.PAYS:
        raise Held(f"{it} moves money", "spend")
    if verb in words.SENDS:
        raise Held(f"{it} sends or publishes something")
    if verb in words.DESTROYS or (verb in words.REMOVES and reach >= Reach.POSSIBLE):
        raise Held(f"{it} destroys something outside the project")
    starts_work = verb in words.RUNS and (reach is Reach.CERTAIN or names_any(phrase.nouns, words.STARTED_ON_A_SERVICE))
    if reach >= Reach.LIKELY and (verb in words.CHANGES or starts_work):
        raise Held(f"{it} changes something on a service")
