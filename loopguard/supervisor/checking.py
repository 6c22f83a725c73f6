"""Runs the user's own shell commands (`progress` and `done`) under the cycle's containment."""

import os
from collections.abc import Callable

from loopguard.checks.check import Check
from loopguard.checks.outcome import Streams
from loopguard.checks.stages import InstrumentedLine
from loopguard.contain import Exit, Launch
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
        ended = _run(context, line.script, cycle, _Collector(streams.take, merges_streams=not line.stages))
        return ended.code, ended.cause, ended.seconds

    return Check(context.task.folder, context.git, evidence, execute, seen, is_first=cycle == 0).run()


def _run(context: RunContext, script: str, cycle: int, collector: _Collector) -> Exit:
    settings, env = context.settings, {"LOOPGUARD_CYCLE": str(cycle)}
    launch = Launch(["/bin/sh", "-c", script], env, str(context.task.folder), settings.check_timeout, settings.grace)
    with open(os.devnull, "rb", buffering=0) as file:
        outcome = context.commands.run(launch, file.fileno(), collector)
    if outcome.cause == "requested":
        context.wakeups.raise_if_interrupted()
    if outcome.cause == "keeper_died":
        raise keeper_fault(outcome)
    if outcome.cause == "cannot_run":
        raise UsageError(outcome.detail)
    return outcome
