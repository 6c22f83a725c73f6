"""Walks shell text in the order a shell would run it, and hands each simple command to a host."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from typing import Protocol

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from loopguard.gate.shell import builtins
from loopguard.gate.shell.model import ASSIGNMENT, UNKNOWN, Command, Scope, is_known
from loopguard.gate.shell.source import TEXT_INPUT, prepare
from loopguard.gate.shell.words import Words, text_of

_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{", "}"))
_EXPANDING = frozenset(("command_substitution", "process_substitution", "string", "concatenation", "expansion"))
_ENDS_IN_A_COMMAND = ("list", "pipeline", "negated_command", "redirected_statement", "command")


class Host(Protocol):
    """What the walk reports to."""

    def execute(self, command: Command) -> str:
        """Judge the command, and say what it would print."""

    def read(self, word: str, scope: Scope) -> str:
        """Judge a redirection from a file, and give the file's text."""

    def write(self, word: str, scope: Scope, text: str, append: bool = False) -> None:
        """Judge a redirection to a file, and remember what it would hold."""

    def step(self, characters: int = 0) -> None:
        """Count a unit of work, and more for long text, against the call's limit."""


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def walk(text: str, scope: Scope, host: Host, stdin: str | None = None) -> str:
    """Show the host every command that the text may run. Returns what it would print."""
    source = prepare(text)
    root = Parser(_language()).parse(source.text.encode(errors="replace")).root_node
    walker = _Walker(source.literals, host)
    printed = walker.visit(root, scope, stdin)
    if root.has_error:
        walker.skim(source.text, scope)
    return printed


