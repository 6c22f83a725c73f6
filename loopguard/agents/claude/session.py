"""One launch of Claude, live. `open_session` chooses once how it is followed."""

import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from loopguard.agents.claude import command
from loopguard.agents.claude.hooks import FAILURE, add_hooks, add_to_system_prompt, split_briefing, withdraw_plugin
from loopguard.agents.claude.reader import Bill, ClaudeReader, Phase, from_error, reported_total
from loopguard.agents.claude.telemetry import TelemetryRecords, add_telemetry
from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.commands import CALL, SUBAGENT_END, SUBAGENT_START, context_for_model
from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.launch import AgentLaunch, ToolVariables, add_last, export_before_commands, has_flag
from loopguard.agents.reader import CallEnd, RowReader, hook_skipped
from loopguard.agents.session import AgentSession, Sessions, Stage, StdoutSource
from loopguard.agents.tail import Tail, size_of
from loopguard.core.calls import Condition, HeldCall
from loopguard.core.events import Action, AgentEvent, Blind, Json, Refused, Rejected, Undercounted, Usage
from loopguard.core.money import MAIN
from loopguard.metering.fields import table, tables, text
from loopguard.suspension import running_time

_UNMETERED = Blind(
    "usage", "claude worked and showed no usage, so it is unmetered. Upgrade loopguard, or check its flags"
)
_NO_SOURCE = Blind(
    "usage",
    "claude keeps no transcript and its telemetry is taken, so it is unmetered while it works. "
    "Drop --no-session-persistence",
)
_NOT_REACHED = Blind("ungated", "claude runs out of loopguard's reach, so its calls are not gated. Start it from PATH")
_STREAMED = ("assistant", "user", "stream_event")
STDOUT = StdoutSource(lambda row: row.get("type") in (*_STREAMED, "system", "result"), _UNMETERED)

_OUTPUT_FILTER = str(Path(__file__).with_name("output_filter.py"))
_WAITING_TOOLS = ("Agent", "Task", "TaskOutput")  # these return when a subagent has finished

_TO_PRINT_ITS_ERROR = 1.0  # seconds
_TO_SHOW_USAGE = 3.0
_CALLS_THAT_PROVE_WORK = 20  # more than one reply asks for
_LAST_TOTAL_WITHIN = 256 << 10  # bytes from a transcript's end


def open_session(cycle: AgentCycle, launch: AgentLaunch | None, sessions: Sessions) -> AgentSession[Any]:
    if launch and launch.is_relayed:
        return _Relayed(cycle, launch, sessions)
    if launch and command.keeps_transcript(launch.args, launch.env):
        return _WithTranscript(cycle, launch, sessions)
    return _WithoutTranscript(cycle, launch, sessions)


class _Briefed(AgentSession[ClaudeReader]):
    """What all the modes share: the briefing that hooks hand out."""

    name = "claude"

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, sessions: Sessions) -> None:
        super().__init__(cycle, launch, sessions)
        args = launch.args if launch else []
        self._briefing = cycle.briefing(launch, own_schema=has_flag(args, "--json-schema")) if launch else ""
        self._briefing_parts = split_briefing(self._briefing)
        self._awaits_input = has_flag(args, "--input-format")

    def reach_tools(self, launch: AgentLaunch, variables: ToolVariables) -> str | None:
        """Its sandbox has a proxy of its own, and no other way out."""
        settings = command.settings_files(launch.args, launch.env, launch.cwd)
        added, script = variables(launch.env | command.variables_in(settings)), self.cycle.folder(launch) / "tools.sh"
        export_before_commands(launch, "CLAUDE_ENV_FILE", script, '[ -z "$SANDBOX_RUNTIME" ]', added)
        choices = [sandbox["enabled"] for each in settings.values() if "enabled" in (sandbox := table(each, "sandbox"))]
        return "claude's sandbox keeps its tools from the relay" if choices and choices[-1] is True else None

    def on_hook(self, kind: str, payload: Json) -> str:
        if kind == SUBAGENT_START:
            return context_for_model("SubagentStart", self.cycle.rules)
        return context_for_model("SessionStart", self._briefing_parts.get(kind))


