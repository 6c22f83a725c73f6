"""Put the keeper in a systemd scope whose cgroup is delegated to it."""

import os
from collections.abc import Iterable

from loopguard.contain.keeper.system import read

STOP_TIMEOUT = 5  # seconds between systemd's TERM and its KILL
LIFETIME_MARGIN = 600
LONGEST_LIFETIME = 10 * 365 * 86400


def obstacle() -> str | None:
    """Say why no scope could enforce a cap here, with the cure; None if it is worth trying. Starts no process."""
    if not os.path.isdir("/run/systemd/system"):
        return "systemd is not running here"
    if not (controllers := read("/sys/fs/cgroup/cgroup.controllers")):
        return "this machine has hybrid or v1 cgroups (boot with systemd.unified_cgroup_hierarchy=1)"
    if b"memory" not in controllers.split():
        return "the kernel's memory controller is off (boot with cgroup_enable=memory)"
    if os.geteuid() != 0 and runtime_folder() is None:
        return "no systemd user manager is running (run: loginctl enable-linger)"
    return None


def runtime_folder() -> str | None:
    """Return the folder of this user's manager. cron does not name it, and `su` may name another user's."""
    for folder in (f"/run/user/{os.geteuid()}", os.environ.get("XDG_RUNTIME_DIR")):
        if folder and os.access(f"{folder}/systemd/private", os.W_OK):
            return folder
    return None


def systemd_run(unit: str, properties: Iterable[str] = ()) -> list[str]:
    """Return the command that runs what follows it in a new scope."""
    argv = ["systemd-run", "--scope", "--quiet", "--collect", "--no-ask-password", f"--unit={unit}"]
    argv += ["--description=loopguard", *(f"--property={each}" for each in properties)]
    return [*argv, *(["--user"] if os.geteuid() else []), "--"]


def keeper_properties(lifetime: float | None) -> list[str]:
    seconds = _runtime_max(lifetime)
    return ["Delegate=yes", f"TimeoutStopSec={STOP_TIMEOUT}", *([f"RuntimeMaxSec={seconds}"] if seconds else [])]


def move_over_dbus(unit: str, lifetime: float | None, pid: int) -> bool:
    """Ask for the same scope around a running process, through pystemd. Tell whether systemd accepted."""
    properties = {
        b"Description": b"loopguard",
        b"_custom": (b"PIDs", b"au", [pid]),  # pystemd has no signature of its own for this one
        b"Delegate": True,
        b"CollectMode": b"inactive-or-failed",
        b"TimeoutStopUSec": STOP_TIMEOUT * 10**6,
    }
    if seconds := _runtime_max(lifetime):
        properties[b"RuntimeMaxUSec"] = seconds * 10**6
    try:
        from pystemd.dbuslib import DBus, DBusAddress
        from pystemd.systemd1 import Manager

        bus = DBusAddress(os.fsencode(f"unix:path={runtime_folder()}/bus")) if os.geteuid() else DBus()
        with bus, Manager(bus=bus) as manager:
            manager.Manager.StartTransientUnit(unit.encode(), b"fail", properties)
    except Exception:  # a broken build, no bus, a refusal: systemd-run is tried next, and says why
        return False
    return True


def _runtime_max(lifetime: float | None) -> int | None:
    return int(lifetime) + LIFETIME_MARGIN if lifetime is not None and lifetime < LONGEST_LIFETIME else None
