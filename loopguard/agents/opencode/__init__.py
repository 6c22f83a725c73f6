"""One launch of opencode, live.

A plugin briefs it, holds each call, reports its requests and calls in any output format, and waits before each request
until the one before it is counted. Stdout is the source only where the plugin cannot be had.
"""

import re

from loopguard.agents.hooks import BEFORE_REQUEST, CALL, HOOK_FAILED
from loopguard.agents.opencode.command import OpencodeLaunch
from loopguard.agents.opencode.reader import OpencodeReader
from loopguard.agents.reader import unmetered
from loopguard.agents.session import Adapter, AgentCycle, AgentSession
from loopguard.agents.tail import size_of
from loopguard.core.calls import Condition
from loopguard.core.events import Json, Undercounted
from loopguard.core.money import MAIN

_UNMETERED = unmetered("opencode")
_REPLIES_THAT_PROVE_WORK = 3
_FIRST_REQUEST = r"(?m)^> \S+ · \S+".encode()  # on stderr: the names of its agent and its model


class OpencodeSession(AgentSession[OpencodeLaunch, OpencodeReader]):
    """One reader takes the rows of all its subagents too."""

    hooks_each_request = True

    def __init__(self, cycle: AgentCycle, launch: OpencodeLaunch) -> None:
        super().__init__(cycle, launch)
        self._reader = OpencodeReader(cycle.meter, model=launch.value("-m", "--model"), audit=self.audit)
        self._usage_trails = False  # a reply's usage comes only after its calls have run

    def prepare(self) -> None:
        launch = self.launch
        if "run" in launch.args and not launch.has("--title"):
            # It reports no usage for the request that names a session. An empty title takes the prompt's start.
            launch.args.insert(launch.args.index("run") + 1, "--title=")
        if self.has_hooks:
            given = {kind: self.hook(kind)["command"] for kind in (BEFORE_REQUEST, CALL)}
            given |= {"rows": str(self.folder / "rows.jsonl"), "failed": HOOK_FAILED}
            launch.add_plugin(given | {"rules": self.cycle.briefing.rules, "briefing": self.briefing}, self.folder)
            self.follow(given["rows"], self._reader)

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """All that the plugin has written must be read. A call also waits for its reply's usage, if that shows."""
        if kind == CALL:
            self._usage_trails = not payload.get("usage_follows")
        if kind != CALL or self._usage_trails:
            return lambda: not self.cycle.is_behind
        return lambda: not self.cycle.is_behind and self.conversation_at(payload) not in self._reader.uncounted

    def on_hook(self, kind: str, payload: Json) -> str:
        """Note a request that goes out. The plugin's row for it would come too late for the next in the queue."""
        self._reader.uncounted.add(self.conversation_at(payload))
        return ""

    def on_stderr(self, data: bytes) -> None:
        if not self.audit.any_hook_ran and re.search(_FIRST_REQUEST, data):
            self._check_plugin()

    def on_output(self, row: Json) -> None:
        """Read a row of `--format json`, unless the plugin reports."""
        if "sessionID" in row and not self._has_plugin and self.launch.prints_json:
            self._check_plugin()
            self.emit(*self._reader.read(row))

    def update(self) -> None:
        if self._reader.replies >= _REPLIES_THAT_PROVE_WORK and not self._reader.requests:
            self.emit(_UNMETERED)

    def settle(self, killed: bool) -> None:
        reader = self._reader
        if not reader.requests and (reader.replies or (reader.uncounted and not killed)):
            self.emit(_UNMETERED)
        elif reader.uncounted:
            self.emit(Undercounted("opencode was ended before it told the usage of its last request"))
        if reader.delegated and not self._has_plugin:
            self.emit(Undercounted("opencode's output leaves out what its subagents spend"))

    @property
    def conversations(self) -> list[str]:
        """The requests in flight. Without the plugin nothing holds one, so another may be out before a kill."""
        return list(self._reader.uncounted) if self._has_plugin else [MAIN, MAIN]

    @property
    def can_wait(self) -> bool:
        """Whether its hooks run, and a parent's request is counted before its subagents begin."""
        return super().can_wait and not self._usage_trails

    @property
    def final_message(self) -> str | None:
        return self._reader.final_message

    @property
    def is_finished(self) -> bool:
        return self._reader.last_reply_was_final and not self._reader.busy

    @property
    def is_understood(self) -> bool:
        return self._reader.requests > 0 or self._reader.has_failed

    def _check_plugin(self) -> None:
        """opencode goes on without a plugin that fails to load. The output that shows work may be another launch's."""
        if not any(peer._has_plugin for peer in self.peers):
            self.emit(*self.audit.check_work())

    @property
    def _has_plugin(self) -> bool:
        """The plugin writes a row as soon as it is loaded."""
        return any(map(size_of, self.files))


ADAPTER = Adapter(OpencodeLaunch, OpencodeSession, OpencodeReader, unread_stdout=_UNMETERED)
