"""When a provider's errors become a refusal.

Each error reaches the program as it is, and the program may retry or turn to another model. So a failure counts only
when the program has ended on it, or keeps meeting one that no retry can mend.
"""

import time
from collections.abc import Sequence

from loopguard.core.events import Refused, Rejected
from loopguard.metering.failures import Account, classify, needs_a_person, rejection
from loopguard.relay.messages import Failure

_POINTLESS_TRIES = 3
_POINTLESS_SECONDS = 5.0  # parallel requests fail together, before the program has had its say


class Failures:
    """The failures since one command's last request that was served."""

    def __init__(self) -> None:
        self._was_served = False
        self._latest: Sequence[Refused | Rejected] = ()
        self._tries = 0
        self._since = 0.0

    def take(self, failure: Failure | None) -> list[Refused]:
        """Note how a request ended. Return the refusal that should end the cycle now, if there is one."""
        if failure is None:
            self._was_served, self._latest, self._tries = True, (), 0
            return []
        route = failure.route
        account = Account(f"the command's {route.provider} client", f"Set a valid {route.key_variable}")
        reset_at = None if failure.retry_after is None else time.time() + failure.retry_after
        cause = classify(failure.status, failure.said, None if failure.status else "unavailable")
        refused = account.refusal(cause, failure.said, reset_at)
        self._latest = [refused] if refused else rejection(failure.said)
        if refused is None or not needs_a_person(refused):
            self._tries = 0
            return []
        if not self._tries:
            self._since = time.monotonic()
        self._tries += 1
        is_pointless = self._tries >= _POINTLESS_TRIES and time.monotonic() - self._since >= _POINTLESS_SECONDS
        return [refused] if is_pointless else []

    def at_the_end(self, *, succeeded: bool) -> Sequence[Refused | Rejected]:
        """The refusal that the command ended on. Some programs exit 0 although they were never served."""
        return () if succeeded and self._was_served else self._latest
