"""The requests that loopguard makes of an ntfy server. Each blocks, so a run makes them in a thread."""

import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import httpx2

from loopguard.core.events import Json
from loopguard.core.text.words import shorten
from loopguard.settings.topic import Topic
from loopguard.views.notifications import Notification

_TIMEOUT = 10.0
_LONGEST_SILENCE = 100.0  # ntfy sends a keepalive every 45 s, so a quieter connection is dead
_CURES = {
    401: "Check the access token in `ask_via`",
    403: "Put an access token that may read and write the topic into `ask_via`: https://:<TOKEN>@HOST/TOPIC",
    429: "Wait, or raise the server's limits",
}


class NtfyError(Exception):
    """A request failed. The message names neither the topic nor the access token."""


class NtfyClient:
    """Follows the proxy and CA settings of the environment, and no redirect."""

    def __init__(self, topic: Topic) -> None:
        self._topic = topic
        self._authorization = _authorization(topic.credentials)

    def publish(self, notification: Notification) -> None:
        """Send a notification. Each of its buttons publishes its reply on the same topic."""
        body: Json = {
            "topic": self._topic.name,
            "title": notification.title,
            "message": notification.text,
            "priority": notification.priority,
        }
        if notification.buttons:
            action = {"action": "http", "method": "POST", "url": self._topic.url, "clear": True}
            headers = {"Priority": "min", **self._authorization_for_buttons()}
            body["actions"] = [
                {**action, "label": button.label, "headers": headers, "body": button.reply}
                for button in notification.buttons
            ]
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        with self._client() as client:
            _check(client.post(f"{self._topic.server}/", content=content, headers=self._authorization))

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
        _check(response)
        return True

    def _authorization_for_buttons(self) -> dict[str, str]:
        """The app adds no login to a button's request. But on a public topic, anybody could read the token there."""
        return {} if not self._authorization or self.is_public() else self._authorization

    def _read(self, query: dict[str, str]) -> Iterator[Json]:
        url, timeout = f"{self._topic.url}/json", httpx2.Timeout(_TIMEOUT, read=_LONGEST_SILENCE)
        with (
            self._client() as client,
            client.stream("GET", url, params=query, headers=self._authorization, timeout=timeout) as response,
        ):
            _check(response)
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
            cause = str(error) or type(error).__name__
            for secret in self._topic.secrets():
                cause = cause.replace(secret, "…")
            raise NtfyError(
                f"the ntfy server cannot be reached ({shorten(cause, 200)}). Check `ask_via`, the network and any proxy"
            ) from None


def _authorization(credentials: str) -> dict[str, str]:
    user, colon, password = map(unquote, credentials.partition(":"))
    if user and colon:
        return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}
    token = user or password
    return {"Authorization": f"Bearer {token}"} if token else {}


def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        cure = _CURES.get(response.status_code, "Check that `ask_via` is the URL of a topic on an ntfy server")
        raise NtfyError(f"the ntfy server answered {response.status_code} {response.reason_phrase}. {cure}")
