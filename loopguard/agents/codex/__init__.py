"""One launch of `codex exec`, live. Hooks gate and brief it, and its rollouts meter it, or else its telemetry."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from loopguard.agents.codex.account import refusal
from loopguard.agents.codex.actions import HookedCall
from loopguard.agents.codex.command import CodexLaunch, trial
from loopguard.agents.codex.reader import READ_ONLY, UNMETERED, RolloutReader, TelemetryReader, Turn, opening_of
from loopguard.agents.hooks import BEFORE_EXIT, CALL, STOP, SUBAGENT_START
from loopguard.agents.hooks.server import HookRequest
from loopguard.agents.launch import deciding
from loopguard.agents.reader import hook_skipped, time_of
from loopguard.agents.session import Adapter, AgentCycle, AgentSession
from loopguard.agents.tail import size_of
from loopguard.core.calls import Condition, HeldCall
from loopguard.core.events import AgentEvent, Blind, Json, Notice
from loopguard.metering.failures import needs_a_person
from loopguard.metering.fields import table, text
from loopguard.suspension import running_time

_NO_SOURCE = Blind(
    "usage", "codex keeps no session file and its telemetry cannot be had, so it is unmetered. Drop --ephemeral"
)
_HOOKS_WERE_OFF = Notice("codex's hooks are switched off: loopguard turns on its own, and leaves yours off")

_HOOKS = {"SubagentStart": SUBAGENT_START, "PreToolUse": CALL, "Stop": STOP}
_TERMINALS = "features.unified_exec_tty"  # what it types into a running program passes no hook
_NAMESPACE = r"^(?:collaboration|multi_agent_v1|clock)(?=[a-z])"
_RESUMED_TAIL = 512 << 10  # bytes of a resumed rollout that are read again, for its model and running total
_LONGEST_END_HOOK = 3  # seconds; Codex lowers a longer timeout, and then no longer trusts the hook
_FIRST_HOOK_WITHIN = 1.0  # after it, the rollout is looked for among the process's open files
_ROW_WITHIN = 1.0  # for the row of a call, which alone tells its working folder
_USAGE_WITHIN = 20.0  # for the rest of a reply whose first call is held
_FIRST_USAGE_WITHIN = 3.0  # until it is known whether this version records a request before its tools run

_DAY = 86400


class CodexSession(AgentSession[CodexLaunch, RolloutReader]):
    """Each of its threads has a rollout: the main one, and those of subagents and reviewers."""

    def __init__(self, cycle: AgentCycle, launch: CodexLaunch) -> None:
        super().__init__(cycle, launch)
        self._is_review = "review" in launch.words[:2]
        self._rollouts = NewRollouts(launch.codex_home)
        self._telemetry: TelemetryReader | None = None
        self._threads: set[str] = set()
        self._printing_thread = ""  # the one whose `--json` output is being read
        self._was_refused = False  # its output has said why it could not work

    def prepare(self) -> None:
        launch = self.launch
        if launch.has_hooks_off:
            self.emit(_HOOKS_WERE_OFF)
        # Else it waits for a lost network in silence, and the cycle's timeout takes the blame.
        settings: Json = {"features.unbounded_connection_retries": False}
        if self.cycle.gate and deciding(launch.settings(), _TERMINALS).value is None:
            settings[_TERMINALS] = False
        if launch.has("--ephemeral"):
            settings |= self._listen()
        hooks = {"SessionStart": [self.hook(kind) for kind in self.briefing_pieces]}
        hooks |= {event: [self.hook(kind)] for event, kind in _HOOKS.items()}
        if self._telemetry:
            hooks["SessionEnd"] = [self.hook(BEFORE_EXIT) | {"timeout": _LONGEST_END_HOOK}]
        launch.add_settings(settings | launch.hook_settings(hooks))

    def find_files(self) -> None:
        """Follow the threads that no hook told of."""
        is_late = self._is_unknown and time.time() - self.started > _FIRST_HOOK_WITHIN
        if is_late and self.launch.pid and self.launch.is_alive:
            self._follow_new(held_open_by(self.launch.pid))
        self._follow_new(self._rollouts.belonging_to(self._threads))

    def on_output(self, row: Json) -> None:
        """Read what only `--json` output tells: the cause of a retry and, with no rollout, of the end."""
        if row.get("type") == "thread.started":
            self._printing_thread = text(row.get("thread_id"))
        if row.get("type") in ("error", "turn.failed"):
            printer = next((peer for peer in self.peers if self._printing_thread in peer._threads), None)
            if printer:
                printer._take_error(row)

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        if kind not in (CALL, STOP) or (reader := self._locate(payload)) is None:
            return None
        return self._usage_is_read(reader) if kind == CALL else lambda: not reader.is_in_flight

    def conversation_at(self, payload: Json) -> str:
        """A call's is that of its rollout, since a reviewer's hook names no subagent."""
        reader = self._locate(payload) if "tool_name" in payload else None
        return reader.conversation if reader else super().conversation_at(payload)

    def hold_call(self, request: HookRequest) -> HeldCall:
        payload = request.payload
        # The hook runs a tool's namespace into its name, which no user would write in a gate rule.
        payload["tool_name"] = re.sub(_NAMESPACE, "", text(payload["tool_name"]))
        call, key, due = super().hold_call(request), text(payload.get("tool_use_id")), running_time() + _ROW_WITHIN
        if reader := self._locate(payload):
            reader.actions.hooked[key] = HookedCall(call, time.time())
            if call.tool == "Bash" and reader is not self._telemetry:
                call.until_complete = lambda call: reader.actions.add_folder(key, call) or running_time() > due
        return call

    def on_hook(self, kind: str, payload: Json) -> str:
        self._locate(payload)
        if kind == STOP and self._telemetry:
            self._telemetry.stop(text(payload.get("last_assistant_message")))
        return super().on_hook(kind, payload)

    def screen(self, events: Iterable[AgentEvent]) -> list[AgentEvent]:
        """A sandbox that the command names, as a reviewer's does, is meant."""
        return super().screen(
            each for each in events if each is not READ_ONLY or not self.launch.has("-s", "--sandbox")
        )

    def update(self) -> None:
        """Report work that no hook came before. A review runs none at its start."""
        if not self._is_review and any(reader.prompted for reader in self._readers):
            self.emit(*self.audit.check_work())
        if not self.last_call and any(reader.actions.ran_unhooked for reader in self._readers):
            self.emit(hook_skipped("codex"))

    def close(self, killed: bool) -> None:
        """First look for the rollout of a launch that was over before it was found."""
        if self._is_unknown and not killed:
            self._follow_new(self._rollouts.written_in(str(self.launch.working_folder), self.started))
        super().close(killed)

    def settle(self, killed: bool) -> None:
        """Report a launch that ran its hooks, and whose rollout told nothing."""
        if self._telemetry:
            self.emit(*self._telemetry.settle(gave_up=not (killed or self._was_refused)))
        if self.last_call:
            was_read = any(reader.replies for reader in self._readers)
        else:
            was_read = killed or any(each.prompted or each.turn in (Turn.ACTIVE, Turn.ENDED) for each in self._readers)
        if self.audit.any_hook_ran and not was_read:
            self.emit(UNMETERED)

    @property
    def conversations(self) -> list[str]:
        return [reader.conversation for reader in self._readers for _ in range(reader.unseen_requests)]

    @property
    def can_wait(self) -> bool:
        """Whether its hooks run, and its rollouts tell of each request before its tools do their work."""
        return self.audit.any_hook_ran and not (self._telemetry or any(each.usage_trails for each in self._readers))

    @property
    def final_message(self) -> str | None:
        messages = [reader.final_message for reader in self._readers if reader.is_main and reader.final_message]
        return messages[-1] if messages else None

    @property
    def is_finished(self) -> bool:
        turns = {reader.turn for reader in self._readers}
        return Turn.ENDED in turns and Turn.ACTIVE not in turns

    @property
    def _readers(self) -> list[RolloutReader]:
        return [self._telemetry, *self.files.values()] if self._telemetry else [*self.files.values()]

    @property
    def _is_unknown(self) -> bool:
        """Whether neither a hook nor a rollout of it has been seen."""
        return not (self.audit.any_hook_ran or self._readers)

    def _usage_is_read(self, reader: RolloutReader) -> Condition:
        """A call is counted once the reply that holds it has its usage row."""
        requests, hooked_at = reader.requests, running_time()

        def is_read() -> bool:
            waited = running_time() - hooked_at
            if waited > (_USAGE_WITHIN if requests else _FIRST_USAGE_WITHIN):
                if not reader.replies:
                    self.emit(UNMETERED)
                return True
            is_behind = waited < reader.lag or self.cycle.is_behind
            return not is_behind and reader.has_counted_more_than(requests)

        return is_read

    def _listen(self) -> Json:
        """The settings that send the launch's telemetry here, unless the user sends it elsewhere."""
        launch, reader = self.launch, TelemetryReader(self.cycle.meter, is_main=self.is_main)
        endpoint = self.cycle.server.telemetry_endpoint(launch.env, lambda record: self.emit(*reader.read(record)))
        is_taken = any(table(layer, "otel").get("exporter", "none") != "none" for layer in launch.settings().values())
        if is_taken or not endpoint:
            self.emit(_NO_SOURCE)
            return {}
        self._telemetry = reader
        launch.env["OTEL_BLRP_SCHEDULE_DELAY"] = "10"  # milliseconds; by default a record is a second late
        return {"otel.exporter": {"otlp-http": {"endpoint": f"{endpoint}/v1/logs", "protocol": "json"}}}

    def _locate(self, payload: Json) -> RolloutReader | None:
        """Note the thread that a hook names, and return its reader."""
        self._threads.add(text(payload.get("session_id")))
        path = text(payload.get("transcript_path"))
        return self._follow(os.path.realpath(path)) if path else self._telemetry

    def _follow_new(self, paths: list[str]) -> None:
        """Follow the rollouts that no session follows. Skip an empty one for now: its first row names its thread."""
        for path in map(os.path.realpath, paths):
            if not any(path in peer.files for peer in self.peers) and opening_of(path):
                self._follow(path)

    def _follow(self, path: str) -> RolloutReader:
        if path in self.files:
            return self.files[path]
        opening = opening_of(path)
        resumed = (time_of(opening) or self.started) < self.started - 0.001
        is_main = self.is_main and not opening.get("parent_thread_id")
        reader = RolloutReader(self.cycle.meter, self.started if resumed else 0.0, is_main=is_main)
        self._threads.add(text(opening.get("id")))
        return self.follow(path, reader, max(0, size_of(path) - _RESUMED_TAIL) if resumed else 0)

    def _take_error(self, row: Json) -> None:
        if (refused := refusal(table(row, "error") or row, {}, time.time())) is None:
            return
        retries_in_vain = needs_a_person(refused) and re.match(r"Reconnecting\.+ [2-9]", text(row.get("message")))
        if retries_in_vain or (row.get("type") == "turn.failed" and self._telemetry):
            self._was_refused = True
            for reader in self._readers:
                reader.abandon_turn()  # its last request was refused, not cut off
            self.emit(refused)


