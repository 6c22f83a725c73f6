"""Shells and the scripts that they are given, and the tasks of package.json, a Makefile or a justfile."""

import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk
from loopguard.project.packages import Package
from loopguard.project.recipes import JUSTFILES, MAKEFILES, Recipes
from loopguard.shell.model import DOWNLOADED, SHELLS, UNKNOWN, Command, Options, Scope, assignments, is_known
from loopguard.shell.walk import Host

_GENERATED = re.compile(r"(?:^|/)(?:configure|config\.status|libtool|gradlew|mvnw)$|(?:^|/)node_modules/|venv/bin/")
_SHIPPING = re.compile(r"(?:deploy|publish)(?:[-_:.](?!.*(?:check|test|dry|local|lint|plan|build))[\w:.-]*)?")
_FOLDER = "--prefix -C --dir --cwd"
_OTHER_PACKAGE = "-w --workspace -F --filter"
_NPM_SHORTHANDS = {"test": "test", "t": "test", "start": "start", "stop": "stop", "restart": "restart"}
_MANAGER_COMMANDS = """add audit bin cache ci config create dedupe deploy dlx exec i info init install link list ls
login outdated pack publish remove rm unlink up update upgrade version why workspace workspaces x"""


class Inspector(Host, Protocol):
    """Judges what a launcher finds."""

    disk: Disk

    def script(self, text: str, scope: Scope, stdin: str | None = None) -> str:
        """Judge shell text, and say what it would print."""

    def is_exempt(self, command: Command) -> bool:
        """Whether the user allows the command. Raises `Held` if the user asks to see it."""

    def inside(self, name: str) -> AbstractContextManager[None]:
        """Around the judging of a file."""


# Gives what the launched commands would print, or None if the command must be judged as a program in its own right.
Launcher = Callable[[Command, Inspector], str | None]


def judge_by_name(name: str, what: str, command: Command) -> None:
    """For a script or task that cannot be read: one called deploy or publish is taken at its word."""
    is_shipping = _SHIPPING.fullmatch(posixpath.basename(name)[:100])
    if is_shipping and not (command.asks_for_help() or command.is_dry_run()):
        raise Held(f"{what} looks like a deploy or a release, and the gate cannot read what it does")


def refuse_download(text: str) -> None:
    """Hold code that comes straight from another host."""
    if text.strip() == DOWNLOADED:
        raise Held("it runs code straight from another host, which the gate cannot read", "decision")


def read_script(word: str, command: Command, inspector: Inspector) -> str | None:
    """The text of a script that the command runs. One that is generated or cannot be read is judged by its name."""
    text = None if _GENERATED.search(word) else inspector.disk.input(word, command)
    if text is None:
        judge_by_name(word, word, command)
    return text


def by_path(command: Command, inspector: Inspector) -> str | None:
    """A program that is named by its path, and may be a script."""
    text = read_script(command.argv[0], command, inspector)
    if text is None or not is_known(text[:1]):  # the call may build or fetch the program
        return None
    interpreter = text[2:200].partition("\n")[0].split() if text.startswith("#!") else []
    return inspector.execute(command.running([*(interpreter or ["sh"]), *command.argv]))


def _file(word: str, scope: Scope, command: Command, inspector: Inspector) -> str | None:
    """What the script would print. None if it cannot be read, or is past the limits."""
    if (text := read_script(word, command, inspector)) is not None:
        scope.variables["BASH_SOURCE"] = word
        with inspector.inside(word):
            return inspector.script(text, scope, command.stdin)
    return None


def _shell(command: Command, inspector: Inspector) -> str | None:
    args = [f"-{word[1:]}" if word in ("+o", "+e", "+x", "+u") else word for word in command.args]
    options, scope = Options(args, "-o -O --rcfile --init-file", stop=True), command.scope.child()
    operands = options.operands
    if options.has("-n --version --help"):
        return None
    if options.has("-u"):  # it stops at a variable that is not set
        scope.unset = None
    if options.has("-c") and operands:
        scope.parameters = operands[1:] or [command.program]
        return inspector.script(operands[0], scope, command.stdin)
    if options.has("-s") or operands[:1] in ([], ["-"]):
        scope.parameters = [command.program, *operands]
        return inspector.script(command.stdin or "", scope)
    scope.parameters = operands
    if inspector.is_exempt(command.running(operands)):
        return UNKNOWN
    return _file(operands[0], scope, command, inspector)


