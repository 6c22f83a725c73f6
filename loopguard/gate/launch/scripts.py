"""Shells, and the scripts that they are given."""

import posixpath
import re

from loopguard.gate.calls import Held
from loopguard.gate.launch.inspector import Inspector, Launcher
from loopguard.shell.model import DOWNLOADED, SHELLS, UNKNOWN, Command, Options, Scope, is_known

_GENERATED = re.compile(r"(?:^|/)(?:configure|config\.status|libtool|gradlew|mvnw)$|/node_modules/|venv/bin/")
_SHIPPING = re.compile(r"(?:deploy|publish)(?:[-_:.](?!.*(?:check|test|dry|local|lint|plan|build))[\w:.-]*)?")


def judge_by_name(name: str, what: str, command: Command) -> None:
    """For a script or task that cannot be read: one called deploy or publish is taken at its word."""
    is_shipping = _SHIPPING.fullmatch(posixpath.basename(name)[:100])
    if is_shipping and not (command.asks_for_help() or command.is_dry_run()):
        raise Held(f"{what} looks like a deploy or a release, and the gate cannot read what it does")


def refuse_download(text: str) -> None:
    """Hold code that comes straight from another host."""
    if text.strip() == DOWNLOADED:
        raise Held("it runs code straight from another host, which the gate cannot read", "decision")


def by_path(command: Command, inspector: Inspector) -> str | None:
    """A program that is named by its path, and may be a script."""
    word = command.argv[0]
    text = None if _GENERATED.search(word) else inspector.disk.text(word, command.scope)
    if text is None:
        judge_by_name(word, word, command)
        return None
    if not is_known(text[:1]):
        return None  # a program that the call builds or fetches
    interpreter = text[2:200].partition("\n")[0].split() if text.startswith("#!") else []
    return inspector.execute(command.running([*(interpreter or ["sh"]), *command.argv]))


def _text(text: str, scope: Scope, inspector: Inspector, stdin: str | None = None) -> str:
    refuse_download(text)
    return inspector.script(text, scope, stdin)


def _file(word: str, scope: Scope, command: Command, inspector: Inspector) -> str | None:
    text = None if _GENERATED.search(word) else inspector.disk.input(word, command)
    if text is None:
        judge_by_name(word, word, command)
        return None
    if not inspector.is_open(word):
        scope.variables["BASH_SOURCE"] = word
        with inspector.inside(word):
            return _text(text, scope, inspector, command.stdin)
    return UNKNOWN


def _shell(command: Command, inspector: Inspector) -> str | None:
    args = [f"-{word[1:]}" if word in ("+o", "+e", "+x", "+u") else word for word in command.args]
    options, scope = Options(args, "-o -O --rcfile --init-file", stop=True), command.scope.child()
    operands = options.operands
    if options.has("-n --version --help"):
        return None
    if options.has("-c") and operands:
        scope.parameters = operands[1:] or [command.program]
        return _text(operands[0], scope, inspector, command.stdin)
    if options.has("-s") or operands[:1] in ([], ["-"]):
        scope.parameters = [command.program, *operands]
        return _text(command.stdin or "", scope, inspector)
    scope.parameters = operands
    if inspector.is_exempt(command.running(operands)):
        return UNKNOWN
    return _file(operands[0], scope, command, inspector)


def _source(command: Command, inspector: Inspector) -> str | None:
    if not command.args:
        return None
    scope, outer = command.scope, command.scope.parameters
    if command.args[1:]:
        scope.parameters = command.args
    printed = _file(command.args[0], scope, command, inspector)
    scope.parameters = outer
    scope.resume()
    if printed is None:  # a file that cannot be read may set anything
        scope.unsure.update(scope.variables)
    return printed


def _eval(command: Command, inspector: Inspector) -> str:
    return _text(" ".join(command.args), command.scope, inspector, command.stdin)


def _trap(command: Command, inspector: Inspector) -> str:
    return inspector.script("".join(Options(command.args).operands[:1]), command.scope.child())


def _later(command: Command, inspector: Inspector) -> str:
    return inspector.script(command.stdin or "", command.scope.child())


LAUNCHERS: dict[str, Launcher] = {
    " ".join(SHELLS): _shell,
    "source .": _source,
    "eval": _eval,
    "trap": _trap,
    "at batch": _later,
}
