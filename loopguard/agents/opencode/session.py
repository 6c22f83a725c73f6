"""One launch of opencode, live: the rows of its plugin, or else of its output."""

import json
import re

from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.commands import BEFORE_REQUEST, CALL, HOOK_FAILED
from loopguard.agents.launch import AgentLaunch, ToolVariables, has_flag, value_of
from loopguard.agents.opencode.command import (
    can_take_plugin,
    install_plugin,
    lack_of_plugin,
    plugin_switch,
    prints_json,
)
from loopguard.agents.opencode.reader import OpencodeReader
from loopguard.agents.reader import hook_skipped
from loopguard.agents.session import AgentSession, Sessions, StdoutSource
from loopguard.agents.tail import size_of
from loopguard.core.calls import Condition
from loopguard.core.events import Blind, Json, Undercounted
from loopguard.core.money import MAIN

_UNMETERED = Blind(
    "usage",
    "opencode worked and reported no usage, so it is unmetered. Check that its provider does, or upgrade loopguard",
)
STDOUT = StdoutSource(lambda row: "sessionID" in row, _UNMETERED)

_REPLIES_THAT_PROVE_WORK = 3
_FIRST_REQUEST = r"(?m)^> \S+ · \S+".encode()  # on stderr: the names of its agent and its model
_BAD_CONFIG = "an OPENCODE_CONFIG_CONTENT that is not plain JSON"


class OpencodeSession(AgentSession[OpencodeReader]):
    """One reader takes the rows of all its subagents too."""

    name = "opencode"
    hooks_each_request = True

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None, sessions: Sessions) -> None:
        super().__init__(cycle, launch, sessions)
        self._for_tools: dict[str, str] = {}
        gets_plugin = launch is not None and not plugin_switch(launch.args, launch.env) and can_take_plugin(launch)
        self._audit = self.new_audit(hook_skipped(self.name) if gets_plugin else None)
        model = value_of(launch.args, "-m", "--model") if launch else None
        self._reader = OpencodeReader(cycle.meter, is_main=self.is_main, model=model, audit=self._audit)
        self._usage_trails = False  # a reply's usage comes only after its calls have run

    def reach_tools(self, launch: AgentLaunch, variables: ToolVariables) -> str | None:
        self._for_tools = variables(launch.env)
        has_plugin = can_take_plugin(launch) and not plugin_switch(launch.args, launch.env)
        return None if has_plugin else "this opencode runs no plugin of loopguard's to lead its tools to the relay"

    def prepare(self, launch: AgentLaunch) -> None:
        cycle = self.cycle
        if "run" in launch.args and not has_flag(launch.args, "--title"):
            # It reports no usage for the request that names a session. An empty title takes the prompt's start.
            launch.args.insert(launch.args.index("run") + 1, "--title=")
        if plugin_switch(launch.args, launch.env):
            return
        if not can_take_plugin(launch):
            self.emit(*lack_of_plugin(_BAD_CONFIG, launch.args, cycle.gate))
            return
        folder = cycle.folder(launch)
        given = {kind: cycle.hook(kind, self.name, launch)["command"] for kind in (BEFORE_REQUEST, CALL)}
        given |= {"rows": str(folder / "rows.jsonl"), "failed": HOOK_FAILED, "tools": json.dumps(self._for_tools)}
        install_plugin(launch, folder, given | {"rules": cycle.rules, "briefing": cycle.briefing(launch)})
        self.follow(given["rows"], self._reader)

    def counted_before(self, kind: str, payload: Json) -> Condition | None:
        """All that the plugin has written must be read. A call also waits for its reply's usage, if that shows."""
        self._audit.any_hook_ran = True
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
        if not self._audit.any_hook_ran and re.search(_FIRST_REQUEST, data):
            self._check_plugin()

    def on_output(self, row: Json) -> None:
        """Read a row of `--format json`, unless the plugin reports."""
        if STDOUT.is_its_row(row) and not self._has_plugin and (self.launch is None or prints_json(self.launch.args)):
            self._check_plugin()
            self.emit(*self._reader.read(row))

    def update(self) -> None:
        """Report work that shows no usage."""
        if self._reader.replies >= _REPLIES_THAT_PROVE_WORK and not self._reader.counted:
            self.emit(_UNMETERED)

    def settle(self, killed: bool) -> None:
        reader = self._reader
        if not reader.counted and (reader.replies or (reader.uncounted and not killed)):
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
        return self._audit.any_hook_ran and not self._usage_trails

    @property
    def final_message(self) -> str | None:
        return self._reader.final_message

    @property
    def is_finished(self) -> bool:
        return self._reader.last_reply_was_final and not self._reader.is_busy

    @property
    def is_understood(self) -> bool:
        return self._reader.counted or self._reader.failed

    def _check_plugin(self) -> None:
        """opencode goes on without a plugin that fails to load. The output that shows work may be another launch's."""
        if not any(peer._has_plugin for peer in self.peers):
            self.emit(*self._audit.check_work())

    @property
    def _has_plugin(self) -> bool:
        """The plugin writes a row as soon as it is loaded."""
        return any(map(size_of, self.files))
