"""Follows wrappers, and programs such as `xargs` that build a command for each item."""

import shlex
from itertools import takewhile

from loopguard.gate.find import search_of
from loopguard.gate.launch.inspector import Inspector, Launcher
from loopguard.shell.model import UNKNOWN, Command, assignments
from loopguard.shell.options import Options
from loopguard.shell.wrappers import BY_PROGRAM, PACKAGE_RUNNERS, unwrap

_MAX_ITEMS = 200


def _unwrap(command: Command, inspector: Inspector) -> str | None:
    wrapped = unwrap(command.argv)
    if wrapped is None:
        return None
    argv, scope = wrapped.argv, command.scope.child(wrapped.variables, wrapped.folder)
    if wrapped.texts:
        return "".join(inspector.script(text, scope, command.stdin) for text in wrapped.texts)
    if command.stdin and (command.program == "su" or (command.program == "sudo" and not argv)):
        return inspector.script(command.stdin, scope)
    if not argv:
        return None
    if argv[0].endswith(".py"):  # `uv run tool.py`
        argv = ["python", *argv]
    if command.program in PACKAGE_RUNNERS:
        argv = [_program_in(argv[0]), *(word for word in argv[1:] if word != "--")]
    return inspector.execute(Command(argv, scope, command.stdin))


def _program_in(package: str) -> str:
    """`vercel@latest` and `twine==5` run `vercel` and `twine`."""
    name = package[:1] + package[1:].partition("@")[0].partition("==")[0]
    aliases = {"firebase-tools": "firebase", "aws-cdk": "cdk", "@changesets/cli": "changeset", "awscli": "aws"}
    return aliases.get(name) or name.removesuffix("/cli").removesuffix("-cli").removeprefix("@")


def _for_each(template: list[str], mark: str, items: list[str], command: Command, inspector: Inspector) -> str:
    runs = ([word.replace(mark, item) for word in template] for item in list(dict.fromkeys(items))[:_MAX_ITEMS])
    return "".join(inspector.execute(Command(argv, command.scope.child())) for argv in runs if argv)


def _xargs(command: Command, inspector: Inspector) -> str:
    valued = "-I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file"
    options = Options(command.args, valued, stop=True)
    template, given = options.operands or ["echo"], (command.stdin or UNKNOWN).replace("\0", "\n")
    if options.has("-I -J -i --replace"):
        return _for_each(template, options.value("-I -J --replace") or "{}", given.splitlines(), command, inspector)
    return inspector.execute(Command([*template, *given.split()], command.scope.child()))


def _parallel(command: Command, inspector: Inspector) -> str:
    words = Options(command.args, "-j -n -N -P --jobs --halt", stop=True).operands
    template = " ".join(own := list(takewhile(lambda word: word != ":::", words)))
    items = words[len(own) + 1 :] or (command.stdin or UNKNOWN).splitlines()
    return _for_each(
        ["sh", "-c", template if "{}" in template else f"{template} {{}}"], "{}", items, command, inspector
    )


def _find(command: Command, inspector: Inspector) -> None:
    search = search_of(command)
    for template in search.commands:
        _for_each(template, "{}", search.found, command, inspector)


def _each_text(command: Command, inspector: Inspector) -> str:
    valued = "-n -c -p -w -r -m --names --warmup --runs --export-json"
    return "".join(inspector.script(text, command.scope.child()) for text in Options(command.args, valued).operands)


def _git_alias(command: Command, inspector: Inspector) -> str | None:
    """An alias given with `-c`, or defined earlier in the same call."""
    git, scope = Options(command.args, "-C -c --git-dir --work-tree", stop=True), command.scope
    name, *args = git.operands or [""]
    if name == "config" and len(setting := Options(args).operands) == 2:
        scope.aliases[f"git {setting[0]}"] = setting[1]
    given = assignments(f"git {setting}" for setting in git.values("-c"))
    if not (alias := (scope.aliases | given).get(key := f"git alias.{name}")):
        return None
    scope = scope.child()
    scope.aliases.pop(key, None)
    return inspector.script(f"{alias[1:] if alias[0] == '!' else f'git {alias}'} {shlex.join(args)}", scope)


LAUNCHERS: dict[str, Launcher] = {
    " ".join(BY_PROGRAM): _unwrap,
    "xargs gxargs": _xargs,
    "parallel": _parallel,
    "find gfind fd fdfind": _find,
    "concurrently hyperfine": _each_text,
    "git": _git_alias,
}
