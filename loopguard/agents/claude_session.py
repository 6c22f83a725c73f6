"""One launch of Claude, live: its transcripts, its telemetry and its hooks, held against each other."""

import time
from collections.abc import Callable
from pathlib import Path

from loopguard.agents import claude_options as options
from loopguard.agents.adapter import Launch
from loopguard.agents.claude_audit import Audit
from loopguard.agents.claude_bill import Bill, reported_total
from loopguard.agents.claude_failures import from_error
from loopguard.agents.claude_records import Records
from loopguard.agents.claude_rows import Conversation
from loopguard.agents.claude_setup import FAILURE
from loopguard.agents.cycle import Cycle
from loopguard.agents.recovery import rest_of
from loopguard.agents.rows import tables, text
from loopguard.agents.tail import Tail, size_of
from loopguard.core.events import Action, AgentEvent, Blind, Json, Refused, Undercounted, Usage

UNMETERED = Blind(
    "usage", "claude worked and showed no usage, so it is unmetered. Upgrade loopguard, or check its flags"
)

_TO_PRINT_ITS_ERROR = 1.0  # seconds
_TO_SHOW_USAGE = 3.0
_BETWEEN_SCANS = 1.0
_CALLS_THAT_PROVE_WORK = 20  # more than one reply asks for
_LAST_TOTAL_WITHIN = 256 << 10  # bytes from a transcript's end


class _Live(Conversation):
    """A conversation whose findings go through its session."""

    def __init__(self, session: "Session", since: float = 0.0) -> None:
        super().__init__(session.cycle.ledger, since)
        self.bill = session.bill
        self._session = session

    def read(self, row: Json) -> list[AgentEvent]:
        if row.get("type") == "cost-state":
            self._session.note_closing_total(row)
        return super().read(row)

    def on_action(self, call: str, action: Action) -> list[AgentEvent]:
        return self._session.audit.screen(call, action, any_hook_ran=self._session.reached)

    def on_refusal(self, refused: Refused | None) -> list[AgentEvent]:
        return self._session.note_refusal(refused)

    def on_total(self, row: Json) -> list[AgentEvent]:
        return self._session.settle_result(row)


