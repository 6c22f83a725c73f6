"""How a job was last started, for `loopguard resume`. It holds no variable of the environment."""

import json
import os
from typing import NamedTuple

from loopguard.core.events import Json
from loopguard.errors import UsageError
from loopguard.store.places import JobFolder

_FILE = "last-start.json"


class Start(NamedTuple):
    """The command line of `run`, with its settings as they were typed."""

    command: list[str]
    config: str | None
    flags: Json
    sets: list[str]
    as_json: bool = False
    quiet: bool = False
    piped_prompt: str = ""  # it cannot be read again from where it came; bytes, as `os.fsdecode` spells them
    had_topic_variable: bool = False  # whether `ask_via` was in the environment, which `resume` must be given again


def save(job: JobFolder, start: Start) -> None:
    """Replace the job's last start."""
    draft = job.path / f"{_FILE}.new"
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="ascii") as file:
        json.dump(start._asdict(), file)
    draft.replace(job.path / _FILE)


def load(job: JobFolder) -> Start:
    """The job's last start."""
    path = job.path / _FILE
    try:
        stored = json.loads(path.read_bytes())
        return Start(**{field: stored[field] for field in Start._fields if field in stored})
    except FileNotFoundError:
        raise UsageError(
            "this job has no start to repeat. Check the folder and --name, or start it with `loopguard run`"
        ) from None
    except (ValueError, TypeError):
        raise UsageError(f"{path} is damaged. Start the job with `loopguard run`, which writes it anew") from None
