"""Runs `setup`, and checks a commit on its own: in a new checkout, with nothing that only the worktree has."""

from dataclasses import replace
from pathlib import Path

from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.core.words import duration, last_lines, shorten, without_escape_codes
from loopguard.errors import UsageError
from loopguard.supervisor.checking import check
from loopguard.supervisor.commands import Watcher
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.metered import raise_if_cut, run_metered

_SETUP_TAIL = 1500  # bytes of a failed setup's output that are shown
_CHECK_TAIL = 12  # lines of a failed check's


class SetupFailed(UsageError):
    """`setup` did not exit with 0."""


class _Tail(Watcher):
    def __init__(self) -> None:
        self.data = b""

    def take(self, stream: int, data: bytes) -> None:
        self.data = (self.data + data)[-_SETUP_TAIL:]


def set_up(context: RunContext, command: str, sources: Sources | None = None) -> None:
    """Run `setup` in the task's folder. Before the run has started there are no `sources`."""
    output = _Tail()
    meter = sources if sources and sources.may_spend(command) else None
    outcome, cut = run_metered(context, meter, command, {"LOOPGUARD_CHECKOUT": str(context.task.checkout)}, output)
    raise_if_cut(cut, "setup")
    context.wakeups.raise_if_interrupted()
    if outcome.cause == "timeout":
        raise SetupFailed(f"setup took more than {duration(context.settings.check_timeout or 0)}. Raise check_timeout")
    if outcome.code or outcome.cause:
        how = f"was ended for {outcome.cause}" if outcome.cause else f"exited with {outcome.code}"
        said = without_escape_codes(output.data.decode(errors="replace")).strip()
        raise SetupFailed(f"setup (`{shorten(command, 200)}`) {how}. Correct it, and run again\n{said}".strip())


def failure_in(top: Path, context: RunContext, sources: Sources) -> str | None:
    """Run `setup` and the check in a new checkout, under the job's caps. Return what went wrong, if anything did."""
    task, trial = replace(context.task, fresh_copy=top), Evidence()
    trial.start(task.caps._replace(plan=None), was_stopped=False)
    with context.commands.working_for(task):
        there = replace(context, task=task)
        try:
            if task.settings.setup:
                set_up(there, task.settings.setup, sources)
        except SetupFailed as error:
            return str(error)
        checked = check(there, sources, trial, Checked(), cycle=context.state.cycles or 1)
    if trial.passes(checked):
        return None
    why = checked.objection or (checked.killed and f"it was killed for {checked.killed}")
    lines = last_lines(checked.tail, _CHECK_TAIL, 200)
    return "\n".join(filter(None, [why, *lines])) or "it printed nothing"
