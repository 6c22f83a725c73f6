"""Everything that tells of a run's end: the row in `failures.md`, the notification, the card and the JSON."""

import json
from pathlib import Path

from loopguard.core.events import RunEnded
from loopguard.core.reasons import is_bad_stop
from loopguard.core.state import RunState
from loopguard.supervisor.console import Console
from loopguard.supervisor.notify import Notifier
from loopguard.views.card import card
from loopguard.views.narration import note
from loopguard.views.summary import summary

_PATIENCE = 60.0  # seconds for a reader to take the last lines


def tell_the_absent(state: RunState, failures_file: Path | None, notifier: Notifier) -> list[str]:
    """Add the row and send the notification. Return warnings, since neither may change the exit code."""
    ended = state.ended
    assert ended is not None
    warnings = []
    if failures_file and (ended.reason == "human" or is_bad_stop(ended, had_check=state.caps.has_check)):
        from loopguard.views.failures import addition

        try:
            with failures_file.open("a+", encoding="utf-8", errors="replace") as file:
                file.seek(0)
                file.write(addition(file.read(), ended, state))
        except OSError as error:
            warnings.append(f"this stop is not in {failures_file}: {error.strerror}. Set `failures_file` to another")
    notifier.send(summary(state))
    return warnings


def show(console: Console, ended: RunEnded, state: RunState, warnings: list[str]) -> int:
    """Print the card and the JSON, and return the exit code."""
    console.erase_view()
    console.say((note(f"warning: {warning}") for warning in warnings), urgent=True)
    console.say(card(ended, state, console.screen), urgent=ended.exit_code != 0, is_laid_out=True)
    if console.as_json:
        console.print_json(json.dumps(summary(state, ended=ended)))
    console.deliver(_PATIENCE)
    return ended.exit_code
