"""The requests that a launch of Claude reports through telemetry."""

import time
from collections.abc import Callable
from typing import NamedTuple

from loopguard.agents.adapter import Launch, Reader
from loopguard.agents.cycle import Cycle
from loopguard.agents.rows import text, wall_time
from loopguard.core.events import Json

_TRANSCRIPT_FIRST = 0.3  # seconds that a record waits: only the transcript says whether a request was the last
_CONVERSING = ("sdk", "repl_main_thread", "agent:")  # the other sources of requests are in no transcript
_KEPT = ("_tokens", "_usd", "request_id", "model")  # a record also names the user's account
_ANY_SUBAGENT = "*"


class _Record(NamedTuple):
    due: float
    row: Json
    whose: str | None  # None for a request outside every conversation
    ended: float  # wall time


class Records:
    """Hands them to `reader`, by way of a file from which they can be counted again after a crash."""

    def __init__(self, cycle: Cycle, launch: Launch | None, reader: Reader) -> None:
        self._cycle = cycle
        self._launch = launch
        self._reader = reader
        self._waiting: list[_Record] = []
        # Wall times, by subagent; the main conversation is "".
        self._asked: dict[str, float] = {}
        self._answered: dict[str, float] = {}

    def take(self, record: Json, *, beside_transcript: bool) -> None:
        """Take the record of a request."""
        source = text(record.get("query_source"))
        conversing = source.startswith(_CONVERSING)
        is_copy = conversing and beside_transcript
        if is_copy and not record.get("request_id"):
            return  # it could not be told from the transcript's
        row = {key: value for key, value in record.items() if key.endswith(_KEPT)} | {"type": "api_request"}
        whose = text(record.get("agent_id")) or (_ANY_SUBAGENT if source.startswith("agent:") else "")
        ended = wall_time(record.get("event.timestamp")) or time.time()
        due = time.monotonic() + _TRANSCRIPT_FIRST * is_copy
        self._waiting.append(_Record(due, row, whose if conversing else None, ended))

    def count(self, clock: float) -> None:
        """Count the records that are due."""
        due = [record for record in self._waiting if record.due <= clock]
        if due and self._launch:
            self._waiting = [record for record in self._waiting if record.due > clock]
            path = self._cycle.folder(self._launch) / "requests.jsonl"
            self._cycle.keep("claude", path, [record.row for record in due], self._reader)
            self._answered |= {record.whose: record.ended for record in due if record.whose is not None}

    def expect_reply(self, subagent: str) -> None:
        """A conversation is about to make a request."""
        self._asked[subagent] = time.time()

    def has_reply(self, subagent: str) -> Callable[[], bool]:
        """A test of whether that request has been counted.

        It goes by when a request ended: the record of the one before may arrive after this one has begun.
        """
        asked = self._asked.get(subagent, 0.0)
        return lambda: any(self._answered.get(whose, 0.0) > asked for whose in (subagent, _ANY_SUBAGENT))
