"""Picking up after a loopguard that died: its processes, its protected paths and its dollars."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from loopguard.contain import recover
from loopguard.core import events
from loopguard.core.changes import first_few
from loopguard.core.programs import RunProgram
from loopguard.core.state import RunState
from loopguard.core.text.words import shorten
from loopguard.store.places import JobFolder, RunFolder
from loopguard.supervisor import protecting
from loopguard.supervisor.recorder import Recorder
from loopguard.workspace import locks

if TYPE_CHECKING:
    from loopguard.workspace.timeline import Timeline


_UNRECORDED = 30.0  # the most seconds that a cycle lives after its last record: a quiet spell, and its grace


def end_leftovers(job: JobFolder) -> list[str]:
    """Wait for an earlier keeper to end what it ran, or do that for it. Return words on what was ended."""
    ended = recover(job.trace)
    return [f"ended what a crashed run left running: {shorten(', '.join(ended), 400)}"] if ended else []


def was_cut_off(recorder: Recorder) -> bool:
    """Whether the run's latest cycle has no end."""
    return recorder.state.cycle is not None and recorder.state.cycle.ended is None


def save_cut_off_cycle(run: RunFolder, state: RunState, timeline: "Timeline") -> events.Checkpointed | None:
    """Save the work of a last cycle that has no checkpoint. Do this before any keeper of this process starts."""
    from loopguard.workspace import released
    from loopguard.workspace.checkpoints import Checkpoints
    from loopguard.workspace.folder_index import OwnFiles

    assert state.started is not None
    run_until = _last_possible_write(run, state)
    released.migrate(timeline, os.path.realpath(state.started.folder))
    if state.cycle is None or timeline.last is None or str(state.cycles) in timeline.checkpoints:
        return None
    taken = Checkpoints(timeline.last.folder, timeline, OwnFiles()).take(str(state.cycles), "run", run_until=run_until)
    assert taken.checkpoint is not None
    return events.Checkpointed(state.cycles, timeline.ref(taken.checkpoint), (), str(timeline.store.path))


def settle_files(recorder: Recorder, run_program: RunProgram) -> events.Asked | None:
    """Save what the last cycle left, and ask about protected paths that have changed in it or since."""
    state, run = recorder.state, recorder.run
    if state.cycle and state.cycle.checkpoint is None and state.checkpoints:
        from loopguard.project.git import GitError
        from loopguard.workspace.folder_index import TooManyFiles
        from loopguard.workspace.timeline import Timeline

        with suppress(GitError, OSError, TooManyFiles):  # the next checkpoint will meet the same fault, and tell it
            timeline = Timeline.of(run.path, run_program)
            if checkpointed := save_cut_off_cycle(run, state, timeline):
                recorder.record(checkpointed)
            _tell_of_lost_files(recorder, timeline)
    was_checking = state.ended is None and state.cycle is not None and state.cycle.checked is None
    is_asked = any(asked.cause in ("tampering", "unclear_change") for asked in state.questions.open)
    if not (was_cut_off(recorder) or was_checking) or is_asked:
        return None
    if asked := protecting.after_crash(run, state.cycles):
        recorder.record(asked)
    return asked


def _tell_of_lost_files(recorder: Recorder, timeline: "Timeline") -> None:
    """The run had no card, and with `--fresh` it will get none."""
    from loopguard.workspace.lost import lost_event

    lost = lost_event(timeline)
    if lost == recorder.state.lost:
        return
    recorder.record(lost)
    if count := lost.saved_count + lost.edits_count:
        text = (
            f"warning: run {recorder.run.id} has deleted work of yours: {first_few(lost.saved + lost.edits, count)}. "
            f"`loopguard restore lost --run {recorder.run.id}` brings it back"
        )
        recorder.record(events.Notice(text, urgent=True))


def _last_possible_write(run: RunFolder, state: RunState) -> float:
    """A keeper that outlives loopguard removes its trace once the cycle is gone. Else only the journal can tell."""
    if state.cycle is None or state.cycle.ended:
        return state.at
    latest = state.at + _UNRECORDED
    with suppress(OSError):
        if state.at <= (cleared_at := run.job.trace.stat().st_mtime) + 1:
            latest = min(latest, cleared_at)
    booted_at = _booted_at()
    return min(latest, booted_at) if booted_at > state.at else latest


def _booted_at() -> float:
    """When the machine or the container last started, which no cycle outlives."""
    import psutil

    with suppress(psutil.Error):
        return float(psutil.Process(1).create_time())
    return float(psutil.boot_time())


def end_cycle(recorder: Recorder, prices: Mapping[str, Mapping[str, float]], leftovers: list[str]) -> None:
    """Count what the cycle spent after its last record, and close it."""
    from loopguard.agents.recordings import recount
    from loopguard.relay.billing import take_in_flight
    from loopguard.supervisor.relaying import in_flight_file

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
    for usage in take_in_flight(in_flight_file(recorder.run)):
        recorder.record(usage)
    if cycle.agent:
        recorder.record(events.Undercounted("loopguard died during a cycle, perhaps with a request in flight"))
    ended = events.CycleEnded(None, seconds, detail="loopguard died during it", debris=tuple(leftovers))
    recorder.record(locks.settle(ended, state.started.folder, recorder.run.path))
