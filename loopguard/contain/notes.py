"""Say what enforces the CPU and process caps, or refuse one that nothing can."""

import os

from loopguard.contain.messages import Limits
from loopguard.core.words import plural
from loopguard.errors import UsageError


def cpus_and_pids(limits: Limits, controllers: list[str]) -> list[str]:
    """Return a note for each of the two that is set, given the controllers of the keeper's cgroup."""
    notes = []
    if limits.cpus:
        notes.append(f"cpus {limits.cpus:g} by {'the kernel' if 'cpu' in controllers else _affinity(limits.cpus)}")
    if limits.pids:
        means = "the kernel" if "pids" in controllers else "the watchdog, which ends a cycle that has more"
        notes.append(f"pids {limits.pids} by {means}")
    return notes


def _affinity(cpus: float) -> str:
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError(
            "cpus needs Linux, and a Python built with CPU affinity. Use --cpus off, or run the agent in a container"
        )
    if cpus < 1:
        raise UsageError(
            f"cpus = {cpus:g} cannot be enforced: there is no cgroup with the cpu controller here, and CPU affinity "
            "gives whole cores. Use --cpus 1, or run where systemd 252 or later has a user manager"
        )
    cores = min(int(cpus), len(os.sched_getaffinity(0)))
    return f"CPU affinity to {plural(cores, 'core')}"
