"""Finds the plans that a project keeps, where the loop tools put them."""

from contextlib import suppress
from typing import NamedTuple

from loopguard.checks.plans import PlanError, read_plan
from loopguard.onboarding.project import Project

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
    "scripts/ralph/prd.json",
    "docs/plans/*.md",
    "specs/*/tasks.md",
    ".kiro/specs/*/tasks.md",
    "openspec/changes/*/tasks.md",
)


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
