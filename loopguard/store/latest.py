"""Finding the run that a person means when they name a job."""

from loopguard.core.state import RunState
from loopguard.store.journal import Reader, is_live
from loopguard.store.places import JobFolder, RunFolder


def latest_run(job: JobFolder, *, loops_only: bool = False) -> RunFolder | None:
    """The job's live loop, else its newest run. One that was killed before its first record does not count."""
    runs = [run for run in job.runs() if not (loops_only and run.once)]
    loop = next((run for run in reversed(runs) if not run.once and _has_begun(run)), None)
    if loops_only or (loop and is_live(loop.journal)):
        return loop
    return next((run for run in reversed(runs) if _has_begun(run)), None)


def phase(state: RunState, *, live: bool) -> str:
    """`running`, `waiting`, `ended` or `crashed`. Find out whether the run is `live` before folding it."""
    if state.ended:
        return "ended"
    if not live:
        return "crashed"
    return "waiting" if state.waiting or state.questions.open else "running"


def _has_begun(run: RunFolder) -> bool:
    return next(Reader(run.journal).read(), None) is not None
