"""`codex exec`: hooks gate and brief it, and its rollouts meter it, whatever it prints."""

import os
import re
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from loopguard.agents.adapter import Adapter, Launch
from loopguard.agents.calls import context_for_model
from loopguard.agents.codex_actions import Heard
from loopguard.agents.codex_failures import needs_a_person, refusal
from loopguard.agents.codex_line import CommandLine, codex_home, hook_settings, hooks_are_off, settings_layers
from loopguard.agents.codex_rollout import UNMETERED, RolloutReader
from loopguard.agents.codex_sessions import Sessions, held_open_by, opening_of
from loopguard.agents.codex_telemetry import EXPORT_DELAY, TelemetryReader, exporter
from loopguard.agents.otlp import proxies_loopback
from loopguard.agents.rows import table, text, wall_time
from loopguard.agents.tail import size_of
from loopguard.core.events import AgentSeen, Blind, Json, Notice

if TYPE_CHECKING:
    from loopguard.agents.cycle import Cycle

_BATCH = ("exec", "e", "review")
_NO_MODEL = {
    *("login", "logout", "mcp", "plugin", "completion", "update", "doctor", "sandbox", "debug", "features", "help"),
    *("archive", "unarchive", "delete", "migrate-rollouts", "migrate-nfs-db", "apply", "a", "exec-server"),
}
_NO_HOOKS = Blind(
    "gate",
    "the gate is down: codex did not run loopguard's hooks. Check that no managed setting forbids them, "
    "or upgrade loopguard",
)
_NO_SOURCE = Blind(
    "usage", "codex keeps no session file and its telemetry cannot be had, so it is unmetered. Drop --ephemeral"
)
_KEY_IS_BILLED = Notice("CODEX_API_KEY is set, so codex bills that key and not your login")
_HOOKS_WERE_OFF = Notice("codex's hooks are switched off: loopguard turns on its own, and leaves yours off")

_NAMESPACE = r"^(?:collaboration|multi_agent_v1|clock)(?=[a-z])"
_BRIEFING_PART = rb"(?s).{1,8000}(?:\n|\Z)|.{1,8000}(?![\x80-\xbf])"  # Codex cuts a hook's text at about 10 kB
_RESUMED_TAIL = 512 << 10  # bytes of a resumed rollout that are read again, for its model and running total
_SEARCH_EVERY = 0.2  # seconds
_LONGEST_END_HOOK = 3  # Codex lowers a longer timeout, and then no longer trusts the hook
_FIRST_HOOK_WITHIN = 1.0
_PATIENCE = 20.0  # for the rest of a reply whose first call is held
_FIRST_PATIENCE = 3.0  # until it is known whether this version records a request before its tools run


class _Session:
    """One launch of `codex exec`, with its subagents."""

    def __init__(self, launch: Launch, line: CommandLine, briefing: dict[str, str]) -> None:
        self.launch = launch
        self.briefing = briefing  # in parts, by the kind of hook that gives each
        self.folder = line.folder(launch.cwd)
        self.reviews = "review" in line.words[:2]  # a review runs no hook at its start
        self.started = time.time()
        self.files = Sessions(codex_home(launch.env, launch.cwd))
        self.over = False  # its process is gone, and its last threads have been looked for
        self.ids: set[str] = set()  # of its threads
        self.readers: list[RolloutReader] = []
        self.telemetry: TelemetryReader | None = None
        self.hooks_heard = 0
        self.calls_heard = 0
        self.refused = False  # its output has said why it could not work
        self.reported = ""  # the final message that the cycle was given

    @property
    def is_unknown(self) -> bool:
        """Whether neither a hook nor a rollout of it has been seen."""
        return not (self.hooks_heard or self.readers)


