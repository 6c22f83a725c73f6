"""What the guards raise, and how they refuse a limit that makes no sense."""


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
    """The same for a size or a count, which takes no float."""
    for name, value in limits.items():
        if isinstance(value, float):
            raise ValueError(f"{name} must be a whole number, not {value!r}")
    require_at_least(least, **limits)
