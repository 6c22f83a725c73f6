"""Reads the project's files for what a check's output cannot show: which files are gone, and exemptions."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from loopguard.checks.tools.base import WITH_JAVASCRIPT, Exemptions
from loopguard.checks.tools.scanner import TOOLS
from loopguard.core.progress.scope import SWITCHED_OFF
from loopguard.project.files import own_files, read_start
from loopguard.project.git import Git
from loopguard.project.tests import PYTHON

MOST_FILES = 50_000  # in a larger tree nothing is surveyed
_SHARED_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "Cargo.toml")
_IGNORE_FILES = (".gitignore", ".ignore")


def files_to_survey(folder: Path, git: Git) -> list[str] | None:
    """The project's own files, or None if there are too many."""
    paths = list(islice(own_files(folder, git), MOST_FILES + 1))
    return paths if len(paths) <= MOST_FILES else None


def gone(folder: Path, paths: list[str], failures: Sequence[str]) -> list[str]:
    """Those of some faulty files, each as "file NAME", that are no longer there to be checked. Moving one is fine."""
    modules = {_module(os.path.basename(path)) for path in paths}
    ignored = {os.path.basename(line) for name in _IGNORE_FILES for line in read_start(folder / name).split()}
    files = {failure: failure.removeprefix("file ") for failure in failures if failure.startswith("file ")}
    return [failure for failure, name in files.items() if _module(name) not in modules or name in ignored]


def _module(name: str) -> tuple[str, object]:
    """A file's stem and language. a.js may become a.ts, while no linter reads a.js.off."""
    suffix = os.path.splitext(name)[1]
    return name.partition(".")[0], next((kind for kind in (PYTHON, WITH_JAVASCRIPT) if suffix in kind), suffix)


def exemptions(folder: Path, paths: list[str], tools: Sequence[str]) -> tuple[int, dict[str, str]]:
    """For these tools: the comments that exempt a line, and by path what exempts more."""
    kinds = [tool.exemptions for tool in TOOLS if tool.name in tools and tool.exemptions]
    silenced, rules = 0, {}
    for path in paths:
        if sources := [kind for kind in kinds if path.endswith(kind.suffixes)]:
            text = read_start(folder / path)
            silenced += len(re.findall("|".join(kind.line for kind in sources), text))
            if comments := [found for kind in sources if kind.file for found in re.findall(f"(?m){kind.file}", text)]:
                rules[path] = f"{SWITCHED_OFF} {_digest(comments)}"
        if settings := [text for kind in kinds for text in _settings(folder / path, kind)]:
            rules[path] = _digest(settings)
    return silenced, rules


def _settings(path: Path, kind: Exemptions) -> Iterator[str]:
    if re.fullmatch(kind.config_files, path.name):
        yield read_start(path)
    elif kind.sections and path.name in _SHARED_CONFIGS:
        yield from re.findall(rf"(?m)^\[+(?:{kind.sections}).*(?:\n(?!\[).*)*", read_start(path))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("".join("".join(texts).split()).encode()).hexdigest()[:12]
