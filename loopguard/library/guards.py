"""The guards for a loop of one's own: a budget, the repeat guard and a circuit breaker, and what they raise."""

import inspect
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncContextDecorator, ContextDecorator
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

from loopguard.core.events import Action, Step
from loopguard.core.money import Consumption, would_pass
from loopguard.core.repeat.fingerprint import Fingerprints, is_allowed, summarize_call, value_digest
from loopguard.core.repeat.tracker import RepeatTracker
from loopguard.core.retry import Breaker
from loopguard.core.words import as_text

_NO_OUTPUT = object()

_F = TypeVar("_F", bound=Callable[..., Any])

_SHORTEST_TRIAL = 1.0  # seconds that a trial is waited for, however short the cool-down


class GuardTripped(RuntimeError):
    """A guard said stop."""


class BudgetExceeded(GuardTripped):
    """The budget is used up. `limit` names the field of `Budget` that ran out."""

    def __init__(self, message: str = "the budget is used up", limit: str | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class LoopDetected(GuardTripped):
    """The agent is repeating itself."""


class CircuitOpen(GuardTripped):
    """The call was not made, because those before it failed. A trial is allowed in `retry_after` seconds."""

    def __init__(self, message: str = "the circuit is open", retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def require_at_least(least: int, **limits: object) -> None:
    """Raise a ValueError for a limit that is too small or no number. NaN would never trip, so it is none."""
    for name, value in limits.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
            raise ValueError(f"{name} must be a number of at least {least}, not {value!r}")


def require_whole(least: int, **limits: object) -> None:
    """Raise a ValueError for a size or a count that is too small, or no whole number."""
    for name, value in limits.items():
        if isinstance(value, float):
            raise ValueError(f"{name} must be a whole number, not {value!r}")
    require_at_least(least, **limits)


@dataclass
class Budget:
    """How much a loop may use. None turns a limit off."""

    max_steps: int | None = 30
    max_wall_time_sec: float | None = 120
    max_usd: float | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        require_at_least(0, **{name: value for name, value in vars(self).items() if value is not None})


class BudgetGuard:
    """Holds a loop to a budget. Its time runs from the moment it is made."""

    def __init__(self, budget: Budget | None = None, *, clock: Callable[[], float] | None = None) -> None:
        self.budget = budget or Budget()
        self.steps = 0
        self.usd = 0.0
        self.tokens = 0
        self._clock = clock or time.monotonic
        self._started = self._clock()
        self._usd_sizes, self._token_sizes = Consumption(), Consumption()
        self._lock = threading.Lock()

    @property
    def elapsed(self) -> float:
        """Seconds since the guard was made."""
        return self._clock() - self._started

    def tick(self) -> None:
        """Take a step, or raise BudgetExceeded: also if the next request may pass a cap."""
        budget = self.budget
        with self._lock:
            if budget.max_steps is not None and self.steps >= budget.max_steps:
                raise self._exceeded("max_steps", f"{self.steps} steps taken")
            self.check_time()
            usd, tokens = self._usd_sizes.reserve(), self._token_sizes.reserve()
            if budget.max_usd is not None and _has_no_room(self.usd, usd, budget.max_usd):
                raise self._exceeded("max_usd", f"${self.usd:.4f} spent, and the next request may take ${usd:.4f}")
            if budget.max_tokens is not None and _has_no_room(self.tokens, tokens, budget.max_tokens):
                raise self._exceeded("max_tokens", f"{self.tokens} used, and the next request may take {tokens:.0f}")
            self.steps += 1

    def check_time(self) -> None:
        """Raise BudgetExceeded if the time is up, without taking a step."""
        if self.budget.max_wall_time_sec is not None and self.elapsed > self.budget.max_wall_time_sec:
            raise self._exceeded("max_wall_time_sec", f"{self.elapsed:.1f} s passed")

    def charge(self, usd: float = 0.0, tokens: int = 0, *, next_usd: float | None = None) -> None:
        """Add what one request used. The next `tick` judges it, so an answer that was paid for is never lost.

        `next_usd` is what the next request may cost. Without it, that is sized by the recent ones.
        """
        require_at_least(0, usd=usd, tokens=tokens)
        with self._lock:
            self.usd += usd
            self.tokens += tokens
            self._usd_sizes.note_request(usd, next_usd)
            self._token_sizes.note_request(tokens)

    def _exceeded(self, limit: str, used: str) -> BudgetExceeded:
        return BudgetExceeded(f"{limit}={getattr(self.budget, limit)} is reached: {used}", limit)


def _has_no_room(used: float, reserve: float, cap: float) -> bool:
    return used >= cap or would_pass(used, reserve, cap)


class RepeatGuard:
    """Raises at the `max_same`-th equal action among the last `window`.

    With `compare="action+output"` it applies the command line's rule, which leaves far more healthy work alone.
    `allow` holds globs for tools and commands that may repeat freely.
    """

    def __init__(
        self,
        window: int = 10,
        max_same: int = 3,
        *,
        compare: Literal["action", "action+output"] = "action",
        allow: Sequence[str] = (),
    ) -> None:
        require_whole(1, window=window, max_same=max_same)
        if compare not in ("action", "action+output"):
            raise ValueError(f'compare must be "action" or "action+output", not {compare!r}')
        if compare == "action" and max_same > window:
            warnings.warn(f"max_same={max_same} can never be reached in window={window}", RuntimeWarning, stacklevel=2)
        self.window = window
        self.max_same = max_same
        self.compare = compare
        self.allow = (allow,) if isinstance(allow, str) else tuple(allow)
        self.reset()

    def reset(self) -> None:
        """Forget every action."""
        self._tracker = RepeatTracker(self.max_same, self.window, self.compare, circles=self.compare != "action")
        self._fingerprints = Fingerprints(self.allow)

    def check(self, action: object, output: object = _NO_OUTPUT, *, error: bool = False) -> str | None:
        """Count an action, or raise LoopDetected. Returns a warning for the model if one more would raise.

        Where outputs are compared, call this after the action has run, with its output.
        """
        step = self._step(action, output, error)
        warning = self._tracker.warning_for(step)
        if repeat := self._tracker.add(step):
            raise LoopDetected(f"loop detected: {repeat}")
        return warning or self._tracker.advice

    def _step(self, action: object, output: object, error: bool) -> Step:
        call = Action("", action)
        if isinstance(action, Mapping) and isinstance(action.get("tool"), str):
            call = Action(action["tool"], action.get("args", {key: action[key] for key in action if key != "tool"}))
        if self.compare == "action":
            if output is not _NO_OUTPUT:
                raise TypeError('this guard ignores outputs: make it with compare="action+output"')
            exempt = is_allowed(call, self.allow)
            return Step(summarize_call(call.tool, call.args), value_digest(action), "", exempt)
        if output is _NO_OUTPUT:
            raise TypeError("this guard compares outputs: call check(action, output) once the action has run")
        return self._fingerprints.step_for(call._replace(output=as_text(output), error=error))


class CircuitBreaker(ContextDecorator, AsyncContextDecorator):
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
        with self._lock:  # Ctrl-C or a cancellation is no failure of the callee, so the next call may be the trial
            if self._in_trial:
                self._next_trial, self._in_trial = self._clock(), False

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __call__(self, function: _F) -> _F:
        """Guard each call of a function or a coroutine function."""
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        return AsyncContextDecorator.__call__(self, function) if is_async else ContextDecorator.__call__(self, function)
