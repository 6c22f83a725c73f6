"""Looking after the runs that a test has detached, which are no children of its own."""

import json
from contextlib import suppress

import psutil

from tests.support.waiting import wait_for


def carrier(state):
    """The process that holds the lock of the one job under this state folder, or None."""
    locks = {str(path) for path in state.glob("jobs/*/lock")}
    for process in psutil.process_iter(["cmdline"]):
        if "loopguard.cli.detached" in " ".join(process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                if locks & {file.path for file in process.open_files()}:
                    return process
    return None


def status_once(state, run_status):
    """The job's JSON once it is in this state. `run_status` gives the output of `loopguard status --json`."""
    return wait_for(lambda: (seen := json.loads(run_status()))["state"] == state and seen, 120)