class _Relayed(_Briefed):
    """The relay meters and gates it. Only its final message is wanted, and what its own permissions refused."""

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch, sessions: Sessions) -> None:
        super().__init__(cycle, launch, sessions)
        self._stdout = ClaudeReader(cycle.meter)
        self._said_at_stop: str | None = None

    def prepare(self, launch: AgentLaunch) -> None:
        if not launch.is_adopted:
            add_to_system_prompt(launch, self._briefing)

    def on_output(self, row: Json) -> None:
        for event in self._stdout.read(row):
            if self.is_main and isinstance(event, Refused) and event.cause == "permission":
                self.emit(event)

    def on_hook(self, kind: str, payload: Json) -> str:
        if kind == "stop":
            self._said_at_stop = text(payload.get("last_assistant_message")) or None
        return super().on_hook(kind, payload)

    @property
    def conversations(self) -> list[str]:
        return [] if self._stdout.phase is Phase.TURN_OVER else [MAIN]

    @property
    def final_message(self) -> str | None:
        return self._stdout.final_message or self._said_at_stop

    @property
    def is_finished(self) -> bool:
        return self._stdout.phase is Phase.TURN_OVER and not self._awaits_input


class _Metered(_Briefed, ABC):
    """Its conversations, the main one and each subagent's, share one bill. Stdout counts until a hook has run."""

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, sessions: Sessions) -> None:
        super().__init__(cycle, launch, sessions)
        self.bill = Bill(cycle.meter)
        self._settings: dict[str, Json] = {}
        self._hooks_switch: str | None = None  # what turns its hooks off
        if launch and not launch.is_adopted:
            self._settings = command.settings_files(launch.args, launch.env, launch.cwd)
            self._hooks_switch = command.hooks_off(launch.args, launch.env, self._settings)
        self._expects_hooks = launch is not None and not self._hooks_switch
        self._has_own_settings = launch is not None and has_flag(launch.args, "--settings")
        if_skipped = hook_skipped(self.name) if launch else _NOT_REACHED
        self._audit = self.new_audit(None if self._hooks_switch else if_skipped, refusal_prefix="PreToolUse")
        self._main = self._new_reader()
        self._stdout = self._new_reader()
        self._subagents: dict[str, ClaudeReader] = {}  # those at work
        self._records = TelemetryRecords(cycle, launch, self._new_reader(), self.label)
        self._filtered: _FilteredRows | None = None
        self._ids: set[str] = set()  # of its sessions, once a hook or a transcript has named one
        self._calls_hooked = 0
        self._worked_at: float | None = None
        self._refusal: Refused | None = None
        self._refusal_due = 0.0
        self._earlier_total: Json = {}  # where a resumed transcript stood
        self._carried: Usage | None = None  # what a printed total holds of earlier runs

    def prepare(self, launch: AgentLaunch) -> None:
        """Add the hooks, the briefing and the telemetry endpoint.

        An adopted launch has no telemetry of loopguard's, so requests outside its transcript count when it exits.
        """
        if launch.is_adopted:
            self._set_up_telemetry(launch, None)
            return
        cycle, settings = self.cycle, self._settings
        if self._hooks_switch:
            add_to_system_prompt(launch, self._briefing)
            withdraw_plugin(launch.env)
            if cycle.gate:
                self.emit(command.gate_is_down(self._hooks_switch, launch.env))
        else:
            add_hooks(cycle, launch, list(self._briefing_parts))
        is_taken = command.exports_telemetry(launch.env, settings)
        self._set_up_telemetry(
            launch, None if is_taken else cycle.server.telemetry_endpoint(launch.env, self._on_record)
        )
        if command.may_use_a_login(launch.env, settings) and (wanted := command.printed_format(launch.args, settings)):
            self._filter_its_stream(launch, wanted)

    def on_output(self, row: Json) -> None:
        if self._is_located:
            # Beside a better source, a row counts only if it bears the session's id: a model may quote such rows.
            if row.get("type") in _STREAMED or text(row.get("session_id")) not in self._ids:
                return
            if self._filtered and row.get("type") == "rate_limit_event":
                return
        self.emit(*self._stdout.read(row))

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        subagent = text(payload.get("agent_id"))
        if kind == SUBAGENT_END:  # its parent's request follows, with no call between at which to stop
            return self._last_reply_is_counted(subagent)
        if kind != CALL:
            return None
        self._locate(payload)
        self._calls_hooked += 1
        if "agent_id" not in payload:
            self._main.leave_phase(Phase.TURN_OVER)
        is_counted = self._call_is_counted(subagent, payload)
        shows_no_usage = self.bill.is_empty and self._worked_at is not None  # so waiting is pointless
        return None if shows_no_usage else is_counted

    def on_hook(self, kind: str, payload: Json) -> str:
        self._locate(payload)
        subagent = text(payload.get("agent_id"))
        if kind == SUBAGENT_START:
            self._subagents[subagent] = self._subagent_reader(subagent)
            self._records.expect_reply(subagent)
        elif kind == SUBAGENT_END:  # a hook of the user's may still send it on
            self._subagents.pop(subagent, None)
            self._records.expect_reply(subagent)
        elif kind == "stop":
            self._take_stop(payload)
        return super().on_hook(kind, payload)

    def update(self) -> None:
        """Count the records that are due, and report a failure, or work that shows no usage."""
        now = running_time()
        self._records.count(all_of_them=self.stage is Stage.CLOSED)
        if self._refusal and (not self.is_at_work or now >= self._refusal_due):
            self.emit(self._refusal)
        if self._worked_at is None and (self._has_replied or self._calls_hooked >= _CALLS_THAT_PROVE_WORK):
            self._worked_at = now
        if self._worked_at and self.bill.is_empty and now - self._worked_at > _TO_SHOW_USAGE:
            self.emit(_UNMETERED)

    def settle(self, killed: bool) -> None:
        """Count what Claude's own total adds, and say what could not be counted."""
        if self._filtered:
            self.cycle.read_to_end([self._filtered])
            self.cycle.unfollow([self._filtered])
        began = self.bill.closing_total.get("startTime")  # in milliseconds
        if isinstance(began, int) and began >= self.started * 1000:
            self.emit(*self.bill.settle(reported_total(self.bill.closing_total), Usage()))
        elif isinstance(began, int) and began == self._earlier_total.get("startTime"):
            self.emit(*self.bill.settle(reported_total(self.bill.closing_total), reported_total(self._earlier_total)))
        conversations = list(self.files.values()) or [self._best_source, *self._subagents.values()]
        if self.bill.is_empty and (self._has_replied or (self._calls_hooked and not killed)):
            self.emit(_UNMETERED)
        elif not self._refusal and any(each.phase is Phase.AWAITING_REPLY for each in conversations):
            self.emit(Undercounted("a request of claude's was cut off in flight"))
        elif not (self._refusal or self.bill.closing_total) and self._may_lack_a_request(killed):
            self.emit(Undercounted("claude was ended before it told its total, so its last request may be missing"))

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
        return self._expects_hooks and self._is_located

    @property
    def final_message(self) -> str | None:
        return self._stdout.final_message or self._main.final_message

    @property
    def is_finished(self) -> bool:
        return (self._is_idle or self._is_in_stop_hook) and not self._awaits_input

    @property
    def is_waiting(self) -> bool:
        return self.has_background_tasks or self._is_in_stop_hook

    @property
    def is_over(self) -> bool:
        return self._has_said_all and not (self.launch and self.launch.is_alive)

    @property
    def is_understood(self) -> bool:
        has_failed = self._refusal is not None or self._stdout.has_failed
        return self._is_located or has_failed or not self.bill.is_empty

    @property
    def pid(self) -> int | None:
        """Claude's own, behind the output filter. The filter prints the result once Claude has gone."""
        import psutil

        launched = super().pid
        try:
            children = psutil.Process(launched).children() if launched and self._filtered else []
        except psutil.Error:
            return launched
        return children[0].pid if children else launched

    # For its readers.

    def on_action(self, call: str, action: Action) -> list[AgentEvent]:
        ran = not action.error or action.output.startswith("Exit code")
        events = self._audit.check(action._replace(gated=not ran), CallEnd.RAN if ran else CallEnd.NOT_RUN, call)
        is_in_order = events == [action._replace(gated=True)]
        return [*events, *self._hooks_turned_off()] if is_in_order else events

    def on_refusal(self, refused: Refused | Rejected | None) -> list[AgentEvent]:
        """Keep a refusal back for a moment, so that Claude can print it before the cycle is ended."""
        if refused is None or not self.is_main:  # a nested agent's failure is only a tool's error
            return []
        if isinstance(refused, Rejected) or refused.cause == "permission":
            return [refused]
        if self._refusal is None or refused.reset_at:
            self._refusal, self._refusal_due = refused, running_time() + _TO_PRINT_ITS_ERROR
        return []

    def on_total(self, row: Json) -> list[AgentEvent]:
        """Count what a printed result's total adds, where nothing else reports."""
        if self._is_located:
            return []
        reported, totals = reported_total(row), self.cycle.totals
        thread = (self.name, text(row.get("session_id")))
        if self._carried is None:
            before = totals.get(thread, Usage())
            grew = (reported.usd or 0, reported.tokens) > (before.usd or 0, before.tokens)
            self._carried = before if grew and (self.launch is None or command.resumes(self.launch.args)) else Usage()
        totals[thread] = reported
        return self.bill.settle(reported, self._carried)

    # What differs with and without a transcript.

    @abstractmethod
    def _set_up_telemetry(self, launch: AgentLaunch, endpoint: str | None) -> None: ...

    @abstractmethod
    def _on_record(self, record: Json) -> None: ...

    @abstractmethod
    def _call_is_counted(self, subagent: str, payload: Json) -> Condition: ...

    @abstractmethod
    def _last_reply_is_counted(self, subagent: str) -> Condition: ...

    def _may_lack_a_request(self, killed: bool) -> bool:
        """Nothing announces a launch's first request, and no exit of a nested launch is seen."""
        return self.bill.is_empty and (not self.is_main or (killed and self._is_located))

    def _subagent_reader(self, subagent: str) -> ClaudeReader:
        return self._new_reader()

    def _locate(self, payload: Json) -> None:
        """Note the session that a hook names. A launch whose transcript this one goes on with is closed."""
        self._audit.any_hook_ran = True
        self._ids.add(text(payload.get("session_id")))
        path = text(payload.get("transcript_path"))
        if path not in self.files and (earlier := self.follower_of(path)):
            earlier.close(killed=False)

    def _take_stop(self, payload: Json) -> None:
        """The turn ends, unless a hook of the user's sends Claude on."""
        self._records.expect_reply("")
        self._main.replied = True
        self._main.final_message = text(payload.get("last_assistant_message")) or self._main.final_message
        self.has_background_tasks = bool(payload.get("background_tasks"))
        if payload.get("background_tasks") == []:  # a subagent that failed or was stopped runs no hook
            self._subagents.clear()

    @property
    def _has_said_all(self) -> bool:
        return bool(self.bill.closing_total)

    # The rest.

    @property
    def _is_located(self) -> bool:
        """Whether a hook or a transcript was found, so that stdout is not needed."""
        return bool(self._ids)

    @property
    def _best_source(self) -> ClaudeReader:
        return self._main if self._is_located else self._stdout

    @property
    def _is_idle(self) -> bool:
        """Whether its turn is over, and no subagent will wake it."""
        return self._best_source.phase is Phase.TURN_OVER and not self._subagents

    @property
    def _is_in_stop_hook(self) -> bool:
        """Whether it has had its last word, and a hook of the user's keeps its turn from ending."""
        return self._main.phase is Phase.WORKING and self._main.last_reply_was_final and not self._subagents

    @property
    def _has_replied(self) -> bool:
        return self._main.replied or self._stdout.replied

    def _new_reader(self, since: float = 0.0) -> ClaudeReader:
        return ClaudeReader(self.cycle.meter, since, self)

    def _filter_its_stream(self, launch: AgentLaunch, wanted: str) -> None:
        """Have a subscription's limits reported, wherever stdout leads and whatever format the user wants there."""
        path = str(self.cycle.folder(launch) / "limits.jsonl")
        if wanted != "stream-json":
            add_last(launch.args, "--output-format", "stream-json", "--verbose")
        launch.wrapper = [sys.executable, "-I", "-S", _OUTPUT_FILTER, wanted, path]
        self._filtered = _FilteredRows(self, self._new_reader())
        self.cycle.follow(self.name, path, self._filtered, self.label)

    def _hooks_turned_off(self) -> list[Blind]:
        """Claude reads its settings files again when they change, and beside a user's `--settings` they decide."""
        launch = self.launch
        if not (launch and self.cycle.gate and self._expects_hooks and self._has_own_settings):
            return []
        switch = command.hooks_off(launch.args, launch.env, command.settings_files(launch.args, launch.env, launch.cwd))
        return [command.gate_is_down(switch, launch.env)] if switch else []


