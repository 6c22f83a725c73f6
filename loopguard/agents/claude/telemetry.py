"""The requests that a launch of Claude reports through telemetry."""

import time
from typing import NamedTuple

from loopguard.agents.claude.reader import SIDE_REQUEST
from loopguard.agents.cycle import AgentCycle, Label
from loopguard.agents.launch import AgentLaunch
from loopguard.agents.reader import RowReader
from loopguard.core.calls import Condition
from loopguard.core.events import Json
from loopguard.metering.fields import text, wall_time

_TRANSCRIPT_FIRST = 0.3  # the most seconds that a record waits for the transcript, which says if a request was the last
_CONVERSING = ("sdk", "repl_main_thread", "agent:")  # the other sources of requests are in no transcript
_KEPT = ("_tokens", "_usd", "request_id", "model", "speed")  # a record also names the user's account
_ANY_SUBAGENT = "*"


def add_telemetry(launch: AgentLaunch, endpoint: str, *, urgent: bool) -> None:
    """Have each request reported. Claude keeps the OTEL variables from the commands that it runs."""
    launch.env |= {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_LOGS_EXPORT_INTERVAL": "20" if urgent else "500",
    }


class _Record(NamedTuple):
    due: float
    row: Json
    conversation: str | None  # None for a side request, such as compaction
    ended: float  # wall time


class TelemetryRecords:
    """Gives the records to `reader`, and saves them so that they can be counted again after a crash."""

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, reader: RowReader, label: Label) -> None:
        self._cycle = cycle
        self._launch = launch
        self._reader = reader
        self._label = label
        self._waiting: list[_Record] = []
        # Wall times, by subagent; the main conversation is "".
        self._asked: dict[str, float] = {}
        self._answered: dict[str, float] = {}

    def take(self, record: Json, *, beside_transcript: bool) -> None:
        source = text(record.get("query_source"))
        conversing = source.startswith(_CONVERSING)
        is_copy = conversing and beside_transcript
        if is_copy and not record.get("request_id"):
            return  # it could not be told from the transcript's
        row = {key: value for key, value in record.items() if key.endswith(_KEPT)} | {"type": "api_request"}
        conversation = text(record.get("agent_id")) or (_ANY_SUBAGENT if source.startswith("agent:") else "")
        row["conversation"] = conversation if conversing else SIDE_REQUEST
        ended = wall_time(record.get("event.timestamp")) or time.time()
        due = time.monotonic() + _TRANSCRIPT_FIRST if is_copy else 0.0
        self._waiting.append(_Record(due, row, conversation if conversing else None, ended))

    def count(self, *, all_of_them: bool) -> None:
        """Count the records that need wait no longer."""
        due: list[_Record] = []
        waiting, self._waiting = self._waiting, []
        for record in waiting:
            if all_of_them or self._is_due(record):
                due.append(record)
            else:
                self._waiting.append(record)
        if due and self._launch:
            path = self._cycle.folder(self._launch) / "requests.jsonl"
            self._cycle.save_and_read("claude", path, [record.row for record in due], self._reader, self._label)
            self._answered |= {record.conversation: record.ended for record in due if record.conversation is not None}

    def expect_reply(self, subagent: str) -> None:
        """A conversation is about to make a request."""
        self._asked[subagent] = time.time()

    def has_reply(self, subagent: str) -> Condition:
        """The condition that this request has been counted.

        It goes by when a request ended: the record of the one before may arrive after this one has begun.
        """
        asked = self._asked.get(subagent, 0.0)
        return lambda: any(self._answered.get(conversation, 0.0) > asked for conversation in (subagent, _ANY_SUBAGENT))

    def _is_due(self, record: _Record) -> bool:
        request = ("claude", text(record.row.get("request_id")))
        return record.due <= time.monotonic() or self._cycle.meter.has_counted(request)
