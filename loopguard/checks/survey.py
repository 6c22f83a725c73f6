"""Reads the project's files for what a check's output cannot show.

That is what its command stands for (recipes, package scripts, shell scripts), which tests are gone, and exemptions.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.tools.base import WITH_JAVASCRIPT, Exemptions
from loopguard.checks.tools.scanner import LINTERS, TOOLS
from loopguard.core.progress.scope import SUMMARY, SWITCHED_OFF
from loopguard.project.files import own_files, read_start
from loopguard.project.git import Git
from loopguard.project.package import Package, possible_scripts
from loopguard.project.recipes import MAKEFILES, Recipes
from loopguard.project.tests import PYTHON, is_source_code, is_test

_MOST_PARTS = 50
_ONLY_FAILED = "--lf|--last-failed|--onlyFailures|--only-failures"
_WORD = r"[\w@+./:-]+"

MOST_FILES = 50_000  # in a larger tree nothing is surveyed
_SHARED_CONFIGS = ("pyproject.toml", "setup.cfg", "tox.ini", "Cargo.toml")
_TEST = r"(?m)^[ \t]*+(?:(?:async )?def test|func Test|#\[(?:\w+::)?test\b|@test )|\b(?:it|test|specify)[ (]+['\"`]"
_IGNORE_FILES = (".gitignore", ".ignore")
_ALWAYS_SKIPS = r"(?:@[\w.]*\b(?:skip|xfail|expectedFailure)\b|#\[ignore).*\n(?:[ \t]*[@#].*\n)*[ \t]*(?:async )?\Z"
_SKIP = r"mark\.(?:skip|xfail)|importorskip|pytest\.skip\(|@(?:unittest\.)?skip|\bt\.Skip|#\[ignore|describe\.skip"


class Definition(NamedTuple):
    """The command with all that it calls, as one text, and the files that hold those parts."""

    text: str
    files: tuple[str, ...]

    def names(self, program: str) -> bool:
        return names_program(self.text, program)

    @property
    def linters(self) -> list[str]:
        return [linter.name for linter in LINTERS if self.names(linter.programs)]

    @property
    def excused(self) -> tuple[str, ...]:
        """The linters whose failure it ignores in so many words, and the runner's summary if a pass hides that."""
        linters = tuple(linter.name for linter in LINTERS if self._ignores_failure_of(linter.programs))
        return (*linters, SUMMARY) if self._is_quiet_on_success else linters

    def _ignores_failure_of(self, program: str) -> bool:
        """Whether a program is called with `|| true` after it, or with make's `-` before it."""
        word = rf"\b(?:{program})\b"
        ignored = rf"^\t[@+]*-.*{word}|{word}(?:2>&1|[^\n;&|]){{0,500}}\|\| *(?:true|:|echo)(?!\w)"
        return re.search(ignored, self.text, re.MULTILINE | re.IGNORECASE) is not None

    @property
    def _is_quiet_on_success(self) -> bool:
        """Whether it keeps a command's output in a file or a variable, and shows it only on a condition."""
        condition = r".{0,300}?(?:\|\||\b(?:then|else)\b).{0,300}?"
        in_file = rf"> *\"?(?!/dev/)([^\s\"&;)]++){condition}\b(?:cat|tail) [^\n;]{{0,50}}\1"
        in_variable = rf"\b(\w++)=\"?\$\([^\n]{{0,300}}2>&1\){condition}\b(?:echo|printf) [^\n;]{{0,50}}\$\{{?\1\b"
        return self.names("chronic") or any(re.search(form, self.text, re.DOTALL) for form in (in_file, in_variable))

    @property
    def retries_tests(self) -> bool:
        """Whether it runs the failed tests again, or the same command."""
        same_again = r"(?m)(?:^|[;&(])\s*+([^\n;&(|]{1,500}?) *\|\| *\1 *(?:$|[;&)|])"
        return "||" in self.text and (self.names(_ONLY_FAILED) or re.search(same_again, self.text) is not None)


def names_program(text: str, program: str) -> bool:
    """Whether a program, given as a pattern, stands in a text as a word of its own."""
    return re.search(rf"(?<![\w.-])(?:{program})(?![\w./-])", text) is not None


def define(command: str, folder: Path) -> Definition:
    """Follow a command through the project's files, without running any of it."""
    parts, files = [command], []
    for part in parts:  # the list grows as it is read
        for file, text in _called_by(part, folder):
            text = re.sub(r"(?m)^\s*#.*", "", text)
            if file not in files:
                files.append(file)
            if text not in parts and len(parts) < _MOST_PARTS:
                parts.append(text)
    return Definition("\n".join(parts), tuple(files))


def _called_by(command: str, folder: Path) -> list[tuple[str, str]]:
    """The parts that a command calls directly, each as its file and its text."""
    words = dict.fromkeys(re.findall(_WORD, command)[:500])
    called = [(word.removeprefix("./"), text) for word in words if (text := _shell_script(folder, word))]
    if names := possible_scripts(command):
        package = Package(read_start(folder / "package.json"))
        called += [("package.json", script) for script in package.reached_from(names).values()]
    if words.keys() & {"make", "MAKE"}:
        recipes = Recipes(str(folder), MAKEFILES, lambda path: read_start(folder / path) or None)
        for target in recipes.reached_from(reversed(words)):
            called += [(file, recipes.as_written(target)) for file in recipes.files]
    return called


def _shell_script(folder: Path, word: str) -> str:
    if word.startswith("/") or ".." in word or not ("/" in word or word.endswith((".sh", ".bash"))):
        return ""
    text = read_start(folder / word)
    return text if word.endswith((".sh", ".bash")) or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text) else ""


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
