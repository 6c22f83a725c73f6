"""The export of beads, `.beads/issues.jsonl`: an issue on each line, with typed links to the others."""

from collections.abc import Iterator

from loopguard.checks.plans import json_lists
from loopguard.core.events import Json
from loopguard.core.plan.items import Item, PlanError

_NO_WORK = ("message", "event", "gate")  # types of issue that agents and tools keep for themselves


def read(text: str) -> list[Item]:
    """The issues that are not deleted, each epic after its children."""
    issues = dict(_issues(text))
    items = {place: _item(issue, place) for place, issue in issues.items()}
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
            issue = json_lists.decoded(line)
        except (ValueError, RecursionError):
            issue = None
        if not isinstance(issue, dict):
            raise PlanError(
                f"line {number} is no JSON object. Put one on each line, or write the file again with `bd export`"
            )
        if issue.get("_type", "issue") == "issue" and issue.get("status") != "tombstone":
            yield f"line {number}", issue


def _item(issue: Json, place: str) -> Item:
    item = json_lists.item_of(issue, place, default_priority=0)  # some versions leave a priority of 0 out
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
