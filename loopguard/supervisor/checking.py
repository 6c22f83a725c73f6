"""Runs the user's own shell commands (`progress` and `done`) under the cycle's containment."""

from collections.abc import Callable

from loopguard.checks.check import Check
from loopguard.checks.outcome import Streams
from loopguard.checks.stages import InstrumentedLine
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError
from loopguard.supervisor.commands import Watcher, keeper_fault
from loopguard.supervisor.context import RunContext


class _Collector(Watcher):
    def __init__(self, take: Callable[[int, bytes], object], *, merges_streams: bool) -> None:
        self.merges_streams = merges_streams
        self._take = take

    def take(self, stream: int, data: bytes) -> None:
        self._take(stream, data)


def check(context: RunContext, evidence: Evidence, seen: Checked, cycle: int) -> Checked:
    """Add what `progress` and `done` show to what is `seen` of the files."""

    def execute(line: InstrumentedLine, streams: Streams) -> tuple[int, str | None, float]:
        collector = _Collector(streams.take, merges_streams=not line.stages)
        outcome = context.commands.run_shell(line.script, {"LOOPGUARD_CYCLE": str(cycle)}, collector)
        if outcome.cause == "requested":
            context.wakeups.raise_if_interrupted()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            raise UsageError(outcome.detail)
        return outcome.code, outcome.cause, outcome.seconds

    return Check(context.task.folder, context.git, evidence, execute, seen, is_first=cycle == 0).run()
