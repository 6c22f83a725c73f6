"""Importing `tetos.md`: caps as `key: value` lines, with any Markdown round them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from loopguard.onboarding.imported import Imported, Unused
from loopguard.onboarding.phrases import read_phrase
from loopguard.settings import names
from loopguard.settings.units import Unreadable

CAPS = ("turns", "timeout", "memory", "stagnation", "cost", "human")

_MORE_NAMES = {"ciclos": "turns", "time": "timeout"}
# Words that may stand beside the key, as in `custo máximo por dia:`.
_LABEL_WORDS = (
    r"max|maxim[oa]|maximum|limite?|teto|de|do|no|total|por|per|ciclo|cycle|dia|day|diario|daily|execucao|run"
)
_MARKER = r"(?:[-*+•–—]\s|[-•](?=\w)|[0-9]{1,3}[.)]\s|\[[ xX]\]\s)"
_LAYOUT = r"[-*_=|:\s]*|(```|~~~).*|#+(\s[^:0-9]*)?"


class _Line(NamedTuple):
    number: int
    text: str
    key: str | None
    value: str


def read(text: str) -> Imported:
    """The caps of a Markdown file. Titles, rules and comments are passed over; any other unused line is listed."""
    found: dict[str, list[tuple[_Line, Any]]] = {}
    sentences: list[str] = []
    unused: list[Unused] = []
    for line in _lines(text):
        try:
            if line.key is None:
                raise Unreadable("not one of turnos, tempo, memória, estagnação, custo and humano")
            if not line.value:
                raise Unreadable("it has no value")
            if line.key == "human":
                sentences.append(line.value)
                continue
            for name, value in read_phrase(line.key, line.value).items():
                found.setdefault(name, []).append((line, value))
        except Unreadable as fault:
            unused.append(Unused(line.number, line.text, str(fault), line.key))

    values: dict[str, Any] = {}
    for name, places in found.items():
        if len({value for _, value in places}) == 1:
            values[name] = places[0][1]
        else:
            why = f"{name} is given more than once, with different values. Keep one"
            unused += [Unused(line.number, line.text, why, name) for line, _ in places]
    if sentences:
        values["human"] = tuple(sentences)
    return Imported(values, sorted(unused, key=lambda item: item.line))


def _lines(text: str) -> Iterator[_Line]:
    """The lines that say something, with the sub-items and wrapped lines of `humano:` gathered."""
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
    human: _Line | None = None  # the sentence being gathered
    depth, opens_list = 0, False
    for number, raw in enumerate(text.expandtabs(4).split("\n"), start=1):
        if not raw.strip():
            continue
        indent, written = len(raw) - len(raw.lstrip()), raw.strip()
        bare = re.sub(rf"^(?:(?:{_MARKER}|>|#+)\s*)+", "", written)
        line = _Line(number, written, *_split(bare))
        is_item, is_layout = re.match(_MARKER, written), re.fullmatch(_LAYOUT, written)
        if human and not is_layout and (indent > depth or (opens_list and is_item)) and not _ends_list(line):
            if is_item and human.value:
                yield human
            start = "" if is_item else human.value
            human = human._replace(value=f"{start} {_without_emphasis(bare)}".strip())
            continue
        if human:
            yield human
        human = line if line.key == "human" else None
        depth, opens_list = indent, not line.value
        if not human and not is_layout:
            yield line
    if human:
        yield human


def _ends_list(line: _Line) -> bool:
    return line.key == "human" or (line.key is not None and bool(re.search("[0-9]", line.value)))


def _split(bare: str) -> tuple[str | None, str]:
    """The cap that a line names, and its value with any qualifier from the label."""
    label, *rest = re.split(r"[:=|：]|\s[-–—]\s", bare.strip("|"), maxsplit=1)
    words = re.findall(r"[a-z0-9~]+", names.fold(label[:200]))
    named = [word for word in words if not re.fullmatch(_LABEL_WORDS, word)]
    if len(named) != 1:
        return None, ""
    known = names.lookup(_MORE_NAMES.get(named[0], named[0]))
    if known is None or known.name not in CAPS:
        return None, ""
    value = _without_emphasis("".join(rest))
    if known.name == "human" or not value:
        return known.name, value
    amount = re.sub("[*_`\"'“”‘’]", "", re.split(r"\s#|\s//|\|", value)[0])
    qualifiers = [word for word in words if word != named[0] and not word.startswith(("max", "limit", "teto", "de"))]
    return known.name, f"{amount} ({' '.join(qualifiers)})" if qualifiers else amount


def _without_emphasis(text: str) -> str:
    """Text without its bold marks, or the italic ones round a label. The `**` of a glob stays."""
    return re.sub(r"^[*_`]+\s", "", re.sub(r"(?<!/)\*\*(?!/)", "", text)).strip()
