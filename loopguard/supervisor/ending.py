"""Everything that tells of a run's end: the row in `failures.md`, the notification, the card and the JSON."""

import json
import os
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import RunEnded
from loopguard.core.reasons import is_bad_stop
from loopguard.core.state import RunState
from loopguard.supervisor.person.notify import Notifier
from loopguard.supervisor.recorder import Recorder
from loopguard.terminal.console import Console
from loopguard.views.card import card
from loopguard.views.narration import note
from loopguard.views.summary import summary

_PATIENCE = 60.0  # seconds for a reader to take the last lines


def notify_stop(state: RunState, failures_file: Path | None, notifier: Notifier) -> list[str]:
    """Add the row and send the notification. Return warnings, since neither may change the exit code."""
    ended = state.ended
    assert ended is not None
    warnings = []
    if failures_file and (ended.reason == "human" or is_bad_stop(ended, had_check=state.caps.has_goal)):
        from loopguard.views.card import addition

        try:
            with failures_file.open("a+", encoding="utf-8", errors="replace") as file:
                file.seek(0)
                file.write(addition(file.read(), ended, state))
        except OSError as error:
            warnings.append(f"this stop is not in {failures_file}: {error.strerror}. Set `failures_file` to another")
    notifier.send(summary(state))
    if notifier.topic:
        from loopguard.views import notifications

        notifier.publish(notifications.ending(state))
    return warnings


def show(console: Console, ended: RunEnded, state: RunState, warnings: list[str]) -> int:
    """Print the card and the JSON, and return the exit code."""
    console.erase_view()
    console.say((note(f"warning: {state.mask.text(warning)}") for warning in warnings), urgent=True)
    console.say(card(ended, state, console.screen), urgent=ended.exit_code != 0 or any(state.lost), is_laid_out=True)
    if console.as_json:
        console.print_json(json.dumps(summary(state, ended=ended)))
    console.deliver(_PATIENCE)
    return ended.exit_code


def own_fault(error: Exception, recorder: Recorder | None) -> str:
    """Words for an error that nothing expected. Its traceback goes into the run's folder."""
    import traceback

    message = f"a fault of loopguard's own ({type(error).__name__}: {error}). Please report it"
    if recorder and recorder.state.started:
        with suppress(OSError):
            path = recorder.run.path / "fault.txt"
            path.write_text("".join(traceback.format_exception(error)), errors="replace")
            return f"{message}, with {path}"
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"{message}: it arose at line {where.lineno} of {os.path.basename(where.filename)}"
