"""The requests that a launch of Claude reports through telemetry."""

import time

from loopguard.agents.claude.reader import SIDE_REQUEST
from loopguard.core.calls import Condition
from loopguard.core.events import Json
from loopguard.metering.fields import text, wall_time
from loopguard.metering.meter import Meter

COMPACTION = "compact"  # as a source of requests

_TRANSCRIPT_FIRST = 0.3  # the most seconds that a record waits for the transcript, which says if a request was the last
_CONVERSING = ("sdk", "repl_main_thread", "agent:")  # the other sources of requests are in no transcript
_KEPT = ("_tokens", "_usd", "request_id", "model", "speed")  # a record also names the user's account
_ANY_SUBAGENT = "*"


def telemetry_variables(endpoint: str, *, urgent: bool) -> dict[str, str]:
    """What has each request reported. Claude keeps the OTEL variables from the commands that it runs."""
    return {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_LOGS_EXPORT_INTERVAL": "20" if urgent else "500",
    }


class TelemetryRecords:
    """Each request has an asker: a subagent, "" for the main conversation, or the source of a side request."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._waiting: list[tuple[float, Json]] = []  # each row, and when it is due
        # Wall times, by asker.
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
        asker = conversation if conversing else source or SIDE_REQUEST
        self._answered[asker] = wall_time(record.get("event.timestamp")) or time.time()
        self._waiting.append((time.monotonic() + _TRANSCRIPT_FIRST if is_copy else 0.0, row))

    def due_rows(self, *, all_of_them: bool) -> list[Json]:
        """The rows of the records that need wait no longer, which the caller counts."""
        due = [record for record in self._waiting if all_of_them or self._is_due(*record)]
        self._waiting = [record for record in self._waiting if record not in due]
        return [row for _, row in due]

    def expect_reply(self, asker: str) -> None:
        """Its next request is yet to be made."""
        self._asked[asker] = time.time()

    def has_reply(self, asker: str) -> Condition:
        """The condition that this request has been counted.

        It goes by when a request ended: the record of the one before may arrive after this one has begun.
        """
        asked = self._asked.get(asker, 0.0)
        return lambda: any(self._answered.get(each, 0.0) > asked for each in (asker, _ANY_SUBAGENT))

    def _is_due(self, due: float, row: Json) -> bool:
        return due <= time.monotonic() or self._meter.has_counted(("claude", text(row.get("request_id"))))