class NewRollouts:
    """The rollouts that appear under one `CODEX_HOME` from now on."""

    def __init__(self, home: Path) -> None:
        self._root = home / "sessions"
        self._owners: dict[str, set[str]] = {path: set() for path in self._recent()}

    def belonging_to(self, threads: set[str]) -> list[str]:
        """The new rollouts that belong to these threads: subagents, reviewers and the like."""
        for path in self._recent():
            if path not in self._owners and (opening := opening_of(path)):
                self._owners[path] = {text(opening.get(key)) for key in ("session_id", "parent_thread_id")} - {""}
        return [path for path, owners in self._owners.items() if owners & threads]

    def written_in(self, folder: str, since: float) -> list[str]:
        """The rollouts of `codex exec` in `folder` that were written to after a wall time. It reads the whole tree."""
        found = []
        for path in map(str, self._root.glob("*/*/*/rollout-*.jsonl")):
            with suppress(OSError):
                opening = opening_of(path) if os.stat(path).st_mtime >= since else {}
                if opening.get("originator") == "codex_exec" and os.path.realpath(text(opening.get("cwd"))) == folder:
                    found.append(path)
        return found

    def _recent(self) -> Iterator[str]:
        for days in (-1, 0, 1):  # folders go by the agent's own time zone
            folder = self._root / time.strftime("%Y/%m/%d", time.gmtime(time.time() + days * _DAY))
            with suppress(OSError):
                yield from (f"{folder}/{name}" for name in os.listdir(folder))


def held_open_by(pid: int) -> list[str]:
    """The rollouts that a process is writing, or the real program under npm's wrapper."""
    import psutil

    try:
        process = psutil.Process(pid)
        files = [file for member in (process, *process.children()) for file in member.open_files()]
    except psutil.Error:
        return []
    written = (file.path for file in files if getattr(file, "mode", "a") != "r")
    return [path for path in written if os.path.basename(path).startswith("rollout-") and path.endswith(".jsonl")]


ADAPTER = Adapter(CodexLaunch, CodexSession, RolloutReader, trial=trial)
