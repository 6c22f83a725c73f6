"""Reads the plain part of a Makefile or a justfile: variables, conditionals, includes, targets and their commands."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from loopguard.shell.model import UNKNOWN

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")  # make reads the first that it finds
JUSTFILES = ("justfile", "Justfile", ".justfile")

_VARIABLE = re.compile(r"(?:export\s+|override\s+)?([\w.-]++)\s*+(\?=|\+=|:{0,2}=)\s*(.*)")
_TARGET = re.compile(r"([^\s:=#][^:=#]*+)::?(?!=)([^;#]*+)(?:;(.*))?.*")
_REFERENCE = re.compile(r"\$(?:\$|[@<^*?]|\([^()]*+\)|\{[^{}]*+\})|\{\{[^{}]*+\}\}")
_CONDITIONAL = re.compile(r"\s*(ifn?eq|ifn?def|else|endif)\b\s*(.*)")
_INCLUDE = re.compile(r"[-s]?include +([^#]*)")
# A makefile inside the project. People also include `.env`, and the `.d` files that a build writes.
_INCLUDED_MAKEFILE = re.compile(r"(?!/|.*\.\.)[\w./*?\[\]-]{0,200}(?:\.mk|\.make|[Mm]akefile[\w.]*)")
_MOST_FILES = 50
_DEEPEST_CONDITIONAL = 20
_LONGEST_VALUE = 20_000


@dataclass
class Recipe:
    """A target's prerequisites, and its lines as they are written."""

    needs: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


class Recipes:
    """The first of the files `names` that exists in `folder`, with those that it includes.

    `read` gives the text of a path relative to the folder, or None. `given` are the variables from outside, which the
    files cannot change. Where they are not known (None), both sides of every conditional count.
    """

    def __init__(
        self,
        folder: str,
        names: Sequence[str],
        read: Callable[[str], str | None],
        given: Mapping[str, str] | None = None,
        *,
        is_make: bool = True,
    ) -> None:
        self.files: list[str] = []
        self.targets: dict[str, Recipe] = {}
        self._folder = folder
        self._read = read
        self._given = given
        self._is_make = is_make
        self._variables = {"MAKE": "make", "RM": "rm -f", **(given or {})}
        self._assigned: dict[str, list[str]] = {}  # every value that the files give to a variable
        for name in names:
            self._load(name)
            if self.files:
                break

    def default_goals(self) -> list[str]:
        """What is built when no target is named."""
        first = [name for name in self.targets if not name.startswith(".") and "%" not in name][:1]
        return self._variables.get(".DEFAULT_GOAL", "").split() or first

    def reached_from(self, goals: Iterable[str]) -> Iterator[str]:
        """Those of the goals that are targets here, and all that they need, each once."""
        waiting, seen = list(goals), set()
        while waiting:
            target = waiting.pop()
            if target in self.targets and target not in seen:
                seen.add(target)
                waiting += self.targets[target].needs
                yield target

    def commands(self, target: str) -> Iterator[str]:
        """A target's lines as the shell gets them. What only running make would show is `UNKNOWN`."""
        for line in self.targets[target].lines:
            yield self._expand(line.replace("\\\n", " ").lstrip("@+-"), target)

    def as_written(self, target: str) -> str:
        """A target's lines, each after a tab, and then every value of the variables that they use."""
        recipe = "\n".join(f"\t{line}" for line in self.targets[target].lines)
        used = dict.fromkeys(re.findall(r"(?:\$[({]|\{\{ *)(\w+)", recipe))
        return "\n".join([recipe, *(value for name in used for value in self._assigned.get(name, ()))])

    def _load(self, path: str) -> None:
        if path in self.files or len(self.files) >= _MOST_FILES or (text := self._read(path)) is None:
            return
        self.files.append(path)
        current: list[Recipe] = []
        branches: list[bool | None] = []  # None: it cannot be told, so both sides count
        for written in re.split(r"(?<!\\)\n", "\n".join(text.splitlines())):
            line = written.replace("\\\n", " ")
            is_skipped = False in branches[-_DEEPEST_CONDITIONAL:]
            if line.startswith("\t" if self._is_make else ("\t", " ")):
                for recipe in () if is_skipped else current:
                    recipe.lines.append(written.strip())
            elif self._is_make and (conditional := _CONDITIONAL.match(line)):
                self._branch(branches, *conditional.groups())
            elif is_skipped:
                continue
            elif line.startswith("define "):
                current = []
            elif variable := _VARIABLE.match(line.strip()):
                self._assign(*variable.groups())
            elif self._is_make and (include := _INCLUDE.match(line)):
                self._include(self._expand(include[1]).split())
            elif target := _TARGET.fullmatch(line):
                current = self._add_rule(*target.groups())

    def _branch(self, branches: list[bool | None], word: str, test: str) -> None:
        last = branches.pop() if branches and word in ("else", "endif") else None
        if word == "else":
            branches.append(None if last is None else not last)
        elif word != "endif":
            branches.append(self._holds(word, test))

    def _holds(self, word: str, test: str) -> bool | None:
        if self._given is None:
            return None
        if word.endswith("def"):
            return (test.strip() in self._variables) == (word == "ifdef")
        if re.search(r"\$\(\w+ ", test):  # a function
            return None
        left, _, right = self._expand(test).replace(UNKNOWN, "").strip("() ").partition(",")
        return (left.strip() == right.strip()) == (word == "ifeq")

    def _assign(self, name: str, operator: str, value: str) -> None:
        value = value.partition("#")[0].strip() if self._is_make else value.strip("\"'")
        self._assigned.setdefault(name, []).append(value)
        if name in (self._given or ()) or (operator == "?=" and name in self._variables):
            return
        before = f"{self._variables.get(name, '')} " if operator == "+=" else ""
        self._variables[name] = (before + value)[:_LONGEST_VALUE]

    def _include(self, patterns: list[str]) -> None:
        for pattern in filter(_INCLUDED_MAKEFILE.fullmatch, patterns[:_MOST_FILES]):
            for path in sorted(glob.glob(pattern, root_dir=self._folder)) or [pattern]:
                self._load(os.path.normpath(path))

    def _add_rule(self, names: str, needs: str, first_line: str | None) -> list[Recipe]:
        """Return the recipes that the following lines belong to. In a justfile, further names are parameters."""
        targets = self._expand(names.lstrip("@")).split()[: 50 if self._is_make else 1]
        recipes = [self.targets.setdefault(name, Recipe()) for name in targets]
        for recipe in recipes:
            recipe.needs += self._expand(needs).split()
            recipe.lines += [first_line.strip()] if first_line else []
        return recipes

    def _expand(self, text: str, target: str = UNKNOWN) -> str:
        def value(reference: re.Match[str]) -> str:
            if reference[0] == "$$":
                return "\0"  # so that the next pass does not take the dollar for a reference
            name = reference[0].strip("$(){} ")
            return target if name == "@" else self._variables.get(name, UNKNOWN)

        for _ in range(6):  # values refer to other values
            if len(text) < _LONGEST_VALUE and ("$" in text or "{{" in text):
                text = _REFERENCE.sub(value, text, count=100)
        return text.replace("\0", "$")


def read_in_place_of(paths: Iterable[str]) -> list[str]:
    """The files that make would prefer to the makefiles among these absolute paths."""
    makefiles = (os.path.split(path) for path in paths if os.path.basename(path) in MAKEFILES)
    return [f"{folder}/{other}" for folder, name in makefiles for other in MAKEFILES[: MAKEFILES.index(name)]]
