"""opencode.

A plugin briefs it, reports its requests and calls in any output format, and waits before each request until the one
before it is counted. Stdout is the source only where the plugin cannot be had.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from loopguard.agents import opencode_plugin as plugin
from loopguard.agents.adapter import Adapter, Launch
from loopguard.agents.arguments import has_flag, value_of
from loopguard.agents.cycle import Cycle
from loopguard.agents.opencode_rows import OpencodeReader
from loopguard.agents.tail import size_of
from loopguard.core.events import AgentSeen, Blind, Json, Notice, Undercounted

_UNGATED = Blind(
    "ungated",
    "opencode's calls are not gated: one can only stop the run after it has run. "
    "Deny what it must never do under `permission` in opencode.json",
)
_NO_SOURCE = Blind("usage", "this opencode runs no plugin of loopguard's, so it is unmetered. Add `--format json`")
_UNMETERED = Blind(
    "usage",
    "opencode worked and reported no usage, so it is unmetered. Check that its provider does, or upgrade loopguard",
)
_UNBRIEFED = Notice("this opencode runs no plugin of loopguard's, so it gets no hand-over and is asked for no result")
_NO_MODEL = {
    *("auth", "providers", "agent", "mcp", "models", "stats", "export", "import", "session", "db", "debug", "plugin"),
    *("upgrade", "uninstall", "completion"),
}
_FOLDERS = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}
_REPLIES_THAT_PROVE_WORK = 3


class _Session:
    """One launch. `launch` is None for an opencode that is known only by its stdout."""

    def __init__(self, cycle: Cycle, launch: Launch | None) -> None:
        self.launch = launch
        self.rows = ""  # the file that its plugin writes
        self.reader = OpencodeReader(cycle.ledger)
        self.reader.leads = not (launch and launch.nested)
        self.reader.model = value_of(launch.args, "-m", "--model") if launch else None

    @property
    def has_plugin(self) -> bool:
        """Whether the plugin was loaded."""
        return bool(self.rows and size_of(self.rows))


class Opencode(Adapter):
    """Every launch of opencode in one cycle."""

    name = "opencode"
    reader = OpencodeReader

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._sessions: list[_Session] = []

    @classmethod
    def writable(cls, env: Mapping[str, str]) -> list[str]:
        """Its settings, sessions, locks and cache."""
        home = Path(env.get("HOME") or Path.home())
        return [str(Path(env.get(f"XDG_{kind}_HOME") or home / usual, "opencode")) for kind, usual in _FOLDERS.items()]

    @classmethod
    def works(cls, args: list[str]) -> bool:
        """Whether this is more than help or housekeeping."""
        first = next((word for word in args if not word.startswith("-")), "")
        return first not in _NO_MODEL and {"-h", "--help", "-v", "--version"}.isdisjoint(args)

    @classmethod
    def foresee(cls, args: list[str], env: Mapping[str, str], gate: bool) -> list[Blind | Notice]:
        """No call is held; and some ways of running it leave the plugin out."""
        found: list[Blind | Notice] = [_UNGATED] if gate else []
        return found if _takes_plugins(args, env) else [*found, _without_plugin(args)]

    def prepare(self, launch: Launch) -> None:
        """Add the plugin."""
        cycle, session = self.cycle, self._open(launch)
        if "run" in launch.args and not has_flag(launch.args, "--title"):
            # It reports no usage for the request that names a session. An empty title takes the prompt's start.
            launch.args.insert(launch.args.index("run") + 1, "--title=")
        if not _takes_plugins(launch.args, launch.env):
            return
        folder = cycle.folder(launch)
        given = {"rows": str(folder / "rows.jsonl"), "hook": cycle.hook("request", self.name, launch.key)["command"]}
        if plugin.install(launch, folder, given | {"rules": cycle.rules, "briefing": cycle.briefing(launch)}):
            session.rows = given["rows"]
            cycle.follow(self.name, session.rows, session.reader)
        else:
            cycle.emit(_without_plugin(launch.args))

    def counted_before(self, launch: Launch, kind: str, payload: Json) -> Callable[[], bool] | None:
        """A request waits until all that the plugin has written is read."""
        return lambda: not self.cycle.is_behind

    def on_output(self, row: Json) -> None:
        """Read a row of `--format json`, unless the plugin reports."""
        if "sessionID" not in row:
            return
        session = next((each for each in reversed(self._sessions) if each.reader.leads), None) or self._open(None)
        if not session.has_plugin and (session.launch is None or _prints_json(session.launch.args)):
            self.cycle.emit(*session.reader.read(row))

    def poll(self, now: float) -> None:
        """See how each launch stands."""
        for session in self._sessions:
            reader = session.reader
            if session.launch:
                session.launch.finished = reader.closed and not reader.conversations
            if reader.replies >= _REPLIES_THAT_PROVE_WORK and not reader.counted:
                self.cycle.emit(_UNMETERED)

    def conversations(self) -> int:
        """The sessions at work. Without the plugin nothing holds a request, so one more may be out before a kill."""
        running = (each for each in self._sessions if each.launch is None or each.launch.alive)
        return sum(each.reader.conversations if each.has_plugin else 2 for each in running)

    def finish(self, killed: bool) -> None:
        """Give the last word, and say what could not be counted."""
        cycle = self.cycle
        for session in self._sessions:
            reader = session.reader
            if reader.leads and reader.final_message:
                cycle.final_message = reader.final_message
            if not reader.counted and (reader.replies or (reader.uncounted and not killed)):
                cycle.emit(_UNMETERED)
            elif reader.uncounted:
                cycle.emit(Undercounted("opencode was ended before it told the usage of its last request"))
            if reader.delegated and not session.has_plugin:
                cycle.emit(Undercounted("opencode's output leaves out what its subagents spend"))
        understood = any(each.reader.counted or each.reader.failed for each in self._sessions)
        if cycle.recognised == self.name and cycle.printed and not (killed or understood):
            cycle.emit(_UNMETERED)

    def _open(self, launch: Launch | None) -> _Session:
        self._sessions.append(_Session(self.cycle, launch))
        self.cycle.emit(AgentSeen(self.name))
        return self._sessions[-1]


def _prints_json(args: list[str]) -> bool:
    return value_of(args, "--format") == "json"


def _takes_plugins(args: list[str], env: Mapping[str, str]) -> bool:
    is_pure = "--pure" in args or env.get("OPENCODE_PURE", "").lower() in ("1", "true")
    return not is_pure and value_of(args, "--attach") is None


def _without_plugin(args: list[str]) -> Blind | Notice:
    return _UNBRIEFED if _prints_json(args) else _NO_SOURCE
