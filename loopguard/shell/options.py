"""Splits a command's arguments into options and operands."""

from collections.abc import Sequence


class Options:
    """Arguments read as getopt would, given the options that take a value (separated by spaces).

    With `stop`, the first operand ends the options, as for a wrapper whose operands are another command.
    """

    def __init__(self, args: Sequence[str], valued: str = "", *, stop: bool = False) -> None:
        self.given: list[tuple[str, str]] = []
        self.operands: list[str] = []
        takes_value = valued.split()
        rest = iter(args)
        for word in rest:
            if word == "--":
                self.operands += rest
            elif word == "-" or not word.startswith("-"):
                self.operands += [word, *rest] if stop else [word]
            elif word.startswith("--") or word in takes_value:
                name, equals, value = word.partition("=")
                self.given.append((name, next(rest, "") if name in takes_value and not equals else value))
            else:
                for end, letter in enumerate(word[1:64], 2):
                    if f"-{letter}" in takes_value:
                        self.given.append((f"-{letter}", word[end:] or next(rest, "")))
                        break
                    self.given.append((f"-{letter}", ""))
        self._names = {name for name, _ in self.given}  # rules ask once for each operand

    def add(self, later: "Options") -> None:
        """Take in the options, but not the operands, that stand later in the same command."""
        self.given += later.given
        self._names |= later._names

    def has(self, names: str) -> bool:
        """Whether any of these options was given."""
        return not self._names.isdisjoint(names.split())

    def values(self, names: str) -> list[str]:
        """The values given to these options, in order."""
        wanted = names.split()
        return [value for name, value in self.given if name in wanted]

    def value(self, names: str) -> str | None:
        """The last value given to one of these options."""
        values = self.values(names)
        return values[-1] if values else None
