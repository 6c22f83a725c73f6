"""Steering a job from another terminal: stopping it, replying, skipping an item, and telling it something."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing

from loopguard.contain import Helpers, continue_supervisor, is_inside, is_suspended
from loopguard.core.events import Asked, DecisionsDropped, Event, Record, Replied, Told, Unparked
from loopguard.core.plan.tracked import Status, TrackedItem
from loopguard.core.plan.tracking import listed
from loopguard.core.questions import chosen_option, is_fitting
from loopguard.core.state import RunState
from loopguard.core.words import shorten
from loopguard.errors import UsageError
from loopguard.project.git import Git
from loopguard.store import control
from loopguard.store.journal import Journal, Reader, is_live
from loopguard.store.latest import latest_run
from loopguard.store.places import JobFolder, RunFolder
from loopguard.supervisor import crash, protecting, unconfirmed_caps
from loopguard.supervisor.recorder import Clock
from loopguard.workspace.worktree import Worktree

_PATIENCE = 60.0
_POLL = 0.02
_MOST_TOLD = 3000  # bytes that may wait for one cycle, and again for all: they take room from the rest of the hand-over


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
    _require_one_question(state, replied)
    asked = state.questions.answered_by(replied)
    if asked is None and job.earlier_caps.exists():
        return _reply_about_caps(job, replied), False
    if run is None or asked is None:
        raise UsageError("this job has no open question. Check the folder and --name; `loopguard status` shows the job")
    replied = replied._replace(text=chosen_option(replied.text, asked) if replied.reply == "answer" else replied.text)
    if not is_fitting(replied, asked):
        raise UsageError("this question is about files, and needs `loopguard approve` or `loopguard deny [TEXT]`")
    if asked.number:
        return state.mask.over(asked), _say(job, replied._replace(number=asked.number))
    order = {"reply": replied.reply, "text": replied.text, "question": state.questions.serial}
    reader = Reader(run.journal)
    reader.fold()
    control.send(run.control, order)
    for _ in _attempts():
        try:
            journal = Journal(run.journal, wait=False)
        except BlockingIOError:
            journal = None
        if any(isinstance(record.event, Replied) and not record.event.number for record in reader.read()):
            return state.mask.over(asked), True
        if journal:
            with closing(journal):
                _record(journal, run, asked, replied)
            return state.mask.over(asked), False
    raise UsageError("the run is still busy with its cycle. Reply again once it has stopped")


def tell(job: JobFolder, text: str, *, always: bool) -> bool:
    """Leave a word for the job's next cycle, or for all. Return whether a live run has taken it."""
    _require_a_person("`tell`")
    _check_room(_latest_state(job), text, always=always)
    return _say(job, Told(text, _new_id(), always))


def drop_decisions(job: JobFolder) -> int:
    """Take back what was told for always, and the earlier replies. Return how many there were."""
    _require_a_person("`tell`")
    count = len(_latest_state(job).questions.decisions)
    _say(job, DecisionsDropped(_new_id()))
    return count


def skip(job: JobFolder, words: str) -> tuple[list[str], bool]:
    """Set an item aside for good. Return its title and those of the items that go with it, and if the run is live."""
    _require_a_person("`skip`")
    state = _latest_state(job)
    if state.plan is None:
        raise UsageError("this job has no plan, and so no item to skip. `loopguard stop` ends its run")
    plan = state.plan
    if words:
        left = [entry for entry in plan.entries if not entry.is_finished and entry.status is not Status.SKIPPED]
        entry = _the_one(_named(left, words), f"unfinished item that {words!r} names, as the last run read the plan")
    else:
        current = plan.in_hand or plan.stuck_on
        is_meant = current is not None and not (current.parked and state.parking.blocked)  # not one that has a reply
        entry = _the_one([*state.parking.blocked, *([current] if current and is_meant else [])], "item to skip")
    parked = state.parking.verdict(entry, "skip", "", _new_id())
    is_live = _say(job, parked)
    state.apply(Record(parked, state.at, state.clock))
    others = [each for each in plan.entries if each.held_by is entry.parked and each is not entry]
    return [state.mask.text(each.item.title) for each in (entry, *others)], is_live