class Session:
    """`launch` is None for a Claude that loopguard did not start, and knows only by its stdout."""

    def __init__(self, cycle: Cycle, launch: Launch | None, *, hooked: bool = False) -> None:
        self.cycle = cycle
        self.launch = launch
        self.bill = Bill(cycle.ledger)
        self.audit = Audit(cycle, launch, hooked=hooked)
        self.ids: set[str] = set()
        self.briefs: dict[str, str] = {}
        self.reached = False  # a hook or a transcript was found, so stdout is not needed
        self.failed = False
        self.has_transcript = launch is not None and options.keeps_transcript(launch.args, launch.env)
        self.subagents: dict[str, Conversation] = {}  # those at work
        self.main: Conversation = _Live(self)
        self.stdout = _Live(self)
        self._started = time.time()
        self._files: dict[str, Conversation] = {}
        self._subagent_folder: Path | None = None
        self._scanned_at = 0.0
        self._calls_hooked = 0
        self._records = Records(cycle, launch, _Live(self))
        self._refusal: tuple[float, Refused] | None = None
        self._last_error: Json = {}
        self._worked_at: float | None = None
        self._earlier_total: Json = {}
        self._closing_total: Json = {}
        self._carried: Usage | None = None

    @property
    def final_message(self) -> str | None:
        """What it said last, if that ended its turn."""
        return self.stdout.final_message or self.main.final_message

    @property
    def is_finished(self) -> bool:
        """Whether its turn is over, and no subagent will wake it."""
        return (self.main if self.reached else self.stdout).turn_over and not self.subagents

    @property
    def is_over(self) -> bool:
        """Whether it has exited, and said all that it will."""
        said_all = self._closing_total or (self.reached and not self.has_transcript and self.main.turn_over)
        return bool(said_all) and not (self.launch and self.launch.alive)

    def conversations(self) -> int:
        """How many of its conversations may make a request next. One that waits for a subagent may not."""
        talks = [self.main, *(talk for talk in self.subagents.values() if not talk.closed)]
        waiting = sum(any(call.tool in ("Agent", "Task") for call in talk.open_calls.values()) for talk in talks)
        return max(len(talks) - waiting - self.main.turn_over, 0 if self.is_finished else 1)

    def follows(self, path: str) -> bool:
        """Whether it reads this transcript."""
        return path in self._files

    def locate(self, payload: Json) -> None:
        """Follow the transcript that a hook names."""
        self.reached = True
        self.ids.add(text(payload.get("session_id")))
        path = text(payload.get("transcript_path"))
        if path and self.has_transcript and path not in self._files:
            # What a resumed transcript holds when the session starts is history.
            offset = size_of(path) if payload.get("source") == "resume" else 0
            for row in rest_of(Tail(path, max(0, offset - _LAST_TOTAL_WITHIN))) if offset else ():
                self._earlier_total = row if row.get("type") == "cost-state" else self._earlier_total
            self.main = self._follow(path, offset)
            self._subagent_folder = Path(path).with_suffix("") / "subagents"
            for earlier in self._subagent_files():
                self._follow(earlier, size_of(earlier))

    def enter(self, subagent: str) -> None:
        """A subagent starts."""
        folder = self._subagent_folder
        self.subagents[subagent] = self._follow(str(folder / f"agent-{subagent}.jsonl")) if folder else _Live(self)
        self._records.expect_reply(subagent)

    def leave(self, subagent: str) -> None:
        """A subagent ends, unless a hook of the user's sends it on."""
        self.subagents.pop(subagent, None)
        self._records.expect_reply(subagent)

    def has_left(self, subagent: str) -> Callable[[], bool]:
        """A test of whether a subagent's last request has been counted."""
        talk = self.subagents.get(subagent)
        if not self.has_transcript:
            return self._records.has_reply(subagent)
        return lambda: talk is None or talk.closed

    def is_counted(self, payload: Json) -> Callable[[], bool] | None:
        """A test of whether the request that asked for a call has been counted."""
        self._calls_hooked += 1
        self.main.turn_over = self.main.turn_over and "agent_id" in payload
        call, subagent = text(payload.get("tool_use_id")), text(payload.get("agent_id"))
        if not self.has_transcript:
            self.subagents.get(subagent, self.main).open_calls[call] = Action(text(payload.get("tool_name")), None)
        if self.bill.is_empty and self._worked_at is not None:  # waiting brought nothing
            return None
        if not self.has_transcript:
            return self._records.has_reply(subagent)
        return lambda: any(call in talk.open_calls for talk in self._files.values())

    def take_results(self, payload: Json) -> None:
        """Take the results of one reply's calls from a hook, where no transcript has them."""
        subagent = text(payload.get("agent_id"))
        self._records.expect_reply(subagent)
        talk = self.subagents.get(subagent, self.main)
        talk.open_calls.clear()
        calls = tables(payload.get("tool_calls"))
        asked = [
            {"type": "tool_use", "id": call.get("tool_use_id"), "name": call.get("tool_name")}
            | {"input": call.get("tool_input")}
            for call in calls
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call.get("tool_use_id"), "content": call.get("tool_response")}
            | {"is_error": text(call.get("tool_response")).startswith(("Exit code", "<tool_use_error>", "PreToolUse"))}
            for call in calls
        ]
        for kind, content in (("assistant", asked), ("user", results)):
            self.cycle.emit(*talk.read({"type": kind, "message": {"content": content}}))

    def take_stop(self, said: str, payload: Json) -> None:
        """The turn ends, unless a hook of the user's sends Claude on."""
        self._records.expect_reply("")
        self.main.replied = True
        self.main.final_message = said or self.main.final_message
        if not self.has_transcript:
            self.main.turn_over, self.main.awaiting_reply = True, False
        if payload.get("background_tasks") == []:  # a subagent that failed or was stopped runs no hook
            self.subagents.clear()

    def take_record(self, record: Json) -> None:
        """Take a telemetry record."""
        kind = record.get("event.name")
        if kind in ("api_request", "api_error") and record.get("query_source") == "sdk":
            self._last_error = record if kind == "api_error" else {}
        if kind != "api_request":
            return
        if self.has_transcript and not self._files and self.launch:  # no hook has named the transcript
            session = text(record.get("session.id"))
            for path in options.config_folder(self.launch.env).glob("projects/*"):
                if size_of(transcript := f"{path}/{session}.jsonl"):
                    self.locate({"session_id": session, "transcript_path": transcript})
        self._records.take(record, beside_transcript=bool(self._files))

    def note_refusal(self, refused: Refused | None) -> list[AgentEvent]:
        """Keep a refusal back for a moment, so that Claude can print it before the cycle is ended."""
        if refused is None or (self.launch and self.launch.nested):  # that one is a tool's error to its caller
            return []
        if refused.cause == "permission":
            return [refused]
        self.failed = True
        if self._refusal is None or refused.reset_at:
            self._refusal = (time.monotonic() + _TO_PRINT_ITS_ERROR, refused)
        return []

    def note_closing_total(self, row: Json) -> None:
        """Keep the total that Claude writes at its exit. A resumed one includes the runs since its `startTime`."""
        self._closing_total = row

    def settle_result(self, row: Json) -> list[AgentEvent]:
        """Count what a printed result's total adds, where nothing else reports."""
        if self.reached:
            return []
        reported, memory = reported_total(row), self.cycle.run.memory
        thread = ("claude", text(row.get("session_id")))
        if self._carried is None:
            before = memory.get(thread, Usage())
            grew = (reported.usd or 0, reported.tokens) > (before.usd or 0, before.tokens)
            self._carried = before if grew and (self.launch is None or options.resumes(self.launch.args)) else Usage()
        memory[thread] = reported
        return self.bill.settle(reported, self._carried)

    def poll(self, now: float) -> None:
        """Do what has come due."""
        if self.subagents and now - self._scanned_at >= _BETWEEN_SCANS:  # some stand in folders of their own
            self._scanned_at = now
            for path in self._subagent_files():
                self._follow(path)
        clock = now if now == float("inf") else time.monotonic()
        self._records.count(clock)
        if not self.has_transcript:
            for subagent, talk in [("", self.main), *self.subagents.items()]:
                if self._records.has_reply(subagent)():
                    talk.awaiting_reply = False
        if (
            self.launch
            and not (self.has_transcript or self.failed)
            and (clock == float("inf") or not self.launch.alive)
        ):
            self._find_failure(self.launch)
        if self._refusal and (clock >= self._refusal[0] or (self.launch and not self.launch.alive)):
            self.cycle.emit(self._refusal[1])
        if self._worked_at is None and (self._has_replied or self._calls_hooked >= _CALLS_THAT_PROVE_WORK):
            self._worked_at = time.monotonic()
        if self._worked_at and self.bill.is_empty and time.monotonic() - self._worked_at > _TO_SHOW_USAGE:
            self.cycle.emit(UNMETERED)

    def close(self, killed: bool) -> None:
        """Read what is left, and say what could not be counted."""
        self.poll(float("inf"))
        for talk in self._files.values():
            self.cycle.unfollow(talk)
        self.poll(float("inf"))
        began = self._closing_total.get("startTime")  # in milliseconds
        if isinstance(began, int) and (began >= self._started * 1000 or began == self._earlier_total.get("startTime")):
            carried = reported_total(self._earlier_total) if began < self._started * 1000 else Usage()
            self.cycle.emit(*self.bill.settle(reported_total(self._closing_total), carried))
        talks = list(self._files.values()) or [self.main if self.reached else self.stdout, *self.subagents.values()]
        if self.bill.is_empty and (self._has_replied or (self._calls_hooked and not killed)):
            self.cycle.emit(UNMETERED)
        elif not self.failed and any(talk.awaiting_reply for talk in talks):
            self.cycle.emit(Undercounted("a request of claude's was cut off in flight"))

    @property
    def _has_replied(self) -> bool:
        return self.main.replied or self.stdout.replied

    def _find_failure(self, launch: Launch) -> None:
        """Why a launch with no transcript ended. Until it has, another model may be tried."""
        for row in rest_of(Tail(str(self.cycle.folder(launch) / FAILURE))):
            if "agent_id" not in row:
                self.note_refusal(from_error(row, text(row.get("last_assistant_message")), {}))
        status, said = self._last_error.get("status_code"), text(self._last_error.get("error"))
        self.note_refusal(from_error({"api_error_status": status}, said, {}))

    def _follow(self, path: str, offset: int = 0) -> Conversation:
        if path not in self._files:
            resumed = self.launch is not None and options.resumes(self.launch.args)
            self._files[path] = _Live(self, self._started if resumed else 0.0)
            self.cycle.follow("claude", path, self._files[path], offset)
        return self._files[path]

    def _subagent_files(self) -> list[str]:
        return [str(path) for path in self._subagent_folder.rglob("agent-*.jsonl")] if self._subagent_folder else []
