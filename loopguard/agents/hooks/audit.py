"""Compare the calls in an agent's records with those that reached its hook, to notice a hook that is down."""

from loopguard.agents.hooks.calls import ToolCall
from loopguard.agents.hooks.commands import HOOK_FAILED
from loopguard.agents.reader import CallEnd
from loopguard.core.events import Action, AgentEvent, Blind

_MOST_CALLS = 1000  # that wait for their record
WITHOUT_THE_GATE = "or do without the gate: --set gate.enabled=false"


def hooks_are_off(agent: str, switch: str, *, is_policy: bool = False) -> Blind:
    """The complaint about a flag, a variable or a setting that keeps loopguard's hooks from running."""
    cure = "Ask whoever manages that file" if is_policy else "Remove it"
    return Blind("gate", f"the gate is down: {switch} turns {agent}'s hooks off. {cure}, {WITHOUT_THE_GATE}")


def hook_broke(agent: str) -> Blind:
    """The complaint about a call that was refused because its hook failed."""
    return Blind("gate", f"the gate is down: its hook crashed, was killed or timed out, so {agent}'s call was refused")


def hook_skipped(agent: str) -> Blind:
    """The complaint about an agent that works although its hook does not run."""
    cure = f"Look for a setting or policy that turns hooks off, {WITHOUT_THE_GATE}"
    return Blind("gate", f"the gate is down: {agent} went on without running loopguard's hook. {cure}")


class CallAudit:
    """One launch of an agent whose hook and records share no id of a call."""

    def __init__(self, agent: str, *, gate: bool) -> None:
        self.expects_hooks = False
        self.any_hook_ran = False
        self._agent = agent
        self._gate = gate
        self._calls: list[ToolCall] = []

    def note(self, call: ToolCall) -> None:
        """A call has come to the hook."""
        self.any_hook_ran = True
        self._calls = [*self._calls[-_MOST_CALLS:], call]

    def find(self, tool: str, args: object) -> ToolCall | None:
        """The call with no record yet that fits best. A hook of the user's may have changed its arguments."""
        of_the_tool = [call for call in self._calls if call.tool == tool]
        return max(of_the_tool, key=lambda call: call.args == args, default=None)

    def check(self, action: Action, end: CallEnd) -> list[AgentEvent]:
        """The action, unless it never began, and what it shows of the gate."""
        if call := self.find(action.tool, action.args):
            self._calls.remove(call)
        if end is CallEnd.UNFINISHED and self.any_hook_ran and not (call and call.released):
            return []
        if end is CallEnd.NOT_RUN and HOOK_FAILED in action.output:
            return [action._replace(gated=True), *self._complain(hook_broke(self._agent))]
        if call or (end is CallEnd.NOT_RUN and self.any_hook_ran):
            return [action._replace(gated=True)]
        if end is CallEnd.RAN and action.tool == "Bash":  # a bookkeeping tool may skip hooks; a shell never does
            return [action, *self._complain(hook_skipped(self._agent))]
        return [action]

    def check_work(self) -> list[AgentEvent]:
        """The agent has made a request, so a hook should have run."""
        return [] if self.any_hook_ran else self._complain(hook_skipped(self._agent))

    def _complain(self, fault: Blind) -> list[AgentEvent]:
        return [fault] if self._gate and self.expects_hooks else []
