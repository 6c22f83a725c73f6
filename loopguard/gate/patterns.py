"""The user's `gate.ask` and `gate.allow` patterns."""

import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from loopguard.gate.shell.model import Command

_CLAUDE_RULE = re.compile(r"Bash\((.*?)(?::\*)?\)", re.DOTALL)
_MAX_GLOBAL_WORDS = 24


class Patterns:
    """Each pattern is the start of a command, or a tool's name; `*` stands for any text."""

    def __init__(self, patterns: Sequence[str], home: str) -> None:
        self._words = {pattern: words for pattern in patterns if (words := _split(pattern, home))}

    def whole(self, text: str) -> str | None:
        """The pattern that is this very text, pipes and all."""
        return next((pattern for pattern in self._words if pattern.split() == text.split()), None)

    def tool(self, name: str, paths: Sequence[str]) -> str | None:
        """The pattern that names the tool, its MCP server, or the tool and one of the paths."""
        return self._find([name, "__".join(name.split("__")[:2]), *(f"{name} {path}" for path in paths)])

    def command(self, command: Command) -> str | None:
        """The pattern that the command starts with, not counting options before its subcommand."""
        if not self._words:
            return None
        programs = dict.fromkeys((command.argv[0], command.argv[0].removeprefix("./"), command.program))
        return self._find([" ".join([name, *args]) for args in _subcommands(command.args) for name in programs])

    def scattered(self, command: Command) -> str | None:
        """The pattern whose program and subcommand start the command, and whose other words follow in any order."""
        for pattern, (program, *words) in self._words.items():
            fits = words and program == command.program
            if fits and all(any(fnmatchcase(arg, word) for arg in command.args) for word in words):
                first = words[0]
                if first[0] == "-" or any(fnmatchcase(args[0], first) for args in _subcommands(command.args)):
                    return pattern
        return None

    def _find(self, spellings: list[str]) -> str | None:
        for pattern, words in self._words.items():
            glob = " ".join(words).replace("[", "[[]")
            if any(fnmatchcase(text, glob) or fnmatchcase(text, f"{glob} *") for text in spellings):
                return pattern
        return None


def _split(pattern: str, home: str) -> list[str]:
    text = rule[1] if (rule := _CLAUDE_RULE.fullmatch(pattern.strip())) else pattern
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
