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
# Verbs that also name a thing that can be read, as in `deploy list`.
_READABLE = words.SENDS | words.PAYS | {"comment", "merge", "schedule", "archive", "import", "block", "lock", "sync"}
_AFTER_A_NOUN = words.DESTROYS | words.REMOVES | {"create", "update", "trigger", "submit"}


class Reach(IntEnum):
    """How sure it is, apart from its words, that a call goes to a service."""

    UNKNOWN = 0
    LIKELY = 1  # it names an account, a region or a host
    CERTAIN = 2


class Phrase(NamedTuple):
    """A verb, and the words that say what it acts on."""

    verb: str
    before: list[str]
    after: list[str]


def pieces(name: str) -> list[str]:
    """The words in `delete-stream`, `delete_stream` or `DeleteStream`, in lower case."""
    spaced = " ".join(_PIECE.findall(name[:200])).lower()
    spaced = _JOINED_VERB.sub(r" \g<0> ", spaced)
    return re.sub(r"\b(?:pull|merge) requests?\b", "pr", spaced).split()  # these are nouns


def names_any(candidates: Sequence[str], nouns: frozenset[str]) -> bool:
    """Whether one of the words is one of the nouns, or its plural."""
    return any(
        not nouns.isdisjoint((word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)))
        for word in candidates
    )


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
        if found[0] > 0 and later not in PLAIN_READS and later not in ACTING:
            continue  # after a noun the first one is a verb, and this is its object, as in `workflow run test`
        if first in words.RUNS and (later not in words.WORKS_HERE or index == found[0] + 1):
            return index
        if first in _READABLE and later in words.READS:
            return index if index <= found[0] + 2 else found[0]
    return found[0]


def _shows_a_service(phrase: Phrase) -> bool:
    """Whether the words alone show one. Its clients name a collection before the verb, as in `apps update`."""
    verb, nouns = phrase.verb, [*phrase.before, *phrase.after]
    if names_any(nouns, words.ON_A_SERVICE):
        return True
    collections = [noun for noun in phrase.before if noun.endswith("s")]
    if verb in words.REMOVES:
        is_plain = verb in ("remove", "rm", "disable")  # said of any plug-in or setting
        return bool(collections if is_plain else phrase.before) or names_any(phrase.before, words.HOSTED)
    if verb in words.OPERATES:
        return names_any(nouns, words.HOSTED)
    return verb not in ("create", "add") and names_any(collections, words.HOSTED)  # those two also write scaffolds


def judge(name: str, phrase: Phrase, reach: Reach) -> None:
    """Raise `Held` if the phrase says that `name` destroys, sends or changes something on a service."""
    verb = phrase.verb
    it = name if reach is Reach.CERTAIN else f"{name} looks as if it"
    if _shows_a_service(phrase):
        reach = max(reach, Reach.LIKELY)
    if verb in words.PAYS:
        raise Held(f"{it} moves money", "spend")
    if verb in words.SENDS:
        raise Held(f"{it} sends or publishes something")
    if verb in words.DESTROYS or (verb in words.REMOVES and reach):
        raise Held(f"{it} destroys something outside the project")
    starts_remote_work = reach is Reach.CERTAIN or (reach and names_any(phrase.before, words.STARTED_ON_A_SERVICE))
    if (verb in words.CHANGES and reach) or (verb in words.RUNS and starts_remote_work):
        raise Held(f"{it} changes something on a service")
