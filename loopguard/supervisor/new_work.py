"""`run --task`: the name and the settings of a job that builds one thing on a suite that passes already."""

import glob
import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any

from loopguard.agents.recognition import agent_at_work
from loopguard.core.registry import AGENTS
from loopguard.project.files import own_files
from loopguard.project.git import Git
from loopguard.project.runner_config import is_dedicated
from loopguard.project.tests import folder_of_tests, is_source_code, is_test
from loopguard.settings import Loaded
from loopguard.settings.loading import FLAG

_LONGEST_NAME = 40


def job_name(task: str) -> str:
    """`add-csv-export` for "Add CSV export". A name that leaves something out ends in a digest, to keep tasks apart."""
    words = task.lower().strip().removesuffix(".").split()
    name = "-".join(re.findall(r"[a-z0-9][a-z0-9_]*", " ".join(words)))
    if name == "-".join(words) and len(name) <= _LONGEST_NAME:
        return name
    if len(name) > _LONGEST_NAME:
        name = name[:_LONGEST_NAME].rsplit("-", 1)[0]
    return f"{name or 'task'}-{sha256(' '.join(words).encode(errors='replace')).hexdigest()[:4]}"


def for_new_work(loaded: Loaded, command: list[str], folder: Path, git: Git) -> Loaded:
    """Lay the choices for new work over the caps file, and under the flags."""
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


def _tests_in(folder: Path, git: Git) -> Sequence[str]:
    tests = (PurePosixPath(path) for path in own_files(folder, git) if is_test(path) and is_source_code(path))
    return list(dict.fromkeys(glob.escape(str(folder_of_tests(path) or path)) for path in tests))
