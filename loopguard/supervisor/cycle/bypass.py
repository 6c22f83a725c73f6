"""Programs that would pass the relay by: leads Node back to it, and finds the connections of any other."""

import os
import shutil
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from loopguard.core.events import Notice, Undercounted
from loopguard.relay.relay import NODE_PRELOAD
from loopguard.suspension import running_time

_BETWEEN_LOOKS = 0.5  # seconds. A request to a model, with the idle time of its connection, lasts longer
_REST_PER_WORK = 10  # where there are so many processes that a look is slow
_LAST_LOOKUPS = 1.0  # seconds

# It takes itself off PATH, where a version manager's own shim would find it again. The preload puts it back.
_NODE_SHIM = """#!/bin/sh
rest=":$PATH:" shim=":${0%/*}:"
while [ "${rest#*"$shim"}" != "$rest" ]; do rest="${rest%%"$shim"*}:${rest#*"$shim"}"; done
rest=${rest#:}
PATH=${rest%:}
case $NODE_OPTIONS in
*"$LOOPGUARD_NODE_PRELOAD"*) ;;
*) [ -z "$LOOPGUARD_MODEL_HOSTS" ] || export NODE_OPTIONS="$NODE_OPTIONS $LOOPGUARD_NODE_PRELOAD" ;;
esac
exec node "$@"
"""


def with_node_shim(variables: dict[str, str], folder: Path) -> dict[str, str]:
    """Put a `node` on PATH that restores the relay's preload where a script has set NODE_OPTIONS anew."""
    if "LOOPGUARD_MODEL_HOSTS" not in variables or not shutil.which("node"):
        return variables
    shim = folder.absolute() / "node-shim" / "node"
    shim.parent.mkdir(exist_ok=True)
    shim.unlink(missing_ok=True)  # the command may have left a link here
    shim.write_text(_NODE_SHIM)
    shim.chmod(0o700)
    path = os.pathsep.join([str(shim.parent), *os.get_exec_path(os.environ | variables)])
    return variables | {"PATH": path, "LOOPGUARD_NODE_SHIM": str(shim.parent), "LOOPGUARD_NODE_PRELOAD": NODE_PRELOAD}


class Bypasses:
    """Hosts are given as `host:port`. A name is looked up only once a program has a connection to its port."""

    def __init__(self) -> None:
        self._look_at = 0.0
        self._seen: set[tuple[str, int]] = set()
        self._lookups: list[threading.Thread] = []
        self._found: list[tuple[str, str]] = []  # each program, with its host

    def begin(self) -> None:
        """A command starts. One that is over at once pays for no look."""
        self._look_at = running_time() + _BETWEEN_LOOKS
        self._seen.clear()

    def look(self, hosts: Collection[str], processes: Callable[[], list[tuple[int, list[str]]]]) -> float:
        """Look if that is due, and return the seconds until it is again."""
        if not hosts:
            return float("inf")
        if (began := running_time()) >= self._look_at:
            for pid, _ in processes():
                self._look_into(pid, hosts)
            self._look_at = began + max(_BETWEEN_LOOKS, (running_time() - began) * _REST_PER_WORK)
        return self._look_at - began

    def take(self, *, is_last: bool = False) -> list[Undercounted | Notice]:
        """What was found since the last call."""
        while is_last and self._lookups:
            self._lookups.pop().join(_LAST_LOOKUPS)
        found: list[Undercounted | Notice] = []
        while self._found:
            program, host = self._found.pop()
            why = f"`{program}` connected to an address of {host} past the relay, so that is neither metered nor gated"
            cure = "Have it obey $HTTPS_PROXY, and add to $NODE_OPTIONS and $PYTHONPATH in place of setting them"
            found += [Undercounted(why), Notice(f"warning: {why}. {cure}", urgent=True)]
        return found

    def _look_into(self, pid: int, hosts: Collection[str]) -> None:
        import psutil

        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if "LOOPGUARD_MODEL_HOSTS" not in process.environ():  # as in an agent that its hooks meter
                return
            peers = {(each.raddr.ip, each.raddr.port) for each in process.net_connections("tcp") if each.raddr}
            for address, port in peers - self._seen:
                self._seen.add((address, port))
                if named := [host for host in hosts if host.endswith(f":{port}")]:
                    lookup = threading.Thread(target=self._compare, args=(process.name(), address, named), daemon=True)
                    self._lookups.append(lookup)
                    lookup.start()

    def _compare(self, program: str, address: str, hosts: list[str]) -> None:
        for name in (host.rpartition(":")[0].strip("[]") for host in hosts):
            with suppress(OSError):
                if address.removeprefix("::ffff:") in {found[4][0] for found in socket.getaddrinfo(name, None)}:
                    self._found.append((program, name))
