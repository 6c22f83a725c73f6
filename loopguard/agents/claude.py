"""Claude Code.

Its stdout is left as the user asked for it, so loopguard reads the transcript that a hook names. Telemetry adds the
requests that stand in no transcript, such as compaction. Stdout is the source only where neither can be had.
"""

from collections.abc import Callable, Mapping

from loopguard.agents import claude_options as options
from loopguard.agents import claude_setup as setup
from loopguard.agents.adapter import Adapter, Launch
from loopguard.agents.arguments import has_flag
from loopguard.agents.calls import context_for_model
from loopguard.agents.claude_rows import Conversation
from loopguard.agents.claude_session import UNMETERED, Session
from loopguard.agents.cycle import Cycle
from loopguard.agents.otlp import proxies_loopback
from loopguard.agents.rows import text
from loopguard.core.events import AgentSeen, Blind, Json, Notice

_KEY_IS_BILLED = Notice("ANTHROPIC_API_KEY is set, so claude bills that key and not your subscription")
_NO_SOURCE = Blind(
    "usage",
    "claude keeps no transcript and its telemetry is taken, so it is unmetered while it works. "
    "Drop --no-session-persistence",
)
_STREAMED = ("assistant", "user", "stream_event")


class Claude(Adapter):
    """Every launch of Claude in one cycle."""

    name = "claude"
    reader = Conversation

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._sessions: dict[str, Session] = {}  # by launch, while they run
        self._speaker: Session | None = None  # the latest that no agent started: stdout and the result are its own
        self._failed_or_counted = False

    @classmethod
    def writable(cls, env: Mapping[str, str]) -> list[str]:
        """Its settings and transcripts, and its account file."""
        return [str(options.config_folder(env)), str(options.account_file(env))]

    @classmethod
    def works(cls, args: list[str]) -> bool:
        """Whether the arguments start a conversation."""
        return options.calls_a_model(args)

    @classmethod
    def foresee(cls, args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
        """Hooks that a flag turns off, and a key that hides a subscription."""
        found: list[Blind | Notice] = [_KEY_IS_BILLED] if options.key_hides_login(env) else []
        if gate and (switch := options.hook_switch(args, env)):
            found.append(setup.gate_is_down(switch))
        return found

    def prepare(self, launch: Launch) -> None:
        """Add the hooks, the briefing and the telemetry endpoint."""
        cycle = self.cycle
        settings = options.settings_files(launch.args, launch.env, launch.cwd)
        switch = setup.hooks_off(launch, settings)
        session = self._open(launch, hooked=not switch)
        briefing = cycle.briefing(launch, own_schema=has_flag(launch.args, "--json-schema"))
        if switch:
            setup.add_to_system_prompt(launch, briefing)
            cycle.emit(*([setup.gate_is_down(switch)] if cycle.run.gate else []))
        else:
            session.briefs = setup.pieces(briefing)
            setup.add_hooks(cycle, launch, list(session.briefs))
        taken = options.exports_telemetry(launch.env, settings) or proxies_loopback(launch.env)
        if endpoint := None if taken else cycle.telemetry_endpoint(session.take_record):
            setup.add_telemetry(launch, endpoint, urgent=bool(switch) or not session.has_transcript)
        elif not session.has_transcript:
            cycle.emit(_NO_SOURCE)

    def on_output(self, row: Json) -> None:
        """Read a row of `--output-format json` or `stream-json`."""
        if self._speaker is None and row.get("type") not in (*_STREAMED, "system", "result"):
            return
        session = self._speaker or self._open(None)
        # Beside a better source, a row counts only if it bears the session's id: a model may quote such rows.
        if not session.reached or (row.get("type") not in _STREAMED and text(row.get("session_id")) in session.ids):
            denials: Json = {"permission_denials": None} if session.reached and session.has_transcript else {}
            self.cycle.emit(*session.stdout.read(row | denials))

    def counted_before(self, launch: Launch, kind: str, payload: Json) -> Callable[[], bool] | None:
        """A subagent's end is followed by its parent's request, with no call between at which to stop."""
        session = self._sessions.get(launch.key)
        return session.has_left(text(payload.get("agent_id"))) if session and kind == "leave" else None

    def on_hook(self, launch: Launch, kind: str, payload: Json) -> str:
        """Follow the session, and brief it."""
        if not (session := self._locate(launch, payload)):
            return ""
        subagent, said = text(payload.get("agent_id")), text(payload.get("last_assistant_message"))
        if kind == "enter":
            session.enter(subagent)
            return context_for_model("SubagentStart", self.cycle.rules) if self.cycle.rules else ""
        if kind == "leave":
            session.leave(subagent)
        elif kind == "results":
            session.take_results(payload)
        elif kind == "stop":
            session.take_stop(said, payload)
        return context_for_model("SessionStart", brief) if (brief := session.briefs.get(kind)) else ""

    def on_call(self, launch: Launch, payload: Json) -> Callable[[], bool] | None:
        """A test of whether the call's request has been counted."""
        session = self._locate(launch, payload)
        return session.is_counted(payload) if session else None

    def poll(self, now: float) -> None:
        """Keep each session up to date, and let go of those that are over."""
        for key, session in list(self._sessions.items()):
            session.poll(now)
            if launch := session.launch:
                launch.finished = session.is_finished and not has_flag(launch.args, "--input-format")
            if session.is_over:
                self._close(key, killed=False)

    def conversations(self) -> int:
        """The conversations of the launches that still run."""
        running = (session for session in self._sessions.values() if not session.launch or session.launch.alive)
        return sum(session.conversations() for session in running)

    def finish(self, killed: bool) -> None:
        """Settle every bill."""
        for key in list(self._sessions):
            self._close(key, killed)
        cycle, speaker = self.cycle, self._speaker
        if speaker and speaker.final_message:
            cycle.final_message = speaker.final_message
        understood = self._failed_or_counted or (speaker is not None and speaker.reached)
        if cycle.recognised == self.name and cycle.printed and not (killed or understood):
            cycle.emit(UNMETERED)

    def _open(self, launch: Launch | None, *, hooked: bool = False) -> Session:
        session = self._sessions[launch.key if launch else ""] = Session(self.cycle, launch, hooked=hooked)
        if not (launch and launch.nested):
            self._speaker = session
        self.cycle.emit(AgentSeen(self.name))
        return session

    def _locate(self, launch: Launch, payload: Json) -> Session | None:
        """The launch's session, which takes over its transcript from any earlier launch that it resumes."""
        for key, other in list(self._sessions.items()):
            if key != launch.key and other.follows(text(payload.get("transcript_path"))):
                self._close(key, killed=False)
        if session := self._sessions.get(launch.key):
            session.locate(payload)
        return session

    def _close(self, key: str, killed: bool) -> None:
        session = self._sessions.pop(key)
        session.close(killed)
        self._failed_or_counted |= session.failed or not session.bill.is_empty
