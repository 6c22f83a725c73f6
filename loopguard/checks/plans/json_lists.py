"""Plans in JSON: `prd.json`, `feature_list.json`, Task Master's `tasks.json`, beads, and people's variations on them.

All are lists of entries, each with a title and a field that marks it as finished. Only the names of the fields differ.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopguard.core.events import Json
from loopguard.core.plan.items import PRIORITIES, Item, PlanError

_LISTS = ("userStories", "user_stories", "stories", "features", "tasks", "subtasks", "items", "todos")
_TITLES = ("title", "name", "description", "task", "story", "feature", "text")
_CRITERIA = ("acceptanceCriteria", "acceptance_criteria", "acceptance", "criteria", "steps", "testStrategy")
_DEPENDENCIES = ("dependsOn", "depends_on", "dependencies")
_FLAGS = ("passes", "passed", "passing", "done", "complete", "completed")
_MARKS = (*_FLAGS, "status")
_FINISHED = r"(?:done|completed?|finished|pass(?:es|ed|ing)?|verified|closed|resolved|shipped)\b"
_NOT_REQUIRED = r"(?:cancell?ed|deferred|skipped|dropped|obsolete|wontfix)\b"
_NO_WORK = ("message", "event", "gate")  # types of issue that agents and tools keep for themselves in beads
_LAST = 1e9  # the priority of an entry that has none, where the others are numbered


def read(text: str, path: Path) -> list[Item]:
    """The entries of the file's lists, each group after its parts."""
    try:
        lists = _lists_of_work(_decoded(text), path)
        return [item for name, entries in lists.items() for item in _items(entries, name)]
    except json.JSONDecodeError as error:
        raise PlanError(f"line {error.lineno}, column {error.colno}: {error.msg}. Correct the JSON there") from None
    except (RecursionError, ValueError):
        raise PlanError("it holds a value that is too deep or too long. Remove that value") from None


def _decoded(text: str) -> Any:
    """A decimal number is kept as text, so that the ids 1.1 and 1.10 differ, and 2.0 is 2."""
    return json.loads(text, parse_float=lambda number: number.removesuffix(".0"))


def _lists_of_work(data: Any, path: Path) -> Json:
    """The lists that hold the work, each under the name by which an error message calls it."""
    if not isinstance(data, dict):
        return {"the list": data}
    if names := _names_of_work(data):
        return {f"`{name:.40}`": data[name] for name in names}
    if tags := [name for name, value in data.items() if isinstance(value, dict) and _names_of_work(value)]:
        return _lists_of_work(data[_current_tag(tags, path)], path)
    raise PlanError("it is in no known format. It needs a list of entries, each with `title`, and `passes` or `status`")


def _names_of_work(data: Json) -> list[str]:
    """The keys of the lists that hold the work.

    Risks and questions have a `status` too, so a list with an unknown name counts only if none has a known one.
    """
    marked = [name for name, value in data.items() if _is_marked(value)]
    certain = [name for name in marked if name in _LISTS or _is_marked(data[name], ("passes",))]
    return certain or [name for name in ("userStories", "tasks") if name in data] or marked


def _is_marked(value: Any, marks: tuple[str, ...] = _MARKS) -> bool:
    """Whether it is a list in which an entry, or a part of one, says if it is finished."""
    entries = (entry for entry in value if isinstance(entry, dict)) if isinstance(value, list) else ()
    return any(
        any(mark in entry for mark in marks) or any(_is_marked(entry.get(name), marks) for name in _LISTS)
        for entry in entries
    )


