"""Ctrl-Z: what must happen around it, and the clock that it stops."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_contexts: list[Callable[[], AbstractContextManager[object]]] = []
_suspended_seconds = 0.0


def running_time() -> float:
    """`time.monotonic()` without the time spent suspended. Use it for every wait that can end in a verdict."""
    while True:
        suspended, now = _suspended_seconds, time.monotonic()
        if suspended == _suspended_seconds:  # else Ctrl-Z came between the two readings
            return now - suspended


def around_suspension(context: Callable[[], AbstractContextManager[object]]) -> None:
    """Have each Ctrl-Z enter this context before the process stops, and leave it after `fg` or `bg`."""
    _contexts.append(context)
    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, _suspend)


@contextmanager
def starting_a_process() -> Iterator[None]:
    """Hold Ctrl-Z back. Between `vfork` and `exec` it would stop the child, and leave this process waiting for ever."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _suspend(number: int, _frame: object) -> None:
    global _suspended_seconds
    began = time.monotonic()
    with ExitStack() as stack:
        for context in _contexts:
            stack.enter_context(context())
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, _suspend)
        _suspended_seconds += time.monotonic() - began
