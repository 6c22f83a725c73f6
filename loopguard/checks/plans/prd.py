"""`prd.json`, of snarktank/ralph and ralph-tui."""

from pathlib import Path
from typing import Any

from loopguard.checks.plans.fields import entries
from loopguard.core.plan_items import Item

_LAST = 1e9  # the priority of a story that has none


def read(data: Any, _path: Path) -> list[Item] | None:
    """The user stories; None for another format."""
    if not isinstance(data, dict):
        return None
    names = [name for name, value in data.items() if name == "userStories" or _holds_stories(value)]
    if not names:
        return None
    return [
        Item(
            story.title("title", "name", "description"),
            story.passes(),
            id=story.text("id"),
            details=story.text("description"),
            criteria=story.texts("acceptanceCriteria") or story.texts("steps"),
            priority=story.priority(_LAST),
            depends_on=story.texts("dependsOn"),
        )
        for name in names
        for story in entries(data[name], f"`{name:.40}`")
    ]


def _holds_stories(value: Any) -> bool:
    """People also call the list `stories`, `features` or `tasks`."""
    return isinstance(value, list) and any(isinstance(entry, dict) and "passes" in entry for entry in value)
