"""Read what an agent left behind (generic events, a transcript or its JSON output) with the readers of a live run."""

import codecs
import heapq
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from loopguard.agents.adapter import Reader
from loopguard.agents.claude_rows import RESULT_TOOL, Conversation
from loopguard.agents.codex_rollout import RolloutReader
from loopguard.agents.codex_sessions import opening_of
from loopguard.agents.generic import EventsReader, kind_of
from loopguard.agents.ledger import Ledger
from loopguard.agents.opencode_rows import OpencodeReader
from loopguard.agents.registry import adapter_class
from loopguard.agents.rows import Rows, parse, table, tables, text, wall_time
from loopguard.agents.tail import CHUNK
from loopguard.core.events import Action, AgentEvent, Json
from loopguard.errors import UsageError

GENERIC = "events"
_FORMATS = (
    "Give it uncompressed UTF-8 JSON: lines as for LOOPGUARD_EVENTS, "
    "or the transcript or JSON output of claude, codex, gemini or opencode"
)
_CODEX_ROWS = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")
_CODEX_OUTPUT = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.completed")
_SCRIPTED_COMMAND = r"""exec_command\(\s*\{[^{}]{0,200}?\bcmd["']?\s*:\s*("(?:\\.|[^"\\])*+")"""


class NewCycle(NamedTuple):
    """The agent was started anew, or given another prompt."""


class Unanswered(NamedTuple):
    """A tool call that has no result in the recording, as when the agent was stopped there."""

    tool: str
    args: Any


Recorded = AgentEvent | NewCycle | Unanswered


class Recording:
    """One file (`-` is stdin), with the files of its subagents. Its attributes fill in as `events` is read."""

    def __init__(self, path: str, prices: Mapping[str, Mapping[str, float]]) -> None:
        self.agent: str | None = None  # GENERIC or an agent's name; None for an empty file
        self.project: str | None = None  # the folder that the agent was started in, if the file names it
        self.cwd: str | None = None  # the folder of the latest event
        self.skipped = 0  # lines that held no JSON object
        self._path = path
        self._ledger = Ledger(prices)

    def events(self) -> Iterator[Recorded]:
        """All that happened, in order and in flat memory."""
        talks = [_Talk(self._ledger, leads=True)]
        sources = [talks[0].read(self._rows(self._path))]
        for path in _subagent_files(Path(self._path)):
            talks.append(_Talk(self._ledger, leads=False))
            sources.append(talks[-1].read(self._rows(str(path))))
        for talk, event in heapq.merge(*sources, key=lambda pair: pair[0].at):
            self.agent, self.project, self.cwd = talks[0].agent, talks[0].project, talk.cwd
            yield event
        self.agent = talks[0].agent
        if self.agent is None and (self.skipped or talks[0].has_rows):
            what = "none of its JSON is in a format that replay knows" if talks[0].has_rows else "it holds no JSON"
            raise UsageError(f"{what}. {_FORMATS}")

    def _rows(self, path: str) -> Iterator[Json]:
        rows = Rows()
        try:
            with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
                yield from rows.feed(file.read(CHUNK).removeprefix(codecs.BOM_UTF8))
                while data := file.read(CHUNK):
                    yield from rows.feed(data)
        except OSError as error:
            which = "it" if path == self._path else path
            raise UsageError(f"{which} cannot be read: {error.strerror}. Name a recorded file") from None
        yield from rows.flush()
        self.skipped += rows.skipped


