"""Picking up after a loopguard that died: its processes, its protected paths and its dollars."""

from collections.abc import Mapping

from loopguard.contain import recover
from loopguard.core import events
from loopguard.core.words import shorten
from loopguard.store.places import JobFolder
from loopguard.supervisor import protecting
from loopguard.supervisor.recorder import Recorder


def end_leftovers(job: JobFolder) -> list[str]:
    """Wait for an earlier keeper to end what it ran, or do that for it. Return words on what was ended."""
    ended = recover(job.trace)
    return [f"ended what a crashed run left running: {shorten(', '.join(ended), 400)}"] if ended else []


def was_cut_off(recorder: Recorder) -> bool:
    """Whether the run's latest cycle has no end."""
    return recorder.state.cycle is not None and recorder.state.cycle.ended is None


def undo_tampering(recorder: Recorder) -> events.Asked | None:
    """Do this before the settings are read, since the cycle may have changed the caps file."""
    baseline = protecting.stored_baseline(recorder.run)
    if asked := protecting.undo_tampering(baseline, recorder.run, recorder.state.cycles):
        recorder.record(asked)
    return asked


def end_cycle(recorder: Recorder, prices: Mapping[str, Mapping[str, float]], leftovers: list[str]) -> None:
    """Count what the cycle spent after its last record, and close it."""
    from loopguard.agents import recount

    state, cycle = recorder.state, recorder.state.cycle
    assert cycle is not None
    seconds = round(state.clock - cycle.started_clock, 3)
    requests = recount(recorder.run.exchange, prices)
    usd = sum(usage.usd or 0 for usage in requests) - (cycle.usd or 0)
    tokens = sum(usage.tokens for usage in requests) - (cycle.tokens or 0)
    if usd > 1e-9 or tokens > 0:
        priced = any(usage.usd is not None for usage in requests)
        largest = max(usage.usd or 0 for usage in requests)
        # A sum of several requests must not size the next one.
        missed = events.Usage(max(usd, 0) if priced else None, max(tokens, 0), correction=usd > largest + 1e-9)
        recorder.record(missed)
    if cycle.agent:
        recorder.record(events.Undercounted("loopguard died during a cycle, perhaps with a request in flight"))
    recorder.record(events.CycleEnded(None, seconds, detail="loopguard died during it", debris=tuple(leftovers)))