def _source(command: Command, inspector: Inspector) -> str | None:
    if not command.args:
        return None
    scope = command.scope
    with scope.calling(command.args if command.args[1:] else scope.parameters):
        printed = _file(command.args[0], scope, command, inspector)
    if printed is None:  # a file that cannot be read may set anything
        scope.unsure.update(scope.variables)
        scope.unset = None
    return printed


def _eval(command: Command, inspector: Inspector) -> str:
    return inspector.script(" ".join(command.args), command.scope, command.stdin)


def _trap(command: Command, inspector: Inspector) -> str:
    with inspector.disk.choosing_its_own_paths():  # its variables may be set later
        return inspector.script("".join(Options(command.args).operands[:1]), command.scope.child())


def _later(command: Command, inspector: Inspector) -> str:
    return inspector.script(command.stdin or "", command.scope.child())


def _package_script(command: Command, inspector: Inspector) -> str | None:
    is_npm, valued = command.program == "npm", f"{_FOLDER} {_OTHER_PACKAGE}"
    options = Options(command.args, valued, stop=not is_npm)  # npm keeps all the options before `--` for itself
    name, *args = options.operands or [""]
    if name == "workspace" and args[1:]:
        return inspector.execute(command.running([command.program, "--workspace", *args]))
    if name in ("run", "run-script"):
        options = Options(command.args, valued, stop=not is_npm, skip=1)
        name, *args = options.operands[1:] or [""]
    elif is_npm:
        name = _NPM_SHORTHANDS.get(name, "")
    elif name in _MANAGER_COMMANDS.split() and (name, command.program) != ("deploy", "yarn"):
        return None
    if not name:
        return None
    args = [word for word in args if word != "--"]
    scope = command.scope.child(cwd=options.value(_FOLDER))
    nearest = None if options.has(_OTHER_PACKAGE) else inspector.disk.nearest("package.json", scope)
    scope.cwd, text = nearest or (scope.cwd, "")
    inspector.step(len(text) // 10)
    package = Package(text)
    scripts = package.scripts
    if name not in scripts:
        if not scripts:
            judge_by_name("publish" if name == "release" else name, f"{command.program} run {name}", command)
        return None if is_npm else inspector.execute(Command([name, *args], scope, command.stdin))
    for script in package.with_hooks(name):
        with inspector.inside(f"the script {script!r} of package.json"):
            inspector.script(f"{scripts[script]} {shlex.join(args) if script == name else ''}", scope.child())
    return UNKNOWN


def _run_all(command: Command, inspector: Inspector) -> str:
    for name in Options(command.args).operands:
        inspector.execute(command.running(["npm", "run", *name.split()]))
    return UNKNOWN


def _make(command: Command, inspector: Inspector) -> None:
    is_make = command.program != "just"
    options = Options(command.args, "-C -f -I -o -W --directory --file --makefile --justfile")
    if options.has("-n -q --dry-run --just-print --question --help --version --list --show --summary"):
        return
    scope = command.scope.child(cwd=options.value("-C --directory"))
    given = assignments(options.operands)
    goals = [word for word in options.operands if "=" not in word and not word.isdecimal()]

    def read(path: str) -> str | None:
        text = inspector.disk.text(path, scope)
        inspector.step(len(text or "") * 2)
        return text

    names = options.values("-f --file --makefile --justfile") or (MAKEFILES if is_make else JUSTFILES)
    variables = {**scope.variables, "CURDIR": scope.cwd, "PWD": scope.cwd, **given}
    recipes = Recipes(scope.cwd, names, read, variables, is_make=is_make)
    for goal in goals if is_make else goals[:1]:
        if goal not in recipes.targets:
            judge_by_name(goal, f"{command.program} {goal}", command)
    for target in recipes.reached_from(goals or recipes.default_goals()):
        with inspector.inside(f"the target {target!r} of {recipes.files[0]}"):
            for line in recipes.commands(target):
                inspector.script(line, scope.child(given))


def _by_name(command: Command, inspector: Inspector) -> None:
    """A task runner whose files the gate does not read."""
    options = Options(command.args, "-e -s")
    if not options.has("-n --dry --list"):
        for name in [word for word in options.operands if word != "run"][:1] + options.values("-e -s"):
            judge_by_name(name, f"{command.program} {name}", command)


LAUNCHERS: dict[str, Launcher] = {
    " ".join(SHELLS): _shell,
    "source .": _source,
    "eval": _eval,
    "trap": _trap,
    "at batch": _later,
    "npm pnpm yarn bun": _package_script,
    "npm-run-all run-s run-p": _run_all,
    "make gmake just": _make,
    "task rake invoke inv nox tox mage gulp grunt turbo poe": _by_name,
}
