"""A project's folder and the plans in it, looked at without running any of its code."""

import os
import re
from contextlib import suppress
from fnmatch import translate
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from loopguard.checks.plans import PlanError, read_plan
from loopguard.project.files import own_files, read_start
from loopguard.project.git import Git
from loopguard.project.tests import folder_of_tests

MAX_FILES = 50_000  # nearest the top first, so that `init` in a huge folder still answers at once

_OTHERS_CODE = frozenset({"vendor", "third_party", "site-packages"})  # its tests are not the suite to run

_AT_THE_TOP = (
    "plan.md",
    "implementation_plan.md",
    "fix_plan.md",
    "prd.json",
    "feature_list.json",
    "tasks.md",
    "todo.md",
)
_FURTHER_IN = (
    ".ralph/fix_plan.md",
    ".taskmaster/tasks/tasks.json",
    ".beads/issues.jsonl",
    "scripts/ralph/prd.json",
    "docs/plans/*.md",
    "specs/*/tasks.md",
    ".kiro/specs/*/tasks.md",
    "openspec/changes/*/tasks.md",
)


class Project:
    """The files of a folder, less the hidden, installed and built ones."""

    def __init__(self, folder: Path, git: Git) -> None:
        self.folder = folder.absolute()
        paths = (PurePosixPath(path) for path in islice(own_files(self.folder, git), MAX_FILES) if path.isprintable())
        self.files = sorted(path for path in paths if _OTHERS_CODE.isdisjoint((folder_of_tests(path) or path).parts))
        self.in_git = self.has_here_or_above(".git")

    def has(self, path: str) -> bool:
        return os.path.exists(self.folder / path)

    def existing(self, *paths: str) -> list[str]:
        return list(filter(self.has, paths))

    def has_here_or_above(self, name: str) -> bool:
        return any(os.path.exists(parent / name) for parent in (self.folder, *self.folder.parents))

    def text(self, path: str | PurePosixPath) -> str:
        """The start of a file, or nothing where it cannot be read."""
        return read_start(self.folder / path)

    def named(self, *patterns: str) -> list[PurePosixPath]:
        """The files, at any depth, whose name matches a pattern."""
        matches = re.compile("|".join(map(translate, patterns))).match
        return [path for path in self.files if matches(path.name)]


class FoundPlan(NamedTuple):
    """A plan with work left in it."""

    file: str
    open_items: int

    @property
    def turns(self) -> int:
        """A cycle for each item, and more for those that take two or that the agent adds."""
        return self.open_items + max(self.open_items // 2, 6)


def find_plans(project: Project) -> list[FoundPlan]:
    """The likeliest first. Of several in one place, that is the last by name, since they are dated or numbered."""
    top = {path.name.lower(): project.folder / path for path in project.files if len(path.parts) == 1}
    paths = [top[name] for name in _AT_THE_TOP if name in top]
    further_in = [path for pattern in _FURTHER_IN for path in sorted(project.folder.glob(pattern), reverse=True)]
    plans = []
    for path in sorted([*paths, *further_in], key=lambda path: path.name.lower() == "todo.md"):
        with suppress(PlanError):
            if count := sum(item.is_required and not item.is_ticked for item in read_plan(path)):
                plans.append(FoundPlan(str(path.relative_to(project.folder)), count))
    return plans
