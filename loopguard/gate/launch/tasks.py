"""Task runners: the scripts in package.json, and the recipes in a Makefile or a justfile."""

import json
import re
import shlex
from typing import NamedTuple

from loopguard.gate.launch.inspector import Inspector, Launcher
from loopguard.gate.launch.scripts import judge_by_name
from loopguard.shell.model import UNKNOWN, Command, Options, Scope, assignments

_FOLDER = "--prefix -C --dir --cwd"
_OTHER_PACKAGE = "-w --workspace -F --filter"
_NPM_SHORTHANDS = {"test": "test", "t": "test", "start": "start", "stop": "stop", "restart": "restart"}
_MANAGER_COMMANDS = """add audit bin cache ci config create dedupe deploy dlx exec i info init install link list ls
login outdated pack publish remove rm unlink up update upgrade version why workspace workspaces x"""

_VARIABLE = re.compile(r"(?:export\s+|override\s+)?([\w.-]++)\s*+(\?=|\+=|:{0,2}=)\s*(.*)")
_TARGET = re.compile(r"([^\s:=#][^:=#]*+)::?(?!=)([^;#]*+)(?:;(.*))?.*")
_REFERENCE = re.compile(r"\$(?:\$|[@<^*?]|\([^()]*+\)|\{[^{}]*+\})|\{\{[^{}]*+\}\}")
_CONDITIONAL = re.compile(r"\s*(ifn?eq|ifn?def|else|endif)\b\s*(.*)")
_MAX_EXPANDED = 20_000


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
    scripts = {} if options.has(_OTHER_PACKAGE) else _scripts(scope, inspector)
    if name not in scripts:
        if not scripts:
            judge_by_name("publish" if name == "release" else name, f"{command.program} run {name}", command)
        return None if command.program == "npm" else inspector.execute(Command([name, *args], scope, command.stdin))
    for script in (f"pre{name}", name, f"post{name}"):
        label = f"the script {script!r} of package.json"
        if script in scripts and not inspector.is_open(label):
            with inspector.inside(label):
                inspector.script(f"{scripts[script]} {shlex.join(args) if script == name else ''}", scope.child())
    return UNKNOWN


def _scripts(scope: Scope, inspector: Inspector) -> dict[str, object]:
    """The scripts of the nearest package, whose folder becomes the scope's."""
    if not (found := inspector.disk.nearest("package.json", scope)):
        return {}
    scope.cwd, text = found
    inspector.step(len(text) // 10)
    try:
        return dict(json.loads(text)["scripts"])
    except (ValueError, KeyError, TypeError):
        return {}


def _run_all(command: Command, inspector: Inspector) -> str:
    for name in Options(command.args).operands:
        inspector.execute(command.running(["npm", "run", *name.split()]))
    return UNKNOWN


class _Recipe(NamedTuple):
    needs: list[str]
    lines: list[str]


class _Recipes:
    """The plain part of a Makefile or a justfile: variables, conditionals, targets and what they need."""

    def __init__(self, text: str, given: dict[str, str], is_make: bool) -> None:
        self.variables = {"MAKE": "make", "RM": "rm -f", **given}
        self.targets: dict[str, _Recipe] = {}
        current: list[_Recipe] = []
        branches: list[bool | None] = []  # None: it cannot be told, so both sides count
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("\t" if is_make else ("\t", " ")):
                for recipe in current if False not in branches[-20:] else ():
                    recipe.lines.append(line.strip().lstrip("@+-"))
            elif is_make and (conditional := _CONDITIONAL.match(line)):
                word, test = conditional.groups()
                last = branches.pop() if branches and word in ("else", "endif") else None
                if word == "else":
                    branches.append(None if last is None else not last)
                elif word != "endif":
                    branches.append(self._holds(word, test))
            elif False in branches[-20:]:
                continue
            elif line.startswith("define "):
                current = []
            elif variable := _VARIABLE.match(line.strip()):
                name, operator, value = variable.groups()
                if name not in given and not (operator == "?=" and name in self.variables):
                    before = f"{self.variables.get(name, '')} " if operator == "+=" else ""
                    value = value.partition("#")[0].strip() if is_make else value.strip("\"'")
                    self.variables[name] = (before + value)[:_MAX_EXPANDED]
            elif target := _TARGET.fullmatch(line):
                names = self.expand(target[1].lstrip("@")).split()[: 50 if is_make else 1]
                current = [self.targets.setdefault(name, _Recipe([], [])) for name in names]
                for recipe in current:
                    recipe.needs.extend(self.expand(target[2]).split())
                    recipe.lines.extend([target[3]] if target[3] else [])

    def default(self) -> list[str]:
        first = [name for name in self.targets if not name.startswith(".") and "%" not in name][:1]
        return self.variables.get(".DEFAULT_GOAL", "").split() or first

    def expand(self, text: str) -> str:
        def value(reference: re.Match[str]) -> str:
            return "\0" if reference[0] == "$$" else self.variables.get(reference[0].strip("$(){} "), UNKNOWN)

        for _ in range(6):  # values refer to other values
            if len(text) < _MAX_EXPANDED and ("$" in text or "{{" in text):
                text = _REFERENCE.sub(value, text, count=100)
        return text.replace("\0", "$")

    def _holds(self, word: str, test: str) -> bool | None:
        if word.endswith("def"):
            return (test.strip() in self.variables) == (word == "ifdef")
        if re.search(r"\$\(\w+ ", test):  # a function
            return None
        left, _, right = self.expand(test).replace(UNKNOWN, "").strip("() ").partition(",")
        return (left.strip() == right.strip()) == (word == "ifeq")


def _make(command: Command, inspector: Inspector) -> None:
    is_make = command.program != "just"
    options = Options(command.args, "-C -f -I -o -W --directory --file --makefile --justfile")
    if options.has("-n -q --dry-run --just-print --question --help --version --list --show --summary"):
        return
    scope = command.scope.child(cwd=options.value("-C --directory"))
    given = assignments(options.operands)
    goals = [word for word in options.operands if "=" not in word and not word.isdecimal()]
    usual = ["GNUmakefile", "makefile", "Makefile"] if is_make else ["justfile", "Justfile", ".justfile"]
    texts = {
        name: inspector.disk.text(name, scope) for name in options.values("-f --file --makefile --justfile") or usual
    }
    name, text = next(((name, text) for name, text in texts.items() if text is not None), ("", ""))
    inspector.step(len(text) * 2)
    recipes = _Recipes(text, {**scope.variables, "CURDIR": scope.cwd, "PWD": scope.cwd, **given}, is_make)
    for goal in goals if is_make else goals[:1]:
        if goal not in recipes.targets:
            judge_by_name(goal, f"{command.program} {goal}", command)
    pending, seen = goals or recipes.default(), set()
    while pending:
        goal = pending.pop()
        label = f"the target {goal!r} of {name}"
        if goal in seen or goal not in recipes.targets or inspector.is_open(label):
            continue
        seen.add(goal)
        pending += recipes.targets[goal].needs
        recipes.variables["@"] = goal
        with inspector.inside(label):
            for line in recipes.targets[goal].lines:
                inspector.script(recipes.expand(line), scope.child(given))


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
