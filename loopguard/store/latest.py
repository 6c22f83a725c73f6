"""What a job did last: the start that `resume` repeats, and the run that a person means when they name the job."""

import json
import os
from typing import NamedTuple

from loopguard.core.events import CycleStarted, Json, RunStarted
from loopguard.core.state import RunState
from loopguard.errors import UsageError
from loopguard.store.journal import Reader, is_live
from loopguard.store.places import JobFolder, RunFolder

_START_FILE = "last-start.json"


class Start(NamedTuple):
    """The command line of `run`, with its settings as they were typed. It holds no variable of the environment."""

    command: list[str]
    config: str | None
    flags: Json
    sets: list[str]
    as_json: bool = False
    quiet: bool = False
    piped_prompt: str = ""  # it cannot be read again from where it came; bytes, as `os.fsdecode` spells them
    had_topic_variable: bool = False  # whether `ask_via` was in the environment, which `resume` must be given again
    subfolder: str = ""  # of the job's folder: where the line was typed, and where the command runs
    task: str | None = None  # the words of `--task`


def save_start(job: JobFolder, start: Start) -> None:
    draft = job.path / f"{_START_FILE}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="ascii") as file:
        json.dump(start._asdict(), file)
    draft.replace(job.path / _START_FILE)


def load_start(job: JobFolder) -> Start:
    path = job.path / _START_FILE
    try:
        stored = json.loads(path.read_bytes())
        return Start(**{field: stored[field] for field in Start._fields if field in stored})
    except FileNotFoundError:
        raise UsageError(
            "this job has no start to repeat. Check the folder and --name, or start it with `loopguard run`"
        ) from None
    except (ValueError, TypeError):
        raise UsageError(f"{path} is damaged. Start the job with `loopguard run`, which writes it anew") from None


def latest_run(job: JobFolder, *, loops_only: bool = False) -> RunFolder | None:
    """The job's live loop, else its newest run. One that was killed before it began does not count."""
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
    return "waiting" if state.waiting or state.needs_reply else "running"


def has_cycles(run: RunFolder) -> bool:
    return any(isinstance(event, CycleStarted) for event, *_ in Reader(run.journal).read())


def _has_begun(run: RunFolder) -> bool:
    """Until it has, it may hold only a part of what it takes over from the run before."""
    return any(isinstance(record.event, RunStarted) for record in Reader(run.journal).read())