class _Walker:
    def __init__(self, literals: dict[int, str], host: Host) -> None:
        self.host = host
        self.words = Words(literals, self.substitute, host.step)

    def visit(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node] = ()) -> str:
        self.host.step(5 * (len(scope.variables) + len(scope.functions)))  # a big scope is slow to copy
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
                *stages, last = node.named_children
                for stage in stages:  # the grammar makes a stage of all of `cd x && a >f` in `cd x && a >f | b`
                    stdin = self.visit(stage, scope.child() if stage.type == "command" else scope, stdin)
                return self.visit(last, scope, stdin, redirects)
            case "list" | "negated_command":
                return self.chain(node, scope, stdin, redirects)
            case "subshell":
                return self.sequence(node.named_children, scope.child(), stdin)
            case "variable_assignment":
                self.assign(node, scope)
            case "function_definition":
                self.define(node, scope)
            case "for_statement":
                self.loop(node, scope, stdin)
            case "case_statement":
                self.case(node, scope, stdin)
            case "if_statement":
                return self.branch(node.named_children, scope, stdin)
            case "while_statement" | "c_style_for_statement":
                self.repeat(node, scope, stdin)
            case _ if kind in _EXPANDING:
                self.words.value(node, scope)
            case _:
                return self.sequence(node.named_children, scope, stdin)
        return ""

    def sequence(self, nodes: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        return "".join([self.visit(node, scope, stdin) for node in nodes])

    def chain(self, node: Node, scope: Scope, stdin: str | None, redirects: Sequence[Node]) -> str:
        """`a && b || c`, which the grammar nests to the left, and whose redirections belong to the last command."""
        links = []
        while node.type == "list":
            links.append(node.named_children[-1])
            node = node.named_children[0]
        first, *rest = [node if links else node.named_children[0], *reversed(links)]
        printed = self.visit(first, scope, stdin, () if rest else redirects)
        with self.maybe(scope):
            for link in rest:
                printed += self.visit(link, scope, stdin, redirects if link == rest[-1] else ())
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
        builtins.apply(command, scope)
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
        printed = "".join(
            self.input([child], inner, None) or "" if child.type == "file_redirect" else self.visit(child, inner, None)
            for inner in [scope.child()]
            for child in node.named_children
        )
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
        if value is not None and not self.is_sure(value, scope):
            scope.unsure.add(name)

    def define(self, node: Node, scope: Scope) -> None:
        def call(command: Command) -> str:
            outer = command.scope.parameters
            command.scope.parameters = [(outer or ["sh"])[0], *command.args]
            printed = self.sequence(node.children_by_field_name("body"), command.scope, command.stdin)
            command.scope.parameters = outer
            return printed

        scope.functions[text_of(node.named_children[0])] = call

    def loop(self, node: Node, scope: Scope, stdin: str | None) -> None:
        values = [field for word in node.children_by_field_name("value") for field in self.words.fields(word, scope)]
        with self.maybe(scope):
            for value in dict.fromkeys(values or (scope.parameters or [])[1:] or [UNKNOWN]):
                scope.variables[name := text_of(node.named_children[0])] = value
                scope.unsure.add(name)
                self.sequence(node.children_by_field_name("body"), scope, stdin)

    def repeat(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """A `while` loop, seen once: so what its body assigns or shifts cannot decide a condition inside it."""
        body = text_of(node)
        scope.unsure.update(re.findall(r"\b(\w+)\+?=", body), "123456789@*#" if "shift" in body else ())
        with self.maybe(scope):
            self.sequence(node.named_children, scope, stdin)

    def case(self, node: Node, scope: Scope, stdin: str | None) -> None:
        subject, *items = node.named_children
        value = self.words.value(subject, scope)
        decided = is_known(value) and self.is_sure(subject, scope)
        for item in items:
            patterns = item.children_by_field_name("value")
            body = [child for child in item.named_children if child not in patterns]
            globs = [self.words.loosely(text_of(pattern), scope) for pattern in patterns]
            if not decided or not all(map(is_known, globs)):
                with self.maybe(scope):
                    self.sequence(body, scope, stdin)
            elif any(fnmatchcase(value, glob) for glob in globs):
                self.sequence(body, scope, stdin)
                if not item.children_by_field_name("fallthrough"):
                    return
                decided = False

    def branch(self, nodes: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        """An `if`: its condition, its body, then its `elif` and `else` clauses."""
        outcome = None
        if nodes and nodes[0].type == "test_command" and self.is_sure(nodes[0], scope):
            parts = [part for test in nodes[0].named_children for part in test.children]
            outcome = builtins.decide([self.words.value(part, scope) for part in parts])
        others = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        body = [node for node in nodes if node not in others]
        if outcome:
            return self.sequence(body, scope, stdin)
        with self.maybe(scope):
            printed = "" if outcome is False else self.sequence(body, scope, stdin)
            if others and others[0].type == "elif_clause":
                return printed + self.branch([*others[0].named_children, *others[1:]], scope, stdin)
            return printed + self.sequence(others, scope, stdin)

    def is_sure(self, node: Node, scope: Scope) -> bool:
        """Whether the node expands only to what the call has certainly set."""
        text = text_of(node)
        return "$(" not in text and all(
            name not in scope.unsure and (name in scope.variables or (scope.parameters and not name.isidentifier()))
            for name in re.findall(r"\$\{?(\w+|[@*#])", text)
        )

    @contextmanager
    def maybe(self, scope: Scope) -> Iterator[None]:
        """Around code that may not run: what it sets is kept as the best guess, but decides no condition."""
        variables, parameters = dict(scope.variables), scope.parameters
        yield
        if scope.variables != variables:
            scope.unsure.update(name for name, _ in scope.variables.items() - variables.items())
        if scope.parameters is not parameters:
            scope.unsure.update("123456789@*#")

    def skim(self, text: str, scope: Scope) -> None:
        """After a syntax error the tree may lack commands, so take whatever stands between operators for one."""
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
            descriptor = redirect.child_by_field_name("descriptor")
            yield (
                (text_of(descriptor), redirect.children[1].type, target)
                if descriptor
                else (
                    "",
                    redirect.children[0].type,
                    target,
                )
            )
