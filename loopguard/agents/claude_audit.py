"""Hold each call that Claude ran against the calls that the gate saw. Claude runs a call whose hook is missing."""

from loopguard.agents import claude_options as options
from loopguard.agents import claude_setup as setup
from loopguard.agents.adapter import Launch
from loopguard.agents.arguments import has_flag
from loopguard.agents.cycle import Cycle
from loopguard.agents.shims import HOOK_FAILED
from loopguard.core.events import Action, AgentEvent, Blind

_HOOK_BROKE = Blind("gate", "the gate is down: its hook crashed, was killed or timed out, so claude's call was refused")
_HOOK_SKIPPED = Blind(
    "gate", "the gate is down: claude ran a tool without its word. Look for a setting or policy that turns hooks off"
)
_NOT_REACHED = Blind("ungated", "claude runs out of loopguard's reach, so its calls are not gated. Start it from PATH")


class Audit:
    """The calls of one launch. Make it before the launch is given its hooks."""

    def __init__(self, cycle: Cycle, launch: Launch | None, *, hooked: bool) -> None:
        self._cycle = cycle
        self._launch = launch
        self._hooked = hooked
        self._has_own_settings = launch is not None and has_flag(launch.args, "--settings")
        self._seen: set[str] = set()

    def screen(self, call_id: str, action: Action, *, any_hook_ran: bool) -> list[AgentEvent]:
        """The action, unless it is a copy, and what it shows of the gate."""
        if call_id in self._seen:
            return []
        self._seen.add(call_id)
        call = self._cycle.calls.pop(call_id, None)
        ran = not action.error or action.output.startswith("Exit code")
        passed = not ran or (call is not None and call.released)
        if not ran and action.output.startswith("PreToolUse") and HOOK_FAILED in action.output:
            fault: Blind | None = _HOOK_BROKE
        elif passed:
            fault = self._hooks_turned_off()
        elif self._launch is None:
            fault = _NOT_REACHED
        else:  # some of Claude's bookkeeping tools may skip hooks; a shell never does
            fault = _HOOK_SKIPPED if self._hooked and (call or action.tool == "Bash" or not any_hook_ran) else None
        return [action._replace(gated=passed), *([fault] if fault and self._cycle.run.gate else [])]

    def _hooks_turned_off(self) -> Blind | None:
        """Claude reads its settings files again when they change, and beside a user's `--settings` they decide."""
        launch = self._launch
        if not (launch and self._hooked and self._has_own_settings):
            return None
        switch = setup.hooks_off(launch, options.settings_files(launch.args, launch.env, launch.cwd))
        return setup.gate_is_down(switch) if switch else None
