"""Walks shell text in the order a shell would run it, and hands each simple command to a host."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from tree_sitter import Node

from loopguard.shell.flow import Flow, apply_builtin, is_sure, may_not_run
from loopguard.shell.model import ASSIGNMENT, UNKNOWN, Command, Scope, TooComplex
from loopguard.shell.parser import for_parser, parse, text_of
from loopguard.shell.source import TEXT_INPUT, prepare
from loopguard.shell.words import Words

_MAX_LISTING_STEPS = 10_000
_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{", "}"))
_EXPANDING = frozenset(("command_substitution", "process_substitution", "string", "concatenation", "expansion"))
_BACKGROUND = re.compile(rb" *+&(?![&>])")
_ASSIGNS_UNSEEN = re.compile(r"\(\([^()]*+|\blet [^\n;]*+|\bprintf -v \w+")
_ENDS_IN_A_COMMAND = ("list", "pipeline", "negated_command", "redirected_statement", "command")


class Host(Protocol):
    """What the walk reports to."""

    def execute(self, command: Command) -> str:
        """Take the command, and say what it would print."""

    def read(self, word: str, scope: Scope) -> str:
        """Take a redirection from a file, and give the file's text."""

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        """Take a redirection to a file, with the text that the file would hold."""

    def step(self, characters: int = 0) -> None:
        """Count a unit of work, and more for long text, against the host's limit."""


def walk(text: str, scope: Scope, host: Host, stdin: str | None = None) -> str:
    """Show the host every command that the text may run. Returns what it would print."""
    source = prepare(text)
    root = parse(code := for_parser(source.text))
    for statement in _ASSIGNS_UNSEEN.findall(source.text):
        scope.unsure.update(re.findall(r"[A-Za-z_]\w*", statement))
    walker = _Walker(code, source.literals, host)
    printed = walker.visit(root, scope, stdin)
    for statement in [root] if root.is_error else root.children:
        if statement.has_error:
            with may_not_run(scope):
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
        self.commands.append(command)
        return UNKNOWN

    def read(self, word: str, scope: Scope) -> str:
        return UNKNOWN

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        self.commands.append(Command(["tee", word], scope))

    def step(self, characters: int = 0) -> None:
        self.steps_left -= 1 + characters // 200
        if self.steps_left < 0:
            raise TooComplex("too long")


class _Walker:
    def __init__(self, code: bytes, literals: dict[int, str], host: Host) -> None:
        self.code = code
        self.host = host
        self.words = Words(literals, self.substitute, host.step)
        self.flow = Flow(self.words, self.sequence)

    def visit(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node] = ()) -> str:
        self.host.step(5 * (len(scope.variables) + len(scope.functions)))  # a big scope is slow to copy
        if scope.ended:
            return ""
        kind = node.type
        if redirects and kind not in _ENDS_IN_A_COMMAND:
            stdin = self.input(redirects, scope, stdin)
            return self.output(redirects, scope, self.visit(node, scope, stdin))
        match kind:
            case "command":
                return self.command(node, scope, stdin, redirects)
            case "redirected_statement":
                body = node.child_by_field_name("body")
                redirects = [*(child for child in node.named_children if child != body), *redirects]
                if body is None:
                    return self.output(redirects, scope, self.input(redirects, scope, None) or "")
                return self.visit(body, scope, stdin, redirects)
            case "pipeline":
                return self.pipeline(node, scope, stdin, redirects)
            case "list" | "negated_command":
                return self.chain(node, scope, stdin, redirects)
            case "subshell":
                return self.sequence(node.named_children, scope.child(), stdin)
            case "variable_assignment":
                self.assign(node, scope)
            case "function_definition":
                self.define(node, scope)
            case "for_statement":
                self.flow.for_loop(node, scope, stdin)
            case "case_statement":
                self.flow.case_statement(node, scope, stdin)
            case "if_statement":
                return self.flow.if_statement(node.named_children, scope, stdin)
            case "while_statement" | "c_style_for_statement":
                self.flow.while_loop(node, scope, stdin)
            case _ if kind in _EXPANDING:
                self.words.value(node, scope)
            case _:
                return self.sequence(node.named_children, scope, stdin)
        return ""

    def sequence(self, nodes: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        printed = []
        for node in nodes:
            own_scope = scope
            if _BACKGROUND.match(self.code, node.end_byte):  # asking the tree for siblings takes quadratic time
                own_scope = scope.child()
                own_scope.in_background = True
            printed.append(self.visit(node, own_scope, stdin))
        return "".join(printed)

    def pipeline(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node]) -> str:
        *stages, last = node.named_children
        for stage in stages:  # the grammar makes a stage of all of `cd x && a >f` in `cd x && a >f | b`
            with may_not_run(scope):
                stdin = self.visit(stage, scope if stage.type == "redirected_statement" else scope.child(), stdin)
        with may_not_run(scope):
            return self.visit(last, scope, stdin, redirects)

    def chain(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node]) -> str:
        """`a && b || c`, which the grammar nests to the left, and whose redirections belong to the last command."""
        links = []
        while node.type == "list":
            links.append((node.children[1].type, node.named_children[-1]))
            node = node.named_children[0]
        first = node if links else node.named_children[0]
        outcome = self.flow.outcome(first, scope)
        printed = self.visit(first, scope, stdin, () if links else redirects)
        for operator, link in reversed(links):
            is_last = link == links[0][1]
            if outcome is None or (is_last and redirects):
                with may_not_run(scope):
                    printed += self.visit(link, scope, stdin, redirects if is_last else ())
            elif outcome == (operator == "&&"):
                outcome = self.flow.outcome(link, scope)
                printed += self.visit(link, scope, stdin)
        return printed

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
        apply_builtin(command, scope)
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
        text = "" if value is None else self.words.value(value, scope)
        scope.variables[name] = (scope.variables.get(name, UNKNOWN) if adds else "") + text
        if value is not None and not is_sure(value, scope):
            scope.unsure.add(name)

    def define(self, node: Node, scope: Scope) -> None:
        own_variables = re.findall(r"\blocal (\w+)", text_of(node))

        def call(command: Command) -> str:
            outer = command.scope.parameters
            command.scope.parameters = [(outer or ["sh"])[0], *command.args]
            printed = self.sequence(node.children_by_field_name("body"), command.scope, command.stdin)
            command.scope.parameters = outer
            command.scope.resume()
            command.scope.unsure.update(own_variables)  # their values from before the call are back
            return printed

        scope.functions[text_of(node.named_children[0])] = call

    def split_broken(self, text: str, scope: Scope) -> None:
        """After a syntax error the tree may lack commands, so take whatever stands between operators for one."""
        text = re.sub(r"(?m)^[ \t]*+[\w|*-]++\)", "", text)  # the patterns of a `case`
        for piece in re.split(r"[;&|()\n]", re.sub(r"\d?(?:[<>]&|&>|[<>])+ *[^\s;&|()]*", " ", text)):
            words = [self.words.loosely(word, scope) for word in piece.split()]
            while words and (words[0] in _KEYWORDS or ASSIGNMENT.match(words[0])):
                del words[0]
            if words:
                self.run(words, scope, None)


def _parts(redirects: Sequence[Node]) -> Iterator[tuple[str, str, Node]]:
    """Each redirection's descriptor, operator and target."""
    for redirect in redirects:
        if target := redirect.child_by_field_name("destination"):
            if descriptor := redirect.child_by_field_name("descriptor"):
                yield text_of(descriptor), redirect.children[1].type, target
            else:
                yield "", redirect.children[0].type, target
