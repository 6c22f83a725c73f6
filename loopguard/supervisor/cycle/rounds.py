"""Ends a script that loops by itself, as `while true; do claude -p …; done` does, once the work is done.

A round is over when the script starts an agent just as it did before. That start waits while the check runs, and goes
on unless the run would end. So a script whose agents have different tasks, or whose work is not done, is left alone.
"""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace

from loopguard.checks.plans import PlanError, read_plan
from loopguard.contain import Exit
from loopguard.core.events import Checked, CycleEnded, Json
from loopguard.errors import UsageError
from loopguard.supervisor.checking import check
from loopguard.supervisor.context import RunContext
from loopguard.supervisor.cycle.sources import Sources
from loopguard.supervisor.wakeups import Interrupted


def is_last_round(context: RunContext, sources: Sources, result: Json | None) -> bool:
    """Whether the run would be done, or would ask about work that looks done, if the cycle ended now with `result`.

    Nothing is recorded: the verdict is that of the check after the cycle.
    """
    state, caps = context.state, context.state.caps
    if caps.once or not caps.has_goal or state.cycle is None or state.cycle.ended or state.cycle.is_review:
        return False
    evidence, checked = deepcopy(state.evidence), Checked(worked=True)
    cycle = replace(state.cycle, ended=CycleEnded(0, result=result))
    try:
        if plan := evidence.plan:
            plan.read(plan.splice_to(read_plan(context.task.folder / plan.file), by_user=False))
            plan.note_rework()
        if caps.progress or caps.done:
            with closing(context.commands.another()) as commands:
                checked = check(replace(context, commands=commands), sources, evidence, checked, cycle.number)
    except (PlanError, UsageError, Interrupted):  # the cycle's own end meets these too, and deals with them
        return False
    evidence.take_cycle(checked, cycle)
    only_reviews_are_left = plan and plan.to_review and plan.next is None
    return bool(only_reviews_are_left or evidence.done_by(cycle) or evidence.doubt(cycle))


def as_finished(outcome: Exit) -> Exit:
    """The end of a script that was not let start its next round. The signal was loopguard's, and is no failure."""
    return outcome._replace(code=0, cause=None, leftovers=(), detail="ended its loop, since the work looks done")