def _current_tag(tags: list[str], path: Path) -> str:
    """Which plan is in use. Task Master keeps several in one file, each under a tag."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        if (tag := json.loads((path.parent.parent / "state.json").read_bytes())["currentTag"]) in tags:
            return str(tag)
    if "master" in tags:
        return "master"
    if len(tags) > 1:
        raise PlanError(
            f"it has the tags {', '.join(tags):.200}, and no `master`. Choose one: task-master use-tag NAME"
        )
    return tags[0]


def _items(entries: Any, name: str, group: Item | None = None) -> Iterator[Item]:
    if not isinstance(entries, list):
        raise PlanError(f"{name} is no list. Write it as [{{...}}, {{...}}]")
    is_numbered = any(isinstance(entry, dict) and _rank(entry) is not None for entry in entries)
    for number, entry in enumerate(entries, 1):
        place = f"entry {number} of {name}"
        if not isinstance(entry, dict):
            raise PlanError(f"{place} is no object. Write it as {{...}}, like the others")
        item = _item_of(entry, place, _LAST if is_numbered else 0)
        if group:
            item = _as_part_of(group, item)
        lists = [key for key in _LISTS if _is_marked(entry.get(key))]
        parts = [part for key in lists for part in _items(entry[key], f"`{key}` in {place}", item)]
        yield from parts
        if not parts or any(mark in entry for mark in _MARKS):  # a phase with no mark of its own is only a heading
            yield item._replace(is_group=any(part.is_required for part in parts))


def _item_of(entry: Json, place: str, default_priority: float) -> Item:
    """One entry, without its parts. `place` is what an error message calls it."""
    title = next(filter(None, (_text(entry, name) for name in _TITLES)), None)
    if title is None:
        raise PlanError(f"{place} has no `title`. Give it one")
    rank = _rank(entry)
    details = (_text(entry, "description"), _text(entry, "details"), _text(entry, "design"))
    return Item(
        title,
        is_ticked=_is_finished(entry, place),
        is_required=not re.match(_NOT_REQUIRED, _text(entry, "status").lower()),
        id=_text(entry, "id"),
        section=_text(entry, "category"),
        details="\n".join(text for text in details if text and text != title),
        criteria=_texts(entry, _CRITERIA),
        priority=PRIORITIES.get(_text(entry, "priority").lower(), default_priority) if rank is None else rank,
        depends_on=_texts(entry, _DEPENDENCIES),
    )


def _as_part_of(group: Item, part: Item) -> Item:
    """Task Master numbers the subtasks of task 4 from 1, and calls them 4.1 from outside."""

    def in_full(name: str) -> str:
        return f"{group.id}.{name}" if group.id and name.isdecimal() else name

    return part._replace(
        id=in_full(part.id),
        is_ticked=part.is_ticked or group.is_ticked,
        is_required=part.is_required and group.is_required,
        section=group.title,
        priority=group.priority,
        depends_on=(*group.depends_on, *map(in_full, part.depends_on)),
    )


def _is_finished(entry: Json, place: str) -> bool:
    for name in _FLAGS:
        value = entry.get(name)
        if isinstance(value, bool):
            return value
        if value is not None and (name == "passes" or "status" not in entry):  # beside a status, it may be a date
            raise PlanError(f"{place} has `{name}` as {value!r:.40}. Write true or false, with no quotes")
    return re.match(_FINISHED, _text(entry, "status").lower()) is not None


def _rank(entry: Json) -> float | None:
    """A priority such as 2 or "P2"."""
    number = re.fullmatch(r"[pP]?(-?\d{1,15}(?:\.\d+)?)", _text(entry, "priority"))
    return float(number[1]) if number else None


def _text(entry: Json, name: str) -> str:
    value = entry.get(name)
    return str(value).strip() if isinstance(value, str | int) else ""


def _texts(entry: Json, names: tuple[str, ...]) -> tuple[str, ...]:
    """The first of these fields that is set, be it a list or one string."""
    value: Any = next(filter(None, map(entry.get, names)), [])
    return tuple(map(_wording, value if isinstance(value, list) else [value]))


def _wording(value: Any) -> str:
    """The words of a criterion. One that is an object may have a mark too, which changes when the agent ticks it."""
    if isinstance(value, dict):
        return " ".join(text for name, text in value.items() if isinstance(text, str) and name not in _MARKS)
    return str(value)


def read_beads(text: str) -> list[Item]:
    """The issues in the export of beads, one on each line. Each epic comes after its children."""
    issues = dict(_issues(text))
    items = {place: _item_of_issue(issue, place) for place, issue in issues.items()}
    by_id = {item.id: item for item in items.values()}
    for place, issue in issues.items():
        if parent := next(filter(None, map(by_id.get, _linked(issue, "parent-child"))), None):
            depends_on = (*parent.depends_on, *items[place].depends_on)
            items[place] = items[place]._replace(section=parent.title, depends_on=depends_on)
    groups = {item.section for item in items.values() if item.is_required}
    marked = (item._replace(is_group=item.title in groups) for item in items.values())
    return sorted(marked, key=lambda item: item.is_group)


def _issues(text: str) -> Iterator[tuple[str, Json]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            issue = _decoded(line)
        except (ValueError, RecursionError):
            issue = None
        if not isinstance(issue, dict):
            raise PlanError(
                f"line {number} is no JSON object. Put one on each line, or write the file again with `bd export`"
            )
        if issue.get("_type", "issue") == "issue" and issue.get("status") != "tombstone":
            yield f"line {number}", issue


def _item_of_issue(issue: Json, place: str) -> Item:
    item = _item_of(issue, place, default_priority=0)  # some versions leave a priority of 0 out
    is_kept_open = issue.get("status") == "pinned" or any(map(issue.get, ("pinned", "is_template", "ephemeral")))
    return item._replace(
        is_required=item.is_required and not is_kept_open and issue.get("issue_type") not in _NO_WORK,
        depends_on=_linked(issue, "blocks"),
    )


def _linked(issue: Json, kind: str) -> tuple[str, ...]:
    links = issue.get("dependencies")
    return tuple(
        str(link.get("depends_on_id"))
        for link in (links if isinstance(links, list) else ())
        if isinstance(link, dict) and link.get("type") == kind
    )
