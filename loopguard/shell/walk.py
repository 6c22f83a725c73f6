"""Walks shell text in the order a shell would run it, and hands each simple command to a host.

A branch is left out only when the call itself shows that it cannot run.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from fnmatch import fnmatchcase
from itertools import dropwhile, islice
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple, Protocol

from tree_sitter import Node

from loopguard.shell.model import (
    ASSIGNMENT,
    PARAMETERS,
    UNKNOWN,
    Command,
    Options,
    Scope,
    TooComplex,
    assignments,
    is_known,
)
from loopguard.shell.source import TEXT_INPUT, prepare, text_of, tree_of
from loopguard.shell.words import Words

MAX_ROUNDS = 100
_MAX_LISTING_STEPS = 10_000

_ORDERS = {"-eq": eq, "-ne": ne, "-gt": gt, "-ge": ge, "-lt": lt, "-le": le}
_ASSIGNED = re.compile(r"\b(\w++)\+?=")
_READS_LINES = re.compile(r"while\s+(?:IFS=\S*\s+)?read\s")
_JUMP = re.compile(r"\b(?:break|continue)\b")
_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{", "}"))
_EXPANDING = frozenset(("command_substitution", "process_substitution", "string", "concatenation", "expansion"))
_BACKGROUND = re.compile(rb" *+&(?![&>])")
_ASSIGNS_UNSEEN = re.compile(r"\(\([^()]*+|\blet [^\n;]*+|\bprintf -v \w+")
_TESTS = re.compile(r"(?:\[ |\btest |\bcase )[^\n;]*+|\$\{\w++:?\?")

_Ways = dict[bool, list[Scope]]  # a copy of the scope at the end of each way through a statement, by its success


class _Stage(NamedTuple):
    node: Node
    redirects: list[Node]


class Host(Protocol):
    """What the walk reports to."""

    def execute(self, command: Command) -> str:
        """Take the command, and say what it would print."""

    def read(self, word: str, scope: Scope) -> str:
        """Take a redirection from a file, and give the file's text."""

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        """Take a redirection to a file, with the text that the file would hold."""

    def lacks(self, folder: str) -> bool:
        """Whether the folder is surely not there."""

    def step(self, characters: int = 0) -> None:
        """Count a unit of work, and more for long text, against the host's limit."""


def walk(text: str, scope: Scope, host: Host, stdin: str | None = None) -> str:
    """Show the host every command that the text may run. Returns what it would print."""
    plain, literals = prepare(text)
    code, root = tree_of(plain)
    for statement in _ASSIGNS_UNSEEN.findall(plain):
        scope.unsure.update(re.findall(r"[A-Za-z_]\w*", statement))
    scope.tested = scope.tested.union(re.findall(r"\b\w++(?!=)", " ".join(_TESTS.findall(plain))))
    walker = _Walker(code, literals, host)
    printed = walker.visit(root, scope, stdin)
    for statement in [root] if root.is_error else root.children:
        if statement.has_error:
            with _may_not_run(scope):
                walker.split_broken(text_of(statement), scope)
    return printed


def commands_in(text: str, scope: Scope | None = None) -> list[Command]:
    """The commands that the text may run, as far as it can be read. Its assignments change `scope`.

    A redirection to a file is listed as `tee FILE`.
    """
    lister = _Lister()
    with suppress(TooComplex, RecursionError):
        walk(text, scope or Scope({}, UNKNOWN), lister)
    return lister.commands


