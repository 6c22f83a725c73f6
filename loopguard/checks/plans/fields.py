"""What the formats share: their error, priorities in words, and the fields of a JSON entry."""

from collections.abc import Iterator
from typing import Any, NamedTuple

PRIORITIES = {"critical": -2, "high": -1, "medium": 0, "low": 1}
_MARKS = ("passes", "status", "done", "complete", "completed", "passed", "passing")


class PlanError(Exception):
    """The plan cannot be read. The text is the cause and the cure."""


class Fields(NamedTuple):
    """One object in a JSON plan. `place` names it in an error."""

    values: dict[str, Any]
    place: str

    def title(self, *names: str) -> str:
        """The first of these fields that holds text."""
        if title := next(filter(None, map(self.text, names)), None):
            return title
        raise PlanError(f"{self.place} has no `{names[0]}`. Give it one")

    def text(self, name: str) -> str:
        """A field that is a string or a number; empty otherwise."""
        value = self.values.get(name)
        return str(value).strip() if isinstance(value, str | int | float) else ""

    def texts(self, name: str) -> tuple[str, ...]:
        """A field that is a list, or one string. Of an object only the text counts, since it may hold a tick."""
        value = self.values.get(name) or []
        return tuple(map(_wording, value if isinstance(value, list) else [value]))

    def require_mark(self, name: str) -> None:
        """Refuse an entry that is marked as finished in another field than `name`: it would stay open for ever."""
        if name not in self.values and (other := next((mark for mark in _MARKS if mark in self.values), None)):
            raise PlanError(f"{self.place} has `{other}`, and only `{name}` can finish it. Give each entry `{name}`")

    def passes(self) -> bool:
        """The field `passes`. The string "false" must not be taken for true."""
        self.require_mark("passes")
        value = self.values.get("passes", False)
        if not isinstance(value, bool):
            raise PlanError(f"{self.place} has `passes` as {value!r:.40}. Write true or false, with no quotes")
        return value

    def priority(self, default: float = 0) -> float:
        """The field `priority`, as a number or a word."""
        text = self.text("priority").lower()
        if text.removeprefix("-").replace(".", "", 1).isdecimal() and len(text) < 16:
            return float(text)
        return PRIORITIES.get(text, default)


def entries(value: Any, name: str) -> Iterator[Fields]:
    """The objects of a list."""
    if not isinstance(value, list):
        raise PlanError(f"{name} is no list. Write it as [{{...}}, {{...}}]")
    for number, entry in enumerate(value, 1):
        if not isinstance(entry, dict):
            raise PlanError(f"entry {number} of {name} is no object. Write it as {{...}}, like the others")
        yield Fields(entry, f"entry {number} of {name}")


def _wording(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(text for name, text in value.items() if isinstance(text, str) and name not in _MARKS)
    return str(value)
