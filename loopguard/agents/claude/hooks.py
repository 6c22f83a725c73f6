"""Give a launch of Claude loopguard's hooks and briefing, and check that each call passed the hook.

The hooks come as a plugin, since a second `--settings` would replace the user's.
"""

import shlex

from loopguard.agents.claude.command import gate_is_down, hooks_off, keeps_transcript, resumes, settings_files
from loopguard.agents.cycle import AgentCycle
from loopguard.agents.hooks.audit import hook_broke, hook_skipped
from loopguard.agents.hooks.commands import HOOK_FAILED
from loopguard.agents.inherited import PLUGIN_DIRS, has_plugin, hook_groups, withdraw_plugin, write_plugin
from loopguard.agents.launch import AgentLaunch, add_last, has_flag, value_of
from loopguard.core.events import Action, AgentEvent, Blind

_CONTEXT_LIMIT = 9_500  # UTF-16 units; past 10,000, Claude shows the model only the start of a hook's text
FAILURE = "failure.json"  # in the folder of a launch that keeps no transcript

_NOT_REACHED = Blind("ungated", "claude runs out of loopguard's reach, so its calls are not gated. Start it from PATH")


def split_briefing(briefing: str) -> dict[str, str]:
    """The briefing in pieces that each fit one hook, by the hook's kind. There is always one."""
    found = [""]
    for line in briefing.splitlines(keepends=True):
        for start in range(0, len(line), _CONTEXT_LIMIT // 2):
            part = line[start : start + _CONTEXT_LIMIT // 2]
            if len((found[-1] + part).encode("utf-16-le", "replace")) > 2 * _CONTEXT_LIMIT:
                found.append("")
            found[-1] += part
    return {f"brief{number}": piece for number, piece in enumerate(found)}


def add_hooks(cycle: AgentCycle, launch: AgentLaunch, briefs: list[str]) -> None:
    """Give the launch loopguard's hooks, beside the user's."""
    groups = hook_groups(lambda kind: cycle.hook(kind, "claude", launch), briefs)
    if has_plugin(launch.env):  # it would run each hook twice, but a `claude` that its tools start needs the variable
        export = shlex.quote(f"export {PLUGIN_DIRS}={shlex.quote(launch.env[PLUGIN_DIRS])}")
        pass_to_tools = f'[ -z "$CLAUDE_ENV_FILE" ] || printf "%s\\n" {export} >> "$CLAUDE_ENV_FILE"'
        groups["SessionStart"]["hooks"].append({"type": "command", "command": pass_to_tools})
        withdraw_plugin(launch.env)
    if not keeps_transcript(launch.args, launch.env):
        groups["PostToolBatch"] = {"hooks": [cycle.hook("results", "claude", launch)]}
        launch.env.setdefault("CLAUDE_CODE_MAX_RETRIES", "3")  # its retries cannot be seen, and ten take minutes
        # Claude exits without waiting for this hook, sooner than Python starts.
        keep = f"cat > {shlex.quote(str(cycle.folder(launch) / FAILURE))}"
        groups["StopFailure"] = {"hooks": [{"type": "command", "command": keep}]}
    plugin = cycle.folder(launch) / "plugin"
    write_plugin(plugin, groups)
    if not has_flag(launch.args, "--settings"):  # so that a settings file written in mid-cycle turns none off
        launch.args[:0] = ["--settings", '{"disableAllHooks":false}']
    launch.args.insert(0, f"--plugin-dir={plugin}")


def add_to_system_prompt(launch: AgentLaunch, briefing: str) -> None:
    """Brief a launch that runs no hooks. A resumed conversation keeps its first system prompt unless told not to."""
    if not briefing or has_flag(launch.args, "--append-system-prompt-file"):  # Claude takes only one of the two
        return
    own = value_of(launch.args, "--append-system-prompt")
    add_last(launch.args, "--append-system-prompt", "\n\n".join(filter(None, [own, briefing])))
    if resumes(launch.args) and not has_flag(launch.args, "--system-prompt-snapshot"):
        add_last(launch.args, "--system-prompt-snapshot=off")


class GateAudit:
    """Compares the calls that one launch ran with those that the gate saw. Claude runs a call whose hook is missing.

    Make it before the launch is given its hooks.
    """

    def __init__(self, cycle: AgentCycle, launch: AgentLaunch | None) -> None:
        self.expects_hooks = False
        self._cycle = cycle
        self._launch = launch
        self._has_own_settings = launch is not None and has_flag(launch.args, "--settings")
        self._seen: set[str] = set()

    def check(self, call_id: str, action: Action, *, any_hook_ran: bool) -> list[AgentEvent]:
        """The action, unless it is a copy, and what it shows of the gate."""
        if call_id in self._seen:
            return []
        self._seen.add(call_id)
        call = self._cycle.calls.pop(call_id, None)
        ran = not action.error or action.output.startswith("Exit code")
        gated = not ran or (call is not None and call.released)
        fault = None
        if not ran and action.output.startswith("PreToolUse") and HOOK_FAILED in action.output:
            fault = hook_broke("claude")
        elif gated:
            fault = self._hooks_turned_off()
        elif self._launch is None:
            fault = _NOT_REACHED
        elif self.expects_hooks and (call or action.tool == "Bash" or not any_hook_ran):
            fault = hook_skipped("claude")  # some of Claude's bookkeeping tools may skip hooks; a shell never does
        action = action._replace(gated=gated)
        return [action, fault] if fault and self._cycle.run.gate else [action]

    def _hooks_turned_off(self) -> Blind | None:
        """Claude reads its settings files again when they change, and beside a user's `--settings` they decide."""
        launch = self._launch
        if not (launch and self.expects_hooks and self._has_own_settings):
            return None
        switch = hooks_off(launch.args, launch.env, settings_files(launch.args, launch.env, launch.cwd))
        return gate_is_down(switch, launch.env) if switch else None