def undo_skip(job: JobFolder, words: str) -> tuple[list[str], bool]:
    """Bring back the item that was skipped last, or any that is named and set aside. It returns as `skip` does."""
    _require_a_person("`skip`")
    state = _latest_state(job)
    aside = [entry for entry in (state.plan.entries if state.plan else []) if entry.parked]
    aside = [entry for entry in aside if entry.parked and not entry.parked.is_returning]
    if words:
        entry = _the_one(_named(aside, words), f"item that is set aside and that {words!r} names")
    else:
        skipped = [entry for each in state.parking.items for entry in aside if entry.parked is each and each.is_skipped]
        entry = _the_one(skipped[-1:], "item that is skipped")
    assert entry.parked is not None
    return [state.mask.text(entry.item.title)], _say(job, Unparked(entry.parked.id))


def note_restored_branch(job: JobFolder, worktree: Worktree, target: str) -> None:
    """Record whether the branch still holds what its last run's verdict is about. The caller has the job's lock."""
    if (run := latest_run(job)) is None:
        return
    with closing(Journal(run.journal)) as journal:
        if (left := journal.state.branch) and left.tip:
            differs = worktree.own.git.run("diff", "--quiet", left.tip, "HEAD", "--").code != 0
            words = f"after `loopguard restore {target}`, the branch is not the work that was checked or reviewed"
            _append(journal, left._replace(restored=words if differs else ""))


def _named(entries: list[TrackedItem], words: str) -> list[TrackedItem]:
    """Those with this id or text or, if there is none, those whose text holds these words."""
    wanted = " ".join(words.casefold().split())

    def names(entry: TrackedItem) -> list[str]:
        return [" ".join(name.casefold().split()) for name in (entry.item.title, entry.item.text, entry.item.id)]

    exact = [entry for entry in entries if wanted in names(entry)]
    if len({entry.item.title for entry in exact}) == 1:  # of items in the same words, the first is next
        return exact[:1]
    return exact or [entry for entry in entries if wanted in names(entry)[0]]


def _the_one(entries: list[TrackedItem], what: str) -> TrackedItem:
    if not entries:
        raise UsageError(f"there is no {what}. `loopguard report` lists the items")
    if len(entries) > 1:
        named = listed(entries)
        raise UsageError(f"there is more than one {what}: {named}. Name one, by its id or by enough of its words")
    return entries[0]


def _require_one_question(state: RunState, replied: Replied) -> None:
    """With several deferred questions, a reply must say which it answers."""
    questions = state.questions
    is_unknown = replied.number and replied.number not in questions.deferred
    if not (is_unknown or (not replied.number and not questions.open and len(questions.deferred) > 1)):
        return
    shown = [f"{each.number}. {shorten(each.command or each.text, 100)}" for each in questions.deferred.values()]
    cause = f"there is no question {replied.number}" if is_unknown else "several questions are open"
    cure = "Name one with --to NUMBER:" if shown else "`loopguard status` shows the job"
    raise UsageError(state.mask.text("\n".join([f"{cause}. {cure}", *shown])))


def _say(job: JobFolder, said: control.Said) -> bool:
    """Get something into the job's journal. Return whether a live run has taken it."""
    sent_to: dict[RunFolder, Reader] = {}
    for _ in _attempts():
        if lock := job.try_lock():
            with lock:
                if not _is_recorded(said, sent_to):  # the run may have ended before it read its pipe
                    with closing(Journal(_latest_loop(job).journal)) as journal:
                        _append(journal, said)
            return False
        if _is_recorded(said, sent_to):
            return True
        if (run := _latest_loop(job)) not in sent_to:
            reader = Reader(run.journal)
            reader.fold()
            if control.send(run.control, control.as_order(said)):
                sent_to[run] = reader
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


def _latest_state(job: JobFolder) -> RunState:
    return Reader(_latest_loop(job).journal).fold()


def _new_id() -> str:
    return os.urandom(8).hex()


def _check_room(state: RunState, text: str, *, always: bool) -> None:
    lasting = [decided.text for decided in state.questions.decisions if decided.reply == "tell"]
    waiting = lasting if always else [told.text for told in state.questions.unread]
    if len("\n".join([*waiting, text]).encode(errors="replace")) > _MOST_TOLD:
        raise UsageError(
            f"one cycle can be told {_MOST_TOLD:,} bytes, and this would be more. Put it in a file, and tell its name"
        )


def _is_recorded(said: control.Said, readers: dict[RunFolder, Reader]) -> bool:
    """They are compared as JSON, which makes a list of each tuple."""
    events = (record.event for reader in readers.values() for record in reader.read())
    return any(type(event) is type(said) and json.dumps(event) == json.dumps(said) for event in events)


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
