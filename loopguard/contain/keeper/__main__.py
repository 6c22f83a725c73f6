"""The keeper's main loop: run what the supervisor sends on standard input, until it hangs up or dies."""

import _socket
import os
import sys

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
__package__, __spec__ = "keeper", None

from .command import RunningCommand  # noqa: E402
from .enforcer import Enforcer  # noqa: E402
from .wire import Channel, Inbox, Order, Setup  # noqa: E402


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
    nothing_left = True
    while not inbox.closing:
        message, streams = inbox.wait()
        if message and message[0] == "launch":  # any other was meant for a command that has ended since
            order = Order(**message[1])
            if order.container:
                outcome, nothing_left = _run_container(order, enforcer, inbox, streams)
            else:
                outcome = RunningCommand(order, enforcer, inbox).run(streams)
            if inbox.closing:
                break
            channel.send((outcome,))
            os.chdir("/")
            if enforcer.cgroup:
                enforcer.cgroup.renew()
    if setup.trace and nothing_left and os.path.exists(setup.trace):
        os.unlink(setup.trace)


def _run_container(
    order: Order, enforcer: Enforcer, inbox: Inbox, streams: list[int]
) -> tuple[dict[str, object], bool]:
    from .container import Container

    container = Container(**order.container or {}, env=order.env)
    kills_before = container.memory_kills_in_parent()
    outcome = RunningCommand(order, enforcer, inbox, container).run(streams)
    removed = outcome["cause"] == "cannot_run" or container.conclude(outcome, kills_before)
    return outcome, removed


serve()
os._exit(0)  # the supervisor waits for this exit, and there is nothing to flush
