"""The closed list of reasons why a run ends, and what each means for the next run."""

from loopguard.core.events import RunEnded

# `interrupted`, `cannot_run` and `exited` take their code from the signal or the command.
EXIT_CODES = {
    "done": 0,
    "failed": 1,
    "turns": 2,
    "stagnation": 2,
    "review": 2,
    "repeat": 2,
    "steps": 2,
    "pids": 2,
    "disk": 2,
    "human": 3,
    "cost": 4,
    "busy": 75,
    "usage_limit": 75,
    "unavailable": 75,
    "daily_cost": 75,
    "timeout": 124,
    "total_time": 124,
    "expired": 124,
    "error": 125,
    "unmeasured": 125,
    "memory": 137,
}

# The caps that cut one cycle short while the loop goes on, and the reason each gives if the run ends there.
CUTS = {
    "timeout": "timeout",
    "idle": "timeout",
    "memory": "memory",
    "cycle_cost": "cost",
    "cycle_tokens": "cost",
    "steps": "steps",
    "pids": "pids",
    "repeat": "repeat",
}

OTHER_JOBS = "other_jobs"  # a cut and a wait: the day's cap has room, but other jobs have reserved it


def stop(reason: str, message: str, advice: str = "") -> RunEnded:
    """The end of a run for a reason that has an exit code of its own."""
    return RunEnded(reason, EXIT_CODES[reason], message, advice)


def is_bad_stop(ended: RunEnded, *, had_check: bool) -> bool:
    """Whether the run failed in a way that running it again would repeat."""
    if ended.reason in ("expired", "exited", "interrupted") or (ended.reason == "turns" and not had_check):
        return False
    return ended.reason == "unmeasured" or ended.exit_code in (1, 2, 4, 124, 137)


def is_unfinished(ended: RunEnded | None) -> bool:
    """Whether the next `run` goes on with this run's counters. None is a crash."""
    return ended is None or ended.reason in ("interrupted", "human", "error") or ended.exit_code == 75