class _Lister:
    """A host that knows no file and no program's output."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.steps_left = _MAX_LISTING_STEPS

    def execute(self, command: Command) -> str:
        self.commands.append(Command(command.argv, copy(command.scope), command.stdin))  # a later `cd` must not move it
        return UNKNOWN

    def read(self, word: str, scope: Scope) -> str:
        return UNKNOWN

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        self.commands.append(Command(["tee", word], scope))

    def lacks(self, folder: str) -> bool:
        return False

    def step(self, characters: int = 0) -> None:
        self.steps_left -= 1 + characters // 200
        if self.steps_left < 0:
            raise TooComplex("too long")


class _Walker:
    def __init__(self, code: bytes, literals: dict[int, str], host: Host) -> None:
        self.code = code
        self.host = host
        self.words = Words(literals, self.substitute, host.step)

    def visit(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node] = ()) -> str:
        self.host.step(5 * (len(scope.variables) + len(scope.functions)))  # a big scope is slow to copy
        if scope.ended:
            return ""
        kind = node.type
        if redirects and kind not in ("command", "negated_command"):
            stdin = self.input(redirects, scope, stdin)
            return self.output(redirects, scope, self.visit(node, scope, stdin))
        match kind:
            case "command":
                for other in scope.alternatives(" ".join(map(text_of, (node, *redirects)))):
                    self.command(node, other, stdin, redirects)
                return self.command(node, scope, stdin, redirects)
            case "negated_command":
                return self.visit(node.named_children[0], scope, stdin, redirects)
            case "redirected_statement" if not node.child_by_field_name("body"):
                return self.output(node.named_children, scope, self.input(node.named_children, scope, None) or "")
            case "list" | "pipeline" | "redirected_statement":
                return self.statement(node, scope, stdin)
            case "program":
                return self.program(node.named_children, scope, stdin)
            case "subshell":
                return self.sequence(node.named_children, scope.child(), stdin)
            case "variable_assignment":
                self.assign(node, scope)
            case "declaration_command" if any(child.type in _EXPANDING for child in node.named_children):
                scope.unset = None  # as in `export $(cat .env)`
                return self.sequence(node.named_children, scope, stdin)
            case "function_definition":
                self.define(node, scope)
            case "for_statement":
                self.for_loop(node, scope, stdin)
            case "case_statement":
                self.case_statement(node, scope, stdin)
            case "if_statement":
                return self.if_statement(node, scope, stdin)
            case "while_statement" | "c_style_for_statement":
                self.while_loop(node, scope, stdin)
            case _ if kind in _EXPANDING:
                self.words.value(node, scope)
            case _:
                return self.sequence(node.named_children, scope, stdin)
        return ""

    def program(self, statements: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        """If it starts with a `cd` that fails, the rest runs where the shell was."""
        cwd, printed = scope.cwd, self.sequence(statements[:1], scope, stdin)
        if scope.cwd != cwd and self.host.lacks(scope.cwd):
            scope.cwd = cwd
        return printed + self.sequence(statements[1:], scope, stdin)

    def sequence(self, nodes: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        printed = []
        for node in nodes:
            own_scope = scope
            if _BACKGROUND.match(self.code, node.end_byte):  # asking the tree for siblings takes quadratic time
                own_scope = scope.child()
                own_scope.in_background = True
            printed.append(self.visit(node, own_scope, stdin))
        return "".join(printed)

    def statement(self, node: Node, scope: Scope, stdin: str | None) -> str:
        """Unless it tests something, it is expected to succeed: `cd app && D=out` does not leave `D` unset."""
        start = scope.child()
        printed, ways = self.chain(node, scope, stdin)
        for way in () if _TESTS.search(text_of(node)) else ways[False]:
            way.unsure |= scope.variables.keys() - way.variables.keys()
        scope.join(start, ways[False] + ways[True])
        return printed

    def chain(self, node: Node, scope: Scope, stdin: str | None) -> tuple[str, _Ways]:
        """Walk `a && b | c || d`. Each pipeline goes on from the ways that its operator lets through."""
        start, printed = scope.child(), []
        ways: _Ways = {True: [start], False: []}
        for needs_success, stages in _pipelines(node):
            if ways[needs_success]:
                scope.join(start, ways[needs_success])
                ways[needs_success] = []
                first, *others = stages
                outcome = None if others or first.redirects else self.outcome(first.node, scope)
                printed.append(self.pipeline(stages, scope, stdin))
                end = scope.child()
                for success in (True, False) if outcome is None else (outcome,):
                    ways[success].append(end)
        return "".join(printed), ways

    def pipeline(self, stages: Sequence[_Stage], scope: Scope, stdin: str | None) -> str:
        """Each stage runs in a subshell, but for the last one in some shells."""
        *others, last = stages
        for stage in others:
            stdin = self.visit(stage.node, scope.child(), stdin, stage.redirects)
        with _may_not_run(scope) if others else nullcontext():
            return self.visit(last.node, scope, stdin, last.redirects)

    def command(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node]) -> str:
        argv: list[str] = []
        own_scope = scope
        redirects = list(redirects)
        for child in node.children:
            if child.type == "variable_assignment":
                own_scope = scope.child() if own_scope is scope else own_scope
                self.assign(child, own_scope)
            elif child.type == "file_redirect":
                redirects.append(child)
            elif child.type == "subshell":  # as in `time (...)`
                self.visit(child, scope, stdin)
            else:
                argv += self.words.fields(child, scope)
        for redirect in redirects:  # in `git 2>&1 push` the grammar puts `push` under the redirection
            for word in redirect.children_by_field_name("destination")[1:]:
                argv += self.words.fields(word, scope)
        if argv[:1] == ["read"]:  # `IFS= read name` sets the name for the rest of the text too
            own_scope = scope
        return self.output(redirects, scope, self.run(argv, own_scope, self.input(redirects, scope, stdin)))

    def run(self, argv: list[str], scope: Scope, stdin: str | None) -> str:
        while argv and argv[0] in _KEYWORDS:
            argv = argv[1:]
        if not argv:
            return ""
        command = Command(argv, scope, stdin)
        if function := scope.functions.pop(argv[0], None):  # out of the table while it runs, which ends recursion
            printed = function(command)
            scope.functions[argv[0]] = function
            return printed
        printed = self.host.execute(command)
        _apply_builtin(command, scope)
        return printed

    def input(self, redirects: Sequence[Node], scope: Scope, stdin: str | None) -> str | None:
        for descriptor, operator, target in _parts(redirects):
            if operator == "<":
                word = self.words.value(target, scope)
                stdin = word if descriptor == TEXT_INPUT else self.host.read(word, scope)
        return stdin

    def output(self, redirects: Sequence[Node], scope: Scope, printed: str) -> str:
        for descriptor, operator, target in _parts(redirects):
            if ">" in operator and not (operator == ">&" and target.type == "number"):
                is_stdout = descriptor in ("", "1")
                text = printed if is_stdout else UNKNOWN
                self.host.write(self.words.value(target, scope), scope, text, ">>" in operator)
                printed = "" if is_stdout else printed
        return printed

    def substitute(self, node: Node, scope: Scope) -> str:
        inner, statements = scope.child(), node.named_children
        if statements and statements[0].type == "file_redirect":  # `$(<file)`
            return self.input(statements, inner, None) or ""
        printed = self.sequence(statements, inner, None)
        if node.type == "command_substitution":
            return printed
        self.host.write(pipe := f"/dev/fd/{node.start_byte + 10}", scope, printed)
        return pipe

    def assign(self, node: Node, scope: Scope) -> None:
        name, value = text_of(node.children[0]), node.child_by_field_name("value")
        adds = node.children[1].type == "+="
        if value is not None and value.type == "array":
            items = [field for item in value.named_children for field in self.words.fields(item, scope)]
            scope.arrays[name] = (scope.arrays.get(name, []) if adds else []) + items
            return

        def value_in(each: Scope) -> str:
            text = "" if value is None else self.words.value(value, each)
            return (each.variables.get(name, UNKNOWN) if adds else "") + text

        otherwise = list(map(value_in, scope.alternatives(text_of(node))))
        scope.assign(name, value_in(scope), *otherwise)
        if value is not None and not _is_sure(value, scope):
            scope.unsure.add(name)

    def define(self, node: Node, scope: Scope) -> None:
        own_variables = re.findall(r"\blocal (\w+)", text_of(node))

        def call(command: Command) -> str:
            script = (command.scope.parameters or ["sh"])[0]
            with command.scope.calling([script, *command.args]):
                printed = self.sequence(node.children_by_field_name("body"), command.scope, command.stdin)
            command.scope.unsure.update(own_variables)  # their values from before the call are back
            return printed

        scope.functions[text_of(node.named_children[0])] = call

    def split_broken(self, text: str, scope: Scope) -> None:
        """After a syntax error the tree may lack commands, so take whatever stands between operators for one."""
        text = re.sub(r"(?m)^[ \t]*+[\w|*-]++\)", "", text)  # the patterns of a `case`
        for piece in re.split(r"[;&|()\n]", re.sub(r"\d?(?:[<>]&|&>|[<>])+ *[^\s;&|()]*", " ", text)):
            words = [self.words.loosely(word, scope) for word in piece.split()]
            self.run(list(dropwhile(lambda word: word in _KEYWORDS or ASSIGNMENT.match(word), words)), scope, None)

    # The statements that choose or repeat.

    def outcome(self, node: Node, scope: Scope) -> bool | None:
        """Whether the statement would succeed, if that can be told."""
        if node.type == "variable_assignment" and "$(" not in text_of(node):
            return True
        if node.type not in ("test_command", "command") or node.end_byte - node.start_byte > 400:
            return None
        if "(" in text_of(node) or not _is_sure(node, scope):
            return None
        if node.type == "command":
            return _decide([self.words.value(part, scope) for part in node.children])
        parts = [part for test in node.named_children for part in test.children]
        return _decide(["test", *(self.words.value(part, scope) for part in parts)])

    def if_statement(self, node: Node, scope: Scope, stdin: str | None) -> str:
        """Each clause goes on from the ways on which the conditions before it have failed."""
        start, printed = scope.child(), ""
        undecided = [start]
        ends: list[Scope] = []
        for conditions, body in _clauses(node):
            if not undecided:
                break
            self.host.step(20 * len(ends))  # many ways are slow to join
            scope.join(start, undecided)
            ways: _Ways = {True: undecided, False: []}
            if conditions:
                self.sequence(conditions[:-1], scope, stdin)
                _, ways = self.chain(conditions[-1], scope, stdin)
            if ways[True]:
                scope.join(start, ways[True])
                printed += self.sequence(body, scope, stdin)
                ends.append(scope.child())
            undecided = ways[False]
        scope.join(start, undecided + ends)
        return printed

    def case_statement(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Walk the item that fits or, if the subject is not known, all of them."""
        subject, *items = node.named_children
        value = self.words.value(subject, scope)
        decided = is_known(value) and _is_sure(subject, scope)
        start = scope.child()
        undecided = [start]
        ends: list[Scope] = []
        for item in items:
            patterns = item.children_by_field_name("value")
            globs = [self.words.loosely(text_of(pattern), start) for pattern in patterns]
            decided = decided and all(is_known(glob) and "(" not in glob for glob in globs)
            if decided and not any(fnmatchcase(value, glob) for glob in globs):
                continue
            self.host.step(20 * len(ends))  # many ways are slow to join
            scope.join(start, undecided)
            self.sequence([child for child in item.named_children if child not in patterns], scope, stdin)
            if item.children_by_field_name("fallthrough"):
                undecided.append(scope.child())
                decided = False
                continue
            ends.append(scope.child())
            if decided or "*" in map(text_of, patterns):
                undecided.clear()
                break
        scope.join(start, undecided + ends)

    def for_loop(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Walk the body once for each value. Only in a loop over the script's arguments are its assignments certain."""
        words, name = node.children_by_field_name("value"), text_of(node.named_children[0])
        body = node.children_by_field_name("body")
        if words:
            values = [field for word in words for field in self.words.fields(word, scope)]
        else:
            values = (scope.parameters or [])[1:]
        over_arguments = [text_of(word) for word in words] in ([], ['"$@"'], ["$@"]) and scope.parameters
        self.host.step(5 * len(text := text_of(node)))
        is_exact = over_arguments and "@" not in scope.unsure and not _JUMP.search(text)
        if not is_exact:
            scope.unsure.update([name], _ASSIGNED.findall(text))
            values = list({"0" if value.isdecimal() else value: value for value in values}.values()) or [UNKNOWN]
        with nullcontext() if is_exact else _may_not_run(scope):
            for value in values[:MAX_ROUNDS]:
                scope.assign(name, value)
                self.sequence(body, scope, stdin)
                scope.ended = scope.ended if is_exact else None

    def while_loop(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Follow each round of a loop that shifts through the arguments or reads lines. Walk any other's body once."""
        text, parts = text_of(node), node.named_children
        self.host.step(5 * len(text))
        if text.startswith("while") and "shift" in text and not _JUMP.search(text):
            for _ in range(MAX_ROUNDS):
                outcome = None if parts[2:] else self.outcome(parts[0], scope)
                if outcome is False or scope.ended:
                    return
                if outcome is None:
                    break
                self.sequence(parts, scope, stdin)
        scope.unsure.update(_ASSIGNED.findall(text), PARAMETERS if "shift" in text else ())
        lines: Sequence[str | None] = stdin.splitlines() if stdin and _READS_LINES.match(text) else [stdin]
        for given in islice(dict.fromkeys(lines), MAX_ROUNDS):
            with _may_not_run(scope):
                self.sequence(parts, scope, given)


def _pipelines(statement: Node) -> list[tuple[bool, list[_Stage]]]:
    """The pipelines of `a && b | c || d`, each with whether it needs success before it.

    Only their order counts: the grammar nests `a && b >f | c` as if the redirection and the pipe took in `a`.
    """
    pipelines: list[tuple[bool, list[_Stage]]] = [(True, [])]
    pending = [_Stage(statement, [])]
    while pending:
        node, redirects = stage = pending.pop()
        if node.type in ("&&", "||"):
            pipelines.append((node.type == "&&", []))
        elif node.type in ("list", "pipeline"):
            *others, last = node.children
            pending += [_Stage(last, redirects), *(_Stage(other, []) for other in reversed(others))]
        elif node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
            pending.append(_Stage(body, [*(child for child in node.named_children if child != body), *redirects]))
        elif node.is_named:
            pipelines[-1][1].append(stage)
    return pipelines


def _clauses(statement: Node) -> Iterator[tuple[list[Node], list[Node]]]:
    """The conditions and the body of an `if`, of each `elif`, and of the `else`, which has no condition."""
    later = [child for child in statement.named_children if child.type in ("elif_clause", "else_clause")]
    for clause in (statement, *later):
        then = next((child.start_byte for child in clause.children if child.type == "then"), 0)
        own = [child for child in clause.named_children if child not in later]
        yield [child for child in own if child.start_byte < then], [child for child in own if child.start_byte >= then]


def _parts(redirects: Sequence[Node]) -> Iterator[tuple[str, str, Node]]:
    """Each redirection's descriptor, operator and target."""
    for redirect in redirects:
        if target := redirect.child_by_field_name("destination"):
            if descriptor := redirect.child_by_field_name("descriptor"):
                yield text_of(descriptor), redirect.children[1].type, target
            else:
                yield "", redirect.children[0].type, target


@contextmanager
def _may_not_run(scope: Scope) -> Iterator[None]:
    start = scope.child()
    yield
    scope.join(start, [start, scope.child()])


def _is_sure(node: Node, scope: Scope) -> bool:
    """Whether the node expands only to what the call has certainly set, or to a default that nothing overrides."""
    text = text_of(node)
    return "$(" not in text and all(
        name not in scope.unsure
        and (
            name in scope.variables
            or (scope.parameters and not name.isidentifier())
            or (default and name.isidentifier() and name not in os.environ)
        )
        for name, default in re.findall(r"\$\{?(\w+|[@*#])(:?-)?", text)
    )


def _apply_builtin(command: Command, scope: Scope) -> None:
    """Change the scope as the command would, if it is a builtin that does."""
    operands = [word for word in command.args if word == "-" or not word.startswith("-")]
    match command.program:
        case "builtin" | "command" if command.args:
            _apply_builtin(command.running(command.args), scope)
        case "cd" | "pushd" | "popd":
            back = command.program == "popd" or operands == ["-"]
            target = scope.variables.get("OLDPWD" if back else "HOME", UNKNOWN)
            scope.variables["OLDPWD"], scope.cwd = scope.cwd, scope.path(target if back else [*operands, target][0])
        case "exit":
            scope.ended = "exit"
        case "return" if scope.can_return:
            scope.ended, scope.may_have_returned = "return", True
        case "unset":
            for name in operands:
                scope.assign(name, "")
        case "alias":
            scope.aliases.update(assignments(operands))
        case "shift" if scope.parameters:
            count = int(operands[0]) if operands and _is_count(operands[0]) else 1
            scope.parameters = scope.parameters[:1] + scope.parameters[1 + count :]
        case "set" if "nounset" in operands or Options(command.args, "-o", stop=True).has("-u"):
            scope.unset = None  # the shell stops at a variable that is not set
        case "set" if "--" in command.args:
            scope.parameters = ["sh", *command.args[command.args.index("--") + 1 :]]
        case "read" | "getopts" | "mapfile" | "readarray":
            names = [word for word in operands if word.isidentifier()]
            line = (command.stdin or "").partition("\n")[0] if len(names) == 1 and command.program == "read" else ""
            for name in names:
                scope.assign(name, line or UNKNOWN)
            scope.unsure.update(names)
        case program if not is_known(program):  # as in `eval "$(direnv export bash)"`
            scope.unset = None


def _decide(words: list[str]) -> bool | None:
    """The outcome of `true`, `false`, or a `test` on known strings; None for any other command."""
    if not all(is_known(word) and set(word).isdisjoint("$\"'") for word in words):  # patterns come unexpanded
        return None
    match words:
        case ["true" | "false" as word]:
            return word == "true"
        case ["test", "-n" | "-z" as operator, text]:
            return bool(text) == (operator == "-n")
        case ["test", left, "=" | "==" | "!=" as operator, right] if not set(right) & set("*?["):
            return (left == right) == (operator != "!=")
        case ["test", left, operator, right] if operator in _ORDERS and _is_count(left) and _is_count(right):
            return bool(_ORDERS[operator](int(left), int(right)))
    return None


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10
