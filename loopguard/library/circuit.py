"""A circuit breaker for calls."""

import functools
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Self, TypeVar, cast

from loopguard.core.retry import Breaker
from loopguard.library.errors import CircuitOpen, require_at_least

_P = ParamSpec("_P")
_R = TypeVar("_R")

_SHORTEST_TRIAL = 1.0  # seconds that a trial is waited for, however short the cool-down


class CircuitBreaker:
    """Refuses calls after `failure_threshold` failures in a row, and allows one trial after each cool-down.

    It is also a decorator and a context manager, sync and async, and threads may share it.
    """

    def __init__(
        self, failure_threshold: int = 5, cool_down_sec: float = 30, *, clock: Callable[[], float] | None = None
    ) -> None:
        require_at_least(1, failure_threshold=failure_threshold)
        require_at_least(0, cool_down_sec=cool_down_sec)
        self.failure_threshold = failure_threshold
        self.cool_down_sec = cool_down_sec
        self._breaker = Breaker(failure_threshold)
        self._clock = clock or time.monotonic
        self._next_trial = 0.0
        self._in_trial = False
        self._lock = threading.Lock()

    @property
    def failures(self) -> int:
        """Failures in a row."""
        return self._breaker.failures

    @property
    def state(self) -> Literal["closed", "open", "half_open"]:
        """`half_open` is from the end of the cool-down to the end of the trial."""
        with self._lock:
            if not self._breaker.is_open:
                return "closed"
            return "half_open" if self._in_trial or self._clock() >= self._next_trial else "open"

    def before_call(self) -> None:
        """Raise CircuitOpen unless the call may be made."""
        with self._lock:
            if not self._breaker.is_open:
                return
            now = self._clock()
            if (left := self._next_trial - now) > 0:
                why = "a trial is under way" if self._in_trial else f"the next trial is in {left:.1f} s"
                raise CircuitOpen(f"the circuit is open after {self.failures} failures in a row: {why}", left)
            # A trial whose end is never reported must not keep the circuit open for ever.
            self._next_trial = now + max(self.cool_down_sec, _SHORTEST_TRIAL)
            self._in_trial = True

    def on_success(self) -> None:
        """Close the circuit, and clear the count."""
        self._record(failed=False)

    def on_failure(self) -> None:
        """Count a failure. If the circuit is then open, the cool-down starts."""
        self._record(failed=True)

    def _record(self, *, failed: bool) -> None:
        with self._lock:
            self._breaker.record(failed=failed)
            self._next_trial = self._clock() + self.cool_down_sec
            self._in_trial = False

    def __enter__(self) -> Self:
        self.before_call()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self._record(failed=kind is not None)
            return
        with self._lock:  # Ctrl-C or a cancellation says nothing of the callee, so the trial is on offer again
            if self._in_trial:
                self._next_trial, self._in_trial = self._clock(), False

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        """Guard each call of a function or a coroutine function."""

        @functools.wraps(function)
        def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def guarded_async(*args: _P.args, **kwargs: _P.kwargs) -> Any:
            with self:
                return await cast(Any, function(*args, **kwargs))

        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        return cast(Callable[_P, _R], guarded_async) if is_async else guarded
