"""Reads a plan file into items."""

import glob
import re
from pathlib import Path

from loopguard.checks.plans import json_lists
from loopguard.core.plan.items import Item, PlanError

__all__ = ["PlanError", "archived", "read_plan"]

_LARGEST = 32 << 20
_NOT_READ = {".yaml": "YAML", ".yml": "YAML", ".toml": "TOML", ".csv": "CSV", ".xml": "XML", ".docx": "Word"}
_FORMATS = "a markdown checklist, headings with a `passes` line, a JSON list, or the issues.jsonl of beads"


def read_plan(path: Path) -> list[Item]:
    """The plan's items, each group after its parts. `PlanError` names the line and the cure."""
    if not path.exists():
        path = archived(path) or path
    suffix = path.suffix.lower()
    if suffix in _NOT_READ:
        raise PlanError(f"it is {_NOT_READ[suffix]}, which is not read as a plan. Convert it to {_FORMATS}")
    text = _text_of(path)
    if suffix == ".jsonl":
        items = json_lists.read_beads(_without_fence(text))
    elif suffix == ".json" or re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        items = json_lists.read(_without_fence(text), path)
    else:
        from loopguard.checks.plans import markdown  # loads markdown-it, which a run with no plan does not need

        items = markdown.read(text, path)
    if not items:
        raise PlanError(f"it has no item, such as a line `- [ ] Add X`. A plan is {_FORMATS}")
    return items


def archived(path: Path) -> Path | None:
    """The plan where its tool has moved it once it was finished, as ralphex and OpenSpec do."""
    change, archive = f"{path.parent.name}/{path.name}", path.parent.parent / "archive"
    places = [
        *sorted(archive.glob(f"????-??-??-{glob.escape(change)}")),
        archive / change,  # a name that starts with a date gets no second one
        path.parent / "completed" / path.name,
    ]
    return next((place for place in reversed(places) if place.exists()), None)


def _without_fence(text: str) -> str:
    """JSON that was saved as a chat gave it, on the same lines. No line of JSON can start as a fence does."""
    fences = list(re.finditer(r"(?m)^[ \t]*(?:```|~~~).*", text))
    if len(fences) != 2:
        return text
    return "\n" * text.count("\n", 0, fences[0].end()) + text[fences[0].end() : fences[1].start()]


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