class _WithTranscript(_Metered):
    """The usual mode. The transcripts meter it, and telemetry adds the requests that stand in none."""

    _subagent_folder: Path | None = None  # beside its transcript, once that is known
    _last_call: HeldCall | None = None

    def hold_call(self, request: HookRequest) -> HeldCall:
        self._last_call = super().hold_call(request)
        return self._last_call

    def find_files(self) -> None:
        """Follow the subagents whose files stand in folders of their own."""
        if self._subagents:
            for path in self._subagent_files():
                self._follow(path)

    def on_output(self, row: Json) -> None:
        """The transcript has told of each denied call."""
        super().on_output(row | {"permission_denials": None} if self._is_located else row)

    def _set_up_telemetry(self, launch: AgentLaunch, endpoint: str | None) -> None:
        if endpoint:
            add_telemetry(launch, endpoint, urgent=not self._expects_hooks)

    def _on_record(self, record: Json) -> None:
        if record.get("event.name") != "api_request":
            return
        if not self.files and self.launch:  # no hook has named the transcript
            session = text(record.get("session.id"))
            for path in command.config_folder(self.launch.env).glob("projects/*"):
                if size_of(transcript := f"{path}/{session}.jsonl"):
                    self._locate({"session_id": session, "transcript_path": transcript})
        self._records.take(record, beside_transcript=bool(self.files))

    def _call_is_counted(self, subagent: str, payload: Json) -> Condition:
        call_id = text(payload.get("tool_use_id"))
        return lambda: any(call_id in conversation.open_calls for conversation in self.files.values())

    def _last_reply_is_counted(self, subagent: str) -> Condition:
        conversation = self._subagents.get(subagent)
        return lambda: conversation is None or conversation.last_reply_was_final

    def _may_lack_a_request(self, killed: bool) -> bool:
        """The transcript trails by a request, unless Claude has had its last word or stands at a call that it shows."""
        if not self.files:
            return super()._may_lack_a_request(killed)
        call = self._last_call
        is_held = call is not None and call.is_counted and not call.is_answered
        return not (is_held or self._is_idle or self._is_in_stop_hook)

    def _subagent_reader(self, subagent: str) -> ClaudeReader:
        folder = self._subagent_folder
        return self._follow(str(folder / f"agent-{subagent}.jsonl")) if folder else self._new_reader()

    def _locate(self, payload: Json) -> None:
        """Follow the transcript that a hook names."""
        super()._locate(payload)
        path = text(payload.get("transcript_path"))
        if not path or path in self.files:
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
        return self.follow(path, self._new_reader(self.started if resumed else 0.0), offset)

    def _subagent_files(self) -> list[str]:
        return [str(path) for path in self._subagent_folder.rglob("agent-*.jsonl")] if self._subagent_folder else []


