"""The keeper's main loop: run what the supervisor sends on standard input, until it hangs up or dies."""

import _socket
import os
import sys
from types import SimpleNamespace

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
__package__, __spec__ = "keeper", None

from .command import RunningCommand  # noqa: E402
from .enforcer import Enforcer  # noqa: E402
from .wire import Channel, Inbox, Setup  # noqa: E402


def serve() -> None:
    """Tell the supervisor what can be enforced, then run its commands one at a time."""
    channel = Channel(_socket.socket(fileno=0))
    inbox = Inbox(channel)
    message, _trace_lock = channel.receive()  # held until this process ends
    if message is None:
        return
    setup = Setup(**message[1])
    enforcer = Enforcer(setup)
    channel.send((enforcer.controllers, enforcer.cgroup_fault))
    left_a_container = False
    while not inbox.closing:
        message, streams = inbox.wait()
        if message and message[0] == "launch":  # any other was meant for a command that has ended since
            command = RunningCommand(SimpleNamespace(**message[1]), enforcer, inbox)  # type: ignore[arg-type]
            outcome = command.run(streams)
            if command.container and outcome["cause"] != "cannot_run":
                left_a_container = not command.container.conclude(outcome)
            if inbox.closing:
                break
            channel.send((outcome,))
            os.chdir("/")
            if enforcer.cgroup:
                enforcer.cgroup.renew()
    if setup.trace and not left_a_container and os.path.exists(setup.trace):
        os.unlink(setup.trace)


serve()
os._exit(0)  # the supervisor waits for this exit, and there is nothing to flush
