"""Runs the user's own shell commands (`progress`, `done`, `summarize`) under the cycle's containment."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.measure import Reading
from loopguard.contain import Exit, Launch
from loopguard.core.events import Checked
from loopguard.core.words import last_line, shorten
from loopguard.errors import UsageError
from loopguard.settings import Settings
from loopguard.supervisor.runner import CommandRunner, Watcher, keeper_fault
from loopguard.supervisor.wakeups import Wakeups


class _Collector(Watcher):
    def __init__(self, feed: Callable[[bytes], object], *, with_stderr: bool) -> None:
        self.merges_streams = with_stderr
        self._feed = feed

    def take(self, stream: int, data: bytes) -> None:
        if stream == 1:
            self._feed(data)


class _Outcome(NamedTuple):
    code: int
    killed: str | None
    reading: Reading


class Checker(NamedTuple):
    """The checks of one job."""

    folder: Path
    settings: Settings
    commands: CommandRunner
    wakeups: Wakeups

    def check(self, cycle: int, *, must_start: bool) -> Checked:
        """Measure, and run `done`. With `must_start`, a command that is not found is the user's error."""
        settings = self.settings
        commands = {"progress": settings.progress, "done": settings.done}
        outcomes: dict[str | None, _Outcome] = {}
        for key, command in commands.items():
            if command is not None and command not in outcomes:
                outcomes[command] = outcome = self._read(command, cycle)
                if must_start and outcome.code in (126, 127) and not outcome.killed:
                    raise UsageError(
                        f"the {key} command cannot start: `{shorten(command, 200)}` exited with {outcome.code} "
                        f"({last_line(outcome.reading.tail()) or 'no output'}). Correct it, or give its full path"
                    )
        return _combine(outcomes.get(settings.progress), outcomes.get(settings.done))

    def summarize(self, command: str, text: Path, cycle: int) -> str | None:
        """What the command prints for the text on its stdin; None if it fails."""
        said = bytearray()
        room = self.settings.context.max_size
        collector = _Collector(lambda data: said.extend(data[: room - len(said)]), with_stderr=False)
        outcome = self._run(command, cycle, str(text), collector)
        return None if outcome.code or outcome.cause else said.decode(errors="replace").strip() or None

    def _read(self, command: str, cycle: int) -> _Outcome:
        reading = Reading()
        outcome = self._run(command, cycle, os.devnull, _Collector(reading.feed, with_stderr=True))
        return _Outcome(outcome.code, outcome.cause, reading)

    def _run(self, command: str, cycle: int, stdin: str, collector: _Collector) -> Exit:
        settings = self.settings
        env = {"LOOPGUARD_CYCLE": str(cycle)}
        launch = Launch(["/bin/sh", "-c", command], env, str(self.folder), settings.check_timeout, settings.grace)
        with open(stdin, "rb", buffering=0) as file:
            outcome = self.commands.run(launch, file.fileno(), collector)
        if outcome.cause == "requested":
            self.wakeups.raise_if_interrupted()
        if outcome.cause == "keeper_died":
            raise keeper_fault(outcome)
        if outcome.cause == "cannot_run":
            raise UsageError(outcome.detail)
        return outcome


def _combine(progress: _Outcome | None, done: _Outcome | None) -> Checked:
    """A killed check gives no measure and no count, and is not done."""
    finished = [outcome for outcome in (done, progress) if outcome and not outcome.killed]
    summaries = [summary for outcome in finished if (summary := outcome.reading.summary())]
    if progress:
        measure = None if progress.killed else progress.reading.measure(progress.code)
    else:
        measure = summaries[0].passed if summaries else None
    passes = None if done is None else done.code == 0 and not done.killed
    # What explains the verdict: a measure that could not be read, else a `done` that fails with something to say.
    telling = [progress] if progress and measure is None else [done, progress] if passes is False else [progress, done]
    return Checked(
        measure=measure,
        done=passes,
        tests_run=done.reading.tests_run() if done in finished and done else None,
        progress_tests_run=progress.reading.tests_run() if progress in finished and progress else None,
        tests_failed=max((summary.failed for summary in summaries), default=None),
        tail=next(filter(None, (outcome.reading.tail() for outcome in telling if outcome)), ""),
        killed=next((outcome.killed for outcome in (progress, done) if outcome and outcome.killed), None),
    )
