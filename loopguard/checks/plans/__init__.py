"""Reads a plan file into items."""

import glob
from pathlib import Path

from loopguard.checks.plans import json_lists
from loopguard.core.plan.items import Item, PlanError

__all__ = ["PlanError", "archived", "read_plan"]

_LARGEST = 32 << 20


def read_plan(path: Path) -> list[Item]:
    """The plan's items, each group after its parts. `PlanError` names the line and the cure."""
    if not path.exists():
        path = archived(path) or path
    text = _text_of(path)
    if path.suffix.lower() == ".json":
        items = json_lists.read(text, path)
    else:
        from loopguard.checks.plans import markdown  # loads markdown-it, which a run with no plan does not need

        items = markdown.read(text)
    if not items:
        raise PlanError("it has no item. Write one for each piece of work; in markdown, a line such as `- [ ] Add X`")
    return items


def archived(path: Path) -> Path | None:
    """The plan where its tool has moved it once it was finished, as ralphex and OpenSpec do."""
    change = glob.escape(f"{path.parent.name}/{path.name}")
    places = [
        *sorted((path.parent.parent / "archive").glob(f"????-??-??-{change}")),
        path.parent / "completed" / path.name,
    ]
    return next((place for place in reversed(places) if place.exists()), None)


def _text_of(path: Path) -> str:
    try:
        if not path.is_file():
            raise PlanError("there is no such file. Put it there, or correct `plan`")
        if path.stat().st_size > _LARGEST:
            raise PlanError("it is larger than 32M. Split it into several plans")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PlanError(f"{error.strerror}. Check its permissions") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PlanError(f"line {line} is not UTF-8. Save the file as UTF-8") from None
