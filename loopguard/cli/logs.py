"""`loopguard logs`: what the command printed."""

import sys
import time
from contextlib import closing, suppress

import click

from loopguard.cli.looking import POLL, run_here, stdout_screen, write
from loopguard.cli.options import name_option, run_option
from loopguard.core.state import RunState
from loopguard.core.text.words import plural
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, is_live
from loopguard.store.logs import LogReader, parts
from loopguard.store.places import RunFolder
from loopguard.views.log_text import LogText
from loopguard.views.narration import note


@click.option("--cycle", type=int, metavar="N", help="Only this cycle's output.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run, or that cycle, ends.")
@run_option
@name_option
def logs(cycle: int | None, follow: bool, run_id: str | None, name: str) -> None:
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
            print(note(_why_empty(run, cycle, state)), file=sys.stderr)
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
