"""`loopguard report` and `spend`: what happened, what it cost, and what to do."""

import json
import os
import time
from datetime import date, timedelta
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
from loopguard.core.changes import RunChanges
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, is_live
from loopguard.store.latest import phase
from loopguard.store.places import RunFolder
from loopguard.store.spending import spending_since
from loopguard.views import report as view
from loopguard.views.history import RunHistory
from loopguard.views.page import page
from loopguard.views.spend import Statement
from loopguard.views.status import SeenRun
from loopguard.views.text import printable
from loopguard.workspace.diffs import run_changes


def report(
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one offline page with plots; - is stdout.")
    ] = None,
    whole: Annotated[bool, switch("--all", help="List every cycle and question of a long run.")] = False,
    run_id: RunId = None,
    name: JobName = DEFAULT_JOB,
) -> None:
    """Tell the job's latest run: why it stopped, each cycle's measure, spend and changes, and the next step."""
    if html and whole:
        raise UsageError("the page is bounded in size, so --all is for the text report. Leave out --all or --html")
    run = run_here(name, run_id)
    live = is_live(run.journal)
    history = RunHistory(Reader(run.journal).read(), secrets_of(run))
    seen = SeenRun(history.state, phase(history.state, live=live), time.time(), live and is_suspended(run.trace))
    changes = history.state.mask.over(_changes(run, history.state, by_cycle=html is not None))
    if html is None:
        show(view.report(history, seen, stdout_screen(), changes, whole=whole))
        return
    text = page(history, seen, changes)
    if html == "-":
        show([text.rstrip()])
        return
    try:
        Path(os.path.expanduser(html)).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {html}: {error.strerror}. Name a file in a folder that you can write") from None
    show([f"Wrote {printable(html)}"])


def _changes(run: RunFolder, state: RunState, *, by_cycle: bool) -> RunChanges | None:
    """The run's changes. A report is worth having without them, so a failure to read them is only a warning."""
    if not state.checkpoints:
        return None
    try:
        with history_of(run, state) as checkpoints:
            return run_changes(checkpoints, by_cycle=by_cycle)
    except (UsageError, OSError) as error:
        say(f"warning: the changes are not shown: {error}")
        return None


def spend(
    days: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Calendar days, with today.")] = 30,
    as_json: Annotated[bool, switch("--json", help="Print one object. `usd` is the real dollars.")] = False,
) -> None:
    """Show the dollars and tokens of all your jobs by day, job and model."""
    first_day = date.today() - timedelta(days - 1)
    statement = Statement(spending_since(time.mktime(first_day.timetuple())), days)
    show([json.dumps(statement.as_json())] if as_json else statement.lines(stdout_screen()))
