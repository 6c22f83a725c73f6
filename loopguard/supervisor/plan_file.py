"""Reads the plan's file for the core, and says whose edits are in it."""

import os
from pathlib import Path

from loopguard.core.events import PlanRead
from loopguard.errors import UsageError
from loopguard.supervisor.recorder import Recorder

_LOGS = ("progress.txt", "claude-progress.txt")  # which loop tools have the agent write beside its plan


def is_bookkeeping(path: str, folder: Path, name: str) -> bool:
    """Whether a path in the folder is the plan, or a file that the plan's tool keeps with it."""
    plan = Path(os.path.relpath(os.path.realpath(folder / name), os.path.realpath(folder)))
    if plan.parts[0] in (".taskmaster", ".ralph") and path.startswith(f"{plan.parts[0]}/"):
        return True
    return Path(path) in (plan, plan.parent / "completed" / plan.name, *map(plan.with_name, _LOGS))


def refresh(recorder: Recorder, folder: Path, *, user_had_it: bool) -> None:
    """Record the file as it stands, if the run has one. A fault that is not the agent's is a `UsageError`."""
    plan = recorder.state.plan
    if plan is None:
        return
    from loopguard.checks.plans import PlanError, read_plan

    by_user = user_had_it and not plan.is_agents  # after a crash, the last cycle's edits are still unread
    try:
        read = plan.splice_to(read_plan(folder / plan.file), by_user=by_user)
    except PlanError as error:
        if by_user and plan.fault is None:
            raise UsageError(f"the plan {plan.file} cannot be read: {error}") from None
        read = PlanRead(by_user, fault=str(error))
    if read.added or read.removed or read.fault != plan.fault or plan.is_agents:
        recorder.record(read)