class _Talk:
    """The rows of one file. A log of a whole night may hold many sessions, of several agents."""

    def __init__(self, ledger: Ledger, *, leads: bool) -> None:
        self.agent: str | None = None
        self.project: str | None = None
        self.cwd: str | None = None
        self.at = 0.0
        self.has_rows = False
        self._ledger = ledger
        self._leads = leads
        self._session = ""
        self._readers: dict[tuple[str, str], Reader] = {}  # a resumed session's totals include its past

    def read(self, rows: Iterator[Json]) -> Iterator[tuple["_Talk", Recorded]]:
        reader = None
        for row in rows:
            self.has_rows = True
            self.agent = _agent_of(row) or self.agent
            if self.agent is None:
                continue
            # opencode's output marks no start, only an end.
            if self._leads and (_opens_a_cycle(row) or (isinstance(reader, OpencodeReader) and reader.closed)):
                yield from ((self, event) for event in _unanswered(reader))
                yield self, NewCycle()
                if row.get("type") == "system":
                    self._session, self.project = text(row.get("session_id")), None
            self._locate(row)
            reader = self._reader(self.agent)
            yield from ((self, event) for event in reader.read(row))
        yield from ((self, event) for event in _unanswered(reader))

    def _locate(self, row: Json) -> None:
        if self.agent == GENERIC:
            return
        self.at = wall_time(row.get("timestamp")) or self.at
        if (folder := text(row.get("cwd") or table(row, "payload").get("cwd"))).startswith("/") and "\0" not in folder:
            self.project, self.cwd = self.project or folder, folder

    def _reader(self, agent: str) -> Reader:
        key = (agent, self._session)
        if key not in self._readers:
            self._readers[key] = (EventsReader if agent == GENERIC else adapter_class(agent).reader)(self._ledger)
        return self._readers[key]


def calls_in(tool: str, args: Any) -> list[tuple[str, Any]]:
    """The calls for the gate to judge. A script of Codex's is not shell text, but may spell some out."""
    script = table(args).get("script", args) if tool == "exec" else None
    if not isinstance(script, str) or "tools." not in script:
        return [(tool, args)]
    return [("Bash", {"command": text(parse(literal))}) for literal in re.findall(_SCRIPTED_COMMAND, script)]


def _agent_of(row: Json) -> str | None:
    kind = text(row.get("type"))
    if kind_of(row) in ("usage", "action"):
        return GENERIC
    if kind in _CODEX_OUTPUT or (kind in _CODEX_ROWS and "payload" in row):
        return "codex"
    if (kind in ("user", "assistant") and table(row, "message")) or (kind in ("system", "result") and "subtype" in row):
        return "claude"
    if kind == "gemini" or ("session_id" in row and (kind == "init" or "stats" in row)):
        return "gemini"
    return "opencode" if "sessionID" in row and "part" in row else None


def _opens_a_cycle(row: Json) -> bool:
    kind = row.get("type")
    if kind != "user":
        starts_a_turn = table(row, "payload").get("type") == "task_started"
        return starts_a_turn or kind in ("thread.started", "init") or (kind, row.get("subtype")) == ("system", "init")
    # Claude also speaks as the user: to a subagent, for a hook or a compaction, and in tags for a background task.
    if any(
        row.get(flag) for flag in ("isSidechain", "parent_tool_use_id", "isMeta", "isCompactSummary", "isSynthetic")
    ):
        return False
    content = table(row, "message").get("content", row.get("content"))
    has_results = any(block.get("type") == "tool_result" for block in tables(content))
    return bool(text(content)) and not has_results and not text(content).startswith("<task-notification>")


def _unanswered(reader: Reader | None) -> list[Unanswered]:
    calls: list[Unanswered] = []
    if isinstance(reader, Conversation):
        calls = [Unanswered(call.tool, call.args) for call in reader.open_calls.values() if call.tool != RESULT_TOOL]
        reader.open_calls.clear()
    elif isinstance(reader, RolloutReader):
        calls = [Unanswered(*call) for call in reader.actions.open.values()]
        reader.actions.open.clear()
    elif reader:
        calls = [Unanswered(call.tool, call.args) for call in reader.finish() if isinstance(call, Action)]
    return calls


def _subagent_files(path: Path) -> list[Path]:
    if not path.is_file():
        return []
    if not path.name.startswith("rollout-"):
        return sorted((path.parent / path.stem / "subagents").rglob("agent-*.jsonl"))
    thread = opening_of(str(path)).get("id")
    home = next((folder for folder in path.absolute().parents[:4] if folder.name == "sessions"), None)
    others = home.glob("*/*/*/rollout-*.jsonl") if home else path.parent.glob("rollout-*.jsonl")
    later = sorted(other for other in others if other.name > path.name)  # the names begin with the time
    return [other for other in later if thread and opening_of(str(other)).get("session_id") == thread]
