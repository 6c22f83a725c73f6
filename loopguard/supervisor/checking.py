"""Runs the user's own shell commands (`progress` and `done`) under the cycle's containment."""

from collections.abc import Callable

from loopguard.checks.check import Check, NamedTests
from loopguard.checks.definition import define
from loopguard.checks.outcome import Streams
from loopguard.checks.results import ReportFiles
from loopguard.checks.stages import InstrumentedLine
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError
from loopguard.supervisor.commands import Watcher, keeper_fault
from loopguard.supervisor.context import RunContext

_BETWEEN_REPORTS = 0.05  # seconds; no pytest starts and ends in less


class _Collector(Watcher):
    def __init__(self, take: Callable[[int, bytes], object], reports: ReportFiles, *, merges_streams: bool) -> None:
        self.merges_streams = merges_streams
        self._take = take
        self._reports = reports

    def take(self, stream: int, data: bytes) -> None:
        self._take(stream, data)

    def poll(self) -> float:
        self._reports.collect()
        return _BETWEEN_REPORTS


def check(
    context: RunContext,
    evidence: Evidence,
    seen: Checked,
    cycle: int,
    take_names: Callable[[NamedTests], None] | None = None,
) -> Checked:
    """Add what `progress` and `done` show to what is `seen` of the files."""

    def execute(line: InstrumentedLine, streams: Streams) -> tuple[int, str | None, float]:
        folder = context.task.folder
        reports = ReportFiles(context.run.results, folder, context.settings.results, define(line.command, folder))
        collector = _Collector(streams.take, reports, merges_streams=not line.stages)
        outcome = context.commands.run_shell(
            line.script, reports.variables | {"LOOPGUARD_CYCLE": str(cycle)}, collector
        )
        if outcome.cause == "requested":
            context.wakeups.raise_if_interrupted()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            raise UsageError(outcome.detail)
        results = reports.read()
        streams.output.take_report(results.by_name, results.summary)
        for refusal in results.refusals[:3] if outcome.cause is None else ():
            context.warn(refusal, urgent=True)
        return outcome.code, outcome.cause, outcome.seconds

    this_check = Check(context.task.folder, context.git, evidence, execute, seen, is_first=cycle == 0)
    checked = this_check.run()
    if take_names:
        take_names(this_check.named)
    return checked
