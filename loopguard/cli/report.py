"""`loopguard report` and `spend`: what happened, what it cost, and what to do."""

import json
import os
import sys
import time
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loopguard.cli.checkpoints import history_of
from loopguard.cli.common import (
    DEFAULT_JOB,
    JobName,
    RunId,
    run_here,
    say,
    secrets_of,
    show,
    stdout_screen,
    switch,
)
from loopguard.contain import is_suspended
from loopguard.core.changes import Work
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.store.journal import Reader, is_live
from loopguard.store.latest import latest_run, phase
from loopguard.store.places import RunFolder
from loopguard.store.spending import spending_since
from loopguard.views import report as view
from loopguard.views.branch import note_leftovers
from loopguard.views.history import RunHistory
from loopguard.views.page import page
from loopguard.views.report_text import for_pull_request, for_terminal
from loopguard.views.spend import statement, statement_as_json
from loopguard.views.status import SeenRun
from loopguard.views.text import printable
from loopguard.workspace.diffs import work_of_branch, work_of_run
from loopguard.workspace.history import History
from loopguard.workspace.worktree import Worktree

_MOST_IN_TEXT, _MOST_IN_A_PAGE = 40, 100  # items, cycles or questions


def report(
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one offline page with diffs and plots; - is stdout.")
    ] = None,
    markdown: Annotated[bool, switch("--markdown", help="Print the body of a pull request.")] = False,
    whole: Annotated[bool, switch("--all", help="List every item, cycle and question of a long run.")] = False,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Tell the job's latest run: what to do, what needs a look, each item with its evidence, and what it cost."""
    if bool(html) + markdown + whole > 1:
        raise UsageError("--html and --markdown are bounded in size, and --all is for the text. Give only one of them")
    run = run_here(name, run_id)
    live = is_live(run.journal)
    history = RunHistory(Reader(run.journal).read(), secrets_of(run))
    seen = SeenRun(history.state, phase(history.state, live=live), time.time(), live and is_suspended(run.trace))
    most = sys.maxsize if whole else _MOST_IN_A_PAGE if html else _MOST_IN_TEXT
    try:
        with history_of(run, history.state) as checkpoints:
            worktree = _worktree_of(run, history.state, checkpoints.store.plain_git)
            shown = _work(run, worktree, checkpoints, patch=bool(html))
            if worktree and worktree.exists and not live:
                note_leftovers(history.state, worktree.staging.leftovers())
            told = view.report(history, seen, shown, _other_runs(run, shown), most=most)
    except (UsageError, OSError) as error:  # a report is worth having without them
        say(f"warning: the changes are not shown: {error}")
        told = view.report(history, seen, most=most)
    if markdown:
        show([for_pull_request(told)])
    elif not html:
        show(for_terminal(told, stdout_screen()))
    elif html == "-":
        show([page(told, history).rstrip()])
    else:
        _write_page(html, page(told, history))


def _worktree_of(run: RunFolder, state: RunState, git: Git) -> Worktree | None:
    """None if a later run has had it."""
    started, job = state.started, run.job
    if not (started and started.branch and run == latest_run(job) and os.path.isdir(started.folder)):
        return None
    return Worktree(git, Path(started.folder), started.name, job.worktree, job.path, partial(secrets_of, run))


def _work(run: RunFolder, worktree: Worktree | None, checkpoints: History, *, patch: bool) -> Work | None:
    """The job's unmerged branch, or else the run's own changes."""
    if worktree:
        runs = (History(each.path, checkpoints.store) for each in run.job.runs())
        if on_branch := work_of_branch(worktree, runs, patch=patch):
            return on_branch
    return work_of_run(checkpoints, patch=patch)


def _other_runs(run: RunFolder, shown: Work | None) -> list[RunHistory]:
    """Those whose work is shown too, as far as they are still kept."""
    ids = {step.run for step in shown.steps} - {run.id} if shown else set()
    return [RunHistory(Reader(each.journal).read(), secrets_of(each)) for each in run.job.runs() if each.id in ids]


def _write_page(path: str, text: str) -> None:
    try:
        Path(os.path.expanduser(path)).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Name a file in a folder that you can write") from None
    show([f"Wrote {printable(path)}"])


def spend(
    days: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Calendar days, with today.")] = 30,
    as_json: Annotated[bool, switch("--json", help="Print one object. `usd` is the real dollars.")] = False,
) -> None:
    """Show the dollars and tokens of all your jobs by day, job and model."""
    first_day = date.today() - timedelta(days - 1)
    rows = list(spending_since(time.mktime(first_day.timetuple())))
    show([json.dumps(statement_as_json(rows, days))] if as_json else statement(rows, days, stdout_screen()))
