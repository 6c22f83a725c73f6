"""The requests that a launch of Claude reports through telemetry."""

import time
from collections.abc import Callable

from loopguard.agents.adapter import Launch, Reader
from loopguard.agents.cycle import Cycle
from loopguard.agents.rows import text
from loopguard.core.events import Json

_TRANSCRIPT_FIRST = 0.3  # seconds that a record waits: only the transcript says whether a request was the last
_CONVERSING = ("sdk", "repl_main_thread", "agent:")  # the other sources of requests are in no transcript
_KEPT = ("_tokens", "_usd", "request_id", "model")  # a record also names the user's account


class Records:
    """Hands them to `reader`, by way of a file from which they can be counted again after a crash."""

    def __init__(self, cycle: Cycle, launch: Launch | None, reader: Reader) -> None:
        self._cycle = cycle
        self._launch = launch
        self._reader = reader
        self._waiting: list[tuple[float, bool, Json]] = []
        self._replies = 0
        self._replies_before: dict[str, int] = {}  # by subagent; the main conversation is ""

    def take(self, record: Json, *, beside_transcript: bool) -> None:
        """Take the record of a request."""
        conversing = text(record.get("query_source")).startswith(_CONVERSING)
        is_copy = conversing and beside_transcript
        if is_copy and not record.get("request_id"):
            return  # it could not be told from the transcript's
        row = {key: value for key, value in record.items() if key.endswith(_KEPT)} | {"type": "api_request"}
        self._waiting.append((time.monotonic() + _TRANSCRIPT_FIRST * is_copy, conversing, row))

    def count(self, clock: float) -> None:
        """Count the records that are due."""
        due = [(conversing, row) for at, conversing, row in self._waiting if at <= clock]
        if due and self._launch:
            self._waiting = [entry for entry in self._waiting if entry[0] > clock]
            path = self._cycle.folder(self._launch) / "requests.jsonl"
            self._cycle.keep("claude", path, [row for _, row in due], self._reader)
            self._replies += sum(conversing for conversing, _ in due)

    def expect_reply(self, subagent: str) -> None:
        """A conversation is about to make a request."""
        self._replies_before[subagent] = self._replies

    def has_reply(self, subagent: str) -> Callable[[], bool]:
        """A test of whether a request has been counted since. A record does not say whose it is."""
        before = self._replies_before.get(subagent, 0)
        return lambda: self._replies > before
