"""Everything that tells of a run's end: the row in `failures.md`, the notification, the card and the JSON."""

import errno
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loopguard.core.events import RunEnded, is_bad_stop, stop
from loopguard.core.state import RunState
from loopguard.errors import UsageError, own_fault
from loopguard.store.places import state_root, unwritable
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.person import news
from loopguard.supervisor.task import Task
from loopguard.supervisor.wakeups import Interrupted, Wakeups
from loopguard.terminal.console import Console
from loopguard.views import notifications
from loopguard.views.card import card, summary
from loopguard.views.narration import note

_PATIENCE = 60.0  # seconds for a reader to take the last lines


@dataclass
class Ending:
    """What the last words will need. The job fills it in as far as it gets, since it may end at any step."""

    console: Console
    wakeups: Wakeups
    task: Task | None = None
    context: RunContext | None = None  # of the run that this process supervises
    state: RunState = field(default_factory=RunState)  # of the run that the card tells of
    warnings: list[str] = field(default_factory=list)

    def of(self, work: Callable[[], RunEnded]) -> RunEnded:
        """Do some work, and turn whatever it raises into an end with a reason."""
        try:
            return work()
        except Interrupted as interruption:
            return interruption.ended
        except UsageError as error:
            return stop("error", str(error))
        except Exception as error:
            if isinstance(error, OSError) and _is_about_the_state(error):
                return stop("error", str(unwritable(error)))
            folder = self.context.run.path if self.context and self.context.state.started else None
            return stop("error", own_fault(error, folder))

    def announce(self, context: RunContext, ended: RunEnded) -> None:
        """Add the row to `failures.md`, and send the notification. Neither may change the exit code."""
        state = context.state
        if ended.reason == "human" or is_bad_stop(ended, had_check=state.caps.has_goal):
            self.warnings += filter(None, [news.add_to_failures(context, ended)])
        context.notifier.send(summary(state))
        if context.notifier.topic:
            context.notifier.publish(notifications.ending(state))

    def show(self, ended: RunEnded) -> int:
        """Wait for the notifications, print the card and the JSON, and return the exit code."""
        console, state = self.console, self.state
        if self.context:
            self.warnings += self.context.notifier.finish(self.wakeups)
        if self.task:
            state.mask.learn(self.task.secrets())  # also for an end that no journal holds
        console.erase_view()
        console.say((note(f"warning: {state.mask.text(warning)}") for warning in self.warnings), urgent=True)
        is_urgent = ended.exit_code != 0 or any(state.lost)
        console.say(card(ended, state, console.screen), urgent=is_urgent, is_laid_out=True)
        if console.as_json:
            console.print_json(json.dumps(summary(state, ended=ended)))
        console.deliver(_PATIENCE)
        return ended.exit_code


def _is_about_the_state(error: OSError) -> bool:
    """Whether an error means that loopguard's state cannot be written."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return True
    try:
        root = state_root()
    except UsageError:
        return False
    path = Path(os.fsdecode(error.filename or ""))
    return path.is_absolute() and (path.is_relative_to(root) or root.is_relative_to(path))
