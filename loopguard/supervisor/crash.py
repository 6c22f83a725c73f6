"""Picking up after a loopguard that died: its processes, its protected paths and its dollars."""

from collections.abc import Callable, Mapping
from pathlib import Path

from loopguard.agents.recordings import recount
from loopguard.contain import recover
from loopguard.core import events
from loopguard.core.words import shorten
from loopguard.project.git import Git
from loopguard.relay.reservations import take_in_flight
from loopguard.store.places import JobFolder
from loopguard.supervisor import checkpointing, protecting
from loopguard.supervisor.cycle.sources import in_flight_file
from loopguard.supervisor.recorder import Recorder
from loopguard.workspace import locks
from loopguard.workspace.store import Store
from loopguard.workspace.trial import FolderTrial


def end_leftovers(job: JobFolder) -> list[str]:
    """Wait for an earlier keeper to end what it ran, or do that for it. Return words on what was ended."""
    ended = recover(job.trace)
    return [f"ended what a crashed run left running: {shorten(', '.join(ended), 400)}"] if ended else []


def was_cut_off(recorder: Recorder) -> bool:
    """Whether the run's latest cycle has no end."""
    return recorder.state.cycle is not None and recorder.state.cycle.ended is None


def settle_files(
    job: JobFolder, checkout: Path, previous: Recorder | None, git: Git, warn: Callable[[str], object]
) -> events.Asked | None:
    """Undo a trial, save what the last cycle left, and ask about files that have changed in either or since."""
    runs, store = job.runs(), Store(job.path, git, checkout)
    if not runs:
        return None
    try:
        was_in_trial = FolderTrial.cut_off(store) is not None
        asked = checkpointing.finish_cut_off_trial(previous.run if previous else runs[-1], store, warn)
        if previous is None:
            return asked
        state = previous.state
        checkpointing.catch_up_after_crash(previous, git)
        was_checking = state.ended is None and state.cycle is not None and state.cycle.checked is None
        is_asked = any(each.cause in ("tampering", "unclear_change") for each in state.questions.open)
        if (was_cut_off(previous) or was_checking or was_in_trial) and not is_asked:
            about_protected_paths = protecting.after_crash(previous.run, state.cycles, store)
            asked = asked or about_protected_paths  # a reply to either settles both
    finally:
        store.release()
    if asked:
        previous.record(asked)
    return asked


def count_in_flight(recorder: Recorder) -> None:
    """Count the relay's requests that were open, of a cycle or else of a check, at their reserves."""
    for usage in take_in_flight(in_flight_file(recorder.run)):
        recorder.record(usage._replace(aside=not was_cut_off(recorder)))


def end_cycle(recorder: Recorder, prices: Mapping[str, Mapping[str, float]], leftovers: list[str]) -> None:
    """Count what the cycle spent after its last record, and close it."""
    state, cycle = recorder.state, recorder.state.cycle
    assert cycle is not None
    assert state.started is not None
    seconds = round(state.clock - cycle.started_clock, 3)
    requests = recount(recorder.run.exchange, prices)
    usd = sum(usage.usd or 0 for usage in requests) - (cycle.usd or 0)
    tokens = sum(usage.tokens for usage in requests) - (cycle.tokens or 0)
    if usd > 1e-9 or tokens > 0:
        priced = any(usage.usd is not None for usage in requests)
        largest = max(usage.usd or 0 for usage in requests)
        # A sum of several requests must not size the next one.
        missed = events.Usage(max(usd, 0) if priced else None, max(tokens, 0), correction=usd > largest + 1e-9)
        last = requests[-1]
        missed = missed._replace(model=last.model, estimated=any(usage.estimated for usage in requests))
        recorder.record(missed)
    count_in_flight(recorder)
    if cycle.agent:
        recorder.record(events.Undercounted("loopguard died during a cycle, perhaps with a request in flight"))
    ended = events.CycleEnded(None, seconds, detail="loopguard died during it", debris=tuple(leftovers))
    recorder.record(locks.settle(ended, state.started.folder, recorder.run.path))
