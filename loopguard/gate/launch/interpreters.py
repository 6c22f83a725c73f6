"""Programs in other languages, given inline or as a file, and the commands that they plainly run."""

import re
import shlex
from collections.abc import Iterator

from loopguard.gate.launch import python
from loopguard.gate.launch.scripts import Inspector, Launcher, read_script, refuse_download
from loopguard.shell.model import SHELLS, UNKNOWN, Command, Options, Scope
from loopguard.shell.source import unescape
from loopguard.shell.walk import commands_in
from loopguard.shell.wrappers import command_starts

# For each program: the options that carry code, and the others that take a value.
_INTERPRETERS = {
    "python": ("-c", "-W -X"),
    "pypy": ("-c", "-W -X"),
    "node": ("-e -p --eval --print", "-r --require --import --loader"),
    "tsx": ("-e", ""),
    "ts-node": ("-e", "-P"),
    "ruby": ("-e", "-I -r"),
    "perl": ("-e -E", "-I -M"),
    "php": ("-r", "-d"),
}
_MODULES = {"awscli": "aws", "loopguard.cli": "loopguard"}
_ENTRY_POINTS = ("manage.py", "setup.py", "artisan", "console", "rails", "rake")  # the tables know them by name

_STRING = r""""(?>[^"\\\n]|\\.)*+"|'(?>[^'\\\n]|\\.)*+'|`(?>[^`\\]|\\.)*+`"""
_CALL = re.compile(
    r"(?<![\w$])(?<!/\.)(?P<name>exec(?:File)?(?:Sync)?|spawn(?:Sync)?|execa|system|shell_exec|passthru|popen|rm(?:dir)?Sync"
    r"|(?<=\.)rm|unlink(?:Sync)?|rm_rf|rmtree|readFileSync|fetch|axios\.(?:post|put|patch|delete))\s{0,9}\(?\s{0,9}"
    rf"(?P<args>(?>(?:{_STRING})[\s,\[\]]{{0,40}})++)(?P<options>\{{[^{{}}]{{0,300}})?"
    rf"|(?P<string>{_STRING})|(?<!\S)(?://|#)[^\n]*+|/\*(?>[^*]|\*(?!/))*+|[\"'][^\n]*+"
)


def scripts_run_by(text: str, folder: str) -> Iterator[str]:
    """The paths that shell text runs, themselves or through a wrapper or an interpreter. None of them need exist."""
    for outer in commands_in(text, Scope({}, folder)):
        command = outer.running(outer.argv[command_starts(outer.argv)[-1] :])
        program, words = command.program, command.argv[:1]
        if program in (*SHELLS, "source", ".", *_INTERPRETERS):
            inline, valued = _INTERPRETERS.get(program, ("-c", "-o -O"))
            options = Options(command.args, f"{inline} {valued}", stop=True)
            if program in SHELLS and options.has(inline):
                yield from scripts_run_by(options.value(inline) or "", command.scope.cwd)
            words = [] if options.has(f"{inline} -m") else options.operands[:1]
        elif "/" not in words[0] and not words[0].endswith(".py"):  # a program on PATH, unless as in `uv run judge.py`
            continue
        yield from map(command.scope.path, words)


def _interpret(command: Command, inspector: Inspector) -> str | None:
    inline, valued = _INTERPRETERS[command.program]
    args = command.args
    options = Options(args, f"{inline} {valued}", stop=True)
    is_python = command.program in ("python", "pypy")
    if is_python and options.has("-m"):
        start = next(index for index, word in enumerate(args) if re.match(r"-(?!-)[^WXcm]*m", word))
        module, *rest = [word for word in [args[start].partition("m")[2], *args[start + 1 :]] if word] or [""]
        return inspector.execute(command.running([_MODULES.get(module) or module.removesuffix(".__main__"), *rest]))
    if options.has("--version -V --check -l") or (options.has("-c") and not is_python):
        return None
    if options.has(inline):
        _code("\n".join(options.values(inline)), options.operands, command, inspector)
    elif options.operands[:1] in ([], ["-"]):
        _code(command.stdin or "", options.operands[1:], command, inspector)
    else:
        _file(options.operands, command, inspector)
    return None


def _file(argv: list[str], command: Command, inspector: Inspector) -> None:
    word, *args = argv
    if inspector.is_exempt(command.running(argv)):
        return
    if (name := word.rpartition("/")[2]) in _ENTRY_POINTS:
        inspector.execute(command.running([name, *args]))
    text = read_script(word, command, inspector)
    if text is not None and not ("--help" in args and command.running(argv).asks_for_help()):
        with inspector.inside(word):
            _code(text, args, command, inspector, command.scope.path(word))


def _code(text: str, args: list[str], command: Command, inspector: Inspector, path: str = UNKNOWN) -> None:
    refuse_download(text)
    inspector.step(len(text))
    if command.program in ("python", "pypy"):
        found = python.effects(text, args, {**command.scope.inherited, **command.scope.variables, "__file__": path})
    else:
        found = _effects(text, backticks_run=command.program in ("ruby", "perl", "php"))
    with inspector.disk.choosing_its_own_paths():
        for shell_text in found:
            inspector.script(shell_text, command.scope.child())


def _effects(text: str, backticks_run: bool) -> Iterator[str]:
    """As shell text, the calls with literal arguments that stand outside strings and comments."""
    for match in _CALL.finditer(text):
        if backticks_run and (match["string"] or "").startswith("`"):
            yield _value(match["string"])
        if not (name := match["name"]):
            continue
        words = [_value(literal) for literal in re.findall(_STRING, match["args"])]
        if name.startswith(("rm", "unlink")):
            yield shlex.join(["rm", "-r", words[0]])
        elif name == "readFileSync":
            yield shlex.join(["cat", words[0]])
        elif name.startswith(("fetch", "axios")):
            method = re.search(r"method\W+(\w+)", match["options"] or "")
            if words[0].startswith("http") and (verb := name.partition(".")[2] or (method and method[1])):
                yield shlex.join(["curl", "-X", verb, words[0]])
        else:
            yield words[0] if len(words) == 1 else shlex.join(words)


def _value(literal: str) -> str:
    return re.sub(r"[$#]\{[^{}]*+\}", UNKNOWN, unescape(literal[1:-1]))


def _awk(command: Command, inspector: Inspector) -> None:
    program = "".join(Options(command.args, "-F -v -f").operands[:1])
    if "system" in program:
        _code(program, [], command, inspector)


def _as_node(command: Command, inspector: Inspector) -> str | None:
    """Deno and Bun run the same code as Node, behind subcommands of their own."""
    options = Options(command.args, "-e -p --eval --print -c --config")
    first, *rest = options.operands or [""]
    if code := rest[:1] if first == "eval" else options.values("-e -p --eval --print"):
        return inspector.execute(command.running(["node", "-e", *code]))
    argv = rest if first == "run" else options.operands
    if argv and re.search(r"\.[cm]?[jt]sx?$", argv[0]):
        return inspector.execute(command.running(["node", *argv]))
    return None


LAUNCHERS: dict[str, Launcher] = {" ".join(_INTERPRETERS): _interpret, "deno bun": _as_node, "awk gawk mawk": _awk}
