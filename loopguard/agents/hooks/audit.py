"""Compare the calls in an agent's records with those that reached its hook, to notice a hook that is down."""

from dataclasses import dataclass, field
from enum import Enum, auto

from loopguard.agents.hooks.commands import HOOK_FAILED
from loopguard.core.calls import HeldCall
from loopguard.core.events import Action, AgentEvent, Blind

_WITHOUT_THE_GATE = "or do without the gate: --set gate.enabled=false"


def hooks_are_off(agent: str, switch: str, *, is_policy: bool = False) -> Blind:
    """The complaint about a flag, a variable or a setting that keeps loopguard's hooks from running."""
    cure = "Ask whoever manages that file" if is_policy else "Remove it"
    return Blind("gate", f"the gate is down: {switch} turns {agent}'s hooks off. {cure}, {_WITHOUT_THE_GATE}")


def hook_skipped(agent: str) -> Blind:
    """The complaint about an agent that works although its hook does not run."""
    cure = f"Look for a setting or policy that turns hooks off, {_WITHOUT_THE_GATE}"
    return Blind("gate", f"the gate is down: {agent} went on without running loopguard's hook. {cure}")


class CallEnd(Enum):
    """What an agent's record says became of a call."""

    RAN = auto()
    NOT_RUN = auto()  # it was refused, or the tool itself failed
    UNFINISHED = auto()


@dataclass
class CallAudit:
    """The audit of one launch. An agent runs a call whose hook is missing, and says nothing."""

    hooked: dict[HeldCall, str]  # `AgentCycle.hooked`
    agent: str
    launch: str
    gate: bool
    if_skipped: Blind | None  # the complaint about such a call; None where the launch is known to have no hook
    refusal_prefix: str = ""  # how the agent begins the output of a call that a hook refused
    any_hook_ran: bool = field(default=False, init=False)
    _checked_ids: set[str] = field(default_factory=set, init=False)

    def find(self, tool: str, args: object) -> HeldCall | None:
        """The call with no record yet that fits best. A hook of the user's may have changed its arguments."""
        its_own = (call for call in self.hooked if call.caller and call.caller.launch == self.launch)
        of_the_tool = [call for call in its_own if call.tool == tool]
        return max(of_the_tool, key=lambda call: call.args == args, default=None)

    def check(self, action: Action, end: CallEnd, call_id: str | None = None) -> list[AgentEvent]:
        """The action, unless it is a copy or never began, and a complaint if it shows that the gate is down.

        Without a `call_id` that the hook and the record share, the call is found by its tool and arguments.
        """
        if call_id is None:
            call = self.find(action.tool, action.args)
            passed_the_hook = call is not None  # the match is a guess, so its answer proves nothing
        elif call_id in self._checked_ids:
            return []
        else:
            self._checked_ids.add(call_id)
            call = next((call for call, its_id in self.hooked.items() if its_id == call_id), None)
            passed_the_hook = call is not None and call.is_allowed
        if call:
            del self.hooked[call]

        if end is CallEnd.UNFINISHED and self.any_hook_ran and not (call and call.is_allowed):
            return []
        if end is CallEnd.NOT_RUN and action.output.startswith(self.refusal_prefix) and HOOK_FAILED in action.output:
            why = f"its hook crashed, was killed or timed out, so {self.agent}'s call was refused"
            return [action._replace(gated=True), *self._complain(Blind("gate", f"the gate is down: {why}"))]
        if passed_the_hook or (end is CallEnd.NOT_RUN and self.any_hook_ran):
            return [action._replace(gated=True)]
        # A bookkeeping tool may skip hooks that do run. A shell never does.
        if end is CallEnd.RAN and (call or action.tool == "Bash" or not self.any_hook_ran):
            return [action, *self._complain(self.if_skipped)]
        return [action]

    def check_work(self) -> list[Blind]:
        """The agent has made a request, so a hook should have run."""
        return [] if self.any_hook_ran else self._complain(self.if_skipped)

    def _complain(self, fault: Blind | None) -> list[Blind]:
        return [fault] if fault and self.gate else []
