"""Runs the user's own shell commands (`progress` and `done`) under the cycle's containment."""

from collections.abc import Callable

from loopguard.checks.check import Check, NamedTests
from loopguard.checks.definition import define
from loopguard.checks.outcome import Streams
from loopguard.checks.results import ReportFiles
from loopguard.checks.stages import InstrumentedLine
from loopguard.core import stops
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError
from loopguard.supervisor.commands import Watcher
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.metered import run_metered
from loopguard.supervisor.wakeups import Interrupted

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
    sources: Sources | None,
    evidence: Evidence,
    seen: Checked,
    cycle: int,
    take_names: Callable[[NamedTests], None] | None = None,
) -> Checked:
    """Add what `progress` and `done` show to what is `seen` of the files. Outside a run there are no `sources`."""

    def execute(line: InstrumentedLine, streams: Streams) -> tuple[int, str | None, float]:
        folder = context.task.folder
        reports = ReportFiles(context.run.results, folder, context.settings.results, define(line.command, folder))
        collector = _Collector(streams.take, reports, merges_streams=not line.stages)
        env = reports.variables | {"LOOPGUARD_CYCLE": str(cycle)}
        meter = sources if sources and sources.may_spend(line.command) else None
        outcome, cut = run_metered(context, meter, line.script, env, collector)
        if cut:  # a check that was cut short shows nothing, and the next would be as well
            cut = cut._replace(detail=f"in the check, {cut.detail}")
            raise Interrupted(stops.unenforceable(cut.detail) if cut.cause == "error" else stops.spent(cut))
        if outcome.cause == "requested":
            context.wakeups.raise_if_interrupted()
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
