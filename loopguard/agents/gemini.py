"""Gemini CLI.

It takes hooks only from the user's own files and from root's, so it is not gated. Its session files meter it and show
its calls. Telemetry adds the failures and the requests that stand in no session file, and names a resumed session.
"""

import re
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

from loopguard.agents import gemini_line as line
from loopguard.agents.adapter import Adapter, Launch
from loopguard.agents.arguments import has_flag, value_of
from loopguard.agents.cycle import Cycle
from loopguard.agents.gemini_rows import LOG_IN, GeminiReader
from loopguard.core.events import AgentSeen, Blind, Json, Notice, Refused, Undercounted

_UNGATED = Blind(
    "ungated",
    "gemini takes no hook from loopguard, so its calls are not gated: one can only stop the run after it has run. "
    "Deny what it must never do with `--policy FILE`",
)
_UNMETERED = Blind(
    "usage",
    "gemini worked and loopguard found no usage, so it is unmetered. Add `-o stream-json`, or upgrade loopguard",
)
_AT_THE_END = Notice("gemini's session file was not found, so the cost and token caps act only between cycles")
_NO_ASIDES = Undercounted("gemini's telemetry is taken, so its routing and compression requests are not counted")
_UNBRIEFED = Notice("gemini's prompt is too long to take loopguard's briefing. Give it through --prompt FILE")
# What it writes to stderr when it will not start.
_WILL_NOT_START = {
    rb"you must specify (?:the GEMINI_API_KEY|either)|Please set an Auth method|Manual authorization is required": (
        Refused("credential", f"gemini has no credential. {LOG_IN}")
    ),
    rb"not running in a trusted directory": Refused(
        "permission", "gemini does not trust this folder. Add --skip-trust"
    ),
}
_TELEMETRY = {
    "GEMINI_TELEMETRY_ENABLED": "true",
    "GEMINI_TELEMETRY_TARGET": "local",
    "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
    "OTEL_BLRP_SCHEDULE_DELAY": "50",
}
_SEARCH_EVERY = 0.02  # seconds
_REPLIES_THAT_PROVE_WORK = 5
_UNSEEN_REQUESTS = 2  # nothing holds it, so after a quick tool the next request may be out before a kill lands


class _Session:
    """One launch with its subagents. `launch` is None for a Gemini that is known only by its stdout."""

    def __init__(self, cycle: Cycle, launch: Launch | None) -> None:
        self.launch = launch
        self.started = time.time()
        self.leads = not (launch and launch.nested)
        self.telemetry = GeminiReader(cycle.ledger)
        self.telemetry.leads = self.leads
        self.stdout = GeminiReader(cycle.ledger)
        self.main: GeminiReader | None = None
        self.chats: Path | None = None  # the folder of its files
        self.given_id = ""
        self.over = False  # its process is gone, and its files have been looked for since

    @property
    def id(self) -> str:
        """The session's id, once it is known and fit for a file's name."""
        found = self.telemetry.session or self.given_id or self.stdout.session
        return found if re.fullmatch(r"[\w-]{8,80}", found) else ""


