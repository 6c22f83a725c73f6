"""One launch of Claude Code, live.

Its stdout is left as the user asked for it, so loopguard reads the transcript that a hook names. Telemetry adds the
requests that stand in no transcript, such as compaction. Stdout is the source only where neither can be had.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

from loopguard.agents.claude.command import FAILURE, PROMPT, ClaudeLaunch, foresee_in_script, offer_plugin, trial
from loopguard.agents.claude.reader import Bill, ClaudeReader, Phase, from_error, reported_total
from loopguard.agents.claude.telemetry import COMPACTION, TelemetryRecords, telemetry_variables
from loopguard.agents.hooks import CALL, STOP, SUBAGENT_END, SUBAGENT_START
from loopguard.agents.launch import Origin
from loopguard.agents.reader import cut_off, unmetered
from loopguard.agents.session import Adapter, AgentCycle, AgentSession, Stage
from loopguard.agents.tail import Tail, size_of
from loopguard.core.calls import Condition
from loopguard.core.events import Action, AgentEvent, Blind, Json, Refused, Undercounted, Usage
from loopguard.core.money import MAIN
from loopguard.metering.fields import tables, text
from loopguard.suspension import running_time

_UNMETERED = unmetered("claude", "Check its flags")
_NO_SOURCE = Blind(
    "usage",
    "claude keeps no transcript and its telemetry is taken, so it is unmetered while it works. "
    "Drop --no-session-persistence",
)
_STREAMED = ("assistant", "user", "stream_event")
_OUTPUT_FILTER = str(Path(__file__).with_name("output_filter.py"))
_WAITING_TOOLS = ("Agent", "Task", "TaskOutput")  # these return when a subagent has finished

_TO_PRINT_ITS_ERROR = 1.0  # seconds
_TO_SHOW_USAGE = 3.0
_CALLS_THAT_PROVE_WORK = 20  # more than one reply asks for
_LAST_TOTAL_WITHIN = 256 << 10  # bytes from a transcript's end


class _Relayed(AgentSession[ClaudeLaunch, ClaudeReader]):
    """The relay meters and gates it. Only its final message is wanted, and what its own permissions refused."""

    def __init__(self, cycle: AgentCycle, launch: ClaudeLaunch) -> None:
        super().__init__(cycle, launch)
        self._stdout = ClaudeReader(cycle.meter)
        self._said_at_stop: str | None = None

    def prepare(self) -> None:
        self.launch.add_to_system_prompt(self.briefing, self.folder)

    def on_output(self, row: Json) -> None:
        for event in self._stdout.read(row):
            if isinstance(event, Refused) and event.cause == "permission":
                self.emit(event)

    def on_hook(self, kind: str, payload: Json) -> str:
        if kind == STOP:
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
        return self._stdout.phase is Phase.TURN_OVER and not self.launch.is_driven


class _Metered(AgentSession[ClaudeLaunch, ClaudeReader]):
    """Its conversations, the main one and each subagent's, share one bill. Stdout counts until a hook has run.

    An adopted launch has no telemetry of loopguard's, so requests outside its transcript count when it exits.
    """

    def __init__(self, cycle: AgentCycle, launch: ClaudeLaunch) -> None:
        super().__init__(cycle, launch)
        self._had_its_hooks = self.has_hooks and not launch.lack_of_hooks()
        self._bill = Bill(cycle.meter)
        self._main = self._new_reader()
        self._stdout = self._new_reader()
        self._subagents: dict[str, ClaudeReader] = {}  # those at work
        self._started_subagents: set[str] = set()
        self._records = TelemetryRecords(cycle.meter)
        self._kept_rows = ""  # the file in which the output filter keeps a subscription's limits, and a result
        self._ids: set[str] = set()  # of its sessions, once a hook or a transcript has named one
        self._calls_hooked = 0
        self._worked_at: float | None = None
        self._has_background_tasks = False  # at the end of its last turn; one that ends will wake it
        self._refusal: Refused | None = None
        self._refusal_due = 0.0
        self._earlier_total: Json = {}  # where a resumed transcript stood
        self._carried: Usage | None = None  # what a printed total holds of earlier runs
        if launch.origin is Origin.ADOPTED and not launch.keeps_transcript:
            self.emit(_NO_SOURCE)

    def prepare(self) -> None:
        launch, server = self.launch, self.cycle.server
        if self.has_hooks:
            launch.add_hooks(self.hook, self.briefing_pieces, self.folder)
        else:
            launch.add_to_system_prompt(self.briefing, self.folder)
            launch.withdraw_plugin()
        if not launch.exports_telemetry and (endpoint := server.telemetry_endpoint(launch.env, self._on_record)):
            launch.env |= telemetry_variables(endpoint, urgent=not (self.has_hooks and launch.keeps_transcript))
        elif not launch.keeps_transcript:
            self.emit(_NO_SOURCE)
        if launch.may_use_a_login and (wanted := launch.printed_format):
            self._filter_its_stream(wanted)

    def on_output(self, row: Json) -> None:
        if self._is_located:
            # Beside a better source, a row counts only if it bears the session's id: a model may quote such rows.
            if row.get("type") in _STREAMED or text(row.get("session_id")) not in self._ids:
                return
            if self._kept_rows and row.get("type") == "rate_limit_event":
                return
        self.emit(*self._read_printed(row))

    def precedes_a_request(self, kind: str, payload: Json) -> bool:
        """A compaction ends as a subagent does, though none was started. Its own hook comes later."""
        is_side_request = kind == SUBAGENT_END and text(payload.get("agent_id")) not in self._started_subagents
        return super().precedes_a_request(kind, payload) and not is_side_request

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        if payload.get("source") == COMPACTION:
            return self._records.has_reply(COMPACTION)
        if kind == CALL:
            self._locate(payload)
            self._calls_hooked += 1
            if "agent_id" not in payload:
                self._main.leave_phase(Phase.TURN_OVER)
        if kind == SUBAGENT_START:
            return None
        is_counted = self._reply_is_counted(kind, payload)
        shows_no_usage = self._bill.is_empty and self._worked_at is not None  # so waiting is pointless
        return None if shows_no_usage else is_counted

    def on_hook(self, kind: str, payload: Json) -> str:
        self._locate(payload)
        subagent = text(payload.get("agent_id"))
        self._records.expect_reply(COMPACTION if payload.get("source") == COMPACTION else subagent)
        if kind == SUBAGENT_START:
            self._started_subagents.add(subagent)
            self._subagents[subagent] = self._subagent_reader(subagent)
        elif kind == SUBAGENT_END:  # a hook of the user's may still send it on
            self._subagents.pop(subagent, None)
        elif kind == STOP:
            self._take_stop(payload)
        elif kind == PROMPT:
            self._main.last_reply_was_final = False
        return super().on_hook(kind, payload)

    def screen(self, events: Iterable[AgentEvent]) -> list[AgentEvent]:
        """Keep a refusal back for a moment, so that Claude can print it before the cycle is ended."""
        passed = []
        for event in super().screen(events):
            if not isinstance(event, Refused) or event.cause == "permission":
                passed.append(event)
            elif self._refusal is None or event.reset_at:
                self._refusal, self._refusal_due = event, running_time() + _TO_PRINT_ITS_ERROR
            # Claude reads its settings files again when they change, so its next call may have no hook.
            if isinstance(event, Action) and self._had_its_hooks and (lack := self.launch.lack_of_hooks()):
                passed.append(lack)
        return passed

    def update(self) -> None:
        now = running_time()
        for row in self._records.due_rows(all_of_them=self.stage is Stage.CLOSED):
            self.cycle.note_source(agent=self.launch.agent, row=row)
            self.cycle.queue(self.screen(self._bill.add_record(row)))
        if self._refusal and (not self.is_at_work or now >= self._refusal_due):
            self.cycle.queue([self._refusal])
        if self._worked_at is None and (self._has_replied or self._calls_hooked >= _CALLS_THAT_PROVE_WORK):
            self._worked_at = now
        if self._worked_at and self._bill.is_empty and now - self._worked_at > _TO_SHOW_USAGE:
            self.emit(_UNMETERED)

    def close(self, killed: bool) -> None:
        self.cycle.read_to_end([self._kept_rows])
        self.cycle.followed.pop(self._kept_rows, None)
        super().close(killed)

    def settle(self, killed: bool) -> None:
        """Count what Claude's own total adds, and say what could not be counted."""
        bill = self._bill
        began = bill.closing_total.get("startTime")  # in milliseconds
        if isinstance(began, int) and began >= self.started * 1000:
            self.emit(*bill.settle(reported_total(bill.closing_total), Usage()))
        elif isinstance(began, int) and began == self._earlier_total.get("startTime"):
            self.emit(*bill.settle(reported_total(bill.closing_total), reported_total(self._earlier_total)))
        conversations = list(self.files.values()) or [self._best_source, *self._subagents.values()]
        if bill.is_empty and (self._has_replied or (self._calls_hooked and not killed)):
            self.emit(_UNMETERED)
        elif not self._refusal and any(each.phase is Phase.AWAITING_REPLY for each in conversations):
            self.emit(cut_off("claude"))
        elif not (self._refusal or bill.closing_total) and self._may_lack_a_request(killed):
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
        return self.has_hooks and self._is_located

    @property
    def final_message(self) -> str | None:
        return self._stdout.final_message or self._main.final_message

    @property
    def is_finished(self) -> bool:
        return (self._is_idle or self._is_in_stop_hook) and not self.launch.is_driven

    @property
    def is_waiting(self) -> bool:
        return self._has_background_tasks or self._is_in_stop_hook

    @property
    def is_over(self) -> bool:
        return bool(self._bill.closing_total) and not self.launch.is_alive

    @property
    def is_understood(self) -> bool:
        has_failed = self._refusal is not None or self._stdout.has_failed
        return self._is_located or has_failed or not self._bill.is_empty

    # What differs with and without a transcript.

    def _reply_is_counted(self, kind: str, payload: Json) -> Condition:
        """The condition for the reply that asked for a call, or that ended a turn."""
        raise NotImplementedError

    def _on_record(self, record: Json) -> None:
        if record.get("event.name") == "user_prompt":  # its first request follows, and a hook should have come before
            self.emit(*self.audit.check_work())
        elif record.get("event.name") == "api_request":
            self._records.take(record, beside_transcript=bool(self.files))

    def _may_lack_a_request(self, killed: bool) -> bool:
        """Nothing announces a launch's first request, and no exit of a nested launch is seen."""
        return self._bill.is_empty and (not self.is_main or (killed and self._is_located))

    def _subagent_reader(self, subagent: str) -> ClaudeReader:
        return self._new_reader()

    def _locate(self, payload: Json) -> None:
        """Note the session that a hook names."""
        self._ids.add(text(payload.get("session_id")))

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
        return self._main.replies + self._stdout.replies > 0

    def _new_reader(self, since: float = 0.0) -> ClaudeReader:
        return ClaudeReader(self.cycle.meter, since, bill=self._bill, audit=self.audit)

    def _take_stop(self, payload: Json) -> None:
        """The turn ends, unless a hook of the user's sends Claude on."""
        self._main.replies += 1
        self._main.final_message = text(payload.get("last_assistant_message")) or self._main.final_message
        self._has_background_tasks = bool(payload.get("background_tasks"))
        if payload.get("background_tasks") == []:  # a subagent that failed or was stopped runs no hook
            self._subagents.clear()

    def _filter_its_stream(self, wanted: str) -> None:
        """Have a subscription's limits reported, wherever stdout leads and whatever format the user wants there."""
        path = self._kept_rows = str(self.folder / "limits.jsonl")
        if wanted != "stream-json":
            self.launch.add_last("--output-format", "stream-json", "--verbose")
        self.launch.wrapper = [sys.executable, "-I", "-S", _OUTPUT_FILTER, wanted, path]
        self.cycle.followed[path] = Tail(path), lambda row: self.screen(self._read_printed(row))

    def _read_printed(self, row: Json) -> list[AgentEvent]:
        if self.files:  # the transcript has told of each denied call
            row = row | {"permission_denials": None}
        added = self._count_total(row) if row.get("type") == "result" and not self._is_located else []
        return added + self._stdout.read(row)

    def _count_total(self, result: Json) -> list[AgentEvent]:
        """What a printed running total adds. That of a resumed thread includes its earlier runs."""
        reported, totals, thread = reported_total(result), self.cycle.totals, text(result.get("session_id"))
        if self._carried is None:
            before = totals.get(thread, Usage())
            grew = (reported.usd or 0, reported.tokens) > (before.usd or 0, before.tokens)
            may_resume = self.launch.resumes or self.launch.origin is Origin.STDOUT
            self._carried = before if grew and may_resume else Usage()
        totals[thread] = reported
        return self._bill.settle(reported, self._carried)


