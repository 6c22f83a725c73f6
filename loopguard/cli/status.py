"""`loopguard status`: where a job stands."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import click

from loopguard.cli.looking import POLL, run_here, secrets_of, show, stdout_screen, write
from loopguard.cli.options import name_option, run_option
from loopguard.contain import is_suspended
from loopguard.core.events import Json
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, is_live
from loopguard.store.latest import latest_run, phase
from loopguard.store.places import JobFolder, RunFolder
from loopguard.views import status as view
from loopguard.views.narration import note
from loopguard.views.status import Snapshot
from loopguard.views.summary import summary
from loopguard.views.text import Screen

_EARLIER_RUNS_LISTED = 3


@click.option("--all", "every_job", is_flag=True, help="List the jobs of every folder, with their last few runs.")
@click.option("--runs", "every_run", is_flag=True, help="List every run that is kept, of this job or of --all.")
@click.option("--watch", is_flag=True, help="Keep it up to date until the run ends, or Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print the object of `run --json`, a line a job.")
@run_option
@name_option
def status(every_job: bool, every_run: bool, watch: bool, as_json: bool, run_id: str | None, name: str) -> None:
    """Say where the job's latest run stands: live, waiting, suspended, ended or crashed."""
    is_list = every_job or every_run
    if is_list and run_id:
        raise UsageError("--all and --runs list several runs, and --run names one. Leave one of them out")
    earlier = 0 if as_json else _EARLIER_RUNS_LISTED  # in JSON, --all is one object a job
    if every_job:
        runs = _RunReader(earlier=None if every_run else earlier)
    elif every_run:
        runs = _RunReader(job=run_here(name).job, earlier=None)
    else:
        runs = _RunReader(run_here(name, run_id))

    def render(snapshots: list[Snapshot], screen: Screen | None) -> list[str]:
        if as_json:
            return [json.dumps(_summary(seen)) for seen in snapshots]
        return view.overview(snapshots, screen) if is_list else view.status(snapshots[0], screen)

    screen = stdout_screen()
    if not watch:
        show(render(runs.read(), screen))
    elif screen and screen.can_redraw and not as_json:
        _redraw(runs, render)
    else:
        _print_changes(runs, render)


_Render = Callable[[list[Snapshot], Screen | None], list[str]]


class _RunReader:
    """Reads one run, or the latest of one job or all, with that many `earlier` runs (None: all)."""

    def __init__(self, run: RunFolder | None = None, job: JobFolder | None = None, earlier: int | None = 0) -> None:
        self._run = run
        self._job = job
        self._earlier = earlier
        self._folds: dict[RunFolder, tuple[Reader, RunState]] = {}
        self._unreadable: set[JobFolder] = set()

    def read(self) -> list[Snapshot]:
        """The runs as they stand: live ones first, then the most recent."""
        runs = [self._run] if self._run else self._latest_runs()
        self._folds = {run: self._folds.get(run) or (Reader(run.journal), _empty_state(run)) for run in runs}
        snapshots = []
        for run, (reader, state) in self._folds.items():
            live = is_live(run.journal)
            if reader.fold(state).started:
                suspended = live and is_suspended(run.trace)
                snapshots.append(Snapshot(state.mask.over(state), phase(state, live=live), time.time(), suspended))
        return sorted(snapshots, key=lambda seen: (not seen.is_live, -seen.state.first_at))

    def watch(self) -> Iterator[list[Snapshot]]:
        """Read again and again, until the one run is over."""
        while True:
            yield (snapshots := self.read())
            if self._run and not snapshots[0].is_live:
                return
            time.sleep(POLL if self._run else 4 * POLL)

    def _latest_runs(self) -> Iterator[RunFolder]:
        for job in [self._job] if self._job else JobFolder.all():
            try:
                if job not in self._unreadable and (run := latest_run(job)):
                    yield run
                    yield from [other for other in reversed(job.runs()) if other != run][: self._earlier]
            except (UsageError, OSError) as error:  # one job must not hide the others
                self._unreadable.add(job)
                print(note(f"warning: {error}"), file=sys.stderr)


def _summary(seen: Snapshot) -> Json:
    fields = summary(seen.state, seen.phase)
    return fields | {"suspended": True} if seen.is_suspended else fields


def _empty_state(run: RunFolder) -> RunState:
    state = RunState()
    state.mask.learn(secrets_of(run))
    return state


def _redraw(runs: _RunReader, render: _Render) -> None:
    from loopguard.terminal.footer import Footer

    footer = Footer(1, write)
    with suppress(KeyboardInterrupt):
        for snapshots in runs.watch():
            screen = Screen.of(1)
            inside = screen._replace(columns=max(screen.columns - 1, 1))
            lines = inside.crop(render(snapshots, inside))
            room = max(screen.rows - 2, 1)
            footer.draw(lines[-room:] if len(snapshots) == 1 else lines[:room], screen)
    footer.erase()
    show(render(runs.read(), Screen.of(1)))


def _print_changes(runs: _RunReader, render: _Render) -> None:
    told: object = None
    with suppress(KeyboardInterrupt):
        for snapshots in runs.watch():
            news = [_summary(seen) | {"seconds": None} for seen in snapshots]
            if news != told:
                told = news
                show(render(snapshots, None))
