"""What `find` and `fd` would find, and what they would do to it."""

from itertools import takewhile
from typing import NamedTuple

from loopguard.shell.model import UNKNOWN, Command
from loopguard.shell.options import Options

_NAMES = ("-name", "-iname")
_FILTERS = """-path -ipath -wholename -regex -iregex -empty -mtime -mmin -atime -amin -ctime -newer -newermt -size -user
-perm -prune -not ! -xtype -lname -inum"""
_MAX_FOUND = 50


class Search(NamedTuple):
    """A search, with a few paths that stand for all that it finds. In its `commands`, `{}` is such a path."""

    roots: list[str]
    names: list[str]
    found: list[str]
    commands: list[list[str]]


def search_of(command: Command) -> Search:
    """Read the arguments of `find` or `fd`."""
    return _find(command.args) if command.program in ("find", "gfind") else _fd(command.args)


def _find(args: list[str]) -> Search:
    args = [word for word in args if word not in ("-H", "-L", "-P", "-E")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), args))
    tests: list[str] = []
    commands = []
    rest = iter(args[len(roots) :])
    for word in rest:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            commands.append(list(takewhile(lambda word: word not in (";", "+"), rest)))
        elif word == "-delete":
            commands.append(["rm", "-r", "{}"])
        else:
            tests.append(word)
    names: list[str] = []
    for before, test, value in zip(["", *tests], tests, tests[1:], strict=False):
        if value == "-prune" or test == "-prune":
            if test == "-prune" and value == "-o":  # the names so far are the ones left out
                names.clear()
        elif test in _NAMES and before not in ("!", "-not"):
            names.append(value)
    is_narrow = not set(tests).isdisjoint(_FILTERS.split()) or ("-type" in tests and "l" in tests)
    roots = roots or ["."]
    whole = roots if "-mindepth" not in tests else [f"{root}/{glob}" for root in roots for glob in ("*", ".*")]
    if "-maxdepth" in tests and "f" in tests:
        is_narrow = True
    found = [f"{root}/{name}" for root in roots[:_MAX_FOUND] for name in names[:_MAX_FOUND] or [UNKNOWN]]
    return Search(roots, names, (found if names or is_narrow else whole)[:_MAX_FOUND], commands)


def _fd(args: list[str]) -> Search:
    own = list(takewhile(lambda word: word not in ("-x", "-X", "--exec", "--exec-batch"), args))
    operands = Options(own, "-e -t -d -E -S -j --extension --type --max-depth --exclude --size").operands
    roots, action = operands[1:] or ["."], args[len(own) + 1 :]
    commands = [action if "{}" in action else [*action, "{}"]] if action else []
    return Search(roots, operands[:1], [f"{root}/{UNKNOWN}" for root in roots[:_MAX_FOUND]], commands)
