"""Runs the user's own shell commands under the cycle's containment: `setup`, `progress` and `done`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from loopguard.checks.names import Tested
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.core.words import duration, first_few, last_lines, shorten, without_escape_codes
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.supervisor.commands import Watcher
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.metered import raise_if_cut, run_metered
from loopguard.workspace.imports import opened_modules

_BETWEEN_REPORTS = 0.05  # seconds; no pytest starts and ends in less
_SETUP_TAIL = 1500  # bytes of a failed setup's output that are shown
_CHECK_TAIL = 12  # lines of a failed check's


class _Collector(Watcher):
    def __init__(
        self, take: Callable[[int, bytes], object], collect: Callable[[], None], *, merges_streams: bool
    ) -> None:
        self.merges_streams = merges_streams
        self._take = take
        self._collect = collect

    def take(self, stream: int, data: bytes) -> None:
        self._take(stream, data)

    def poll(self) -> float:
        self._collect()
        return _BETWEEN_REPORTS


def check(
    context: RunContext,
    sources: Sources | None,
    evidence: Evidence,
    seen: Checked,
    cycle: int,
    take_names: Callable[[Tested], None] | None = None,
    dispensable: Sequence[str] = (),
) -> Checked:
    """Add what `progress` and `done` show to what is `seen` of the files. Without `sources` they are not metered."""
    # These load the reader of every tool, which a run with no check does not need.
    from loopguard.checks.check import Check
    from loopguard.checks.results import ReportFiles
    from loopguard.checks.stages import MarkedLine

    folder = context.task.folder

    def execute(line: MarkedLine) -> tuple[int, str | None, float]:
        reports = ReportFiles(context.run.results, folder, context.settings.results, line.definition)
        collector = _Collector(line.take, reports.collect, merges_streams=not line.stages)
        env = reports.variables | {"LOOPGUARD_CYCLE": str(cycle)}
        meter = sources if sources and sources.may_spend(line.command) else None
        outcome, cut = run_metered(context, meter, line.script, env, collector)
        raise_if_cut(cut, "the check")
        if outcome.cause == "requested":
            context.wakeups.raise_if_interrupted()
        if outcome.cause == "cannot_run":
            raise UsageError(outcome.detail)
        refusals = reports.read_into(line.output.findings)
        for refusal in refusals[:3] if outcome.cause is None else ():
            context.warn(refusal, urgent=True)
        return outcome.code, outcome.cause, outcome.seconds

    def run() -> Checked:
        this_check = Check(folder, context.git, evidence, execute, seen, is_first=cycle == 0, dispensable=dispensable)
        checked = this_check.run()
        if take_names:
            take_names(this_check.tested)
        return checked

    worktree = context.task.worktree
    if worktree and (cycle == 0 or context.task.fresh_copy):
        return _unless_it_imports(worktree.user_top, context.git, run)
    return run()


def _unless_it_imports(checkout: Path, git: Git, run: Callable[[], Checked]) -> Checked:
    """The user may be at work there, so a module counts only if it is imported during a second check too."""
    with opened_modules(git, checkout) as first:
        checked = run()
    if not first:
        return checked
    with opened_modules(git, checkout, compiled_only=True) as second:
        checked = run()
    if names := sorted(first & second):
        raise UsageError(
            f"the check loads {first_few(names)} from {checkout}, so it tests your checkout and not the agent's work. "
            "Have it keep $PYTHONPATH, as in PYTHONPATH=tests:$PYTHONPATH and without `python -I`, "
            "or have it use an environment that `setup` installs in the worktree"
        )
    return checked


class SetupFailed(UsageError):
    """`setup` did not exit with 0."""


class _Tail(Watcher):
    def __init__(self) -> None:
        self.data = b""

    def take(self, stream: int, data: bytes) -> None:
        self.data = (self.data + data)[-_SETUP_TAIL:]


def set_up(context: RunContext, command: str, sources: Sources) -> None:
    """Run `setup` in the task's folder."""
    output = _Tail()
    meter = sources if sources.may_spend(command) else None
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
