"""`prd.json`, of snarktank/ralph and ralph-tui."""

from pathlib import Path
from typing import Any

from loopguard.checks.plans.fields import entries
from loopguard.core.plan_items import Item

_LAST = 1e9  # the priority of a story that has none


def read(data: Any, _path: Path) -> list[Item] | None:
    """The user stories; None for another format."""
    if not isinstance(data, dict) or "userStories" not in data:
        return None
    return [
        Item(
            story.title("title", "description"),
            story.passes(),
            id=story.text("id"),
            details=story.text("description"),
            criteria=story.texts("acceptanceCriteria"),
            priority=story.priority(_LAST),
            depends_on=story.texts("dependsOn"),
        )
        for story in entries(data["userStories"], "`userStories`")
    ]
