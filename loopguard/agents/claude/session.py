"""One launch of Claude, live: its transcripts, its telemetry and its hooks, checked against each other."""

import sys
from pathlib import Path
from typing import Self

from loopguard.agents.claude import command
from loopguard.agents.claude.account import from_error
from loopguard.agents.claude.hooks import FAILURE, GateAudit, add_hooks, add_to_system_prompt, split_briefing
from loopguard.agents.claude.reader import Bill, ClaudeReader, Phase, reported_total
from loopguard.agents.claude.telemetry import TelemetryRecords, add_telemetry
from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.calls import SUBAGENT_END, SUBAGENT_START, Condition, ToolCall, context_for_model
from loopguard.agents.inherited import config_folder, withdraw_plugin
from loopguard.agents.launch import AgentLaunch, add_last, has_flag
from loopguard.agents.session import AgentSession, Stage, StdoutSource
from loopguard.agents.tail import Tail, size_of
from loopguard.core.events import Action, AgentEvent, Blind, Json, Refused, Rejected, Undercounted, Usage
from loopguard.core.money.spend import MAIN
from loopguard.metering.fields import tables, text
from loopguard.suspension import running_time

_UNMETERED = Blind(
    "usage", "claude worked and showed no usage, so it is unmetered. Upgrade loopguard, or check its flags"
)
_NO_SOURCE = Blind(
    "usage",
    "claude keeps no transcript and its telemetry is taken, so it is unmetered while it works. "
    "Drop --no-session-persistence",
)
_STREAMED = ("assistant", "user", "stream_event")
STDOUT = StdoutSource(lambda row: row.get("type") in (*_STREAMED, "system", "result"), _UNMETERED)

_OUTPUT_FILTER = str(Path(__file__).with_name("output_filter.py"))
_WAITING_TOOLS = ("Agent", "Task", "TaskOutput")  # these return when a subagent has finished

_TO_PRINT_ITS_ERROR = 1.0  # seconds
_TO_SHOW_USAGE = 3.0
_CALLS_THAT_PROVE_WORK = 20  # more than one reply asks for
_LAST_TOTAL_WITHIN = 256 << 10  # bytes from a transcript's end


