"""`loopguard tell`: getting a person's word into the journal of a job, live or stopped."""

import os
import time
from contextlib import closing

from loopguard.contain import is_inside
from loopguard.core.events import Record, Told
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.store import control
from loopguard.store.journal import Journal, Reader
from loopguard.store.latest import latest_run
from loopguard.store.places import JobFolder, RunFolder
from loopguard.supervisor.clock import Clock

MOST_BYTES = 3000  # of all that waits for one cycle: the hand-over of the default size holds that much whole
_PATIENCE = 60.0
_POLL = 0.02


def tell(job: JobFolder, text: str) -> bool:
    """Leave a word for the job's next cycle. Return whether a live run has taken it."""
    if any(is_inside(trace) for trace in JobFolder.all_traces()):
        raise UsageError("`tell` from inside a cycle is refused. A person must say it, from another terminal")
    told = Told(text, os.urandom(8).hex())
    _check_room(Reader(_latest(job).journal).fold(), text)
    sent_to: dict[RunFolder, Reader] = {}
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if lock := job.try_lock():
            with lock:
                if not _is_recorded(told, sent_to):  # the run may have ended before it read its pipe
                    _append(_latest(job), told)
            return False
        if _is_recorded(told, sent_to):
            return True
        run = _latest(job)
        if run not in sent_to and control.send(run.control, {"tell": told.text, "id": told.id}):
            sent_to[run] = Reader(run.journal)
        time.sleep(_POLL)
    raise UsageError("the run has not taken it yet, and may be suspended. See in `loopguard report` whether it does")


def _latest(job: JobFolder) -> RunFolder:
    run = latest_run(job, loops_only=True)
    if run is None:
        raise UsageError("this job has not run yet. Check the folder and --name, or put the words into the prompt")
    return run


def _check_room(state: RunState, text: str) -> None:
    waiting = [told.text for told in state.questions.unread]
    if len("\n".join([*waiting, text]).encode(errors="replace")) > MOST_BYTES:
        raise UsageError(
            f"one cycle can be told {MOST_BYTES:,} bytes, and this would be more. Put it in a file, and tell its name"
        )


def _is_recorded(told: Told, readers: dict[RunFolder, Reader]) -> bool:
    return any(record.event == told for reader in readers.values() for record in reader.read())


def _append(run: RunFolder, told: Told) -> None:
    with closing(Journal(run.journal)) as journal:
        journal.append(Record(told, Clock(journal.state.at).at(), journal.state.clock))
        journal.sync()
