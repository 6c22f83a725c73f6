"""Find agents that run in the cycle but did not start through loopguard, such as by an absolute path in a script."""

import os
from collections.abc import Iterable

from loopguard.agents.adapter import Launch
from loopguard.agents.registry import adapter_class, recognise

_TASK_WORDS = {"-p", "--print", "--prompt", "exec", "run"}


def stray_agent(pid: int, argv: list[str], launches: Iterable[Launch]) -> str | None:
    """The name of the agent that this process is, if it is one that loopguard has not reached."""
    found = recognise(argv)
    # `timeout claude` and `npx claude` are not the agent: their child is.
    if not found or found.start or (found.end > 1 and os.path.basename(argv[0]) not in ("node", "nodejs", "bun")):
        return None
    args = argv[found.end :]
    by_pid = {launch.pid: launch for launch in launches}
    if pid in by_pid or not adapter_class(found.agent).works(args):
        return None
    import psutil

    try:
        above = [by_pid[parent.pid] for parent in psutil.Process(pid).parents() if parent.pid in by_pid]
    except psutil.Error:
        return None
    # An agent's own program runs again below it as its real binary or as a helper, but never with another task.
    if any(args == launch.args or not _TASK_WORDS & {*args} for launch in above):
        return None
    return found.agent