class ClaudeSession(AgentSession[ClaudeReader]):
    """Its conversations are the main one and each subagent's. They share one bill."""

    name = "claude"

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, peers: list[Self]) -> None:
        super().__init__(cycle, launch, peers)
        self.bill = Bill(cycle.meter)
        self.audit = GateAudit(cycle, launch)
        self.is_located = False  # a hook or a transcript was found, so stdout is not needed
        self.closing_total: Json = {}  # written at its exit; a resumed one includes the runs since its `startTime`
        self._has_transcript = launch is not None and command.keeps_transcript(launch.args, launch.env)
        self._main: ClaudeReader = _LiveReader(self)
        self._stdout = _LiveReader(self)
        self._subagents: dict[str, ClaudeReader] = {}  # those at work
        self._subagent_folder: Path | None = None
        self._records = TelemetryRecords(cycle, launch, _LiveReader(self), self.label)
        self._limits: ClaudeReader | None = None  # of the rows that the output filter keeps
        self._ids: set[str] = set()
        self._briefing: dict[str, str] = {}  # in parts, by the kind of hook that gives each
        self._calls_hooked = 0
        self._worked_at: float | None = None
        self._refusal: Refused | None = None
        self._refusal_due = 0.0
        self._last_error: Json = {}
        self._earlier_total: Json = {}
        self._carried: Usage | None = None  # what a printed total holds of earlier runs

    def prepare(self, launch: AgentLaunch) -> None:
        """Add the hooks, the briefing and the telemetry endpoint."""
        cycle = self.cycle
        settings = command.settings_files(launch.args, launch.env, launch.cwd)
        briefing = cycle.briefing(launch, own_schema=has_flag(launch.args, "--json-schema"))
        if launch.is_relayed:
            add_to_system_prompt(launch, briefing)
            return
        if switch := command.hooks_off(launch.args, launch.env, settings):
            add_to_system_prompt(launch, briefing)
            withdraw_plugin(launch.env)
            if cycle.run.gate:
                self.emit(command.gate_is_down(switch, launch.env))
        else:
            self._briefing = split_briefing(briefing)
            self.audit.expects_hooks = True
            add_hooks(cycle, launch, list(self._briefing))
        is_taken = command.exports_telemetry(launch.env, settings)
        if not is_taken and (endpoint := cycle.telemetry_endpoint(launch, self._take_record)):
            add_telemetry(launch, endpoint, urgent=bool(switch) or not self._has_transcript)
        elif not self._has_transcript:
            self.emit(_NO_SOURCE)
        if command.may_use_a_login(launch.env, settings) and (wanted := command.printed_format(launch.args, settings)):
            self._read_its_stream(launch, wanted)

    def adopt(self, launch: AgentLaunch) -> None:
        """Brief it. It has no telemetry of loopguard's, so requests outside its transcript count when it exits."""
        self._briefing = split_briefing(self.cycle.briefing(launch, own_schema=has_flag(launch.args, "--json-schema")))
        self.audit.expects_hooks = not launch.is_relayed
        if not (self._has_transcript or launch.is_relayed):
            self.emit(_NO_SOURCE)

    def find_files(self) -> None:
        """Follow the subagents whose files stand in folders of their own."""
        if self._subagents:
            for path in self._subagent_files():
                self._follow(path)

    def on_output(self, row: Json) -> None:
        """Read a row of `--output-format json` or `stream-json`."""
        if self._is_relayed:  # only its final message is wanted, and what its own permissions refused
            self.emit(*(event for event in self._stdout.read(row) if isinstance(event, Refused)))
            return
        if self.is_located:
            # Beside a better source, a row counts only if it bears the session's id: a model may quote such rows.
            if row.get("type") in _STREAMED or text(row.get("session_id")) not in self._ids:
                return
            if self._limits and row.get("type") == "rate_limit_event":
                return
            if self._has_transcript:
                row = row | {"permission_denials": None}
        self.emit(*self._stdout.read(row))

    def on_call(self, call: ToolCall, payload: Json) -> Condition | None:
        """A call is counted once its transcript shows it or, with none, once its conversation's record has come."""
        self._locate(payload)
        self._calls_hooked += 1
        call_id, subagent = text(payload.get("tool_use_id")), text(payload.get("agent_id"))
        if "agent_id" not in payload:
            self._main.leave_phase(Phase.TURN_OVER)
        if not self._has_transcript:
            self._subagents.get(subagent, self._main).open_calls[call_id] = Action(call.tool, None)
        if self.bill.is_empty and self._worked_at is not None:  # it shows no usage, so waiting is pointless
            return None
        if not self._has_transcript:
            return self._records.has_reply(subagent)
        return lambda: any(call_id in conversation.open_calls for conversation in self.files.values())

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """A subagent's end is followed by its parent's request, with no call between at which to stop."""
        if kind != SUBAGENT_END:
            return None
        subagent = text(payload.get("agent_id"))
        if not self._has_transcript:
            return self._records.has_reply(subagent)
        conversation = self._subagents.get(subagent)
        return lambda: conversation is None or conversation.last_reply_was_final

    def on_hook(self, kind: str, payload: Json) -> str:
        """Follow the session, and brief it."""
        if self._is_relayed:  # only its final message is wanted
            if kind == "stop":
                self._main.final_message = text(payload.get("last_assistant_message")) or None
            return self._brief(kind)
        self._locate(payload)
        subagent = text(payload.get("agent_id"))
        if kind == SUBAGENT_START:
            folder = self._subagent_folder
            conversation = self._follow(str(folder / f"agent-{subagent}.jsonl")) if folder else _LiveReader(self)
            self._subagents[subagent] = conversation
            self._records.expect_reply(subagent)
        elif kind == SUBAGENT_END:  # a hook of the user's may still send it on
            self._subagents.pop(subagent, None)
            self._records.expect_reply(subagent)
        elif kind == "results":
            self._take_results(subagent, tables(payload.get("tool_calls")))
        elif kind == "stop":
            self._take_stop(payload)
        return self._brief(kind)

    def update(self) -> None:
        """Count the records that are due, and report a failure, or work that shows no usage."""
        if self._is_relayed:
            return
        now, is_closed = running_time(), self.stage is Stage.CLOSED
        has_ended = is_closed or not self.is_alive
        self._records.count(all_of_them=is_closed)
        if not self._has_transcript:
            for subagent, conversation in [("", self._main), *self._subagents.items()]:
                if self._records.has_reply(subagent)():
                    conversation.leave_phase(Phase.AWAITING_REPLY)
            if self.launch and has_ended and not self._refusal:
                self._find_failure(self.launch)
        if self._refusal and (has_ended or now >= self._refusal_due):
            self.emit(self._refusal)
        if self._worked_at is None and (self._has_replied or self._calls_hooked >= _CALLS_THAT_PROVE_WORK):
            self._worked_at = now
        if self._worked_at and self.bill.is_empty and now - self._worked_at > _TO_SHOW_USAGE:
            self.emit(_UNMETERED)

    def settle(self, killed: bool) -> None:
        """Count what Claude's own total adds, and say what could not be counted."""
        if self._is_relayed:
            return
        if self._limits:
            self.cycle.read_to_end([self._limits])
            self.cycle.unfollow([self._limits])
        began = self.closing_total.get("startTime")  # in milliseconds
        if isinstance(began, int) and began >= self.started * 1000:
            self.emit(*self.bill.settle(reported_total(self.closing_total), Usage()))
        elif isinstance(began, int) and began == self._earlier_total.get("startTime"):
            self.emit(*self.bill.settle(reported_total(self.closing_total), reported_total(self._earlier_total)))
        conversations = list(self.files.values()) or [self._best_source, *self._subagents.values()]
        if self.bill.is_empty and (self._has_replied or (self._calls_hooked and not killed)):
            self.emit(_UNMETERED)
        elif not self._refusal and any(each.phase is Phase.AWAITING_REPLY for each in conversations):
            self.emit(Undercounted("a request of claude's was cut off in flight"))

    @property
    def conversations(self) -> list[str]:
        """Those that may make a request next. One that waits for a subagent may not."""
        busy = {name: each for name, each in self._subagents.items() if not each.last_reply_was_final}
        if self._main.phase is not Phase.TURN_OVER and not self._is_idle:
            busy[MAIN] = self._main
        return [
            name
            for name, each in busy.items()
            if not any(call.tool in _WAITING_TOOLS for call in each.open_calls.values())
        ]

    @property
    def can_wait(self) -> bool:
        """Whether its hooks run."""
        return self.audit.expects_hooks and self.is_located

    @property
    def final_message(self) -> str | None:
        """What it said last, if that ended its turn."""
        return self._stdout.final_message or self._main.final_message

    @property
    def is_finished(self) -> bool:
        """Whether it is idle, and does not wait for more input."""
        return self._is_idle and not (self.launch and has_flag(self.launch.args, "--input-format"))

    @property
    def is_over(self) -> bool:
        """Whether it has exited, and said all that it will."""
        stopped = self.is_located and not self._has_transcript and self._main.phase is Phase.TURN_OVER
        return bool(self.closing_total or stopped) and not (self.launch and self.launch.is_alive)

    @property
    def is_understood(self) -> bool:
        """Whether it was found, failed, or showed usage."""
        has_failed = self._refusal is not None or self._stdout.has_failed
        return self.is_located or self._is_relayed or has_failed or not self.bill.is_empty

    def note_refusal(self, refused: Refused | Rejected | None) -> list[AgentEvent]:
        """Keep a refusal back for a moment, so that Claude can print it before the cycle is ended."""
        if refused is None or not self.is_main:  # a nested agent's failure is only a tool's error
            return []
        if isinstance(refused, Rejected) or refused.cause == "permission":
            return [refused]
        if self._refusal is None or refused.reset_at:
            self._refusal, self._refusal_due = refused, running_time() + _TO_PRINT_ITS_ERROR
        return []

    def settle_result(self, row: Json) -> list[AgentEvent]:
        """Count what a printed result's total adds, where nothing else reports."""
        if self.is_located:
            return []
        reported, memory = reported_total(row), self.cycle.run.memory
        thread = (self.name, text(row.get("session_id")))
        if self._carried is None:
            before = memory.get(thread, Usage())
            grew = (reported.usd or 0, reported.tokens) > (before.usd or 0, before.tokens)
            self._carried = before if grew and (self.launch is None or command.resumes(self.launch.args)) else Usage()
        memory[thread] = reported
        return self.bill.settle(reported, self._carried)

    @property
    def _is_relayed(self) -> bool:
        return self.launch is not None and self.launch.is_relayed

    @property
    def _best_source(self) -> ClaudeReader:
        return self._main if self.is_located else self._stdout

    @property
    def _is_idle(self) -> bool:
        """Whether its turn is over, and no subagent will wake it."""
        return self._best_source.phase is Phase.TURN_OVER and not self._subagents

    @property
    def _has_replied(self) -> bool:
        return self._main.replied or self._stdout.replied

    def _read_its_stream(self, launch: AgentLaunch, wanted: str) -> None:
        """Have a subscription's limits reported, wherever stdout leads and whatever format the user wants there."""
        path = str(self.cycle.folder(launch) / "limits.jsonl")
        if wanted != "stream-json":
            add_last(launch.args, "--output-format", "stream-json", "--verbose")
        launch.output_filter = [sys.executable, "-I", "-S", _OUTPUT_FILTER, wanted, path]
        self._limits = _FilteredRows(self)
        self.cycle.follow(self.name, path, self._limits, self.label)

    def _brief(self, kind: str) -> str:
        if kind == SUBAGENT_START:
            return context_for_model("SubagentStart", self.cycle.rules)
        return context_for_model("SessionStart", self._briefing.get(kind))

    def _locate(self, payload: Json) -> None:
        """Follow the transcript that a hook names, and take it over from an earlier launch that this one resumes."""
        self.is_located = True
        self._ids.add(text(payload.get("session_id")))
        path = text(payload.get("transcript_path"))
        if not path or path in self.files:
            return
        if earlier := self.follower_of(path):
            earlier.close(killed=False)
        if not self._has_transcript:
            return
        offset = size_of(path) if payload.get("source") == "resume" else 0  # what it holds by now is history
        for row in Tail(path, max(0, offset - _LAST_TOTAL_WITHIN)).rest() if offset else ():
            if row.get("type") == "cost-state":
                self._earlier_total = row
        self._main = self._follow(path, offset)
        self._subagent_folder = Path(path).with_suffix("") / "subagents"
        for old in self._subagent_files():
            self._follow(old, size_of(old))

    def _follow(self, path: str, offset: int = 0) -> ClaudeReader:
        resumed = self.launch is not None and command.resumes(self.launch.args)
        return self.follow(path, _LiveReader(self, self.started if resumed else 0.0), offset)

    def _subagent_files(self) -> list[str]:
        return [str(path) for path in self._subagent_folder.rglob("agent-*.jsonl")] if self._subagent_folder else []

    def _take_results(self, subagent: str, calls: list[Json]) -> None:
        """Take the results of one reply's calls from a hook, as the rows that a transcript would have had."""
        self._records.expect_reply(subagent)
        conversation = self._subagents.get(subagent, self._main)
        conversation.open_calls.clear()
        asked, results = [], []
        for call in calls:
            key, tool, response = call.get("tool_use_id"), call.get("tool_name"), call.get("tool_response")
            failed = text(response).startswith(("Exit code", "<tool_use_error>", "PreToolUse"))
            asked.append({"type": "tool_use", "id": key, "name": tool, "input": call.get("tool_input")})
            results.append({"type": "tool_result", "tool_use_id": key, "content": response, "is_error": failed})
        for kind, content in (("assistant", asked), ("user", results)):
            self.emit(*conversation.read({"type": kind, "message": {"content": content}}))

    def _take_stop(self, payload: Json) -> None:
        """The turn ends, unless a hook of the user's sends Claude on."""
        self._records.expect_reply("")
        self._main.replied = True
        self._main.final_message = text(payload.get("last_assistant_message")) or self._main.final_message
        if not self._has_transcript:
            self._main.phase = Phase.TURN_OVER
        self.has_background_tasks = bool(payload.get("background_tasks"))
        if payload.get("background_tasks") == []:  # a subagent that failed or was stopped runs no hook
            self._subagents.clear()

    def _take_record(self, record: Json) -> None:
        kind = record.get("event.name")
        if kind in ("api_request", "api_error") and record.get("query_source") == "sdk":
            self._last_error = record if kind == "api_error" else {}
        if kind != "api_request":
            return
        if self._has_transcript and not self.files and self.launch:  # no hook has named the transcript
            session = text(record.get("session.id"))
            for path in config_folder(self.launch.env).glob("projects/*"):
                if size_of(transcript := f"{path}/{session}.jsonl"):
                    self._locate({"session_id": session, "transcript_path": transcript})
        self._records.take(record, beside_transcript=bool(self.files))

    def _find_failure(self, launch: AgentLaunch) -> None:
        """Why a launch with no transcript ended. Until it has, another model may be tried."""
        limits = self.bill.subscription.limits
        for row in Tail(str(self.cycle.folder(launch) / FAILURE)).rest():
            if "agent_id" not in row:
                self.emit(*self.note_refusal(from_error(row, text(row.get("last_assistant_message")), limits)))
        status, said = self._last_error.get("status_code"), text(self._last_error.get("error"))
        self.emit(*self.note_refusal(from_error({"api_error_status": status}, said, limits)))


class _LiveReader(ClaudeReader):
    """A conversation whose findings go through its session."""

    def __init__(self, session: ClaudeSession, since: float = 0.0) -> None:
        super().__init__(session.cycle.meter, since)
        self.bill = session.bill
        self._session = session

    def read(self, row: Json) -> list[AgentEvent]:
        if row.get("type") == "cost-state":
            self._session.closing_total = row
        return super().read(row)

    def on_action(self, call: str, action: Action) -> list[AgentEvent]:
        return self._session.audit.check(call, action, any_hook_ran=self._session.is_located)

    def on_refusal(self, refused: Refused | Rejected | None) -> list[AgentEvent]:
        return self._session.note_refusal(refused)

    def on_total(self, row: Json) -> list[AgentEvent]:
        return self._session.settle_result(row)


class _FilteredRows(_LiveReader):
    """The rows that the output filter keeps from stdout."""

    def read(self, row: Json) -> list[AgentEvent]:
        if row.get("type") != "result":
            return super().read(row)
        self._session.on_output(row)
        return []
