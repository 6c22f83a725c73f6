"""Importing `tetos.md`: caps as `key: value` lines, with any Markdown round them.

A value is a phrase, such as `30 min por ciclo`, `3 ciclos sem avanço` or `US$ 5,00 por dia`. The words round its
quantity are ignored unless they could change what it means.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from loopguard.onboarding.starter import Imported, Unused
from loopguard.settings import KEYS, units
from loopguard.settings.names import fold, lookup
from loopguard.settings.units import MAX_LENGTH, NUMBER, Unreadable

CAPS = ("turns", "timeout", "memory", "stagnation", "cost", "human")

_MORE_NAMES = {"ciclos": "turns", "time": "timeout"}
# Words that may stand beside the key, as in `custo máximo por dia:`.
_LABEL_WORDS = (
    r"max|maxim[oa]|maximum|limite?|teto|de|do|no|total|por|per|ciclo|cycle|dia|day|diario|daily|execucao|run"
)
_MARKER = r"(?:[-*+•–—]\s|[-•](?=\w)|[0-9]{1,3}[.)]\s|\[[ xX]\]\s)"
_LAYOUT = r"[-*_=|:\s]*|(```|~~~).*|#+(\s[^:0-9]*)?"

_CYCLE = r"ciclos?|turnos?|rodadas?|iteracao|iteracoes|voltas?|tentativas?|cycles?|turns?|iterations?|rounds?"
_SCOPES = {
    "cycle": _CYCLE,
    "run": r"total|todo|toda|inteir[oa]|execucao|noite|tarefa|sessao|loop|run|night|task|session|overall",
    "day": r"dia|diari[oa]|day|daily",
}
_KEY_BY_SCOPE = {
    "turns": {"": "turns", "run": "turns"},
    "stagnation": {"": "stagnation", "run": "stagnation"},
    "memory": {"": "memory", "cycle": "memory", "run": "memory"},
    "timeout": {"": "timeout", "cycle": "timeout", "run": "total_time"},
    "cost": {"": "cost", "run": "cost", "cycle": "cycle_cost", "day": "daily_cost"},
    "tokens": {"": "tokens", "run": "tokens", "cycle": "cycle_tokens"},
}
_OFF = r"off|none|nenhum[a]?|desligad[oa]|ilimitad[oa]s?|sem (limite|teto)|no (limit|cap)|unlimited"
_DOUBTFUL = (
    r"ou|or|mil|milhao|milhoes|thousand|million|mei[oa]|half|minimo|minimum|menos|least|talvez|maybe"
    r"|real|reais|euros?|pesos?|canad\w+|austral\w+|brl|eur|gbp|cad|aud|nzd|sgd|hkd|mxn|ars|clp|cop|centavos?|cents?"
)
_OTHER_SPANS = r"hora|semana|semanal|mes|mensal|ano|anual|hour|hourly|week|weekly|month|monthly|year|yearly"
# What may come straight before a bare amount of money without being its currency.
_LEAD_INS = r"ate|de|max|maximo|limite|teto|total|to|most|maximum|limit|of"
# What may come straight after a bare number without being its unit.
_LINKS = rf"{_CYCLE}|vezes|times|seguid[oa]s|consecutiv[oa]s|por|per|a|ao|no|em|in|sem|without|max|maximo|total|cada"
_CURRENCY = r"[a-z]{0,3} ?[$€£¥]|usd|dolar(?:es)?|dollars?"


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
            for name, value in _read_phrase(line.key, line.value).items():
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
    words = re.findall(r"[a-z0-9~]+", fold(label[:200]))
    named = [word for word in words if not re.fullmatch(_LABEL_WORDS, word)]
    if len(named) != 1:
        return None, ""
    known = lookup(_MORE_NAMES.get(named[0], named[0]))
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


def _read_phrase(key: str, phrase: str) -> dict[str, Any]:
    """The settings that a phrase gives for one of the five caps; `8h no total` after `tempo:` is `total_time`."""
    if len(phrase) > MAX_LENGTH:
        raise Unreadable(f"it is longer than {MAX_LENGTH} characters")
    text = fold(re.sub("[-–—−]", "~", phrase)).replace("_", " ").strip(" .;,!")
    if re.fullmatch(_OFF, text):
        return {key: None}
    values: dict[str, Any] = {}
    for clause in _clauses(text, key):
        name, value = _read_clause(key, clause)
        if values.setdefault(name, value) != value:
            raise Unreadable(f"it gives two values for {name}. Keep one")
    return values


def _clauses(text: str, key: str) -> list[str]:
    """The parts that each hold a quantity; a part with none stays with the one before it."""
    if key == "timeout":
        text = re.sub(r"\b(h|horas?|hours?) (?:e|and) (?=[0-9]+ ?min)", r"\1 ", text)
    clauses = [""]
    for part in re.split(r"[;()]|, | e | and | ~ |~>|→| /(?= [^a-z]| us)", text):
        if re.search("[0-9]", part) and re.search("[0-9]", clauses[-1]):
            clauses.append("")
        clauses[-1] += f" {part}"
    return clauses


def _read_clause(key: str, clause: str) -> tuple[str, Any]:
    if key == "cost" and re.search(r"\btokens?\b", clause):
        key, clause = "tokens", re.sub(r"(de )?\btokens?\b", "", clause)
    unit = rf" ?(?!(?:{_LINKS})\b)[a-z%]+"
    pattern = {
        "timeout": rf"(?:{NUMBER}{unit} ?)*{NUMBER}(?:{unit})?",
        "cost": rf"(?:(?:{_CURRENCY}) ?)?{NUMBER}(?: ?(?:{_CURRENCY})|{unit})?",
    }.get(key, rf"{NUMBER}(?:{unit})?")
    found = re.search(pattern, re.sub(r"\b(?!us\b|[ru]\b)([a-z]+) (?=[$€£¥])", r"\1: ", clause))
    if not found:
        raise Unreadable(f"it holds no number. Write {KEYS[key].kind.form}")
    quantity = found[0].strip()
    before, after = found.string[: found.start()], found.string[found.end() :]
    if re.search("[0-9]", after) or before.endswith("~") or re.search(rf"\b({_DOUBTFUL})\b", clause):
        raise Unreadable(f"it is not one plain amount. Write {KEYS[key].kind.form}")
    if key == "cost" and _may_be_foreign(before, quantity, clause):
        raise Unreadable("only an amount of US dollars can be read. Write it as US$ 5")
    if key == "timeout" and re.fullmatch(NUMBER, quantity):
        raise Unreadable(f"{quantity} could be seconds, minutes or hours. Add the unit, as in {quantity} min")
    for digits in re.findall(NUMBER, quantity):
        units.refuse_thousands(digits, ".,")
    name = _KEY_BY_SCOPE[key].get(_scope(key, f"{before} {after}"))
    if name is None:
        raise Unreadable(f"{key} has no cap over that span. Give it for a cycle or a run")
    return name, KEYS[name].kind.read(quantity)


def _may_be_foreign(before: str, quantity: str, clause: str) -> bool:
    if any(unicodedata.category(char) == "Sc" for char in clause.replace("$", "")):
        return True
    return bool(re.fullmatch(NUMBER, quantity) and re.search(rf"\b(?!(?:{_LEAD_INS})\b)[^\W\d]+\.? ?$", before))


def _scope(key: str, words: str) -> str:
    """Whether the words speak of a cycle, a run or a day: "" for none, "?" for some other span or for several."""
    spans = re.findall(r"(?:\b(?:por|per|cada|each|ao) |/ ?)(?!cada\b|todo\b)([a-z]+)", words)
    spans += re.findall(rf"\b({_OTHER_SPANS})\b", words)
    if key not in ("turns", "stagnation"):  # these two count cycles, so there the bare word is no span
        spans += re.findall(rf"\b({'|'.join(_SCOPES.values())})\b", words)
    scopes = {next((name for name, span in _SCOPES.items() if re.fullmatch(span, word)), "?") for word in spans}
    if key == "memory" and scopes == {"cycle", "run"}:
        return "cycle"
    return "?" if len(scopes) > 1 else "".join(scopes)
