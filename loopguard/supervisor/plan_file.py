"""Reads the plan's file for the core, and says whose edits are in it."""

import os
import re
from pathlib import Path

from loopguard.checks.plans import PlanError, archived, read_plan
from loopguard.core.events import PlanRead
from loopguard.errors import UsageError
from loopguard.supervisor.recorder import Recorder

_LOGS = ("progress.txt", "claude-progress.txt")  # which loop tools have the agent write beside its plan
_RECORDS = r"(?i)(?:.*/)?(?:[^/]*\.log|(?:claude-)?progress\.txt)|(?:progress|activity)\.md|\.last-branch"
_BACKUP = r"(?:~|-e|\.(?:bak|orig|tmp))$"  # `sed -i -e` makes the second on macOS


def files(folder: Path, name: str | None) -> list[Path]:
    """The plan and the logs beside it. They are the agent's to write, whatever `protect` covers."""
    if name is None:
        return []
    plan = Path(os.path.realpath(folder / name))
    return [plan, plan.parent / "completed" / plan.name, *(plan.parent / log for log in _LOGS)]


def is_bookkeeping(paths: list[str], folder: Path, name: str) -> bool:
    """Whether each of these paths in the folder is the plan, a backup of it, or a record that the loop keeps."""
    top, own = os.path.realpath(folder), files(folder, name)
    folders = [f"{tool}/" for tool in (".taskmaster", ".ralph") if own[0].is_relative_to(Path(top, tool))]
    if not own[0].exists() and (moved := archived(own[0])) and moved not in own:  # its whole folder has moved
        folders += [f"{os.path.relpath(plan.parent, top)}/" for plan in (own[0], moved)]
    return all(
        path.startswith(tuple(folders)) or re.fullmatch(_RECORDS, path) or Path(top, re.sub(_BACKUP, "", path)) in own
        for path in paths
    )


def refresh(recorder: Recorder, folder: Path, *, user_had_it: bool) -> None:
    """Record the file as it stands, if the run has one. A fault that is not the agent's is a `UsageError`."""
    plan = recorder.state.plan
    if plan is None:
        return

    by_user = user_had_it and not plan.may_have_agents_edits  # after a crash, the last cycle's edits are still unread
    try:
        read = plan.splice_to(read_plan(folder / plan.file), by_user=by_user)
    except PlanError as error:
        if by_user and plan.fault is None:
            raise UsageError(f"the plan {plan.file} cannot be read: {error}") from None
        read = PlanRead(by_user, fault=str(error))
    if read.added or read.removed or read.fault != plan.fault or plan.may_have_agents_edits:
        recorder.record(read)