class Gemini(Adapter):
    """Every launch of Gemini CLI in one cycle."""

    name = "gemini"
    reader = GeminiReader

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._sessions: list[_Session] = []
        self._files: dict[str, GeminiReader] = {}
        self._searched_at = 0.0
        self._stderr = b""

    @classmethod
    def writable(cls, env: Mapping[str, str]) -> list[str]:
        """Its settings and sessions."""
        return [str(line.home(env).absolute())]

    @classmethod
    def works(cls, args: list[str]) -> bool:
        """Whether the arguments start a conversation."""
        return line.calls_a_model(args)

    @classmethod
    def foresee(cls, args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
        """No call can be held."""
        return [_UNGATED] if gate else []

    def prepare(self, launch: Launch) -> None:
        """Add the briefing, and a way to find the session."""
        cycle, session = self.cycle, self._open(launch)
        if (briefing := cycle.briefing(launch)) and not line.add_to_prompt(launch, briefing):
            cycle.emit(_UNBRIEFED)
        if not has_flag(launch.args, "-r", "--resume", "--session-id", "--session-file"):
            launch.args[:0] = ["--session-id", str(uuid.uuid4())]  # telemetry tells it too, but a second late
        session.given_id = value_of(launch.args, "--session-id") or ""
        if not line.exports_telemetry(launch, cycle.run.exchange):
            path = str(cycle.folder(launch) / "telemetry.json")
            launch.env |= _TELEMETRY | {"GEMINI_TELEMETRY_OUTFILE": path}
            cycle.follow(self.name, path, session.telemetry)
            return
        cycle.emit(_NO_ASIDES)
        if not (session.given_id or line.prints_json(launch.args)):
            cycle.emit(_UNMETERED)

    def on_output(self, row: Json) -> None:
        """Read a row of `-o json` or `-o stream-json`. It counts only where there is no session file."""
        if not self._sessions and (row.get("type") == "init" or "stats" in row):
            self._open(None)
        session = next((each for each in reversed(self._sessions) if each.leads), None)
        if session is None or (session.launch and not line.prints_json(session.launch.args)):
            return
        events = session.stdout.read(row if session.main is None else {"error": row.get("error")})
        self._search(session)
        if session.main is None:
            self.cycle.emit(*events, *([_AT_THE_END] if session.stdout.counted else []))

    def on_stderr(self, data: bytes) -> None:
        """Read why it would not start. Once it has, these words may be a tool's or a model's."""
        self._stderr = self._stderr[-200:] + data
        session = self._sessions[-1] if self._sessions else None
        if session and session.leads and not (session.main or session.stdout.replies or session.telemetry.replies):
            for words, refused in _WILL_NOT_START.items():
                session.stdout.failure = refused if re.search(words, self._stderr) else session.stdout.failure

    def poll(self, now: float) -> None:
        """Find the session files, and see how each launch stands."""
        if now - self._searched_at < _SEARCH_EVERY:
            return
        self._searched_at = now
        for session in self._sessions:
            if launch := session.launch:
                if not session.over or session.main is None:
                    session.over = not launch.alive
                    self._search(session)
                launch.finished = bool(session.main and session.main.final_message) and not session.telemetry.in_flight
                has_worked = session.telemetry.replies >= _REPLIES_THAT_PROVE_WORK
                if has_worked and not (_is_metered(session) or self.cycle.is_behind):
                    self.cycle.emit(*([_AT_THE_END] if line.prints_json(launch.args) else [_UNMETERED]))

    def conversations(self) -> int:
        """The requests that may be made before the next one is counted."""
        running = [each for each in self._sessions if each.launch and each.launch.alive and each.main]
        delegated = (call for each in running if each.main for call in each.main.open_calls.values())
        side_by_side = max(0, sum(call.tool == "invoke_agent" for call in delegated) - 1)
        return _UNSEEN_REQUESTS * (len(running) + side_by_side)

    def finish(self, killed: bool) -> None:
        """Give the last word or the failure, and say what could not be counted."""
        cycle = self.cycle
        for session in self._sessions:
            self._search(session)
            cycle.read_files_to_end()
            talk = session.main or session.stdout
            cycle.emit(*session.stdout.finish() if session.main is None else ())
            if (talk.replies or session.telemetry.replies) and not _is_metered(session):
                cycle.emit(Undercounted("gemini was ended before it told its usage") if killed else _UNMETERED)
            elif session.telemetry.in_flight and killed:
                cycle.emit(Undercounted("a request of gemini's was cut off in flight"))
            if session.leads and talk.final_message:
                cycle.final_message = talk.final_message
            elif session.leads and (failure := session.telemetry.failure or session.stdout.failure):
                cycle.emit(failure)
        understood = any(map(_is_understood, self._sessions))
        if cycle.recognised == self.name and cycle.printed and not (killed or understood):
            cycle.emit(_UNMETERED)

    def _open(self, launch: Launch | None) -> _Session:
        self._sessions.append(_Session(self.cycle, launch))
        self.cycle.emit(AgentSeen(self.name))
        return self._sessions[-1]

    def _search(self, session: _Session) -> None:
        if not (session.launch and session.id):
            return
        projects = session.launch.cwd / line.home(session.launch.env) / "tmp"
        name = f"session-*-{session.id[:8]}.jsonl"
        for path in session.chats.glob(name) if session.chats else projects.glob(f"*/chats/{name}"):
            session.chats = path.parent
            session.main = self._follow(session, str(path), leads=session.leads)
            for child in (path.parent / session.id).rglob("*.jsonl"):
                self._follow(session, str(child), leads=False)

    def _follow(self, session: _Session, path: str, *, leads: bool) -> GeminiReader:
        if path not in self._files:
            self._files[path] = GeminiReader(self.cycle.ledger, session.started)
            self._files[path].leads = leads
            self.cycle.follow(self.name, path, self._files[path])
        return self._files[path]


def _is_metered(session: _Session) -> bool:
    return (session.main or session.stdout).counted


def _is_understood(session: _Session) -> bool:
    named_itself = session.main or session.telemetry.session or session.stdout.session
    return bool(named_itself or session.stdout.failure) or _is_metered(session)
