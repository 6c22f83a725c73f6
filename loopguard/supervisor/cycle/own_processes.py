"""The processes that a cycle needs in order to go on, which the gate keeps a kill by name from reaching."""

from contextlib import suppress

import psutil

from loopguard.agents.recognition import recognise
from loopguard.gate import Process


def own_processes(tree: list[tuple[int, list[str]]]) -> list[Process]:
    """The cycle's command, the agents in its `tree`, loopguard, and all that stands between them.

    What the agent has started, such as a server, is its own to end.
    """
    in_tree = {pid for pid, _ in tree}
    supervisor = psutil.Process()
    outside = {process.pid for process in supervisor.parents()}
    needed: dict[int, psutil.Process] = {}
    for pid in [pid for index, (pid, argv) in enumerate(tree) if index == 0 or recognise(argv)]:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            needed |= {each.pid: each for each in (process, *process.parents()) if each.pid not in outside}
    found = []
    for pid, process in (needed | {supervisor.pid: supervisor}).items():
        with suppress(psutil.Error):
            role = "the agent itself" if pid in in_tree else "loopguard"
            found.append(Process(role, process.name(), " ".join(process.cmdline())))
    return found
