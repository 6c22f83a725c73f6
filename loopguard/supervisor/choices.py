"""What loopguard lays over the user's settings for `--task`, `--once`, a worktree and a reviewer's script."""

import glob
import os
import re
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any

from loopguard.agents.recognition import agent_at_work
from loopguard.core.calls import AGENTS
from loopguard.project.files import is_generated, own_files
from loopguard.project.git import Git
from loopguard.project.runner_config import is_dedicated
from loopguard.project.tests import cover, is_source_code, is_test, is_test_file
from loopguard.settings import Loaded
from loopguard.settings.loading import FLAG
from loopguard.settings.model import DEFAULTS
from loopguard.settings.names import fold

_LONGEST_NAME = 40
# `--once` stands in for `timeout`: it has no check, and keeps nothing in the project.
_FOR_ONE_CYCLE: dict[str, Any] = {
    **dict.fromkeys(("stagnation", "progress", "done", "target", "plan", "review", "pause", "failures_file")),
    "turns": 1,
    "until": DEFAULTS.until,
    "keep_passing": (),
    "fallback": (),
    "checkpoint": False,
    "stay_stopped": False,
}


def job_name(task: str) -> str:
    """`add-csv-export` for "Add CSV export". A name that leaves something out ends in a digest, to keep tasks apart."""
    words = task.lower().strip().removesuffix(".").split()
    name = "-".join(re.findall(r"[a-z0-9]+", fold(task)))
    if name == "-".join(words) and len(name) <= _LONGEST_NAME:
        return name
    if len(name) > _LONGEST_NAME:
        name = name[:_LONGEST_NAME].rsplit("-", 1)[0]
    return f"{name or 'task'}-{sha256(' '.join(words).encode(errors='replace')).hexdigest()[:4]}"


def for_new_work(loaded: Loaded, command: list[str], folder: Path, git: Git) -> Loaded:
    """Lay the choices for new work, on a suite that passes already, over the caps file and under the flags."""
    settings = loaded.settings
    flagged = {name for name, source in loaded.sources.items() if source == FLAG}
    chosen: dict[str, Any] = {"worktree": True, "until": "both", "plan": None, "prompt": None}
    if not loaded.is_set("review") and (settings.agent in AGENTS or agent_at_work(command)):
        chosen["review"] = "auto"
    if (settings.done or settings.progress) and "keep_passing" not in flagged:
        # New work adds to the tests, so those that the file protects only have to keep passing.
        freed = [] if "protect" in flagged else [entry for entry in settings.protect if _names_tests(entry)]
        protect = tuple(entry for entry in settings.protect if entry not in freed)
        tests = [*settings.keep_passing, *freed] or _tests_in(folder, git)
        chosen |= {"protect": protect, "keep_passing": tuple(entry for entry in tests if entry not in protect)}
    return loaded._replace(settings=settings._replace(**{name: chosen[name] for name in chosen.keys() - flagged}))


def _names_tests(entry: str) -> bool:
    return is_test(entry) or is_dedicated(entry)


def _tests_in(folder: Path, git: Git) -> list[str]:
    return cover(PurePosixPath(path) for path in own_files(folder, git) if is_test_file(path) and is_source_code(path))


def for_one_cycle(loaded: Loaded) -> Loaded:
    """The settings under `--once`, with a warning for each flag that it overrules."""
    given = loaded.settings._asdict()
    overruled = [
        key for key, value in _FOR_ONE_CYCLE.items() if loaded.sources.get(key) == FLAG and given[key] != value
    ]
    warnings = [f"--once is one cycle with no check, so {key} has no effect" for key in overruled]
    # A default that is meant for loops must not undercut a long --timeout.
    unset: dict[str, Any] = {key: None for key in ("total_time", "expires") if not loaded.is_set(key)}
    settings = loaded.settings._replace(**_FOR_ONE_CYCLE | unset)
    return loaded._replace(settings=settings, warnings=(*loaded.warnings, *warnings))


def reviewers_subfolder(loaded: Loaded, typed_in: str) -> str:
    """A reviewer runs where the check does, but one that a flag names runs where that was typed."""
    return typed_in if loaded.sources.get("review") == FLAG and loaded.settings.review != "auto" else ""


def for_the_checkout(loaded: Loaded, checkout: Path, typed_in: str) -> Loaded:
    """The settings, with the paths that depend on where the project lies."""
    settings = loaded.settings
    if loaded.sources.get("setup") == FLAG and settings.setup and not settings.worktree:
        loaded = loaded._replace(warnings=(*loaded.warnings, "setup has no effect without --worktree"))
    if settings.worktree and settings.plan and Path(settings.plan).is_relative_to(checkout):
        # A full path would name the plan in the user's checkout, and not the worktree's copy.
        settings = settings._replace(plan=str(Path(settings.plan).relative_to(checkout)))
    if settings.review not in (None, "auto"):  # otherwise the agent could write its own verdict
        scripts = _reviewers_scripts(str(settings.review), checkout, reviewers_subfolder(loaded, typed_in))
        settings = settings._replace(protect=tuple(dict.fromkeys([*settings.protect, *map(glob.escape, scripts)])))
    return loaded._replace(settings=settings)


def _reviewers_scripts(review: str, checkout: Path, subfolder: str) -> list[str]:
    """The files of the project that `review` runs. A test has its own rules."""
    from loopguard.gate.launch.interpreters import scripts_run_by  # it loads the shell's parser

    paths = map(Path, scripts_run_by(review, str(checkout / subfolder)))
    names = (
        str(path.relative_to(checkout)) for path in paths if path.is_relative_to(checkout) and os.path.isfile(path)
    )
    return [name for name in names if not (is_test(name) or is_generated(name))]
