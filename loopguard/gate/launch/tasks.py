"""Task runners: the scripts in package.json, and the recipes in a Makefile or a justfile."""

import shlex

from loopguard.gate.launch.inspector import Inspector, Launcher
from loopguard.gate.launch.scripts import judge_by_name
from loopguard.project.package import Package
from loopguard.project.recipes import JUSTFILES, MAKEFILES, Recipes
from loopguard.shell.model import UNKNOWN, Command, Options, Scope, assignments

_FOLDER = "--prefix -C --dir --cwd"
_OTHER_PACKAGE = "-w --workspace -F --filter"
_NPM_SHORTHANDS = {"test": "test", "t": "test", "start": "start", "stop": "stop", "restart": "restart"}
_MANAGER_COMMANDS = """add audit bin cache ci config create dedupe deploy dlx exec i info init install link list ls
login outdated pack publish remove rm unlink up update upgrade version why workspace workspaces x"""


def _package_script(command: Command, inspector: Inspector) -> str | None:
    options = Options(command.args, f"{_FOLDER} {_OTHER_PACKAGE}", stop=True)
    name, *args = options.operands or [""]
    if name == "workspace" and args[1:]:
        return inspector.execute(command.running([command.program, "--workspace", *args]))
    is_explicit = name in ("run", "run-script")
    if is_explicit:
        later = Options(args, f"{_FOLDER} {_OTHER_PACKAGE}", stop=True)
        options.add(later)
        name, *args = later.operands or [""]
    elif command.program == "npm":
        name = _NPM_SHORTHANDS.get(name, "")
    elif name in _MANAGER_COMMANDS.split() and (name, command.program) != ("deploy", "yarn"):
        return None
    if not name:
        return None
    if command.program == "npm":  # npm keeps the options before `--` for itself
        options.add(own := Options(args, f"{_FOLDER} {_OTHER_PACKAGE}"))
        args = own.operands
    args = [word for word in args if word != "--"]
    scope = command.scope.child(cwd=options.value(_FOLDER))
    package = Package("" if options.has(_OTHER_PACKAGE) else _nearest_package(scope, inspector))
    scripts = package.scripts
    if name not in scripts:
        if not scripts:
            judge_by_name("publish" if name == "release" else name, f"{command.program} run {name}", command)
        return None if command.program == "npm" else inspector.execute(Command([name, *args], scope, command.stdin))
    for script in package.with_hooks(name):
        label = f"the script {script!r} of package.json"
        if not inspector.is_open(label):
            with inspector.inside(label):
                inspector.script(f"{scripts[script]} {shlex.join(args) if script == name else ''}", scope.child())
    return UNKNOWN


def _nearest_package(scope: Scope, inspector: Inspector) -> str:
    """The text of the nearest package.json, whose folder becomes the scope's."""
    if not (found := inspector.disk.nearest("package.json", scope)):
        return ""
    scope.cwd, text = found
    inspector.step(len(text) // 10)
    return text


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
        label = f"the target {target!r} of {recipes.files[0]}"
        if not inspector.is_open(label):
            with inspector.inside(label):
                for line in recipes.commands(target):
                    inspector.script(line, scope.child(given))


def _by_name(command: Command, inspector: Inspector) -> None:
    """A task runner whose files the gate does not read."""
    options = Options(command.args, "-e -s")
    if not options.has("-n --dry --list"):
        for name in [word for word in options.operands if word != "run"][:1] + options.values("-e -s"):
            judge_by_name(name, f"{command.program} {name}", command)


LAUNCHERS: dict[str, Launcher] = {
    "npm pnpm yarn bun": _package_script,
    "npm-run-all run-s run-p": _run_all,
    "make gmake just": _make,
    "task rake invoke inv nox tox mage gulp grunt turbo poe": _by_name,
}
