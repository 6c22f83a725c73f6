"""What a check's command stands for: the recipes, package scripts and shell scripts that it calls."""

import re
from pathlib import Path
from typing import NamedTuple

from loopguard.checks.tools import LINTERS
from loopguard.core.progress.scope import SUMMARY
from loopguard.project.files import read_start
from loopguard.project.packages import Package, possible_scripts
from loopguard.project.recipes import JUSTFILES, MAKEFILES, Recipes

PROGRAMS = {linter.name: linter.programs or linter.name for linter in LINTERS}

_MOST_PARTS = 50
_EXITS_WITH_0 = r"--exit-zero|--fail-under|--issues-exit-code[= ]0"
_OR_TRUE = r"\A\t[@+]*-|\|\| *(?:true|:|echo)(?!\w)"  # with make's `-`
_CALL = r"(?>\\\n|[<>]&|\|\| *(?=true|:|echo)|[^\n;&|])++"
_ONLY_FAILED = "--lf|--last-failed|--onlyFailures|--only-failures"
_TASK_RUNNERS = {("make", "MAKE"): MAKEFILES, ("just",): JUSTFILES}
_WORD = r"[\w@+./:-]+"


class Definition(NamedTuple):
    """The command with all that it calls, as one text, and the files that hold those parts."""

    text: str
    files: tuple[str, ...]

    def names(self, program: str) -> bool:
        return names_program(self.text, program)

    @property
    def linters(self) -> list[str]:
        return [name for name, program in PROGRAMS.items() if self.names(program)]

    @property
    def excused(self) -> tuple[str, ...]:
        """The linters whose failure it ignores in so many words, and the runner's summary if a pass hides that."""
        linters = tuple(name for name, program in PROGRAMS.items() if any(self._calls_with(program, _OR_TRUE)))
        return (*linters, SUMMARY) if self._is_quiet_on_success else linters

    def excuses(self, program: str, *, or_true: bool) -> list[bool]:
        """For each call of a linter, whether it allows errors: by an option or, if that counts, by `|| true`."""
        return self._calls_with(program, f"{_EXITS_WITH_0}|{_OR_TRUE}" if or_true else _EXITS_WITH_0)

    def _calls_with(self, program: str, pattern: str) -> list[bool]:
        calls = (call for call in re.findall(_CALL, self.text) if re.search(rf"(?i)\b(?:{program})\b", call))
        return [re.search(pattern, call) is not None for call in calls]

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
    for programs, files in _TASK_RUNNERS.items():
        if not words.keys().isdisjoint(programs):
            recipes = Recipes(
                str(folder), files, lambda path: read_start(folder / path) or None, is_make=files is MAKEFILES
            )
            goals = [word for word in reversed(words) if word in recipes.targets]
            is_bare = re.search(rf"(?m)\b{programs[0]}(?: +-[js]\d*)* *(?:$|[;&|)])", command)
            for target in recipes.reached_from([*goals, *(recipes.default_goals() if is_bare else ())]):
                called += [(file, recipes.as_written(target)) for file in recipes.files]
    return called


def _shell_script(folder: Path, word: str) -> str:
    if word.startswith("/") or ".." in word or not ("/" in word or word.endswith((".sh", ".bash"))):
        return ""
    text = read_start(folder / word)
    return text if word.endswith((".sh", ".bash")) or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text) else ""
