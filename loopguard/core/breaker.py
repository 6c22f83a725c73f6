"""The circuit breaker's rule, for cycles and for the library's calls alike."""


class Breaker:
    """Opens at `threshold` failures in a row; a failure while open is a failed trial."""

    def __init__(self, threshold: int | None) -> None:
        self.threshold = threshold
        self.failures = 0

    def record(self, *, failed: bool) -> None:
        """Count one outcome. Any success closes the breaker."""
        self.failures = self.failures + 1 if failed else 0

    @property
    def is_open(self) -> bool:
        """Whether the next attempt must wait for the cool-down, and is a trial."""
        return self.threshold is not None and self.failures >= self.threshold

    @property
    def trial_failed(self) -> bool:
        """Whether an attempt failed after the breaker had opened."""
        return self.threshold is not None and self.failures > self.threshold
