"""`.taskmaster/tasks/tasks.json`, of claude-task-master."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopguard.checks.plans.fields import Fields, PlanError, entries
from loopguard.core.plan_items import Item


def read(data: Any, path: Path) -> list[Item] | None:
    """The tasks and subtasks of the current tag; None for another format."""
    if not isinstance(data, dict):
        return None
    if "tasks" not in data:  # files from before tags have it at the top
        tags = {name: tag for name, tag in data.items() if isinstance(tag, dict) and "tasks" in tag}
        if not tags:
            return None
        data = tags[_current_tag(list(tags), path)]
    return [item for task in entries(data["tasks"], "`tasks`") for item in _with_subtasks(task)]


def _current_tag(tags: list[str], path: Path) -> str:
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


def _with_subtasks(fields: Fields) -> Iterator[Item]:
    task = _item(fields)
    subtasks = [_item(each) for each in entries(fields.values.get("subtasks") or [], f"the subtasks of {fields.place}")]
    for subtask in subtasks:
        needs = (other if "." in other else f"{task.id}.{other}" for other in subtask.depends_on)
        yield subtask._replace(
            id=subtask.id if "." in subtask.id else f"{task.id}.{subtask.id}",
            is_ticked=subtask.is_ticked or task.is_ticked,
            is_required=subtask.is_required and task.is_required,
            section=task.title,
            priority=task.priority,
            depends_on=(*task.depends_on, *needs),
        )
    yield task._replace(is_group=bool(subtasks))


def _item(task: Fields) -> Item:
    task.require_mark("status")
    status = task.text("status").lower()
    return Item(
        task.title("title", "description"),
        is_ticked=status in ("done", "completed"),
        is_required=status not in ("cancelled", "deferred"),
        id=task.text("id"),
        details="\n".join(filter(None, [task.text("description"), task.text("details")])),
        criteria=task.texts("testStrategy"),
        priority=task.priority(),
        depends_on=task.texts("dependencies"),
    )
