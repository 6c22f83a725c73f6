"""One launch of Gemini CLI, live.

An extension gives it hooks, which hold each call and each request. Its session files meter it and show its calls.
Telemetry adds the failures and the requests that stand in no session file, and names a resumed session.
"""

import re
import uuid
from pathlib import Path

from loopguard.agents.gemini.command import AFTER_CALL, GeminiLaunch
from loopguard.agents.gemini.reader import ACCOUNT, DELEGATE, GeminiReader
from loopguard.agents.hooks import BEFORE_REQUEST, context_for_model
from loopguard.agents.launch import Origin
from loopguard.agents.reader import cut_off, unmetered
from loopguard.agents.session import Adapter, AgentCycle, AgentSession, Stage
from loopguard.core.calls import Condition, normalise
from loopguard.core.events import Json, Notice, Refused, Rejected, Undercounted
from loopguard.core.money import MAIN
from loopguard.metering.fields import text

_UNMETERED = unmetered("gemini", "Add `-o stream-json`")
_AT_THE_END = Notice("gemini's session file was not found, so the cost and token caps act only between cycles")
_NO_TELEMETRY = Undercounted("gemini's telemetry is taken, so its routing and compression requests are not counted")
_UNBRIEFED = Notice("gemini's prompt is too long to take loopguard's briefing. Give it through --prompt FILE")
# What it writes to stderr when it will not start.
_WILL_NOT_START = {
    rb"you must specify (?:the GEMINI_API_KEY|either)|Please set an Auth method|Manual authorization is required": (
        Refused("credential", f"gemini has no credential. {ACCOUNT.log_in}")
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
_REPLIES_THAT_PROVE_WORK = 5
_UNSEEN_REQUESTS = 2  # with no hook, after a quick tool the next request may be out before a kill lands


class GeminiSession(AgentSession[GeminiLaunch, GeminiReader]):
    """Its files are found by the session's id."""

    hooks_each_request = True

    def __init__(self, cycle: AgentCycle, launch: GeminiLaunch) -> None:
        super().__init__(cycle, launch)
        self._telemetry = GeminiReader(cycle.meter, is_main=self.is_main)
        self._stdout = GeminiReader(cycle.meter, audit=self.audit)
        self._chat: GeminiReader | None = None  # of the session's own file
        self._chats_folder: Path | None = None
        self._stderr = b""
        self._sent_requests = 0

    def prepare(self) -> None:
        launch = self.launch
        if self.has_hooks:
            launch.add_extension(self.hook, self.cycle.briefing.rules, self.folder)
        if self.briefing and not launch.add_to_prompt(self.briefing):
            self.emit(_UNBRIEFED)
        if not launch.has("-r", "--resume", "--session-id", "--session-file"):
            launch.args[:0] = ["--session-id", str(uuid.uuid4())]  # telemetry tells it too, but a second late
        if not launch.exports_telemetry(self.cycle.exchange):
            path = str(self.folder / "telemetry.json")
            launch.env |= _TELEMETRY | {"GEMINI_TELEMETRY_OUTFILE": path}
            self.follow(path, self._telemetry)
            return
        self.emit(_NO_TELEMETRY)
        if not (launch.has("--session-id") or launch.prints_json):
            self.emit(_UNMETERED)

    def find_files(self) -> None:
        """Look for the session's files. Complain here, since only a fresh search shows that they are missing."""
        self._search()
        has_worked = self._telemetry.replies >= _REPLIES_THAT_PROVE_WORK
        if has_worked and not (self._best_source.requests or self.cycle.is_behind):
            self.emit(_AT_THE_END if self.launch.prints_json else _UNMETERED)

    def conversation_at(self, payload: Json) -> str:
        """Its hooks do not tell subagents apart, so each gets a new name, and is sized like the largest."""
        return uuid.uuid4().hex if self._is_delegating else MAIN

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """A reply stands in its session file before its calls, or the next request, begin."""
        self.catch_up()
        return None

    def on_hook(self, kind: str, payload: Json) -> str:
        """Note a request that goes out, or give the model the warning that goes with a call's result."""
        if kind == BEFORE_REQUEST:
            in_flight = self._requests_in_flight if self._is_delegating else 0  # also if a failure went unreported
            self._sent_requests = self._ended_requests + in_flight + 1
        if kind != AFTER_CALL:
            return ""
        call = self.audit.find(*normalise(text(payload.get("tool_name")), payload.get("tool_input")))
        return context_for_model("AfterTool", call.warning if call else None)

    def update(self) -> None:
        """Report a request that no hook came before."""
        if self._telemetry.in_flight or self._telemetry.replies or self._best_source.replies:
            self.emit(*self.audit.check_work())

    def on_output(self, row: Json) -> None:
        """Read a row of `-o json` or `-o stream-json`. It counts only where there is no session file."""
        if not self.launch.prints_json:
            return
        if self._chat:
            self._stdout.read({"error": row.get("error")})
            return
        events = self._stdout.read(row)
        self._search()
        if self._chat is None:
            self.emit(*events)
            if self._stdout.requests:
                self.emit(_AT_THE_END)

    def on_stderr(self, data: bytes) -> None:
        """Read why it would not start. Once it has, these words may be a tool's or a model's."""
        if self._chat or self._stdout.replies or self._telemetry.replies:
            return
        self._stderr = self._stderr[-200:] + data
        for words, refused in _WILL_NOT_START.items():
            if re.search(words, self._stderr):
                self._stdout.failure = refused

    def settle(self, killed: bool) -> None:
        """Say what could not be counted, and why it failed if it has no final message."""
        source = self._best_source
        if self._chat is None:
            self.emit(*self._stdout.finish())
        if (source.replies or self._telemetry.replies) and not source.requests:
            self.emit(Undercounted("gemini was ended before it told its usage") if killed else _UNMETERED)
        elif self._telemetry.in_flight and killed:
            self.emit(cut_off("gemini"))
        if self._failure:
            self.emit(self._failure)

    @property
    def conversations(self) -> list[str]:
        """The requests in flight or, with no hook, those of each subagent that it runs side by side."""
        if self._chat is None:
            return []
        if self.can_wait:
            return ["a subagent" if self._is_delegating else MAIN] * self._requests_in_flight
        subagents = sum(call.tool == DELEGATE for call in self._chat.open_calls.values())
        return [MAIN] * _UNSEEN_REQUESTS * max(1, subagents)

    @property
    def final_message(self) -> str | None:
        return self._best_source.final_message

    @property
    def is_finished(self) -> bool:
        """Whether its file has a final message, and no request is in flight."""
        return bool(self._chat and self._chat.final_message) and not self._telemetry.in_flight

    @property
    def is_over(self) -> bool:
        """Whether it has exited with a failure, which a script would only meet again."""
        return self.stage is Stage.EXITED and isinstance(self._failure, Refused)

    @property
    def is_understood(self) -> bool:
        stdout = self._stdout
        return bool(self._chat or self._telemetry.session or stdout.session or stdout.failure or stdout.requests)

    @property
    def _failure(self) -> Refused | Rejected | None:
        return None if self.final_message else self._telemetry.failure or self._stdout.failure

    @property
    def _best_source(self) -> GeminiReader:
        return self._chat or self._stdout

    @property
    def _is_delegating(self) -> bool:
        return self.audit.find(DELEGATE, None) is not None

    @property
    def _ended_requests(self) -> int:
        replies = sum(reader.replies for reader in self.files.values() if reader is not self._telemetry)
        return replies + self._telemetry.failed_requests

    @property
    def _requests_in_flight(self) -> int:
        unanswered = max(0, self._sent_requests - self._ended_requests)
        return unanswered if self._is_delegating else min(unanswered, 1)

    def _search(self) -> None:
        session = self._telemetry.session or self.launch.value("--session-id") or self._stdout.session
        is_fit_for_a_name = re.fullmatch(r"[\w-]{8,80}", session)
        if self.launch.origin is Origin.STDOUT or not is_fit_for_a_name:
            return
        projects = self.launch.gemini_home / "tmp"
        name = f"session-*-{session[:8]}.jsonl"
        for path in self._chats_folder.glob(name) if self._chats_folder else projects.glob(f"*/chats/{name}"):
            self._chats_folder = path.parent
            self._chat = self._follow(path, is_main=self.is_main)
            for child in (path.parent / session).rglob("*.jsonl"):
                self._follow(child, is_main=False)

    def _follow(self, path: Path, *, is_main: bool) -> GeminiReader:
        reader = GeminiReader(self.cycle.meter, self.started, is_main=is_main, audit=self.audit)
        return self.follow(str(path), reader)


ADAPTER = Adapter(GeminiLaunch, GeminiSession, GeminiReader, unread_stdout=_UNMETERED)