class _WithTranscript(_Metered):
    """The usual mode. The transcripts meter it, and telemetry adds the requests that stand in none."""

    _transcript: Path | None = None

    def precedes_a_request(self, kind: str, payload: Json) -> bool:
        is_a_later_turn = kind == PROMPT and self._main.replies > 0
        return is_a_later_turn or super().precedes_a_request(kind, payload)

    def find_files(self) -> None:
        """Follow the subagents whose files stand in folders of their own."""
        if self._subagents and self._transcript:
            for path in ClaudeReader.subagent_files(self._transcript):
                self._follow(str(path))

    def _reply_is_counted(self, kind: str, payload: Json) -> Condition:
        if kind == CALL:
            call_id = text(payload.get("tool_use_id"))
            return lambda: any(call_id in conversation.open_calls for conversation in self.files.values())
        conversation = self._subagents.get(text(payload.get("agent_id"))) if kind == SUBAGENT_END else self._main
        return lambda: conversation is None or conversation.last_reply_was_final

    def _on_record(self, record: Json) -> None:
        if record.get("event.name") == "api_request" and not self.files:  # no hook has named the transcript
            session = text(record.get("session.id"))
            for path in self.launch.config_folder.glob("projects/*"):
                if size_of(transcript := f"{path}/{session}.jsonl"):
                    self._locate({"session_id": session, "transcript_path": transcript})
        super()._on_record(record)

    def _may_lack_a_request(self, killed: bool) -> bool:
        """The transcript trails by a request, unless Claude has had its last word or stands at a call that it shows."""
        if not self.files:
            return super()._may_lack_a_request(killed)
        call = self.last_call
        is_held = call is not None and call.is_counted and not call.is_answered
        return not (is_held or self._is_idle or self._is_in_stop_hook)

    def _subagent_reader(self, subagent: str) -> ClaudeReader:
        if self._transcript is None:
            return self._new_reader()
        return self._follow(f"{self._transcript.with_suffix('')}/subagents/agent-{subagent}.jsonl")

    def _locate(self, payload: Json) -> None:
        """Follow the transcript that a hook names. Another launch that writes to it reads it for as long as it runs."""
        super()._locate(payload)
        path = text(payload.get("transcript_path"))
        if not path or path in self.files:
            return
        if earlier := self.follower_of(path):
            if earlier.launch.is_alive:
                self._bill = earlier._bill
                return
            earlier.close(killed=False)
        offset = size_of(path) if payload.get("source") == "resume" else 0  # what it holds by now is history
        for row in Tail(path, max(0, offset - _LAST_TOTAL_WITHIN)).rest() if offset else ():
            if row.get("type") == "cost-state":
                self._earlier_total = row
        self._main = self._follow(path, offset)
        self._transcript = Path(path)
        for old in map(str, ClaudeReader.subagent_files(self._transcript)):
            self._follow(old, size_of(old))

    def _follow(self, path: str, offset: int = 0) -> ClaudeReader:
        return self.follow(path, self._new_reader(self.started if self.launch.resumes else 0.0), offset)


