"""What a logout does to a detached run, and the scope that takes the run out of its reach."""

import os
import pwd
import re
from typing import NamedTuple

from loopguard.contain import scope
from loopguard.contain.helpers import Helpers
from loopguard.contain.keeper.system import LINUX, read
from loopguard.contain.keeper.tree import MARK_VARIABLE

_LINGER = "To keep it, run `loginctl enable-linger`, and start it again"


class Place(NamedTuple):
    """Where systemd has put this process, and what it does to the user's processes at a logout."""

    cgroup: str
    lingers: bool  # the manager that would hold a scope of ours outlives the user's sessions
    kills_sessions: bool

    @property
    def is_in_a_login(self) -> bool:
        """Whether it is in a login session, or in a program that the user's manager runs."""
        return self.cgroup.startswith("/user.slice/")

    @property
    def danger(self) -> str | None:
        """What would end a process here at a logout, with the cure; None if nothing would."""
        unit = self.cgroup.rpartition("/")[2]
        if not self.is_in_a_login or (unit.startswith("loopguard-") and self.lingers):
            return None
        if unit.startswith("session-") and not self.kills_sessions:
            return None  # and while it stays in the session, the user's manager and the keeper's scope stay too
        cure = "Start it from a service of its own" if self.lingers else _LINGER
        return f"the run will not survive a logout: systemd ends {unit} then. {cure}"


def place() -> Place:
    """Where this process is."""
    found = re.search(r"^\d+:(?:name=systemd)?:(/user\.slice/.*)$", os.fsdecode(read("/proc/self/cgroup")), re.M)
    if found is None or not os.path.isdir("/run/systemd/system"):
        return Place("", lingers=False, kills_sessions=False)
    try:
        lingers = os.geteuid() == 0 or os.path.exists(f"/var/lib/systemd/linger/{pwd.getpwuid(os.geteuid()).pw_name}")
    except KeyError:
        lingers = False
    return Place(found[1], lingers, _kills_sessions())


def danger() -> str | None:
    """What may end this process when its user logs out; None if nothing is known to."""
    return place().danger if LINUX else "on this system a logout from the desktop may end the run. Stay logged in"


def way_out() -> list[str] | None:
    """The command that runs what follows it in a scope that no logout ends, where one is needed and can be had."""
    here = place()
    if here.danger is None or not here.lingers or os.environ.get(MARK_VARIABLE):
        return None
    folder = scope.runtime_folder()
    if os.geteuid() and folder is None:
        return None
    env = ["env", f"XDG_RUNTIME_DIR={folder}"] if os.geteuid() else []
    return env + scope.systemd_run(f"loopguard-detached-{os.urandom(6).hex()}.scope")


def _kills_sessions() -> bool:
    """Ask logind, since each distribution builds it with a default of its own. If it cannot be asked, assume so."""
    manager = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
    with Helpers() as helpers:
        answer = helpers.run(["busctl", "get-property", *manager, "KillUserProcesses"], timeout=20)
    return answer.stdout.split() != [b"b", b"false"]
