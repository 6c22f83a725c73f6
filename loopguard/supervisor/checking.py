"""Runs the user's own shell commands (`progress` and `done`) under the cycle's containment."""

import os
from collections.abc import Callable
from typing import NamedTuple

from loopguard.checks.check import Check
from loopguard.checks.outcome import Streams
from loopguard.checks.stages import InstrumentedLine
from loopguard.contain import Exit, Launch
from loopguard.core.events import Checked
from loopguard.core.progress.evidence import Evidence
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.supervisor.commands import CommandRunner, Watcher, keeper_fault
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Wakeups


class _Collector(Watcher):
    def __init__(self, take: Callable[[int, bytes], object], *, merges_streams: bool) -> None:
        self.merges_streams = merges_streams
        self._take = take

    def take(self, stream: int, data: bytes) -> None:
        self._take(stream, data)


class Checker(NamedTuple):
    """The checks of one job."""

    task: Task
    commands: CommandRunner
    git: Git
    wakeups: Wakeups

    def check(self, evidence: Evidence, seen: Checked, cycle: int) -> Checked:
        """Add what `progress` and `done` show to what is `seen` of the tree."""

        def execute(line: InstrumentedLine, streams: Streams) -> tuple[int, str | None, float]:
            collector = _Collector(streams.take, merges_streams=not line.stages)
            ended = self._run(line.script, cycle, collector)
            return ended.code, ended.cause, ended.seconds

        return Check(self.task.folder, self.git, evidence, execute, seen, is_first=cycle == 0).run()

    def _run(self, command: str, cycle: int, collector: _Collector) -> Exit:
        settings = self.task.settings
        env = {"LOOPGUARD_CYCLE": str(cycle)}
        launch = Launch(["/bin/sh", "-c", command], env, str(self.task.folder), settings.check_timeout, settings.grace)
        with open(os.devnull, "rb", buffering=0) as file:
            outcome = self.commands.run(launch, file.fileno(), collector)
        if outcome.cause == "requested":
            self.wakeups.raise_if_interrupted()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            raise UsageError(outcome.detail)
        return outcome
