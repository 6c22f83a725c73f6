"""Conditions, loops and builtins. A branch is left out only when the call itself shows that it cannot run."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from operator import eq, ge, gt, le, lt, ne

from tree_sitter import Node

from loopguard.shell.model import UNKNOWN, Command, Scope, assignments, is_known
from loopguard.shell.parser import text_of
from loopguard.shell.words import Words

MAX_ROUNDS = 100

_PARAMETERS = "123456789@*#"
_ORDERS = {"-eq": eq, "-ne": ne, "-gt": gt, "-ge": ge, "-lt": lt, "-le": le}
_ASSIGNED = re.compile(r"\b(\w++)\+?=")
_JUMP = re.compile(r"\b(?:break|continue)\b")


@contextmanager
def may_not_run(scope: Scope) -> Iterator[None]:
    """What the code inside sets is kept as the best guess, but no condition is decided on it."""
    variables, parameters, ended = dict(scope.variables), scope.parameters, scope.ended
    yield
    if scope.variables != variables:
        scope.unsure.update(name for name, _ in scope.variables.items() - variables.items())
    if scope.parameters is not parameters:
        scope.unsure.update(_PARAMETERS)
    scope.ended = ended


def is_sure(node: Node, scope: Scope) -> bool:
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


def apply_builtin(command: Command, scope: Scope) -> None:
    """Change the scope as the command would, if it is a builtin that does."""
    operands = [word for word in command.args if word == "-" or not word.startswith("-")]
    match command.program:
        case "builtin" | "command" if command.args:
            apply_builtin(command.running(command.args), scope)
        case "cd" | "pushd" | "popd":
            back = command.program == "popd" or operands == ["-"]
            target = scope.variables.get("OLDPWD" if back else "HOME", UNKNOWN)
            scope.variables["OLDPWD"], scope.cwd = scope.cwd, scope.path(target if back else [*operands, target][0])
        case "exit" | "return":
            scope.ended = command.program
        case "unset":
            scope.variables.update(dict.fromkeys(operands, ""))
        case "alias":
            scope.aliases.update(assignments(operands))
        case "shift" if scope.parameters:
            count = int(operands[0]) if operands and _is_count(operands[0]) else 1
            scope.parameters = scope.parameters[:1] + scope.parameters[1 + count :]
        case "set" if "--" in command.args:
            scope.parameters = ["sh", *command.args[command.args.index("--") + 1 :]]
        case "read" | "getopts" | "mapfile" | "readarray":
            names = [word for word in operands if word.isidentifier()]
            line = (command.stdin or "").partition("\n")[0] if len(names) == 1 and command.program == "read" else ""
            scope.variables.update(dict.fromkeys(names, line or UNKNOWN))
            scope.unsure.update(names)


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


@dataclass
class Flow:
    """Walks the statements that choose or repeat."""

    words: Words
    run: Callable[[Sequence[Node], Scope, str | None], str]  # walks the statements inside them

    def outcome(self, node: Node, scope: Scope) -> bool | None:
        """Whether the statement would succeed, if that can be told."""
        if node.type not in ("test_command", "command") or node.end_byte - node.start_byte > 400:
            return None
        if "(" in text_of(node) or not is_sure(node, scope):
            return None
        if node.type == "command":
            return _decide([self.words.value(part, scope) for part in node.children])
        parts = [part for test in node.named_children for part in test.children]
        return _decide(["test", *(self.words.value(part, scope) for part in parts)])

    def if_statement(self, nodes: Sequence[Node], scope: Scope, stdin: str | None) -> str:
        """The nodes are its condition, its body, and then its `elif` and `else` clauses."""
        others = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        body = nodes[: len(nodes) - len(others)]
        outcome = self._condition(body, "then", scope)
        if outcome:
            return self.run(body, scope, stdin)
        with may_not_run(scope):
            printed = "" if outcome is False else self.run(body, scope, stdin)
        with may_not_run(scope) if outcome is None else nullcontext():
            if others and others[0].type == "elif_clause":
                return printed + self.if_statement([*others[0].named_children, *others[1:]], scope, stdin)
            return printed + self.run(others, scope, stdin)

    def case_statement(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Walk the item that fits or, if the subject is not known, all of them."""
        subject, *items = node.named_children
        value = self.words.value(subject, scope)
        decided = is_known(value) and is_sure(subject, scope)
        for item in items:
            patterns = item.children_by_field_name("value")
            body = [child for child in item.named_children if child not in patterns]
            globs = [self.words.loosely(text_of(pattern), scope) for pattern in patterns]
            decided = decided and all(is_known(glob) and "(" not in glob for glob in globs)
            if not decided:
                with may_not_run(scope):
                    self.run(body, scope, stdin)
            elif any(fnmatchcase(value, glob) for glob in globs):
                self.run(body, scope, stdin)
                if not item.children_by_field_name("fallthrough"):
                    return
                decided = False

    def for_loop(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Walk the body once for each value. Only in a loop over the script's arguments are its assignments certain."""
        words, name = node.children_by_field_name("value"), text_of(node.named_children[0])
        body = node.children_by_field_name("body")
        if words:
            values = [field for word in words for field in self.words.fields(word, scope)]
        else:
            values = (scope.parameters or [])[1:]
        over_arguments = [text_of(word) for word in words] in ([], ['"$@"'], ["$@"]) and scope.parameters
        self.words.step(5 * len(text := text_of(node)))
        is_exact = over_arguments and "@" not in scope.unsure and not _JUMP.search(text)
        if not is_exact:
            scope.unsure.update([name], _ASSIGNED.findall(text))
            values = list({"0" if value.isdecimal() else value: value for value in values}.values()) or [UNKNOWN]
        with nullcontext() if is_exact else may_not_run(scope):
            for value in values[:MAX_ROUNDS]:
                scope.variables[name] = value
                self.run(body, scope, stdin)
                scope.ended = scope.ended if is_exact else None

    def while_loop(self, node: Node, scope: Scope, stdin: str | None) -> None:
        """Follow each round of a loop that shifts through the arguments. Walk the body of any other loop once."""
        text, parts = text_of(node), node.named_children
        self.words.step(5 * len(text))
        if text.startswith("while") and "shift" in text and not _JUMP.search(text):
            for _ in range(MAX_ROUNDS):
                outcome = self._condition(parts, "do", scope)
                if outcome is False or scope.ended:
                    return
                if outcome is None:
                    break
                self.run(parts, scope, stdin)
        scope.unsure.update(_ASSIGNED.findall(text), _PARAMETERS if "shift" in text else ())
        with may_not_run(scope):
            self.run(parts, scope, stdin)

    def _condition(self, nodes: Sequence[Node], keyword: str, scope: Scope) -> bool | None:
        """The outcome of the first statement, if it is all that stands before the keyword."""
        after = nodes[0].next_sibling if nodes else None
        if after and after.type == ";":
            after = after.next_sibling
        return self.outcome(nodes[0], scope) if after and after.type in (keyword, f"{keyword}_group") else None
