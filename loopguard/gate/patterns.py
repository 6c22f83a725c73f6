"""The user's `gate.ask` and `gate.allow` patterns."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from loopguard.shell.model import Command

_CLAUDE_RULE = re.compile(r"(\w+)\((.*?)(?::\*)?\)", re.DOTALL)
_MAX_GLOBAL_WORDS = 24


class Patterns:
    """Each pattern is the start of a command, or a tool's name; `*` stands for any text."""

    def __init__(self, patterns: Sequence[str], home: str) -> None:
        self._words = {pattern: words for pattern in patterns if (words := _split(pattern, home))}

    def whole(self, text: str) -> str | None:
        """The pattern that is this very text, pipes and all."""
        return next((pattern for pattern in self._words if pattern.split() == text.split()), None)

    def tool(self, name: str, paths: Sequence[str] = ()) -> str | None:
        """The pattern that names the tool or its MCP server and, if it goes on, one of the paths."""
        for pattern, (tool, *rest) in self._words.items():
            is_named = fnmatchcase(name, tool) or name.startswith(f"{tool}__")
            if is_named and (not rest or any(fnmatchcase(path, " ".join(rest)) for path in paths)):
                return pattern
        return None

    def command(self, command: Command) -> str | None:
        """The pattern that the command starts with, not counting options before its subcommand."""
        if not self._words:
            return None
        programs = dict.fromkeys((command.argv[0], command.argv[0].removeprefix("./"), command.program))
        plain = [posixpath.normpath(word) if "/../" in word else word for word in command.args]
        spellings = [" ".join([name, *args]) for args in _subcommands(plain) for name in programs]
        for pattern, words in self._words.items():
            glob = " ".join(words).replace("[", "[[]")
            if any(fnmatchcase(text, glob) or fnmatchcase(text, f"{glob} *") for text in spellings):
                return pattern
        return None

    def scattered(self, command: Command) -> str | None:
        """The pattern whose program and subcommand start the command, and whose other words follow in any order."""
        for pattern, (program, *words) in self._words.items():
            fits = words and program == command.program
            if fits and all(any(fnmatchcase(arg, word) for arg in command.args) for word in words):
                first = words[0]
                if first[0] == "-" or any(fnmatchcase(args[0], first) for args in _subcommands(command.args)):
                    return pattern
        return None


def _split(pattern: str, home: str) -> list[str]:
    text = pattern
    if rule := _CLAUDE_RULE.fullmatch(pattern.strip()):
        text = rule[2] if rule[1] == "Bash" else f"{rule[1]} {rule[2].removeprefix('./')}"
    try:
        words = shlex.split(text)
    except ValueError:  # a lone quote is just a character
        words = text.split()
    if len(words) > 1 and words[-1] == "*":
        words.pop()
    words[:1] = [word.removeprefix("./") for word in words[:1]]
    return [re.sub(r"^(?:~|\$HOME)(?=/|$)", lambda _: home, word) for word in words if word]


def _subcommands(args: list[str]) -> Iterator[list[str]]:
    """The arguments, and what is left of them after each leading option, which may or may not take a value."""
    yield args
    for index, word in enumerate(args[: min(_MAX_GLOBAL_WORDS, len(args) - 1)]):
        if not word.startswith("-") and not (index and args[index - 1].startswith("-")):
            return
        yield args[index + 1 :]
