"""Questions and replies through an ntfy server. Each request blocks, so a run makes them in a thread."""

import json
import os
import re
import threading
from base64 import b32encode, b64encode
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from urllib.parse import unquote

import httpx2

from loopguard.core.events import Asked, Json, Replied
from loopguard.core.questions import is_fitting, read_reply
from loopguard.core.words import shorten
from loopguard.settings.topic import Topic
from loopguard.views.notifications import Notification
from loopguard.views.text import printable

_TIMEOUT = 10.0
_LONGEST_SILENCE = 100.0  # ntfy sends a keepalive every 45 s, so a quieter connection is dead
_LARGEST_PUSH = 4000  # bytes. ntfy cuts the end off the text of a larger one, and keeps its buttons
_SERVERS_FIELDS = 600  # bytes, at most, of what it adds to a push: ids, times, empty fields and the envelope
_ALERT = 100  # characters of the text that it repeats for iOS
_CURES = {
    401: "Check the access token in `ask_via`",
    403: "Put an access token that may read and write the topic into `ask_via`: https://:<TOKEN>@HOST/TOPIC",
    429: "Wait, or raise the server's limits",
}

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0  # ntfy gives a visitor a new request every 5 s
_MOST_POSTINGS = 3  # a server that stores nothing must not ring the phone at each reconnection


class NtfyError(Exception):
    """A request failed. The message names neither the topic nor the access token."""


class NtfyClient:
    """Follows the proxy and CA settings of the environment, and no redirect."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._authorization = _authorization(topic.credentials)

    def publish(self, notification: Notification) -> None:
        """Send a notification. Each of its buttons publishes its reply on the same topic."""
        body = self._message(notification, self._authorization_for_buttons() if notification.buttons else {})
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        with self._client() as client:
            self._check(client.post(f"{self._topic.server}/", content=content, headers=self._authorization))

    def arrives_whole(self, notification: Notification) -> bool:
        """Whether ntfy pushes it to a phone uncut.

        It measures the JSON that it gives to Firebase. That has each field once for Android and once for iOS, the
        buttons as JSON inside a string, and for iOS also the title and the start of the text.
        """
        fields = self._message(notification, self._authorization)
        actions = [{"id": "x" * 10, **action} for action in fields.get("actions", ())]
        fields["actions"] = _as_go_writes(actions)
        pushed = [fields, fields, self._topic.name, notification.title, notification.text[:_ALERT]]
        return len(_as_go_writes(pushed).encode(errors="replace")) + _SERVERS_FIELDS <= _LARGEST_PUSH

    def messages_left(self) -> tuple[int, int] | None:
        """How many more messages the server takes from us today, and of how many. None if it does not say."""
        with suppress(NtfyError, LookupError, TypeError), self._client() as client:
            account = client.get(f"{self._topic.server}/v1/account", headers=self._authorization).json()
            return int(account["stats"]["messages_remaining"]), int(account["limits"]["messages"])
        return None

    def stored(self) -> list[Json]:
        """The messages that the server still holds."""
        return list(self._read({"since": "all", "poll": "1"}))

    def follow(self) -> Iterator[Json]:
        """The stored messages and then each new one, with the server's keepalives, until the connection ends."""
        return self._read({"since": "all"})

    def is_public(self) -> bool:
        """Whether anybody may read the topic with no access token."""
        with self._client() as client:
            response = client.get(f"{self._topic.url}/auth")
        if response.status_code in (401, 403):
            return False
        self._check(response)
        return True

    def _message(self, notification: Notification, authorization: dict[str, str]) -> Json:
        message: Json = {
            "topic": self._topic.name,
            "title": notification.title,
            "message": notification.text,
            "priority": notification.priority,
        }
        if notification.buttons:
            action = {"action": "http", "method": "POST", "url": self._topic.url, "clear": True}
            headers = {"Priority": "min", **authorization}
            message["actions"] = [
                {**action, "label": button.label, "headers": headers, "body": button.reply}
                for button in notification.buttons
            ]
        return message

    def _authorization_for_buttons(self) -> dict[str, str]:
        """A button must carry the access token, since the app adds no login. On a public topic that would leak it."""
        return {} if not self._authorization or self.is_public() else self._authorization

    def _read(self, query: dict[str, str]) -> Iterator[Json]:
        url, timeout = f"{self._topic.url}/json", httpx2.Timeout(_TIMEOUT, read=_LONGEST_SILENCE)
        with (
            self._client() as client,
            client.stream("GET", url, params=query, headers=self._authorization, timeout=timeout) as response,
        ):
            self._check(response)
            for line in response.iter_lines():
                with suppress(ValueError, RecursionError):
                    if isinstance(row := json.loads(line), dict):
                        yield row

    @contextmanager
    def _client(self) -> Iterator[httpx2.Client]:
        try:
            with httpx2.Client(timeout=_TIMEOUT) as client:
                yield client
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
            cause = self._quotable(str(error) or type(error).__name__)
            raise NtfyError(
                f"the ntfy server cannot be reached ({cause}). Check `ask_via`, the network and any proxy"
            ) from None

    def _check(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        reason = response.reason_phrase
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            reason = self._quotable(str(json.loads(next(response.iter_bytes(4096), b""))["error"]))
        cure = _CURES.get(response.status_code, "Check that `ask_via` is the URL of a topic on an ntfy server")
        raise NtfyError(f"the ntfy server answered {response.status_code} ({reason}). {cure}")

    def _quotable(self, text: str) -> str:
        for secret in self._topic.secrets():
            text = text.replace(secret, "…")
        return shorten(printable(text), 200)


def _authorization(credentials: str) -> dict[str, str]:
    user, colon, password = map(unquote, credentials.partition(":"))
    if user and colon:
        return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}
    token = user or password
    return {"Authorization": f"Bearer {token}"} if token else {}


def _as_go_writes(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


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
        if is_stored and len(self._unposted) == len(self._notifications):  # only the server's answer was lost
            self._unposted.popleft()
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
