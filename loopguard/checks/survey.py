"""Reads the project's files for what a check's output cannot show: which tests are gone, and exemptions."""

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
from loopguard.project.tests import PYTHON, is_source_code, is_test

MOST_FILES = 50_000  # in a larger tree nothing is surveyed
_SHARED_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "Cargo.toml")
_TEST = r"(?m)^[ \t]*+(?:(?:async )?def test|func Test|#\[(?:\w+::)?test\b|@test )|\b(?:it|test|specify)[ (]+['\"`]"
_IGNORE_FILES = (".gitignore", ".ignore")
_ALWAYS_SKIPS = r"(?:@[\w.]*\b(?:skip|xfail|expectedFailure)\b|#\[ignore).*\n(?:[ \t]*[@#].*\n)*[ \t]*(?:async )?\Z"
_SKIP = r"mark\.(?:skip|xfail)|importorskip|pytest\.skip\(|@(?:unittest\.)?skip|\bt\.Skip|#\[ignore|describe\.skip"


def files_to_survey(folder: Path, git: Git) -> list[str] | None:
    """The project's own files, or None if there are too many."""
    paths = list(islice(own_files(folder, git), MOST_FILES + 1))
    return paths if len(paths) <= MOST_FILES else None


def tests_written(folder: Path, paths: list[str]) -> int:
    """How many tests the files define, less the marks that skip one. Only comparable with itself."""
    texts = _test_sources(folder, paths)
    return max(sum(len(re.findall(_TEST, text)) - len(re.findall(_SKIP, text)) for text in texts), 0)


def gone(folder: Path, paths: list[str], failures: Sequence[str]) -> list[str]:
    """Those of some failing tests and faulty files that are no longer there to be checked. Moving one is fine."""
    tests = {name for kind, _, name in (failure.partition(" ") for failure in failures) if kind == "test"}
    for text in _test_sources(folder, paths):
        tests -= {name for name in tests if name in text and _runs(name, text)}
        if not tests:
            break
    modules = {_module(os.path.basename(path)) for path in paths}
    ignored = {os.path.basename(line) for name in _IGNORE_FILES for line in read_start(folder / name).split()}

    def is_gone(kind: str, _: str, name: str) -> bool:
        if kind == "test":
            return name in tests
        return _module(name) not in modules or name in ignored

    return [failure for failure in failures if is_gone(*failure.partition(" "))]


def _test_sources(folder: Path, paths: list[str]) -> Iterator[str]:
    """The text of each file that may define tests. Rust keeps them beside the code, in any file."""
    for path in paths:
        if path.endswith(".rs") or (is_source_code(path) and is_test(path)):
            yield read_start(folder / path)


def _module(name: str) -> tuple[str, object]:
    """A file's stem and language. a.js may become a.ts, while no linter reads a.js.off."""
    suffix = os.path.splitext(name)[1]
    return name.partition(".")[0], next((kind for kind in (PYTHON, WITH_JAVASCRIPT) if suffix in kind), suffix)


def _runs(test: str, source: str) -> bool:
    """Whether the source defines the test, with no mark in the lines above it that always skips it."""
    definitions = re.finditer(
        rf"""(?:(?:def|fn|func) |(?<!skip)(?<!xit)(?<!todo)\(\s*['"`]){re.escape(test)}(?!\w)""", source
    )
    leads = (source[max(found.start() - 300, 0) : found.start()] for found in definitions)
    return any(not re.search(_ALWAYS_SKIPS, lead) for lead in leads)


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