class Codex(Adapter):
    """Codex during one cycle."""

    name = "codex"
    reader = RolloutReader

    def __init__(self, cycle: "Cycle") -> None:
        super().__init__(cycle)
        self._sessions: dict[str, _Session] = {}  # by the launch's key
        self._readers: dict[str, RolloutReader] = {}  # by the rollout's real path
        self._unmatched: list[tuple[RolloutReader, str, float]] = []
        self._printing = ""  # the thread whose `--json` output is being read
        self._searched_at = 0.0

    @classmethod
    def writable(cls, env: Mapping[str, str]) -> list[str]:
        """Its home."""
        return [str(codex_home(env).absolute())]

    @classmethod
    def works(cls, args: list[str]) -> bool:
        """Whether this is more than help or housekeeping."""
        line = CommandLine(args)
        asks_for_help = line.has("--help", "--version") or line.words[1:2] == ["help"]
        return not asks_for_help and _NO_MODEL.isdisjoint(line.words[:1])

    @classmethod
    def foresee(cls, args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
        """The ways of running Codex that hand the work to another process, and a key that hides a login."""
        line = CommandLine(args)
        if not _is_in_reach(line):
            cure = "Use `codex exec`, without --cloud or --remote"
            return [
                Blind("usage", f"this codex works in a server of its own, so it is unmetered. {cure}"),
                Blind("ungated", f"this codex works in a server of its own, so its calls are not gated. {cure}"),
            ]
        return [_KEY_IS_BILLED] if env.get("CODEX_API_KEY") and os.path.exists(codex_home(env) / "auth.json") else []

    def prepare(self, launch: Launch) -> None:
        """Add the hooks, which also carry the briefing."""
        line = CommandLine(launch.args)
        if not _is_in_reach(line):
            return
        briefing = self.cycle.briefing(launch, own_schema=line.has("--output-schema")).encode(errors="replace")
        parts = {f"start{n}": part.decode() for n, part in enumerate(re.findall(_BRIEFING_PART, briefing) or [b""])}
        session = self._sessions[launch.key] = _Session(launch, line, parts)
        self.cycle.emit(AgentSeen(self.name))
        layers = settings_layers(line, launch.env, launch.cwd)
        if hooks_are_off(layers):
            self.cycle.emit(_HOOKS_WERE_OFF)
        kinds = {
            "SessionStart": list(parts),
            "SubagentStart": ["subagent"],
            "PreToolUse": ["call"],
        }
        # Else it waits for a lost network in silence, and the cycle's timeout takes the blame.
        settings: Json = {"features.unbounded_connection_retries": False}
        if line.has("--ephemeral"):
            kinds["Stop"] = ["stop"]
            settings |= self._listen(session, layers)
        hooks = {event: [self.cycle.hook(kind, self.name, launch.key) for kind in kinds[event]] for event in kinds}
        if session.telemetry:
            hooks["SessionEnd"] = [self.cycle.hook("end", self.name, launch.key) | {"timeout": _LONGEST_END_HOOK}]
        launch.args[:] = line.extended(settings | hook_settings(line, layers, hooks))

    def counted_before(self, launch: Launch, kind: str, payload: Json) -> Callable[[], bool] | None:
        """Hold its exit for a moment: after a failure it does not wait for its last telemetry to be sent."""
        return (lambda: True) if kind == "end" else None

    def on_hook(self, launch: Launch, kind: str, payload: Json) -> str:
        """Follow the thread that starts, and brief it."""
        session = self._sessions[launch.key]
        self._hear(session, payload)
        if kind == "stop" and session.telemetry:
            session.telemetry.stop(text(payload.get("last_assistant_message")))
        told = self.cycle.rules if kind == "subagent" else session.briefing.get(kind)
        return context_for_model(text(payload.get("hook_event_name")), told) if told else ""

    def on_call(self, launch: Launch, payload: Json) -> Callable[[], bool] | None:
        """A call is counted once the reply that holds it has its usage row."""
        session = self._sessions[launch.key]
        session.calls_heard += 1
        # The hook runs a tool's namespace into its name, which no user would write in a gate rule.
        payload["tool_name"] = re.sub(_NAMESPACE, "", text(payload.get("tool_name")))
        if (reader := self._hear(session, payload)) is None:
            return None
        self._unmatched.append((reader, text(payload.get("tool_use_id")), time.time()))
        requests, heard_at = reader.requests, time.monotonic()

        def counted() -> bool:
            waited = time.monotonic() - heard_at
            if waited > (_PATIENCE if requests else _FIRST_PATIENCE):
                if not reader.replies:
                    self.cycle.emit(UNMETERED)
                return True
            behind = waited < reader.lag or self.cycle.is_behind
            return not behind and reader.has_counted_more_than(requests)

        return counted

    def on_output(self, row: Json) -> None:
        """Read what only `--json` output tells: the cause of a retry and, with no rollout, of the end."""
        kind = row.get("type")
        if kind == "thread.started":
            self._printing = text(row.get("thread_id"))
        if kind not in ("error", "turn.failed"):
            return
        session = next((each for each in self._sessions.values() if self._printing in each.ids), None)
        refused = refusal(table(row, "error") or row, {}, time.time())
        if session and refused and not session.launch.nested:
            retries_in_vain = needs_a_person(refused) and re.match(r"Reconnecting\.+ [2-9]", text(row.get("message")))
            if retries_in_vain or (kind == "turn.failed" and session.telemetry):
                session.refused = True
                for reader in session.readers:
                    reader.active = False  # its last request was refused, not cut off
                self.cycle.emit(refused)

    def poll(self, now: float) -> None:
        """Find the threads that no hook told of, and see how each launch stands."""
        self._match_calls()
        if now - self._searched_at >= _SEARCH_EVERY:
            self._searched_at = now
            for session in self._sessions.values():
                if not session.over:
                    self._search(session)
        for session in self._sessions.values():
            self._take_stock(session)

    def conversations(self) -> int:
        """The threads that are at work."""
        sessions = (session for session in self._sessions.values() if not session.launch.finished)
        return sum(reader.unseen_requests for session in sessions if session.launch.alive for reader in session.readers)

    def finish(self, killed: bool) -> None:
        """Account for a launch that was over before it was found, and report one whose rollout told nothing."""
        for session in self._sessions.values():
            if session.is_unknown and not killed:
                self._adopt(session, session.files.written_in(session.folder, session.started))
                self.cycle.read_files_to_end()
            self._take_stock(session)
            if session.telemetry:
                self.cycle.emit(*session.telemetry.settle(gave_up=not (killed or session.refused)))
            if session.calls_heard:
                understood = any(reader.replies for reader in session.readers)
            else:
                understood = killed or any(each.prompted or each.active or each.ended for each in session.readers)
            if session.hooks_heard and not understood:
                self.cycle.emit(UNMETERED)

    def _listen(self, session: _Session, layers: list[Json]) -> Json:
        """The settings that send a launch's telemetry here, unless the user sends it elsewhere."""
        reader = TelemetryReader(self.cycle.ledger)
        reader.leads = not session.launch.nested

        def receive(record: Json) -> None:
            self.cycle.emit(*reader.read(record))

        taken = any(table(layer, "otel").get("exporter", "none") != "none" for layer in layers)
        if taken or proxies_loopback(session.launch.env) or not (endpoint := self.cycle.telemetry_endpoint(receive)):
            self.cycle.emit(_NO_SOURCE)
            return {}
        session.telemetry = reader
        session.readers.append(reader)
        session.launch.env |= EXPORT_DELAY
        return exporter(endpoint)

    def _hear(self, session: _Session, payload: Json) -> RolloutReader | None:
        """Note a hook, and return the reader of its thread."""
        session.hooks_heard += 1
        session.ids.add(text(payload.get("session_id")))
        path = text(payload.get("transcript_path"))
        return self._follow(session, path) if path else session.telemetry

    def _follow(self, session: _Session, path: str) -> RolloutReader:
        path = os.path.realpath(path)
        if (reader := self._readers.get(path)) is None:
            opening = opening_of(path)
            resumed = (wall_time(opening.get("timestamp")) or session.started) < session.started - 0.001
            reader = self._readers[path] = RolloutReader(self.cycle.ledger, session.started if resumed else 0.0)
            reader.leads = not (session.launch.nested or opening.get("parent_thread_id"))
            session.ids.add(text(opening.get("id")))
            self.cycle.follow(self.name, path, reader, max(0, size_of(path) - _RESUMED_TAIL) if resumed else 0)
        if reader not in session.readers:
            session.readers.append(reader)
        return reader

    def _match_calls(self) -> None:
        """Hand each reader the calls of its thread, which the cycle makes just after `on_call`."""
        for reader, key, at in self._unmatched:
            if call := self.cycle.calls.get(key):
                reader.actions.heard[key] = Heard(call, at)
        self._unmatched.clear()

    def _adopt(self, session: _Session, paths: list[str]) -> None:
        for path in paths:
            if os.path.realpath(path) not in self._readers:
                self._follow(session, path)

    def _search(self, session: _Session) -> None:
        pid, session.over = session.launch.pid, not session.launch.alive
        if session.is_unknown and pid and not session.over and time.time() - session.started > _FIRST_HOOK_WITHIN:
            self._adopt(session, held_open_by(pid))
        self._adopt(session, session.files.new_threads_of(session.ids))

    def _take_stock(self, session: _Session) -> None:
        readers = session.readers
        unbriefed = not (session.hooks_heard or session.reviews) and any(reader.prompted for reader in readers)
        if unbriefed or (not session.calls_heard and any(reader.actions.ran_unheard for reader in readers)):
            self.cycle.emit(_NO_HOOKS)
        session.launch.finished = any(each.ended for each in readers) and not any(each.active for each in readers)
        for reader in readers:
            if reader.leads and reader.final_message not in ("", session.reported):
                self.cycle.final_message = session.reported = reader.final_message


def _is_in_reach(line: CommandLine) -> bool:
    return bool(line.words) and line.words[0] in _BATCH and not line.has("--cloud", "--remote")
