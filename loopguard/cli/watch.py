"""`loopguard status` and `logs`: where a job stands and what it prints, once or while it runs."""

import codecs
import io
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Annotated

import typer

from loopguard.cli.common import (
    DEFAULT_JOB,
    POLL,
    JobName,
    RunId,
    named_jobs_here,
    run_here,
    say,
    secrets_of,
    show,
    stdout_screen,
    switch,
    write,
)
from loopguard.contain import is_suspended
from loopguard.core.events import Json
from loopguard.core.state import RunState
from loopguard.core.words import plural
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, is_live
from loopguard.store.latest import latest_run, phase
from loopguard.store.logs import LogReader, parts
from loopguard.store.places import JobFolder, RunFolder
from loopguard.terminal.console import Footer
from loopguard.views import status as view
from loopguard.views.card import summary
from loopguard.views.status import SeenRun
from loopguard.views.text import Screen, printable

_EARLIER_RUNS_LISTED = 3
_WORDS = re.compile(r"[^\n\t]+")


def status(
    every_job: Annotated[
        bool, switch("--all", help="List the jobs of every folder, with their last few runs.")
    ] = False,
    every_run: Annotated[bool, switch("--runs", help="List every run that is kept, of this job or of --all.")] = False,
    watch: Annotated[bool, switch("--watch", help="Keep it up to date until the run ends, or Ctrl-C.")] = False,
    as_json: Annotated[bool, switch("--json", help="Print the object of `run --json`, a line a job.")] = False,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Say where the job's latest run stands: live, waiting, suspended, ended or crashed."""
    is_list = every_job or every_run
    if is_list and run_id:
        raise UsageError("--all and --runs list several runs, and --run names one. Leave one of them out")
    earlier = None if every_run else 0 if as_json else _EARLIER_RUNS_LISTED  # in JSON, --all is one object a job
    if every_job:
        runs = _RunReader(JobFolder.all, earlier)
    elif name == DEFAULT_JOB and not (run_id or as_json) and (jobs := named_jobs_here()):
        runs, is_list = _RunReader(lambda: jobs, earlier), True
    else:
        run = run_here(name, run_id)
        runs = _RunReader(lambda: [run.job], earlier, only=None if every_run else run)

    def render(seen_runs: list[SeenRun], screen: Screen | None) -> list[str]:
        if as_json:
            return [json.dumps(_summary(seen)) for seen in seen_runs]
        return view.overview(seen_runs, screen) if is_list else view.status(seen_runs[0], screen)

    screen = stdout_screen()
    if not watch:
        show(render(runs.read(), screen))
    elif screen and screen.can_redraw and not as_json:
        _redraw(runs, render)
    else:
        _print_changes(runs, render)


_Render = Callable[[list[SeenRun], Screen | None], list[str]]


class _RunReader:
    """Reads the latest run of some jobs, with that many `earlier` runs (None: all), or `only` one run."""

    def __init__(self, jobs: Callable[[], Iterable[JobFolder]], earlier: int | None, only: RunFolder | None = None):
        self._jobs = jobs
        self._earlier = earlier
        self._run = only
        self._folds: dict[RunFolder, tuple[Reader, RunState]] = {}
        self._unreadable: set[JobFolder] = set()

    def read(self) -> list[SeenRun]:
        """The runs as they stand: live ones first, then the most recent."""
        runs = [self._run] if self._run else self._latest_runs()
        self._folds = {run: self._folds.get(run) or (Reader(run.journal), _state_with_secrets(run)) for run in runs}
        seen_runs = []
        for run, (reader, state) in self._folds.items():
            live = is_live(run.journal)
            if reader.fold(state).started:
                suspended = live and is_suspended(run.trace)
                seen_runs.append(SeenRun(state.mask.over(state), phase(state, live=live), time.time(), suspended))
        return sorted(seen_runs, key=lambda seen: (not seen.is_live, -seen.state.first_at))

    def watch(self) -> Iterator[list[SeenRun]]:
        """Read again and again, until the one run is over."""
        while True:
            yield (seen_runs := self.read())
            if self._run and not seen_runs[0].is_live:
                return
            time.sleep(POLL if self._run else 4 * POLL)

    def _latest_runs(self) -> Iterator[RunFolder]:
        for job in self._jobs():
            try:
                if job not in self._unreadable and (run := latest_run(job)):
                    yield run
                    yield from [other for other in reversed(job.runs()) if other != run][: self._earlier]
            except (UsageError, OSError) as error:  # one job must not hide the others
                self._unreadable.add(job)
                say(f"warning: {error}")


def _summary(seen: SeenRun) -> Json:
    fields = summary(seen.state, seen.phase)
    return fields | {"suspended": True} if seen.is_suspended else fields


def _state_with_secrets(run: RunFolder) -> RunState:
    state = RunState()
    state.mask.learn(secrets_of(run))
    return state


def _redraw(runs: _RunReader, render: _Render) -> None:
    footer = Footer(1, write)
    with suppress(KeyboardInterrupt):
        for seen_runs in runs.watch():
            screen = Screen.of(1)
            inside = screen._replace(columns=max(screen.columns - 1, 1))
            lines = inside.crop(render(seen_runs, inside))
            room = max(screen.rows - 2, 1)
            footer.draw(lines[-room:] if len(seen_runs) == 1 else lines[:room], screen)
    footer.erase()
    show(render(runs.read(), Screen.of(1)))


def _print_changes(runs: _RunReader, render: _Render) -> None:
    """Print the status again whenever more than the elapsed time has changed."""
    printed: list[Json] | None = None
    with suppress(KeyboardInterrupt):
        for seen_runs in runs.watch():
            latest = [_summary(seen) | {"seconds": None} for seen in seen_runs]
            if latest != printed:
                printed = latest
                show(render(seen_runs, None))


def logs(
    cycle: Annotated[int | None, typer.Option(metavar="N", help="Only this cycle's output.")] = None,
    follow: Annotated[bool, switch("--follow", "-f", help="Go on until the run, or that cycle, ends.")] = False,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Print the command's stdout and stderr in the job's latest run."""
    if cycle is not None and cycle < 1:
        raise UsageError(f"there is no cycle {cycle}: they count from 1")
    run = run_here(name, run_id)
    journal, state, text = Reader(run.journal), RunState(), LogText(stdout_screen(), cycle)
    with closing(LogReader(run.logs, cycle)) as reader, suppress(KeyboardInterrupt):
        while True:
            live = is_live(run.journal)  # asked before the reading, so that the last output is not missed
            journal.fold(state)
            for piece in reader.read():
                write(text.piece(*piece))
            if not (follow and live) or _has_ended(cycle, state):
                break
            time.sleep(POLL)
        if cycle is not None and cycle > state.cycles:
            raise UsageError(f"there is no cycle {cycle}: the run has had {plural(state.cycles, 'cycle')}")
        if text.is_empty:
            say(_why_empty(run, cycle, state))
    write(text.end())


def _has_ended(cycle: int | None, state: RunState) -> bool:
    if cycle is None or state.cycle is None:
        return False
    return state.cycles > cycle or (state.cycles == cycle and state.cycle.ended is not None)


def _why_empty(run: RunFolder, cycle: int | None, state: RunState) -> str:
    if cycle is None:
        return "the command has printed nothing" if state.cycle else "no cycle has run"
    kept = parts(run.logs)
    if kept and cycle < kept[0][0]:
        return f"cycle {cycle} has printed nothing, or its output was dropped to bound the log"
    return f"cycle {cycle} has printed nothing"


class LogText:
    """Turns the parts of a log into what to print. On a `screen`, escape codes are spelt out; else bytes are kept."""

    def __init__(self, screen: Screen | None, only: int | None) -> None:
        self._screen = screen
        self._only = only
        self._place = (0, 0)
        self._at_line_start = True
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("backslashreplace"), True)

    @property
    def is_empty(self) -> bool:
        """Whether no part has been seen."""
        return self._place == (0, 0)

    def piece(self, cycle: int, part: int, data: bytes) -> bytes:
        """What to print for the next bytes of a part."""
        last_cycle, last_part = self._place
        self._place = (cycle, part)
        marks = []
        if cycle != last_cycle and self._only is None:
            if cycle > 1 and not last_cycle:
                marks.append(f"no log before cycle {cycle}: nothing was printed, or it was dropped to bound the log")
            marks.append(f"cycle {cycle}")
        next_part = last_part + 1 if cycle == last_cycle else 0
        if part > next_part:
            marks.append("output is missing here: it was dropped to bound the log")
        return b"".join(map(self._mark, marks)) + self._shown(data)

    def end(self) -> bytes:
        """What to print last, so that the shell's prompt starts a line."""
        return self._finish_line() if self._screen else b""

    def _mark(self, text: str) -> bytes:
        return self._finish_line() + (self._screen or Screen()).paint(f"── {text} ──", "cyan").encode() + b"\n"

    def _finish_line(self) -> bytes:
        rest = self._shown(b"", final=True)
        if not self._at_line_start:
            rest += b"\n"
            self._at_line_start = True
        return rest

    def _shown(self, data: bytes, *, final: bool = False) -> bytes:
        if self._screen:
            data = _WORDS.sub(lambda words: printable(words[0]), self._decoder.decode(data, final)).encode()
        if data:
            self._at_line_start = data.endswith(b"\n")
        return data
