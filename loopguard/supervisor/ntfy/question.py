"""One question on an ntfy topic: posting it, and listening for the reply that bears its token."""

import os
import threading
from base64 import b32encode
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from hashlib import sha256

from loopguard.core.events import Asked, Json, Replied
from loopguard.core.questions import is_fitting
from loopguard.supervisor.ntfy.client import NtfyClient, NtfyError
from loopguard.views.notifications import Notification
from loopguard.views.question import read_reply

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # ntfy gives a visitor a new request every 5 s
_MOST_POSTINGS = 3  # a server that stores nothing must not ring the phone at each reconnection


def new_token() -> str:
    """80 random bits, in letters and digits that a person can type."""
    return b32encode(os.urandom(10)).decode().lower()


def token_digest(token: str) -> str:
    """What the journal keeps of a token. A phone's keyboard may have given it a capital."""
    return sha256(token.lower().encode(errors="replace")).hexdigest()


class NtfyQuestion:
    """Works in a thread, which calls `wake` when it has set `replied` or added to `faults`.

    Each connection reads all that the server holds, so it misses no reply that came while there was none.
    """

    def __init__(
        self,
        client: NtfyClient,
        asked: Asked,
        notifications: Sequence[Notification],
        digests: Collection[str],
        wake: Callable[[], None],
    ) -> None:
        self.replied: Replied | None = None
        self.faults: deque[str] = deque()
        self._client = client
        self._asked = asked
        self._notifications = notifications
        self._digests = frozenset(digests)
        self._wake = wake
        self._postings = 0
        self._unposted: deque[Notification] = deque()
        self._is_over = threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        """Stop listening. The thread ends at the server's next line."""
        self._is_over.set()

    def _work(self) -> None:
        pause = _FIRST_PAUSE
        while not self._is_over.is_set():
            try:
                stored = self._client.stored()
                self._look_for_the_reply(stored)
                self._post_if_missing(stored)
                if not self._is_over.is_set():
                    self._look_for_the_reply(self._client.follow())
            except NtfyError as error:
                self.faults.append(str(error))
                self._wake()
            self._is_over.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _post_if_missing(self, stored: list[Json]) -> None:
        """A server with no cache file forgets the question when it restarts, perhaps before the phone has it."""
        is_stored = any(row.get("message") == self._notifications[0].text for row in stored)
        if not (is_stored or self._unposted) and self._postings < _MOST_POSTINGS:
            self._postings += 1
            self._unposted.extend(self._notifications)
        while self._unposted and not self._is_over.is_set():
            self._client.publish(self._unposted[0])
            self._unposted.popleft()

    def _look_for_the_reply(self, rows: Iterable[Json]) -> None:
        for row in rows:
            if self._is_over.is_set():
                return
            if replied := self._reply_in(row):
                self.replied = replied
                self._is_over.set()
                self._wake()
                return

    def _reply_in(self, row: Json) -> Replied | None:
        words = str(row.get("message", "")).split(maxsplit=1)
        if row.get("event") != "message" or len(words) < 2 or token_digest(words[0]) not in self._digests:
            return None
        replied = read_reply(words[1], self._asked)
        return replied if replied and is_fitting(replied, self._asked) else None
