"""`loopguard ask`: put a script's command before the gate of the cycle that it runs in."""

import json
import os
import shlex

from loopguard.agents.hook_client import request
from loopguard.errors import UsageError


def ask(argv: list[str]) -> str | None:
    """Wait for the gate's word on `argv`: None if it may run, else the reason why not."""
    outside = "`loopguard ask` works only inside a cycle. Call it from a command that `loopguard run` started"
    events = os.environ.get("LOOPGUARD_EVENTS")
    if not events:
        raise UsageError(outside)
    call = {"tool_name": "Bash", "tool_input": {"command": shlex.join(argv)}, "cwd": os.getcwd()}
    try:
        passed, text = request(os.path.dirname(events), "ask script -", json.dumps(call).encode())
    except (FileNotFoundError, ConnectionRefusedError):
        raise UsageError(outside) from None
    except OSError:
        return "the cycle ended before the gate let this command through"
    return None if passed else text.decode(errors="replace")
