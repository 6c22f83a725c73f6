"""The moment at which a run that was started with `--detach` lets go of the process that started it."""

import json
import os
from collections.abc import Callable
from typing import NamedTuple

from loopguard.core.events import Notice
from loopguard.supervisor.recorder import Recorder
from loopguard.terminal.console import Console
from loopguard.views.narration import note
from loopguard.views.summary import summary
from loopguard.views.text import for_job

_COMMANDS = "`loopguard status --watch` and `loopguard logs -f` follow it, and `loopguard stop` ends it"


class Detachment(NamedTuple):
    """`release` lets the starting process exit with 0. `danger` says what may end the run at a logout."""

    release: Callable[[], None]
    danger: str | None


def go_to_background(detachment: Detachment, recorder: Recorder, console: Console) -> None:
    """Say that the run has begun. From then on, only warnings and a bad end are written, into the run's folder."""
    started = recorder.state.started
    assert started is not None
    if detachment.danger:
        recorder.record(Notice(f"warning: {detachment.danger}", urgent=True))
    console.say([note(f"run {started.run} goes on in the background. {for_job(_COMMANDS, started.name)}")])
    if console.as_json:
        console.print_json(json.dumps(summary(recorder.state, "running")))
    recorder.sync()
    console.silence()
    with open(os.devnull, "r+b") as null, open(recorder.run.path / "stderr.txt", "ab") as log:
        for descriptor, file in enumerate((null, null, log)):
            os.dup2(file.fileno(), descriptor)
    detachment.release()
