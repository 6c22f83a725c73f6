"""Tells a person of a bad stop, a parked item or a deferred question. No failure here may change how a run goes."""

from loopguard.core.events import Asked, Parked, RunEnded
from loopguard.supervisor.context import RunContext
from loopguard.views import notifications, phrases
from loopguard.views.card import GOES_ON, addition, summary


def add_to_failures(context: RunContext, ended: RunEnded) -> str | None:
    """Add a row to `failures.md`. Return a warning if that fails."""
    if (path := context.task.failures_file) is None:
        return None
    try:
        with path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            file.write(addition(file.read(), ended, context.state))
    except OSError as error:
        return f"this stop is not in {path}: {error.strerror}. Set `failures_file` to another"
    return None


def park(context: RunContext, parked: Parked) -> None:
    """Record the verdict. The row comes first, since a crash may then repeat it but not lose it."""
    if warning := add_to_failures(context, RunEnded(GOES_ON, 0, *phrases.put_off(parked))):
        context.warn(warning, urgent=True)
    context.record(parked)
    announce(context, parked)


def announce(context: RunContext, event: Parked | Asked) -> None:
    state = context.state
    context.recorder.sync()
    message, advice = phrases.put_off(state.mask.over(event))
    context.notifier.send(summary(state, "running") | {"message": message, "advice": advice})
    if context.notifier.topic:
        context.notifier.publish(notifications.going_on(state, message, advice))