class _WithoutTranscript(_Metered):
    """Telemetry meters it, and hooks tell of its calls. A launch that is known only by stdout has neither."""

    _last_error: Json | None = None  # the record of its latest request, if that failed

    def on_hook(self, kind: str, payload: Json) -> str:
        answer = super().on_hook(kind, payload)
        if kind == "results":
            self._take_results(text(payload.get("agent_id")), tables(payload.get("tool_calls")))
        elif kind == STOP:
            self._main.phase = Phase.TURN_OVER
        return answer

    def update(self) -> None:
        if not (self.is_at_work or self._refusal):
            self._find_failure()
        super().update()
        for subagent, conversation in [("", self._main), *self._subagents.items()]:
            if self._records.has_reply(subagent)():
                conversation.leave_phase(Phase.AWAITING_REPLY)

    @property
    def is_over(self) -> bool:
        return self._main.phase is Phase.TURN_OVER and not self.launch.is_alive

    def _reply_is_counted(self, kind: str, payload: Json) -> Condition:
        subagent = text(payload.get("agent_id"))
        if kind == CALL:  # as a transcript would have shown it
            conversation = self._subagents.get(subagent, self._main)
            conversation.open_call(text(payload.get("tool_use_id")), payload.get("tool_name"), None)
        return self._records.has_reply(subagent)

    def _on_record(self, record: Json) -> None:
        kind = record.get("event.name")
        if kind in ("api_request", "api_error") and record.get("query_source") == "sdk":
            self._last_error = record if kind == "api_error" else None
        super()._on_record(record)

    def _take_results(self, subagent: str, calls: list[Json]) -> None:
        """Take the results of one reply's calls from a hook, as the rows that a transcript would have had."""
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

    def _find_failure(self) -> None:
        """Why it ended. Until it has, another model may be tried."""
        limits = self._bill.subscription.limits
        for row in Tail(str(self.folder / FAILURE)).rest():
            if "agent_id" not in row:
                self.emit(*from_error(row, text(row.get("last_assistant_message")), limits))
        record = self._last_error or {}
        self.emit(*from_error({"api_error_status": record.get("status_code")}, text(record.get("error")), limits))


def _open_session(cycle: AgentCycle, launch: ClaudeLaunch) -> AgentSession[ClaudeLaunch, ClaudeReader]:
    if launch.is_relayed:
        return _Relayed(cycle, launch)
    if launch.keeps_transcript and launch.origin is not Origin.STDOUT:
        return _WithTranscript(cycle, launch)
    return _WithoutTranscript(cycle, launch)


ADAPTER = Adapter(
    ClaudeLaunch,
    _open_session,
    ClaudeReader,
    unread_stdout=_UNMETERED,
    trial=trial,
    offer_hooks=offer_plugin,
    foresee_in_script=foresee_in_script,
)
