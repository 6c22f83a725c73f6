"""Steering a job from another terminal: stopping it, replying to its question, and telling it something."""

import os
import time
from collections.abc import Iterator
from contextlib import closing

from loopguard.contain import Helpers, continue_supervisor, is_inside, is_suspended
from loopguard.core.events import Asked, Event, Record, Replied, Told
from loopguard.core.questions import chosen_option, is_fitting
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.store import control
from loopguard.store.journal import Journal, Reader, is_live
from loopguard.store.latest import latest_run
from loopguard.store.places import JobFolder, RunFolder
from loopguard.supervisor import crash, protecting, unconfirmed_caps
from loopguard.supervisor.recorder import Clock

_PATIENCE = 60.0
_POLL = 0.02
_MOST_TOLD = 3000  # bytes that may wait for one cycle: the hand-over of the default size holds that much whole


def stop(job: JobFolder, *, now: bool) -> list[str]:
    """End the job's live runs, or sweep up after a crashed one. Return what was done, in words."""
    live = [run for run in job.runs() if _send_order(run, {"stop": "now" if now else "after"})]
    if live and not now:
        return [f"run {run.id} {_when_it_stops(run)}. `loopguard stop --now` ends it at once" for run in live]
    for run in live:
        continue_supervisor(run.trace)
    if live:
        for _ in _attempts():
            if not any(is_live(run.journal) for run in live) or is_inside(job.trace):  # it would wait for itself
                break
        return [f"run {run.id} {'is stopping' if is_live(run.journal) else 'has stopped'}" for run in live]
    if job.path.is_dir() and (lock := job.try_lock()):
        with lock:
            return crash.end_leftovers(job) or ["this job is not running"]
    return ["this job is not running"]


def reply(job: JobFolder, replied: Replied) -> tuple[Asked, bool]:
    """Answer the job's open question. Return it masked, and whether the run was live to hear the reply."""
    _require_a_person("a reply")
    run = latest_run(job)
    if run is None or not (run.once and is_live(run.journal)):
        run = latest_run(job, loops_only=True)
    state = Reader(run.journal).fold() if run else RunState()
    asked = state.questions.current
    if asked is None and job.earlier_caps.exists():
        return _reply_about_caps(job, replied), False
    if run is None or asked is None:
        raise UsageError("this job has no open question. Check the folder and --name; `loopguard status` shows the job")
    replied = replied._replace(text=chosen_option(replied.text, asked) if replied.reply == "answer" else replied.text)
    if not is_fitting(replied, asked):
        raise UsageError("this question is about files, and needs `loopguard approve` or `loopguard deny [TEXT]`")
    order = {"reply": replied.reply, "text": replied.text, "question": state.questions.serial}
    reader = Reader(run.journal)
    reader.fold()
    control.send(run.control, order)
    for _ in _attempts():
        try:
            journal = Journal(run.journal, wait=False)
        except BlockingIOError:
            journal = None
        if any(isinstance(record.event, Replied) for record in reader.read()):
            return state.mask.over(asked), True
        if journal:
            with closing(journal):
                _record(journal, run, asked, replied)
            return state.mask.over(asked), False
    raise UsageError("the run is still busy with its cycle. Reply again once it has stopped")


def tell(job: JobFolder, text: str) -> bool:
    """Leave a word for the job's next cycle. Return whether a live run has taken it."""
    _require_a_person("`tell`")
    told = Told(text, os.urandom(8).hex())
    _check_room(Reader(_latest_loop(job).journal).fold(), text)
    sent_to: dict[RunFolder, Reader] = {}
    for _ in _attempts():
        if lock := job.try_lock():
            with lock:
                if not _is_recorded(told, sent_to):  # the run may have ended before it read its pipe
                    with closing(Journal(_latest_loop(job).journal)) as journal:
                        _append(journal, told)
            return False
        if _is_recorded(told, sent_to):
            return True
        run = _latest_loop(job)
        if run not in sent_to and control.send(run.control, {"tell": told.text, "id": told.id}):
            sent_to[run] = Reader(run.journal)
    raise UsageError("the run has not taken it yet, and may be suspended. See in `loopguard report` whether it does")


def _when_it_stops(run: RunFolder) -> str:
    if is_suspended(run.trace):
        return "is suspended, and will stop after `fg` and this cycle"
    return "will stop after this cycle"


def _require_a_person(what: str) -> None:
    if any(is_inside(trace) for trace in JobFolder.all_traces()):
        raise UsageError(f"{what} from inside a cycle is refused. A person must give it, from another terminal")


def _reply_about_caps(job: JobFolder, replied: Replied) -> Asked:
    """`--fresh` went past the question, but a person must still confirm a raised cap."""
    if replied.reply != "approve":
        raise UsageError(f"to refuse the changed caps, edit the caps file. The earlier one is {job.earlier_caps}")
    unconfirmed_caps.forget(job)
    return Asked("decision", "the caps file as it is now, from the next start on")


def _record(journal: Journal, run: RunFolder, asked: Asked, replied: Replied) -> None:
    state = journal.state
    if state.questions.current != asked:
        raise UsageError("the question has changed meanwhile. See `loopguard status`, then reply again")
    if asked.cause == "refused":
        raise UsageError(
            f"no reply can help with this: {state.mask.text(asked.text)}. Put that right, then run it again"
        )
    with Helpers() as helpers:
        protecting.obey(run, state, asked, replied, Git(helpers.run))
    _append(journal, replied)


def _append(journal: Journal, event: Event) -> None:
    """Add to the journal of a run that is not live."""
    journal.append(Record(event, Clock(journal.state.at).at(), journal.state.clock))
    journal.sync()


def _latest_loop(job: JobFolder) -> RunFolder:
    run = latest_run(job, loops_only=True)
    if run is None:
        raise UsageError("this job has not run yet. Check the folder and --name, or put the words into the prompt")
    return run


def _check_room(state: RunState, text: str) -> None:
    waiting = [told.text for told in state.questions.unread]
    if len("\n".join([*waiting, text]).encode(errors="replace")) > _MOST_TOLD:
        raise UsageError(
            f"one cycle can be told {_MOST_TOLD:,} bytes, and this would be more. Put it in a file, and tell its name"
        )


def _is_recorded(told: Told, readers: dict[RunFolder, Reader]) -> bool:
    return any(record.event == told for reader in readers.values() for record in reader.read())


def _send_order(run: RunFolder, order: dict[str, str]) -> bool:
    """Give a live run an order. One that is still starting has no pipe yet."""
    for _ in _attempts():
        if not is_live(run.journal):
            return False
        if control.send(run.control, order):
            return True
    raise UsageError(f"run {run.id} does not listen yet. Try again, or send its process SIGTERM")


def _attempts() -> Iterator[None]:
    """Yield again and again, with a short pause, for as long as a live run is given to react."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL)