class _WithoutTranscript(_Metered):
    """Telemetry meters it, and hooks tell of its calls. With no launch, there is only its stdout."""

    _last_error: Json | None = None  # the record of its latest request, if that failed

    def on_hook(self, kind: str, payload: Json) -> str:
        answer = super().on_hook(kind, payload)
        if kind == "results":
            self._take_results(text(payload.get("agent_id")), tables(payload.get("tool_calls")))
        elif kind == "stop":
            self._main.phase = Phase.TURN_OVER
        return answer

    def update(self) -> None:
        if self.launch and not self.is_at_work and not self._refusal:
            self._find_failure(self.launch)
        super().update()
        for subagent, conversation in [("", self._main), *self._subagents.items()]:
            if self._records.has_reply(subagent)():
                conversation.leave_phase(Phase.AWAITING_REPLY)

    def _set_up_telemetry(self, launch: AgentLaunch, endpoint: str | None) -> None:
        if endpoint:
            add_telemetry(launch, endpoint, urgent=True)
        else:
            self.emit(_NO_SOURCE)

    def _on_record(self, record: Json) -> None:
        kind = record.get("event.name")
        if kind in ("api_request", "api_error") and record.get("query_source") == "sdk":
            self._last_error = record if kind == "api_error" else None
        if kind == "api_request":
            self._records.take(record, beside_transcript=False)

    def _call_is_counted(self, subagent: str, payload: Json) -> Condition:
        open_calls = self._subagents.get(subagent, self._main).open_calls  # as a transcript would have shown it
        open_calls[text(payload.get("tool_use_id"))] = Action(text(payload.get("tool_name")), None)
        return self._records.has_reply(subagent)

    def _last_reply_is_counted(self, subagent: str) -> Condition:
        return self._records.has_reply(subagent)

    @property
    def _has_said_all(self) -> bool:
        return super()._has_said_all or (self._is_located and self._main.phase is Phase.TURN_OVER)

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

    def _find_failure(self, launch: AgentLaunch) -> None:
        """Why it ended. Until it has, another model may be tried."""
        limits = self.bill.subscription.limits
        for row in Tail(str(self.cycle.folder(launch) / FAILURE)).rest():
            if "agent_id" not in row:
                self.emit(*self.on_refusal(from_error(row, text(row.get("last_assistant_message")), limits)))
        record = self._last_error or {}
        status, said = record.get("status_code"), text(record.get("error"))
        self.emit(*self.on_refusal(from_error({"api_error_status": status}, said, limits)))


class _FilteredRows(RowReader):
    """The rows that the output filter keeps from stdout: the subscription's limits, and a result."""

    def __init__(self, session: _Metered, limits: ClaudeReader) -> None:
        super().__init__(limits.meter)
        self._session = session
        self._limits = limits

    def read(self, row: Json) -> list[AgentEvent]:
        if row.get("type") != "result":
            return self._limits.read(row)
        self._session.on_output(row)
        return []
