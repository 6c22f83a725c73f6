"""What a check's command stands for: the make recipes, package scripts and shell scripts that it calls."""

import glob
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

_MOST_PARTS = 50
_LARGEST = 1024 * 1024
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_ONLY_FAILED = "--lf|--last-failed|--onlyFailures|--only-failures"
_WORD = r"[\w@+./:-]+"


class Definition(NamedTuple):
    """The command with all that it calls, as one text, and the files that hold those parts."""

    text: str
    files: tuple[str, ...]

    def names(self, program: str) -> bool:
        """Whether a program, given as a pattern, stands in it as a word of its own."""
        return re.search(rf"(?<![\w.-])(?:{program})(?![\w./-])", self.text) is not None

    def excuses(self, program: str) -> bool:
        """Whether a program is called with `|| true` after it, or with make's `-` before it."""
        word = rf"\b(?:{program})\b"
        ignored = rf"^\t[@+]*-.*{word}|{word}(?:2>&1|[^\n;&|]){{0,500}}\|\| *(?:true|:|echo)(?!\w)"
        return re.search(ignored, self.text, re.MULTILINE | re.IGNORECASE) is not None

    @property
    def is_quiet_on_success(self) -> bool:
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
    words = dict.fromkeys(re.findall(_WORD, command)[:500])
    called = [(word.removeprefix("./"), text) for word in words if (text := _shell_script(folder, word))]
    if words.keys() & {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"}:
        scripts = _package_scripts(folder)
        names = [f"{hook}{word}" for word in words for hook in ("pre", "", "post")]
        called += [("package.json", scripts[name]) for name in names if name in scripts]
    if words.keys() & {"make", "MAKE"}:
        makefiles = _makefiles(folder)
        text = "\n".join(makefiles.values())
        for prerequisites, recipe in _rules(text, set(words)):
            variables = re.findall(r"\$[({](\w+)", recipe)
            values = [value for name in variables for value in re.findall(rf"(?m)^{name} *[:?+]*= *(.*)", text)]
            called += [(file, "\n".join([f"make {prerequisites}", recipe, *values])) for file in makefiles]
    return called


def _makefiles(folder: Path) -> dict[str, str]:
    """The text of the makefile and of the project's makefiles that it includes, by path."""
    paths, texts = [name for name in _MAKEFILES if (folder / name).is_file()][:1], {}
    for path in paths:  # the list grows as it is read
        texts[path] = read_start(folder / path)
        for pattern in " ".join(re.findall(r"(?m)^[-s]?include +([^#\n]*)", texts[path])).split():
            if re.fullmatch(r"(?!/|.*\.\.).*(?:\.mk|\.make|[Mm]akefile[\w.]*)", pattern):  # not .env or a build's .d
                found = map(os.path.normpath, sorted(glob.glob(pattern, root_dir=folder)))
                paths += [file for file in found if file not in paths]
    return texts


def _rules(makefile: str, targets: set[str]) -> list[tuple[str, str]]:
    rules = re.findall(r"(?m)^([\w./ -]+):(?!=)(.*)((?:\n\t.*)*)", makefile)
    return [(needs, recipe) for names, needs, recipe in rules if targets.intersection(names.split())]


def _shell_script(folder: Path, word: str) -> str:
    if word.startswith("/") or ".." in word or not ("/" in word or word.endswith((".sh", ".bash"))):
        return ""
    text = read_start(folder / word)
    return text if word.endswith((".sh", ".bash")) or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text) else ""


def _package_scripts(folder: Path) -> dict[str, str]:
    try:
        scripts = json.loads(read_start(folder / "package.json"))["scripts"]
        return {name: script for name, script in scripts.items() if isinstance(script, str)}
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}


def read_start(path: Path) -> str:
    """The first megabyte of a file as text; nothing where there is no such file."""
    try:
        if not path.is_file():
            return ""
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(_LARGEST)
    except OSError:
        return ""
